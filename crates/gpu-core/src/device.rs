//! A GPU, its primary context and the kernels loaded into it.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use rustc_hash::FxHashMap;

use crate::deferred::{Note, Notes};
use crate::driver::{RelaxedCapture, call};
use crate::{Compiler, Error, Kernel, Program, Result, Version, driver_version};

const OLDEST_ARCHITECTURE: u32 = 75;

static DEVICES: OnceLock<Vec<OnceLock<Device>>> = OnceLock::new();

/// Whether a debug build is to treat every GPU as the oldest, under `POLYKERN_AS_OLDEST`. Kernels are then
/// compiled to PTX, which the driver finishes for the real GPU, so that tests run the code for sm_75.
pub(crate) fn as_oldest() -> bool {
    cfg!(debug_assertions) && std::env::var_os("POLYKERN_AS_OLDEST").is_some()
}

/// What a plan needs to know about a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// The compute capability times ten: 90 for an H100.
    pub architecture: u32,
    /// The number of streaming multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that a block can have, in bytes.
    pub shared_memory: usize,
    /// Whether blocks can be launched in clusters.
    pub clusters: bool,
}

impl Properties {
    /// The same device restricted to what every supported GPU has, to test the portable kernels.
    pub fn oldest(self) -> Self {
        Self { architecture: OLDEST_ARCHITECTURE, shared_memory: 64 << 10, clusters: false, ..self }
    }
}

/// A GPU. It uses the primary context, which it shares with PyTorch and CuPy.
#[derive(Debug)]
pub struct Device {
    ordinal: usize,
    name: String,
    properties: Properties,
    launches_early: bool,
    context: sys::CUcontext,
    notes: Notes,
    graph_note: Note,
    modules: Mutex<FxHashMap<Program, &'static Mutex<Option<sys::CUmodule>>>>,
    kernels: RwLock<FxHashMap<(Program, &'static str), &'static Kernel>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Device {}
// SAFETY: as above, and the tables are behind locks.
unsafe impl Sync for Device {}

/// Keeps a device's context current, and then gives the thread its own back.
pub(crate) struct Current {
    pushed: bool,
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this pops what `Device::enter` pushed.
            unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }
}

impl Device {
    /// The number of GPUs, or why none can be used.
    pub fn count() -> Result<usize> {
        driver_version()?;
        let mut count = 0;
        // SAFETY: the driver has started.
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        Ok(count as usize)
    }

    /// The name and properties of a GPU, without creating its context.
    pub fn describe(ordinal: usize) -> Result<(String, Properties)> {
        let handle = Self::handle(ordinal)?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: `handle` is a device.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, handle)) }.map(|()| value as usize)
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let properties = Properties {
            architecture: (10 * major + minor) as u32,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_memory: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            clusters: attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0,
        };
        let mut name = [0; 256];
        // SAFETY: the driver writes at most 255 bytes, so the text ends in a zero.
        let name = unsafe {
            call!(cuDeviceGetName(name.as_mut_ptr(), 255, handle))?;
            CStr::from_ptr(name.as_ptr())
        };
        Ok((name.to_string_lossy().into_owned(), if as_oldest() { properties.oldest() } else { properties }))
    }

    /// The GPU with this number. It stays open for the life of the process.
    pub fn get(ordinal: usize) -> Result<&'static Device> {
        if let Some(device) = DEVICES.get().and_then(|devices| devices.get(ordinal)?.get()) {
            return Ok(device);
        }
        let (device, count) = (Self::open(ordinal)?, Self::count()?);
        let devices = DEVICES.get_or_init(|| (0..count).map(|_| OnceLock::new()).collect());
        Ok(devices[ordinal].get_or_init(|| device))
    }

    fn handle(ordinal: usize) -> Result<sys::CUdevice> {
        let count = Self::count()?;
        if ordinal >= count {
            return Err(Error::Unavailable(format!(
                "there is no GPU {ordinal}: this process sees {count}; check CUDA_VISIBLE_DEVICES"
            )));
        }
        let mut handle = 0;
        // SAFETY: the ordinal is in range.
        unsafe { call!(cuDeviceGet(&mut handle, ordinal as i32)) }?;
        Ok(handle)
    }

    fn open(ordinal: usize) -> Result<Device> {
        let (name, properties) = Self::describe(ordinal)?;
        if properties.architecture < OLDEST_ARCHITECTURE {
            return Err(Error::Unavailable(format!(
                "{name} is sm_{}, and polykern needs sm_{OLDEST_ARCHITECTURE} (Turing) or later; keep the data on the CPU",
                properties.architecture
            )));
        }
        let (mut context, notes) = (null_mut(), Notes::default());
        // SAFETY: the context is retained for good.
        let _current = unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut context, Self::handle(ordinal)?))?;
            call!(cuCtxPushCurrent_v2(context))?;
            Current { pushed: true }
        };
        let graph_note = notes.fresh()?;
        let (modules, kernels) = Default::default();
        // Older drivers' graphs cannot describe an early launch.
        let launches_early = properties.architecture >= 90 && driver_version()? >= Version { major: 12, minor: 3 };
        Ok(Device { ordinal, name, properties, launches_early, context, notes, graph_note, modules, kernels })
    }

    /// The device's number, as in `cuda:0`.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// The device's product name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its size and abilities.
    pub fn properties(&self) -> Properties {
        self.properties
    }

    pub(crate) fn launches_early(&self) -> bool {
        self.launches_early
    }

    pub(crate) fn notes(&self) -> &Notes {
        &self.notes
    }

    /// Where the kernels in CUDA graphs report bad input.
    pub(crate) fn graph_note(&self) -> Note {
        self.graph_note
    }

    /// The GPUs that this process has opened.
    pub(crate) fn in_use() -> impl Iterator<Item = &'static Device> {
        DEVICES.get().into_iter().flatten().filter_map(OnceLock::get)
    }

    /// The `extern "C"` kernel `name` of a program, compiled or read from the cache on first use.
    pub fn kernel(&'static self, program: &Program, name: &'static str) -> Result<&'static Kernel> {
        let key = (program.clone(), name);
        if let Some(kernel) = self.kernels.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(kernel);
        }
        let _current = self.enter()?;
        let _relaxed = RelaxedCapture::begin()?;
        let kernel = Kernel::new(self, self.module(program)?, name)?;
        let mut kernels = self.kernels.write().unwrap_or_else(PoisonError::into_inner);
        Ok(kernels.entry(key).or_insert_with(|| Box::leak(Box::new(kernel))))
    }

    fn module(&self, program: &Program) -> Result<sys::CUmodule> {
        // A lock for each program: one thread compiles it, while others may compile theirs.
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = *modules.entry(program.clone()).or_insert_with(|| Box::leak(Box::default()));
        drop(modules);
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(module) = *slot {
            return Ok(module);
        }
        let architecture = self.properties.architecture;
        let compiler = Compiler::find(Some(driver_version()?), architecture)?;
        let cubin = compiler.cubin(program, architecture)?;
        let mut module = null_mut();
        // SAFETY: the context is current, and the cubin is NVRTC's own or has passed its checksum.
        unsafe { call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast())) }?;
        Ok(*slot.insert(module))
    }

    #[inline]
    pub(crate) fn enter(&self) -> Result<Current> {
        let mut current = null_mut();
        // SAFETY: the driver has started, and the context lives as long as the process.
        unsafe {
            call!(cuCtxGetCurrent(&mut current))?;
            if current != self.context {
                call!(cuCtxPushCurrent_v2(self.context))?;
            }
        }
        Ok(Current { pushed: current != self.context })
    }
}
