//! Proposal matching. Each function returns a list: the matches, then whatever else was asked for.

use polykern::matcher::{AtssOptions, Boxes, DeviceMatches, HostMatches, Label, Options, Rescue};
use polykern::{Real, cuda};
use polykern_gpu::Stream;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::{Array, Counts, Typed, count};
use crate::call::{Call, Object};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(match_quality, module)?)?;
    module.add_function(wrap_pyfunction!(match_boxes, module)?)?;
    module.add_function(wrap_pyfunction!(match_atss, module)?)
}

fn options(
    thresholds: Vec<f64>,
    labels: &[Object<'_>],
    rescue: Option<&str>,
    rescue_floor: Option<f64>,
    [rescue_zero_overlap, return_quality, return_best]: [bool; 3],
) -> PyResult<Options> {
    let label = |label: &Object<'_>| match label.extract::<i64>() {
        Ok(1) => Ok(Label::Matched),
        Ok(0) => Ok(Label::Background),
        Ok(-1) => Ok(Label::Ignored),
        Err(error) if error.is_instance_of::<PyTypeError>(label.py()) => Err(error),
        _ => Err(PyValueError::new_err(format!("labels holds {label}; use 1 (match), 0 (background) or -1 (ignore)"))),
    };
    let mut options = Options::with_labels(thresholds, labels.iter().map(label).collect::<PyResult<Vec<_>>>()?);
    options.rescue = match rescue {
        None => None,
        Some("keep") => Some(Rescue::Keep),
        Some("claim") => Some(Rescue::Claim),
        Some("force") => Some(Rescue::Force),
        Some(other) => {
            return Err(PyValueError::new_err(format!("rescue is '{other}'; use 'keep', 'claim' or 'force'")));
        }
    };
    options.rescue_floor = rescue_floor.unwrap_or(options.rescue_floor);
    (options.rescue_zero_overlap, options.return_quality, options.return_best) =
        (rescue_zero_overlap, return_quality, return_best);
    Ok(options)
}

fn host_results<'py, T: Real>(call: &Call<'py>, result: HostMatches<T>) -> PyResult<Vec<Object<'py>>> {
    let (quality, best) =
        (result.quality.map(|all| call.host_result(all)), result.best.map(|all| call.host_result(all)));
    [Some(call.host_result(result.matches)), quality, best].into_iter().flatten().collect()
}

fn device_results<'py, T: Real>(call: &Call<'py>, result: DeviceMatches<T>) -> PyResult<Vec<Object<'py>>> {
    let quality = result.quality.map(|all| call.device_result(all));
    let best = result.best.map(|all| call.device_result(all));
    [Some(call.device_result(result.matches)), quality, best].into_iter().flatten().collect()
}

#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn match_quality<'py>(
    quality: &Object<'py>,
    lengths: Option<&Object<'py>>,
    thresholds: Vec<f64>,
    labels: Vec<Object<'py>>,
    rescue: Option<&str>,
    rescue_floor: Option<f64>,
    rescue_zero_overlap: bool,
    return_quality: bool,
    return_best: bool,
) -> PyResult<Vec<Object<'py>>> {
    fn run<'py, T: Real>(
        quality: &Array<'py>,
        lengths: Option<&Object<'py>>,
        options: &Options,
    ) -> PyResult<Vec<Object<'py>>> {
        let call = Call::new(quality, &[])?;
        let (quality, lengths) = (quality.typed::<T>()?, call.counts("lengths", lengths)?);
        let lengths = lengths.as_ref().map(|lengths| lengths.ints(call.stream.as_ref()));
        match &call.stream {
            None => host_results(&call, call.run(|| polykern::match_quality(&quality.host(), lengths, options))?),
            Some(stream) => device_results(
                &call,
                call.run(|| cuda::match_quality(stream, quality.device(stream), lengths, options))?,
            ),
        }
    }
    let options =
        options(thresholds, &labels, rescue, rescue_floor, [rescue_zero_overlap, return_quality, return_best])?;
    let quality = Array::new("quality", quality)?;
    if quality.needs_f64()? { run::<f64>(&quality, lengths, &options) } else { run::<f32>(&quality, lengths, &options) }
}

/// One kind of boxes, as an array with its lengths or as a list.
struct Given<A, L> {
    arrays: Vec<A>,
    is_list: bool,
    lengths: Option<L>,
}

type Untyped<'a, 'py> = Given<Array<'py>, (&'static str, &'a Object<'py>)>;

impl<'a, 'py> Untyped<'a, 'py> {
    fn new(
        [name, lengths_name]: [&'static str; 2],
        array: Option<&Object<'py>>,
        list: &[Object<'py>],
        lengths: Option<&'a Object<'py>>,
    ) -> PyResult<Self> {
        if array.is_none() && lengths.is_some() {
            return Err(PyValueError::new_err(format!(
                "{lengths_name} is given, but {name} is not a padded array; leave it out"
            )));
        }
        let objects = array.map_or(list, std::slice::from_ref);
        let arrays = objects.iter().map(|object| Array::new(name, object)).collect::<PyResult<_>>()?;
        Ok(Self { arrays, is_list: array.is_none(), lengths: lengths.map(|lengths| (lengths_name, lengths)) })
    }

    fn typed<T: Real>(&self, call: &Call<'py>) -> PyResult<Given<Typed<T>, Counts>> {
        let arrays = self.arrays.iter().map(Array::typed).collect::<PyResult<_>>()?;
        let lengths = self.lengths.map_or(Ok(None), |(name, lengths)| call.counts(name, Some(lengths)))?;
        Ok(Given { arrays, is_list: self.is_list, lengths })
    }
}

impl<T> Given<Typed<T>, Counts> {
    fn boxes<'a, A>(&'a self, stream: Option<&'a Stream>, view: impl Fn(&'a Typed<T>) -> A) -> Boxes<'a, A> {
        match &self.lengths {
            _ if self.is_list => Boxes::list(self.arrays.iter().map(view)),
            Some(lengths) => Boxes::padded(view(&self.arrays[0]), lengths.ints(stream)),
            None => Boxes::new(view(&self.arrays[0])),
        }
    }
}

enum Rule {
    Bands(Options),
    Atss(AtssOptions),
}

/// The arrays of a call on boxes.
struct Scene<'a, 'py> {
    anchors: Array<'py>,
    truths: Untyped<'a, 'py>,
    crowds: Untyped<'a, 'py>,
    crowd_threshold: f64,
}

impl<'py> Scene<'_, 'py> {
    fn arrays(&self) -> impl Iterator<Item = &Array<'py>> {
        self.truths.arrays.iter().chain(&self.crowds.arrays)
    }

    fn run(&self, rule: &Rule) -> PyResult<Vec<Object<'py>>> {
        let mut wide = self.anchors.needs_f64()?;
        // An empty list is float64 to NumPy, which must not change the other images' results.
        for array in self.arrays().filter(|array| !array.shape().contains(&0)) {
            wide |= array.needs_f64()?;
        }
        if wide { self.run_as::<f64>(rule) } else { self.run_as::<f32>(rule) }
    }

    fn run_as<T: Real>(&self, rule: &Rule) -> PyResult<Vec<Object<'py>>> {
        let call = Call::new(&self.anchors, &Vec::from_iter(self.arrays()))?;
        let (anchors, truths, crowds) =
            (self.anchors.typed::<T>()?, self.truths.typed(&call)?, self.crowds.typed(&call)?);
        let crowds = (!crowds.arrays.is_empty()).then_some(&crowds);
        let Some(stream) = &call.stream else {
            let mut boxes = truths.boxes(None, Typed::host);
            if let Some(crowds) = crowds {
                boxes = boxes.ignoring(crowds.boxes(None, Typed::host), self.crowd_threshold);
            }
            let result = call.run(|| match rule {
                Rule::Bands(options) => polykern::match_boxes(&boxes, &anchors.host(), options),
                Rule::Atss(options) => polykern::match_atss(&boxes, &anchors.host(), options),
            });
            return host_results(&call, result?);
        };
        let mut boxes = truths.boxes(Some(stream), |array| array.device(stream));
        if let Some(crowds) = crowds {
            boxes = boxes.ignoring(crowds.boxes(Some(stream), |array| array.device(stream)), self.crowd_threshold);
        }
        let result = call.run(|| match rule {
            Rule::Bands(options) => cuda::match_boxes(stream, &boxes, anchors.device(stream), options),
            Rule::Atss(options) => cuda::match_atss(stream, &boxes, anchors.device(stream), options),
        });
        device_results(&call, result?)
    }
}

#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn match_boxes<'py>(
    anchors: &Object<'py>,
    boxes: Option<&Object<'py>>,
    box_list: Vec<Object<'py>>,
    lengths: Option<&Object<'py>>,
    crowds: Option<&Object<'py>>,
    crowd_list: Vec<Object<'py>>,
    crowd_lengths: Option<&Object<'py>>,
    crowd_threshold: f64,
    thresholds: Vec<f64>,
    labels: Vec<Object<'py>>,
    rescue: Option<&str>,
    rescue_floor: Option<f64>,
    rescue_zero_overlap: bool,
    return_quality: bool,
    return_best: bool,
) -> PyResult<Vec<Object<'py>>> {
    let options =
        options(thresholds, &labels, rescue, rescue_floor, [rescue_zero_overlap, return_quality, return_best])?;
    let truths = Given::new(["boxes", "lengths"], boxes, &box_list, lengths)?;
    let crowds = Given::new(["crowds", "crowd_lengths"], crowds, &crowd_list, crowd_lengths)?;
    Scene { anchors: Array::new("anchors", anchors)?, truths, crowds, crowd_threshold }.run(&Rule::Bands(options))
}

#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn match_atss<'py>(
    anchors: &Object<'py>,
    boxes: Option<&Object<'py>>,
    box_list: Vec<Object<'py>>,
    lengths: Option<&Object<'py>>,
    crowds: Option<&Object<'py>>,
    crowd_list: Vec<Object<'py>>,
    crowd_lengths: Option<&Object<'py>>,
    crowd_threshold: f64,
    level_sizes: Vec<Object<'py>>,
    topk: &Object<'py>,
    return_quality: bool,
) -> PyResult<Vec<Object<'py>>> {
    let level_sizes = level_sizes.iter().map(|size| count("one of level_sizes", size)).collect::<PyResult<Vec<_>>>()?;
    let mut options = AtssOptions::new(level_sizes);
    (options.topk, options.return_quality) = (count("topk", topk)?, return_quality);
    let truths = Given::new(["boxes", "lengths"], boxes, &box_list, lengths)?;
    let crowds = Given::new(["crowds", "crowd_lengths"], crowds, &crowd_list, crowd_lengths)?;
    Scene { anchors: Array::new("anchors", anchors)?, truths, crowds, crowd_threshold }.run(&Rule::Atss(options))
}
