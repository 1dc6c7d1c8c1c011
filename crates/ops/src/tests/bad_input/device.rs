//! The table's calls on a GPU.

use ndarray::ArrayD;
use polykern_gpu::{DeviceArray, Element, Stream, View, ViewMut};

use super::host::{Number, Read, Typed};
use super::values::Value;
use crate::sparse::cuda as sparse_api;
use crate::{Ints, Result, cuda as api};

macro_rules! run {
    ($given:ident, $function:path, $($argument:expr),* $(; $more:expr)?) => {
        $function($given.stream, $($argument),* $(, $more)?)
    };
}

#[path = "calls.rs"]
#[allow(clippy::duplicate_mod, reason = "one table serves both")]
pub mod calls;

type Arrays = (DeviceArray<f32>, DeviceArray<i64>, DeviceArray<i32>, DeviceArray<f64>);

/// A call's arguments. A broadcast with values is left out, because a device array cannot be one.
pub struct Given<'a> {
    stream: &'a Stream,
    values: &'a [Value],
    arrays: Vec<Option<Arrays>>,
}

/// The results, or the error that the call or the next one gives.
pub fn run(stream: &Stream, call: calls::Run, values: &[Value]) -> Result<Vec<ArrayD<f64>>> {
    fn upload<T: Element>(stream: &Stream, array: &ArrayD<T>, shape: &[usize]) -> DeviceArray<T> {
        stream.upload(&array.broadcast(shape).unwrap()).unwrap()
    }
    let arrays = values.iter().map(|Value { numbers, shape }| {
        let Typed(real, index, trace) = &Typed::new(numbers);
        (shape.iter().product::<usize>() < 1 << 30).then(|| {
            let (real, index) = (upload(stream, real, shape), upload(stream, index, shape));
            (real, index, upload(stream, trace, shape), upload(stream, numbers, shape))
        })
    });
    let found = call(&Given { stream, values, arrays: arrays.collect() });
    let late = stream.synchronize();
    stream.synchronize().expect("the context is unharmed");
    late?;
    found
}

impl Given<'_> {
    fn arrays(&self, at: usize) -> &Arrays {
        self.arrays[at].as_ref().unwrap()
    }

    fn real(&self, at: usize) -> View<'_, f32> {
        self.arrays(at).0.view()
    }

    fn index(&self, at: usize) -> View<'_, i64> {
        self.arrays(at).1.view()
    }

    fn trace(&self, at: usize) -> View<'_, i32> {
        self.arrays(at).2.view()
    }

    fn double(&self, at: usize) -> View<'_, f64> {
        self.arrays(at).3.view()
    }

    fn real_view(&self, at: usize) -> View<'_, f32> {
        self.real(at)
    }

    fn index_view(&self, at: usize) -> View<'_, i64> {
        self.index(at)
    }

    fn table(&self, at: usize) -> Option<Ints<'_>> {
        self.arrays[at].as_ref().map(|arrays| arrays.1.view().into())
    }

    fn number(&self, at: usize) -> f64 {
        self.values[at].numbers.sum()
    }

    fn count(&self, at: usize) -> usize {
        self.number(at) as usize
    }
}

fn writable(array: &mut DeviceArray<f32>) -> ViewMut<'_, f32> {
    array.view_mut()
}

impl<T: Element + Number> Read for View<'_, T> {
    fn read(&self) -> Result<ArrayD<f64>> {
        self.to_host()?.read()
    }
}

impl<T: Element + Number> Read for DeviceArray<T> {
    fn read(&self) -> Result<ArrayD<f64>> {
        self.view().read()
    }
}
