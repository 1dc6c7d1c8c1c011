//! A loaded kernel, and the shape of its launch.

use std::ffi::{CString, c_void};
use std::io::Write;
use std::ptr::null_mut;
use std::sync::Once;

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUlaunchAttributeID as LaunchAttribute};
use smallvec::SmallVec;

use crate::context::Context;
use crate::driver::{call, check};
use crate::symbols::{self, status_of};
use crate::{Error, Program, Result};

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub(crate) grid: [usize; 3],
    threads: usize,
    shared: usize,
    cluster: usize,
    cooperative: bool,
    early: bool,
}

impl Launch {
    /// A row of blocks, each a row of threads. A launch of no blocks does nothing.
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self::grid([blocks, 1, 1], threads)
    }

    /// A grid of blocks. Its second and third axes hold at most 65,535.
    pub fn grid(grid: [usize; 3], threads: usize) -> Self {
        Self { grid, threads, shared: 0, cluster: 0, cooperative: false, early: false }
    }

    /// Gives each block dynamic shared memory.
    pub fn shared(self, bytes: usize) -> Self {
        Self { shared: bytes, ..self }
    }

    /// Groups the blocks into clusters along the first axis, where [`Properties`](crate::Properties) allow.
    pub fn cluster(self, blocks: usize) -> Self {
        Self { cluster: blocks, ..self }
    }

    /// Makes all blocks run at once, which a barrier across blocks needs. See [`Kernel::resident_blocks`].
    pub fn cooperative(self) -> Self {
        Self { cooperative: true, ..self }
    }

    /// From sm_90 and CUDA 12.3 on, lets the kernel start while the one before it ends. It must then execute
    /// `griddepcontrol.wait` before it touches global memory.
    pub fn early(self) -> Self {
        Self { early: true, ..self }
    }

    fn attributes(&self, context: &Context) -> SmallVec<[sys::CUlaunchAttribute; 3]> {
        let attribute = |id, words: [u32; 3]| {
            // SAFETY: the value is a C union, valid when zeroed, whose members here start with these words.
            unsafe {
                let mut attribute = sys::CUlaunchAttribute { id, pad: [0; 4], value: std::mem::zeroed() };
                (&raw mut attribute.value).cast::<[u32; 3]>().write(words);
                attribute
            }
        };
        let early = self.early && context.launches_early;
        let wanted = [
            (self.cluster > 0, LaunchAttribute::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [self.cluster as u32, 1, 1]),
            (self.cooperative, LaunchAttribute::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0]),
            (early, LaunchAttribute::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]),
        ];
        wanted.into_iter().filter(|entry| entry.0).map(|(_, id, words)| attribute(id, words)).collect()
    }

    fn config(&self, stream: sys::CUstream, attributes: &mut [sys::CUlaunchAttribute]) -> sys::CUlaunchConfig {
        sys::CUlaunchConfig {
            gridDimX: self.grid[0] as u32,
            gridDimY: self.grid[1] as u32,
            gridDimZ: self.grid[2] as u32,
            blockDimX: self.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: u32::try_from(self.shared).unwrap_or(u32::MAX),
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        }
    }
}

/// A kernel loaded on one device.
#[derive(Debug)]
pub struct Kernel {
    context: Context,
    function: sys::CUfunction,
    name: &'static str,
    traced: Once,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// Looks a kernel up, and lifts its default limits on shared memory and cluster size.
    pub(crate) fn new(context: Context, module: sys::CUmodule, name: &'static str) -> Result<Self> {
        let symbol = CString::new(name).unwrap_or_default();
        let (mut function, mut fixed, properties) = (null_mut(), 0, context.properties);
        // SAFETY: the module's context is current.
        unsafe {
            check(name, status_of!(cuModuleGetFunction(&mut function, module, symbol.as_ptr())))?;
            call!(cuFuncGetAttribute(&mut fixed, Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
            let dynamic = properties.shared_memory as i32 - fixed;
            call!(cuFuncSetAttribute(function, Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic))?;
            if properties.clusters {
                call!(cuFuncSetAttribute(function, Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))?;
            }
        }
        Ok(Self { context, function, name, traced: Once::new() })
    }

    /// How many blocks of this shape the device runs at once: the most for a cooperative launch.
    pub fn resident_blocks(&self, launch: Launch) -> Result<usize> {
        let _current = self.context.enter()?;
        let mut count = 0;
        if launch.cluster > 0 {
            let one = Launch::new(launch.cluster, launch.threads).shared(launch.shared).cluster(launch.cluster);
            let mut attributes = one.attributes(&self.context);
            let config = one.config(null_mut(), &mut attributes);
            // SAFETY: the context is current, and the attributes outlive the call.
            unsafe { call!(cuOccupancyMaxActiveClusters(&mut count, self.function, &config)) }?;
            return Ok(count as usize * launch.cluster);
        }
        let (threads, shared) = (launch.threads as i32, launch.shared);
        // SAFETY: the context is current.
        unsafe { call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, self.function, threads, shared)) }?;
        Ok(count as usize * self.context.properties.multiprocessors)
    }

    /// # Safety
    /// As for `Stream::launch`, with the address of each argument and a stream of this kernel's device.
    pub(crate) unsafe fn launch(
        &self,
        stream: sys::CUstream,
        launch: Launch,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let _current = self.context.enter()?;
        let mut attributes = launch.attributes(&self.context);
        let config = launch.config(stream, &mut attributes);
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        check(self.name, unsafe {
            status_of!(cuLaunchKernelEx(&config, self.function, arguments.as_mut_ptr(), null_mut()))
        })
    }

    /// Compares the arguments' sizes with the kernel's parameters, on drivers that can tell (12.4 on).
    pub(crate) fn check_sizes(&self, sizes: &[usize]) -> Result<()> {
        type GetInfo = unsafe extern "C" fn(sys::CUfunction, usize, *mut usize, *mut usize) -> sys::CUresult;
        let Some(address) = symbols::address("cuFuncGetParamInfo") else { return Ok(()) };
        // SAFETY: the signature is that of cuda.h.
        let get_info = unsafe { std::mem::transmute::<usize, GetInfo>(address) };
        let _current = self.context.enter()?;
        for (index, &given) in sizes.iter().enumerate() {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function is loaded. An index beyond its parameters leaves the size at zero.
            unsafe { get_info(self.function, index, &mut offset, &mut size) };
            if size != given {
                return Err(Error::Usage(format!("{}: parameter {index} has {size} bytes, not {given}", self.name)));
            }
        }
        Ok(())
    }

    /// Under `POLYKERN_TRACE`, names the kernel at its first launch, to show what a test run has covered.
    pub(crate) fn trace(&self, program: &Program) {
        self.traced.call_once(|| {
            if std::env::var_os("POLYKERN_TRACE").is_some() {
                // The test harness would capture `eprintln!`.
                _ = std::io::stderr().write_all(format!("launched {} of {program}\n", self.name).as_bytes());
            }
        });
    }
}
