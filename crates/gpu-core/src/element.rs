use half::{bf16, f16};

/// The type of an array's elements, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Bool,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

mod sealed {
    pub trait Sealed {}
}

/// A scalar that device arrays hold.
pub trait Element:
    sealed::Sealed + bytemuck::Zeroable + Copy + PartialEq + std::fmt::Debug + Send + Sync + 'static
{
    /// This type as a value.
    const KIND: Kind;
    /// Its name in kernels.
    const CUDA_NAME: &'static str;
}

macro_rules! elements {
    ($($rust:ty: $kind:ident $name:literal,)*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const KIND: Kind = Kind::$kind;
            const CUDA_NAME: &'static str = $name;
        }
    )*};
}

elements! {
    bool: Bool "bool",
    u8: U8 "u8",
    i32: I32 "int",
    u32: U32 "u32",
    i64: I64 "i64",
    u64: U64 "u64",
    f16: F16 "Half",
    bf16: Bf16 "BFloat16",
    f32: F32 "float",
    f64: F64 "double",
}
