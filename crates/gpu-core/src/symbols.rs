//! Loading the CUDA driver's library and its functions. cudarc only declares them here, because its own loader tries
//! `libcuda.so` first, which in a CUDA toolkit is a stub that would then stay in the driver's place.

use std::sync::OnceLock;

use cudarc::driver::sys::CUresult;
use libloading::Library;

const NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

pub(crate) fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: this is the system's driver.
    LIBRARY.get_or_init(|| unsafe { Library::new(NAME) }.ok()).as_ref()
}

/// The address of a driver function.
pub(crate) fn address(name: &str) -> Option<usize> {
    // SAFETY: an address is read as a number.
    unsafe { library()?.get::<usize>(name) }.ok().map(|symbol| *symbol)
}

/// Gives a function of cudarc's, as a pointer, the calling convention of the driver's own.
pub(crate) trait Declaration {
    type Foreign;

    /// # Safety
    /// `address` is that of the declared function.
    #[inline(always)]
    unsafe fn at(&self, address: usize) -> Self::Foreign {
        // SAFETY: the caller's promise; each `Foreign` is a function pointer.
        unsafe { std::mem::transmute_copy(&address) }
    }
}

macro_rules! declarations {
    ($(($($parameter:ident)*))*) => {$(
        impl<$($parameter),*> Declaration for unsafe fn($($parameter),*) -> CUresult {
            type Foreign = unsafe extern "C" fn($($parameter),*) -> CUresult;
        }
    )*};
}
declarations!(() (A) (A B) (A B C) (A B C D));

/// Calls a driver function, and gives its status.
macro_rules! status_of {
    (@inferred $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let declared: unsafe fn($($crate::symbols::status_of!(@inferred $argument)),*) -> _ = cudarc::driver::sys::$function;
        match *ADDRESS.get_or_init(|| $crate::symbols::address(stringify!($function))) {
            Some(address) => $crate::symbols::Declaration::at(&declared, address)($($argument),*),
            None => cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_FOUND,
        }
    }};
}
pub(crate) use status_of;
