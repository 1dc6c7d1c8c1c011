//! A GPU, its primary context and the kernels loaded into it.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use rustc_hash::FxHashMap;

use crate::context::{Context, ContextGuard};
use crate::driver::{RelaxedCapture, call};
use crate::environment::emulates_oldest_gpu;
use crate::error_buffer::{ErrorBuffer, ErrorBuffers};
use crate::pool::Pool;
use crate::properties::OLDEST_ARCHITECTURE;
use crate::{Compiler, Error, Kernel, Program, Properties, Result, driver_version};

static DEVICES: OnceLock<Vec<OnceLock<Device>>> = OnceLock::new();

/// A GPU. It uses the primary context, which it shares with PyTorch and CuPy.
#[derive(Debug)]
pub struct Device {
    ordinal: usize,
    name: String,
    context: Context,
    error_buffers: ErrorBuffers,
    graph_error_buffer: ErrorBuffer,
    pool: Pool,
    modules: Mutex<FxHashMap<Program, &'static Mutex<Option<sys::CUmodule>>>>,
    kernels: RwLock<FxHashMap<(Program, &'static str), &'static Kernel>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Device {}
// SAFETY: as above, and the tables are behind locks.
unsafe impl Sync for Device {}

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
            threads: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            shared_memory: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            clusters: attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0,
        };
        let mut name = [0; 256];
        // SAFETY: the driver writes at most 255 bytes, so the text ends in a zero.
        let name = unsafe {
            call!(cuDeviceGetName(name.as_mut_ptr(), 255, handle))?;
            CStr::from_ptr(name.as_ptr())
        };
        Ok((name.to_string_lossy().into_owned(), if emulates_oldest_gpu() { properties.oldest() } else { properties }))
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

    /// The compiler for a GPU, or why the GPU cannot be used. This creates no context.
    pub fn compiler(ordinal: usize) -> Result<&'static Compiler> {
        let (_, properties) = Self::describe_supported(ordinal)?;
        Compiler::find(Some(driver_version()?), properties.architecture)
    }

    fn describe_supported(ordinal: usize) -> Result<(String, Properties)> {
        let (name, properties) = Self::describe(ordinal)?;
        if properties.architecture < OLDEST_ARCHITECTURE {
            return Err(Error::Unavailable(format!(
                "{name} is sm_{}, and polykern needs sm_{OLDEST_ARCHITECTURE} (Turing) or later; keep the data on the CPU",
                properties.architecture
            )));
        }
        Ok((name, properties))
    }

    fn open(ordinal: usize) -> Result<Device> {
        let (name, properties) = Self::describe_supported(ordinal)?;
        let (context, error_buffers) = (Context::retain(Self::handle(ordinal)?, properties)?, ErrorBuffers::default());
        let _current = context.enter()?;
        let graph_error_buffer = error_buffers.fresh()?;
        let (pool, modules, kernels) = Default::default();
        Ok(Device { ordinal, name, context, error_buffers, graph_error_buffer, pool, modules, kernels })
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
        self.context.properties
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn error_buffers(&self) -> &ErrorBuffers {
        &self.error_buffers
    }

    /// Where the kernels in CUDA graphs report bad input.
    pub(crate) fn graph_error_buffer(&self) -> ErrorBuffer {
        self.graph_error_buffer
    }

    /// The pool of its owned streams. Its context must be current.
    pub(crate) fn pool(&self) -> Result<sys::CUmemoryPool> {
        self.pool.handle(self.ordinal)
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
        let kernel = Kernel::new(self.context, self.module(program)?, name)?;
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
        let architecture = self.properties().architecture;
        let compiler = Compiler::find(Some(driver_version()?), architecture)?;
        let cubin = compiler.cubin(program, architecture)?;
        let mut module = null_mut();
        // SAFETY: the context is current, and the cubin is NVRTC's own or has passed its checksum.
        unsafe { call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast())) }?;
        Ok(*slot.insert(module))
    }

    #[inline]
    pub(crate) fn enter(&self) -> Result<ContextGuard> {
        self.context.enter()
    }
}
