//! Declaring that a Rust struct has the layout of a CUDA struct. `layouts.rs` checks each declaration.

/// Lets kernels take a `#[repr(C)]` struct as a parameter, in place of a CUDA struct with the same fields.
///
/// `mirror!(Side<T> as "Side" in "solve.cu" { points, order, batch });` names the Rust struct, the CUDA struct, the
/// file that defines it, relative to the caller's, and every field. A type parameter stands for the kernel's `Real`.
///
/// The `kernels_compile` tests then compare the two layouts in every program that includes the file.
macro_rules! mirror {
    ($name:ident $(<$real:ident>)? as $cuda:literal in $file:literal $fields:tt) => {
        // SAFETY: the tests compare its layout with that of the CUDA struct.
        unsafe impl $(<$real: polykern_gpu::Argument>)? polykern_gpu::Argument for $name $(<$real>)? {}

        #[cfg(test)]
        $crate::base::gpu::layouts::register!($name $(<$real>)? as $cuda in $file $fields);
    };
}
pub(crate) use mirror;
