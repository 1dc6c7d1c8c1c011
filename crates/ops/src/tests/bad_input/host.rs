//! The table's calls on the CPU.

use ndarray::{ArrayBase, ArrayD, ArrayRef, ArrayRefD, ArrayViewD, Data, Dimension};
use num_traits::ToPrimitive;

use super::values::Value;
use crate::{Ints, Result, sparse as sparse_api};

mod api {
    pub use crate::emd::emd_backward;
    pub use crate::neighbors::{chamfer_backward, knn_backward};
    pub use crate::*;
}

/// What follows the semicolon is for a GPU alone.
macro_rules! run {
    ($given:ident, $function:path, $($argument:expr),* $(; $more:expr)?) => { $function($($argument),*) };
}

#[path = "calls.rs"]
pub mod calls;

/// A value in every type. Casts saturate, and keep the layout.
pub struct Typed(pub ArrayD<f32>, pub ArrayD<i64>, pub ArrayD<i32>);

impl Typed {
    pub fn new(numbers: &ArrayD<f64>) -> Self {
        Self(numbers.mapv(|value| value as f32), numbers.mapv(|value| value as i64), numbers.mapv(|value| value as i32))
    }
}

type Views<'a> = (ArrayViewD<'a, f32>, ArrayViewD<'a, i64>, ArrayViewD<'a, i32>, ArrayViewD<'a, f64>);

/// A call's arguments.
pub struct Given<'a>(Vec<Views<'a>>);

pub fn run(call: calls::Run, values: &[Value]) -> Result<Vec<ArrayD<f64>>> {
    fn view<'a, T>(array: &'a ArrayD<T>, shape: &[usize]) -> ArrayViewD<'a, T> {
        array.broadcast(shape).unwrap()
    }
    let typed = Vec::from_iter(values.iter().map(|value| Typed::new(&value.numbers)));
    let views = values.iter().zip(&typed).map(|(Value { numbers, shape }, Typed(real, index, trace))| {
        (view(real, shape), view(index, shape), view(trace, shape), view(numbers, shape))
    });
    call(&Given(views.collect()))
}

impl Given<'_> {
    fn real(&self, at: usize) -> &ArrayRefD<f32> {
        &self.0[at].0
    }

    fn index(&self, at: usize) -> &ArrayRefD<i64> {
        &self.0[at].1
    }

    fn trace(&self, at: usize) -> &ArrayRefD<i32> {
        &self.0[at].2
    }

    fn double(&self, at: usize) -> &ArrayRefD<f64> {
        &self.0[at].3
    }

    fn real_view(&self, at: usize) -> ArrayViewD<'_, f32> {
        self.real(at).view()
    }

    fn index_view(&self, at: usize) -> ArrayViewD<'_, i64> {
        self.index(at).view()
    }

    /// None for a broadcast, which a slice cannot be.
    fn table(&self, at: usize) -> Option<Ints<'_>> {
        self.index(at).as_slice().map(Ints::Host)
    }

    fn number(&self, at: usize) -> f64 {
        self.double(at).sum()
    }

    fn count(&self, at: usize) -> usize {
        self.number(at) as usize
    }
}

fn writable(array: &mut ArrayD<f32>) -> &mut ArrayRef<f32, ndarray::IxDyn> {
    array
}

pub trait Number: Copy {
    fn widened(self) -> f64;
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Number for $number {
            fn widened(self) -> f64 {
                self.to_f64().unwrap()
            }
        }
    )*};
}
numbers!(f32 i32 i64);

impl Number for bool {
    fn widened(self) -> f64 {
        self.into()
    }
}

pub trait Read {
    fn read(&self) -> Result<ArrayD<f64>>;
}

impl<T: Number, S: Data<Elem = T>, D: Dimension> Read for ArrayBase<S, D> {
    fn read(&self) -> Result<ArrayD<f64>> {
        Ok(self.mapv(T::widened).into_dyn())
    }
}
