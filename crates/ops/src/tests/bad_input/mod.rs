//! Bad and odd input to every public call: each gives the right result or the documented error.

mod device;
mod host;
mod values;

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ndarray::{ArrayD, Axis, arr0, arr1};

use self::values::{Argument, Axes, USUAL, Value};
use crate::base::testing;
use crate::{Error, Result};

struct Call {
    /// The public functions that it calls.
    name: &'static str,
    /// The axes of its first result, in which `?` is any length.
    result: &'static str,
    arguments: Vec<Argument>,
}

type Outcome = Result<Vec<ArrayD<f64>>>;
type Runner<'a> = &'a dyn Fn(&[Value]) -> Outcome;

/// One call on one device. It collects every failure, so that a run shows their whole kind.
struct Trial<'a> {
    call: &'a Call,
    run: Runner<'a>,
    on_cpu: Runner<'a>,
    on_gpu: bool,
    clean: Outcome,
    failures: Vec<String>,
}

fn same(found: &Outcome, wanted: &Outcome, tolerance: f64) -> bool {
    let close = |(&a, &b): (&f64, &f64)| a == b || (a - b).abs() <= tolerance * (1.0 + b.abs());
    match (found, wanted) {
        (Ok(found), Ok(wanted)) => {
            found.iter().zip(wanted).all(|(a, b)| a.shape() == b.shape() && a.iter().zip(b).all(close))
        }
        (Err(found), Err(wanted)) => std::mem::discriminant(found) == std::mem::discriminant(wanted),
        _ => false,
    }
}

fn is_wrong(outcome: &Outcome) -> bool {
    matches!(outcome, Err(Error::Value(_)))
}

fn is_too_large(outcome: &Outcome) -> bool {
    use polykern_gpu::Error::{OutOfMemory, Usage};
    matches!(outcome, Err(Error::Value(_) | Error::Memory(_) | Error::Gpu(OutOfMemory { .. } | Usage(_))))
}

fn has_no_nan(outcome: &Outcome) -> bool {
    outcome.as_ref().is_ok_and(|found| !found.iter().flatten().any(|value| value.is_nan()))
}

impl Call {
    fn make(&self, axes: Axes) -> Vec<Value> {
        self.arguments.iter().zip(0..).map(|(argument, seed)| argument.make(axes, seed)).collect()
    }

    /// The usual arguments, with one changed.
    fn with(&self, at: usize, change: impl FnOnce(ArrayD<f64>) -> ArrayD<f64>) -> Vec<Value> {
        let mut values = self.make(USUAL);
        values[at] = change(values[at].numbers.clone()).into();
        values
    }

    /// An argument's first place is in the first item, and is never padding.
    fn with_first(&self, at: usize, value: f64) -> Vec<Value> {
        self.with(at, |mut numbers| {
            *numbers.first_mut().unwrap() = value;
            numbers
        })
    }

    fn axes(&self) -> std::collections::BTreeSet<char> {
        self.arguments.iter().flat_map(|argument| argument.named_axes()).collect()
    }
}

impl Trial<'_> {
    fn expect(&mut self, case: impl Debug, values: &[Value], holds: impl FnOnce(&Self, &Outcome) -> bool) {
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.run)(values)));
        if !outcome.as_ref().is_ok_and(|outcome| holds(self, outcome)) {
            let text = outcome.map_or("a panic".into(), |outcome| format!("{outcome:?}").replace('\n', ""));
            self.failures.push(format!("{} {case:?}: {text:.200}", self.call.name));
        }
    }

    /// An error; or on a GPU a mark in the first item, and no change in the second.
    fn is_poisoned(&self, argument: Argument, outcome: &Outcome) -> bool {
        let (Ok(found), Ok(clean), true) = (outcome, &self.clean, self.on_gpu) else { return is_wrong(outcome) };
        let is_blank = |at: usize| found[0].index_axis(Axis(0), at).iter().all(|&value| value == 0.0);
        let is_marked = found[0].iter().any(|&value| value.is_nan() || value < 0.0) || is_blank(0);
        let is_batched = self.call.result.starts_with('B') && argument.axes().starts_with('B');
        let is_confined = || found[0].index_axis(Axis(0), 1) == clean[0].index_axis(Axis(0), 1);
        is_marked && (!is_batched || matches!(argument, Argument::Offsets(_)) || is_confined())
    }

    fn any_layout(&mut self, at: usize) {
        let reversed = |mut numbers: ArrayD<f64>| {
            (0..numbers.ndim()).for_each(|axis| numbers.invert_axis(Axis(axis)));
            numbers
        };
        let packed = |numbers: ArrayD<f64>| numbers.as_standard_layout().into_owned();
        let is_clean = |trial: &Self, outcome: &Outcome| same(outcome, &trial.clean, 0.0);
        self.expect((at, "reversed"), &self.call.with(at, |numbers| reversed(packed(reversed(numbers)))), is_clean);
        let transposed = self.call.with(at, |numbers| packed(numbers.reversed_axes()).reversed_axes());
        self.expect((at, "transposed"), &transposed, is_clean);
        for axis in 0..self.call.arguments[at].axes().len() {
            let mut values = self.call.make(USUAL);
            values[at].numbers = values[at].numbers.select(Axis(axis), &[0]);
            let whole = values[at].numbers.broadcast(&values[at].shape[..]).unwrap().as_standard_layout().into_owned();
            let wanted = (self.run)(&self.call.with(at, |_| whole));
            self.expect((at, "broadcast", axis), &values, |_, outcome| same(outcome, &wanted, 0.0));
        }
    }

    fn wrong_shapes(&mut self, at: usize) {
        let deeper = self.call.with(at, |numbers| (0..3).fold(numbers, |numbers, _| numbers.insert_axis(Axis(0))));
        let is_loose = self.call.name.ends_with("gather") || self.call.name == "scatter_reduce_backward";
        self.expect((at, "more axes"), &deeper, |_, outcome| is_wrong(outcome) || (is_loose && at == 1));
        // Some of these are good input too, but none may get as far as a panic or a fault.
        let is_harmless =
            |_: &Self, outcome: &Outcome| matches!(outcome, Ok(_) | Err(Error::Value(_) | Error::Index(_)));
        self.expect((at, "no axes"), &self.call.with(at, |_| arr0(0.0).into_dyn()), is_harmless);
        self.expect((at, "flat"), &self.call.with(at, |numbers| numbers.into_flat().into_dyn()), is_harmless);
        for axis in (0..self.call.arguments[at].axes().len()).map(Axis) {
            let shorter = self.call.with(at, |numbers| numbers.slice_axis(axis, (1..).into()).to_owned());
            self.expect((at, "shorter", axis), &shorter, is_harmless);
        }
    }

    fn bad_values(&mut self, at: usize) {
        use Argument::*;
        let (argument, far) = (self.call.arguments[at], [2_f64.powi(31), 2_f64.powi(32), 1e30, -1e30, -3.0]);
        let bad = match argument {
            Points(_) | Boxes(_) | Values(_) => vec![f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30],
            Fractions(_) => vec![f64::NAN, f64::INFINITY, -0.5, 255.0],
            Costs(_) => vec![f64::NAN, f64::NEG_INFINITY],
            Weights(_) => vec![f64::NAN, f64::INFINITY, -0.5],
            Indices(_, axis) => [&far[..], &[USUAL.length(axis) as f64]].concat(),
            Lengths(axis) | Offsets(axis) => [&far[..], &[USUAL.length(axis) as f64 + 1.0]].concat(),
            Sites | Trace(_) => far.to_vec(),
            Count(_) => vec![1e12, 2_f64.powi(62), 2_f64.powi(63), 1e30],
            Number(_) => vec![f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, 1e300, 1e-300, -1.0, 0.0],
        };
        for value in bad {
            let values = self.call.with_first(at, value);
            let wanted = self.on_gpu.then(|| (self.on_cpu)(&values));
            self.expect((at, value), &values, |trial, outcome| {
                let wanted = wanted.as_ref().unwrap_or(outcome);
                match argument {
                    Points(_) | Boxes(_) if value == 1e30 && wanted.is_ok() => has_no_nan(outcome),
                    Values(_) | Fractions(_) if wanted.is_ok() => outcome.is_ok(),
                    // Qualities and scores are the only values that may not be NaN.
                    Values(_) => value.is_nan() && trial.is_poisoned(argument, outcome),
                    Points(_) | Boxes(_) | Fractions(_) | Costs(_) | Weights(_) | Lengths(_) | Offsets(_) => {
                        trial.is_poisoned(argument, outcome)
                    }
                    Indices(..) => matches!(outcome, Err(Error::Index(_))),
                    Sites => is_wrong(outcome),
                    Trace(_) => has_no_nan(outcome),
                    Count(_) => is_too_large(outcome),
                    Number(_) => is_wrong(outcome) || (!value.is_nan() && has_no_nan(outcome)),
                }
            });
        }
        if let Offsets(axis) = argument {
            let end = USUAL.length(axis) as f64;
            for table in [&[0.0, end + 1.0, end][..], &[0.0, -1.0, end], &[0.0, 1.0, end + 1.0], &[end, 1.0, 0.0], &[]]
            {
                let values = self.call.with(at, |_| arr1(table).into_dyn());
                self.expect((at, table), &values, |trial, outcome| trial.is_poisoned(argument, outcome));
            }
        }
    }

    fn empty_and_single(&mut self) {
        let packed = self.call.arguments.iter().any(|argument| matches!(argument, Argument::Offsets(_)));
        for (axis, length) in self.call.axes().into_iter().flat_map(|axis| [(axis, 0), (axis, 1)]) {
            let (axes, result) = (USUAL.with(axis, length), self.call.result);
            let values = self.call.make(axes);
            let wanted = (self.on_cpu)(&values);
            self.expect((axis, length), &values, |_, outcome| {
                // Points need an axis, and packed rows an item.
                let Ok(found) = outcome else { return length == 0 && (axis == 'D' || (axis == 'B' && packed)) };
                let fits = |(axis, &length)| axis == '?' || axes.length(axis) == length;
                let is_shaped = found[0].ndim() == result.len() && result.chars().zip(found[0].shape()).all(fits);
                is_shaped && (same(outcome, &wanted, 1e-4) || wanted.is_err())
            });
        }
    }

    /// One axis of 10¹² in a broadcast, or in arrays that another axis leaves empty.
    fn beyond_memory(&mut self) {
        let all = self.call.axes();
        for (&long, empty) in all.iter().flat_map(|long| all.iter().map(move |&empty| (long, empty))) {
            let values = self.call.make(USUAL.with(empty, 0).with(long, 1_000_000_000_000));
            let is_broadcast = |(value, argument): (&Value, &Argument)| {
                argument.is_array() && value.shape.iter().product::<usize>() > 1 << 30
            };
            let has_array =
                self.call.arguments.iter().any(|argument| argument.is_array() && argument.axes().contains(long));
            if has_array && !(self.on_gpu && values.iter().zip(&self.call.arguments).any(is_broadcast)) {
                self.expect((long, "is huge, and empty is", empty), &values, |_, outcome| {
                    is_too_large(outcome) || (long != empty && has_no_nan(outcome))
                });
            }
        }
    }
}

fn failures(call: &Call, run: Runner, on_cpu: Runner, on_gpu: bool) -> Vec<String> {
    let usual = call.make(USUAL);
    let mut trial = Trial { call, run, on_cpu, on_gpu, clean: run(&usual), failures: Vec::new() };
    for (at, argument) in call.arguments.iter().enumerate() {
        if argument.is_array() {
            trial.wrong_shapes(at);
            // A device array has one layout.
            if !on_gpu {
                trial.any_layout(at);
            }
        }
        trial.bad_values(at);
    }
    trial.empty_and_single();
    trial.beyond_memory();
    trial.expect("good", &usual, |trial, outcome| has_no_nan(outcome) && same(outcome, &trial.clean, 0.0));
    trial.failures
}

#[test]
fn the_table_holds_every_operation() {
    let listed = Vec::from_iter(host::calls::all().flat_map(|(call, _)| call.name.split(' ')));
    // Each operation has a GPU form too. Those whose names end in `_on`, for bindings, are the public ones in parts.
    let faces = [include_str!("../../cuda.rs"), include_str!("../../sparse/cuda.rs")].concat();
    let functions = faces.split("pub fn ").skip(1).filter_map(|rest| rest.split(['<', '(']).next());
    let functions = Vec::from_iter(functions.filter(|name| !name.ends_with("_on")));
    assert!(listed.iter().all(|name| functions.contains(name)), "{functions:?}");
    assert_eq!(Vec::from_iter(functions.iter().filter(|name| !listed.contains(name))), [&""; 0]);
}

#[test]
fn every_call_on_the_cpu() {
    let failures = Vec::from_iter(host::calls::all().flat_map(|(call, function)| {
        let run = |values: &[Value]| host::run(function, values);
        failures(&call, &run, &run, false)
    }));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_every_call() {
    let stream = testing::stream();
    let failures = Vec::from_iter(device::calls::all().zip(host::calls::all()).flat_map(|((call, function), twin)| {
        failures(&call, &|values| device::run(&stream, function, values), &|values| host::run(twin.1, values), true)
    }));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
