//! Generic functions whose code is compiled once, in this crate.
//!
//! Rust compiles a generic function in each crate that calls it. For an operation, with its vector loops for every
//! instruction set, that takes many seconds. So a public function only takes views of its arrays, and calls the
//! operation's core through [`compiled!`].

/// Calls a generic function, but runs the instance of it that this crate has compiled.
///
/// `compiled!(search::<T: Real>(points, k))` is `search::<T>(points, k)`. Each of the function's type parameters is a
/// `Real`, a `Feature`, a `Value`, an `Element` or an `Index`.
macro_rules! compiled {
    ($($path:ident)::+ ::<$($parameter:ident: $bound:ident),+>($($argument:expr),+ $(,)?)) => {{
        // Not generic, so the instances that it names are compiled here.
        #[inline(never)]
        #[allow(non_snake_case)]
        fn instance($($parameter: polykern_gpu::Kind),+) -> *const () {
            $crate::base::compiled::compiled!(@choose [$($path)::+] [] $($parameter: $bound)+)
        }
        let (function, instance) = ($($path)::+::<$($parameter),+>, instance($($parameter::KIND),+));
        match ($($argument,)+) {
            // SAFETY: `Element` is sealed and each of its types has a kind of its own, so the instance is `function`.
            arguments => unsafe { $crate::base::compiled::Function::call_at(function, instance, arguments) },
        }
    }};
    (@choose [$($path:tt)+] [$($chosen:ty,)+]) => { $($path)+::<$($chosen),+> as *const () };
    (@choose $path:tt $chosen:tt $kind:ident: Real $($rest:tt)*) => {
        $crate::base::compiled::compiled!(@match $path $chosen $kind [$($rest)*] F32 f32, F64 f64)
    };
    (@choose $path:tt $chosen:tt $kind:ident: Feature $($rest:tt)*) => {
        $crate::base::compiled::compiled!(
            @match $path $chosen $kind [$($rest)*] F16 half::f16, Bf16 half::bf16, F32 f32, F64 f64
        )
    };
    (@choose $path:tt $chosen:tt $kind:ident: Value $($rest:tt)*) => {
        $crate::base::compiled::compiled!(
            @match $path $chosen $kind [$($rest)*] F16 half::f16, Bf16 half::bf16, F32 f32, F64 f64, I32 i32, I64 i64
        )
    };
    (@choose $path:tt $chosen:tt $kind:ident: Element $($rest:tt)*) => {
        $crate::base::compiled::compiled!(
            @match $path $chosen $kind [$($rest)*]
            F16 half::f16, Bf16 half::bf16, F32 f32, F64 f64, I32 i32, I64 i64, Bool bool, U8 u8, U32 u32, U64 u64
        )
    };
    (@choose $path:tt $chosen:tt $kind:ident: Index $($rest:tt)*) => {
        $crate::base::compiled::compiled!(@match $path $chosen $kind [$($rest)*] I32 i32, I64 i64)
    };
    (@match $path:tt $chosen:tt $kind:ident $rest:tt $($name:ident $type:ty),+) => {
        match $kind {
            $(polykern_gpu::Kind::$name => $crate::base::compiled::compiled!(@add $path $chosen $type, $rest),)+
            #[allow(unreachable_patterns)]
            _ => unreachable!("the trait has no other types"),
        }
    };
    (@add $path:tt [$($chosen:ty,)*] $type:ty, [$($rest:tt)*]) => {
        $crate::base::compiled::compiled!(@choose $path [$($chosen,)* $type,] $($rest)*)
    };
}
pub(crate) use compiled;

/// A function that takes the tuple `Arguments`, one by one.
pub(crate) trait Function<Arguments, Output> {
    /// Calls the code at `address`. `self` only gives the signature: it is not called, and so not compiled again.
    ///
    /// # Safety
    /// `address` is an instance of this function with the same type arguments.
    unsafe fn call_at(self, address: *const (), arguments: Arguments) -> Output;
}

macro_rules! functions {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<F: FnOnce($first, $($rest),*) -> R, R, $first, $($rest),*> Function<($first, $($rest,)*), R> for F {
            #[allow(non_snake_case)]
            #[inline(always)]
            unsafe fn call_at(self, address: *const (), ($first, $($rest,)*): ($first, $($rest,)*)) -> R {
                // SAFETY: the caller's promise.
                unsafe { std::mem::transmute::<*const (), fn($first, $($rest),*) -> R>(address)($first, $($rest),*) }
            }
        }
        functions!($($rest)*);
    };
}
functions!(A1 A2 A3 A4 A5 A6 A7 A8);
