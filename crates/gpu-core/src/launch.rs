//! Kernel arguments, and launching a program's kernel on a stream.

use std::ffi::c_void;

use smallvec::SmallVec;

use crate::{Error, Launch, Program, Ptr, Result, Stream};

/// A value that a kernel takes as a parameter. `usize` and `bool` are left out, so that Rust and CUDA both state each
/// parameter's width.
///
/// # Safety
/// The type is a scalar, or `#[repr(C)]` with the layout of the CUDA struct that the kernel takes.
pub unsafe trait Argument: Copy {}

macro_rules! scalar_arguments {
    ($($scalar:ty)*) => {$(
        // SAFETY: CUDA lays scalars out as Rust does.
        unsafe impl Argument for $scalar {}
    )*};
}
scalar_arguments!(i32 u32 i64 u64 f32 f64);

// SAFETY: it is a 64-bit address.
unsafe impl<T> Argument for Ptr<T> {}
// SAFETY: the kernel takes a struct that holds one array.
unsafe impl<T: Argument, const N: usize> Argument for [T; N] {}

/// A tuple of [`Argument`]s.
pub trait Arguments {
    /// The size of each.
    const SIZES: &'static [usize];
    /// The address of each.
    fn addresses(&self) -> SmallVec<[*mut c_void; 20]>;
}

macro_rules! tuple_arguments {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Argument, $($rest: Argument),*> Arguments for ($first, $($rest,)*) {
            const SIZES: &'static [usize] = &[size_of::<$first>(), $(size_of::<$rest>()),*];

            #[allow(non_snake_case)]
            fn addresses(&self) -> SmallVec<[*mut c_void; 20]> {
                let ($first, $($rest,)*) = self;
                SmallVec::from_slice(&[$first as *const _ as *mut c_void, $($rest as *const _ as *mut c_void),*])
            }
        }
        tuple_arguments!($($rest)*);
    };
}
tuple_arguments!(A B C D E F G H I J K L M N O P Q R S T);

impl Stream {
    /// Queues the kernel `name` of a program.
    ///
    /// # Safety
    /// The arguments have the kernel's parameter types, and with them and this shape the kernel
    /// touches only memory that this stream may use.
    pub unsafe fn launch<A: Arguments>(
        &self,
        program: &Program,
        name: &'static str,
        launch: Launch,
        arguments: A,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_untyped(program, name, launch, A::SIZES, &mut arguments.addresses()) }
    }

    unsafe fn launch_untyped(
        &self,
        program: &Program,
        name: &'static str,
        launch: Launch,
        sizes: &[usize],
        addresses: &mut [*mut c_void],
    ) -> Result<()> {
        if launch.grid.contains(&0) {
            return Ok(());
        }
        if launch.grid[0] > i32::MAX as usize || launch.grid[1].max(launch.grid[2]) > 65_535 {
            return Err(Error::Usage(format!(
                "{name} needs {:?} blocks, more than CUDA allows; split the input",
                launch.grid
            )));
        }
        let kernel = self.device().kernel(program, name)?;
        if cfg!(debug_assertions) {
            kernel.check_sizes(sizes)?;
            kernel.trace(program);
        }
        // SAFETY: the caller's promise, and the stream is on the kernel's device.
        unsafe { kernel.launch(self.raw(), launch, addresses) }
    }
}
