use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use polykern::emd::Options;
use polykern::{Real, cuda};
use pyo3::prelude::*;

use crate::array::{Array, Counts, Typed};
use crate::call::{Call, Object};
use crate::error::exception;

/// A CPU call on fewer values than this ends too soon for Ctrl-C to matter.
const INTERRUPTIBLE_VALUES: usize = 20_000;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(emd, module)?)?;
    module.add_function(wrap_pyfunction!(emd_backward, module)?)?;
    module.add_function(wrap_pyfunction!(emd_matrix, module)?)
}

/// Two batches of clouds on one device.
struct Clouds<'py> {
    call: Call<'py>,
    arrays: [Array<'py>; 2],
    lengths: [Option<Counts>; 2],
}

impl<'py> Clouds<'py> {
    fn new(names: [&'static str; 4], clouds: [&Object<'py>; 2], lengths: [Option<&Object<'py>>; 2]) -> PyResult<Self> {
        let arrays = [Array::new(names[0], clouds[0])?, Array::new(names[1], clouds[1])?];
        let call = Call::new(&arrays[0], &[&arrays[1]])?;
        let lengths = [call.counts(names[2], lengths[0])?, call.counts(names[3], lengths[1])?];
        Ok(Self { call, arrays, lengths })
    }

    fn need_f64(&self) -> PyResult<bool> {
        Ok(self.arrays[0].needs_f64()? | self.arrays[1].needs_f64()?)
    }

    fn typed<T: Real>(&self) -> PyResult<(Typed<T>, Typed<T>)> {
        Ok((self.arrays[0].typed()?, self.arrays[1].typed()?))
    }

    fn options(&self, squared: bool) -> Options<'_> {
        let [x, y] = self.lengths.each_ref().map(|counts| Some(counts.as_ref()?.ints(self.call.stream.as_ref())));
        let options = Options::default().squared(squared);
        let options = x.map_or(options, |lengths| options.x_lengths(lengths));
        y.map_or(options, |lengths| options.y_lengths(lengths))
    }

    fn values(&self) -> usize {
        self.arrays.iter().map(|array| array.shape().iter().product::<usize>()).sum()
    }
}

/// Runs a long CPU call on another thread, since Python sees signals only on this one.
fn interruptibly<R: Send>(
    call: &Call<'_>,
    values: usize,
    work: impl FnOnce(&AtomicBool) -> polykern::Result<R> + Send,
) -> PyResult<R> {
    let cancel = &AtomicBool::new(false);
    if values < INTERRUPTIBLE_VALUES {
        return call.run(|| work(cancel));
    }
    call.py.detach(|| {
        std::thread::scope(|scope| {
            let (running, ended) = channel::<()>();
            let worker = std::thread::Builder::new().spawn_scoped(scope, move || {
                let _running = running;
                work(cancel)
            })?;
            while ended.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                let signals = Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
                signals.inspect_err(|_| cancel.store(true, Ordering::Relaxed))?;
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(exception)
        })
    })
}

type Five<'py> = (Object<'py>, Object<'py>, Object<'py>, Object<'py>, Object<'py>);

#[pyfunction]
fn emd<'py>(
    x: &Object<'py>,
    y: &Object<'py>,
    x_lengths: Option<&Object<'py>>,
    y_lengths: Option<&Object<'py>>,
    tolerance: f64,
    squared: bool,
) -> PyResult<Five<'py>> {
    fn run<'py, T: Real>(clouds: &Clouds<'py>, options: Options) -> PyResult<Five<'py>> {
        let (call, (x, y)) = (&clouds.call, clouds.typed::<T>()?);
        let Some(stream) = &call.stream else {
            let solve = |cancel: &AtomicBool| polykern::emd(&x.host(), &y.host(), &options.cancel(cancel));
            let found = interruptibly(call, clouds.values(), solve)?;
            return Ok((
                call.host_result(found.cost)?,
                call.host_result(found.assignment)?,
                call.host_result(found.distances)?,
                call.host_result(found.lower_bound)?,
                call.host_result(found.converged)?,
            ));
        };
        let found = call.run(|| cuda::emd(stream, x.device(stream), y.device(stream), &options))?;
        Ok((
            call.device_result(found.cost)?,
            call.device_result(found.assignment)?,
            call.device_result(found.distances)?,
            call.device_result(found.lower_bound)?,
            call.device_result(found.converged)?,
        ))
    }
    let clouds = Clouds::new(["x", "y", "x_lengths", "y_lengths"], [x, y], [x_lengths, y_lengths])?;
    let run = if clouds.need_f64()? { run::<f64> } else { run::<f32> };
    run(&clouds, clouds.options(squared).tolerance(tolerance))
}

#[pyfunction]
fn emd_matrix<'py>(
    a: &Object<'py>,
    b: &Object<'py>,
    a_lengths: Option<&Object<'py>>,
    b_lengths: Option<&Object<'py>>,
    tolerance: f64,
    squared: bool,
) -> PyResult<Object<'py>> {
    fn run<'py, T: Real>(clouds: &Clouds<'py>, options: Options) -> PyResult<Object<'py>> {
        let (call, (a, b)) = (&clouds.call, clouds.typed::<T>()?);
        let Some(stream) = &call.stream else {
            let solve = |cancel: &AtomicBool| polykern::emd_matrix(&a.host(), &b.host(), &options.cancel(cancel));
            return call.host_result(interruptibly(call, usize::MAX, solve)?);
        };
        call.device_result(call.run(|| cuda::emd_matrix(stream, a.device(stream), b.device(stream), &options))?)
    }
    let clouds = Clouds::new(["a", "b", "a_lengths", "b_lengths"], [a, b], [a_lengths, b_lengths])?;
    let run = if clouds.need_f64()? { run::<f64> } else { run::<f32> };
    run(&clouds, clouds.options(squared).tolerance(tolerance))
}

#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn emd_backward<'py>(
    x: &Object<'py>,
    y: &Object<'py>,
    x_lengths: Option<&Object<'py>>,
    y_lengths: Option<&Object<'py>>,
    assignment: &Object<'py>,
    cost_gradient: Option<&Object<'py>>,
    distances_gradient: Option<&Object<'py>>,
    squared: bool,
) -> PyResult<(Object<'py>, Object<'py>)> {
    fn run<'py, T: Real>(
        clouds: &Clouds<'py>,
        assignment: Typed<i64>,
        given: [Option<Array<'py>>; 2],
        options: Options,
    ) -> PyResult<(Object<'py>, Object<'py>)> {
        let (call, (x, y)) = (&clouds.call, clouds.typed::<T>()?);
        let [of_cost, of_distances] = given.map(|array| array.map(|array| array.typed::<T>()).transpose());
        let given = [of_cost?, of_distances?];
        let Some(stream) = &call.stream else {
            let found = call.run(|| {
                let [of_cost, of_distances] = given.each_ref().map(|array| array.as_ref().map(Typed::host));
                polykern::emd::emd_backward(&x.host(), &y.host(), assignment.host(), of_cost, of_distances, &options)
            })?;
            return Ok((call.host_result(found.x)?, call.host_result(found.y)?));
        };
        let found = call.run(|| {
            let [of_cost, of_distances] = given.each_ref().map(|array| Some(array.as_ref()?.device(stream)));
            let (x, y, assignment) = (x.device(stream), y.device(stream), assignment.device(stream));
            cuda::emd_backward(stream, x, y, assignment, of_cost, of_distances, &options)
        })?;
        Ok((call.device_result(found.x)?, call.device_result(found.y)?))
    }
    let clouds = Clouds::new(["x", "y", "x_lengths", "y_lengths"], [x, y], [x_lengths, y_lengths])?;
    let on_device =
        |name, object| Array::new(name, object).and_then(|array| clouds.call.check_device(&array).map(|()| array));
    let assignment = on_device("assignment", assignment)?;
    assignment.needs_i64()?;
    let given = [
        cost_gradient.map(|object| on_device("cost_gradient", object)).transpose()?,
        distances_gradient.map(|object| on_device("distances_gradient", object)).transpose()?,
    ];
    let run = if clouds.need_f64()? { run::<f64> } else { run::<f32> };
    run(&clouds, assignment.typed()?, given, clouds.options(squared))
}
