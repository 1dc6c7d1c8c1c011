//! Work off the UI thread. One run at a time; when it ends, the newest input is next.

use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::{Duration, Instant};

use crate::Result;
use crate::compute::Device;

/// Where jobs run, and the window to wake when one ends.
pub(super) struct Workplace<'a> {
    pub context: &'a egui::Context,
    pub device: Device,
}

/// Times the operation of a job, apart from the work around it.
pub(super) struct Run {
    pub device: Device,
    time: Duration,
}

impl Run {
    pub fn timed<T>(&mut self, operation: impl FnOnce(Device) -> T) -> T {
        let start = Instant::now();
        let result = operation(self.device);
        self.time += start.elapsed();
        result
    }
}

#[derive(Clone, Default)]
pub(super) struct Status {
    pub busy: bool,
    pub error: Option<String>,
    /// The last result's operation, device and time.
    pub timing: Option<(&'static str, Device, Duration)>,
}

impl Status {
    /// With the state of a job that only adds detail.
    pub fn and(self, other: Self) -> Self {
        Self { busy: self.busy || other.busy, error: self.error.or(other.error), ..self }
    }
}

pub(super) struct Job<I, O> {
    operation: &'static str,
    asked: Option<(I, Device)>,
    running: Option<Receiver<Result<(I, O, Run)>>>,
    done: Option<(I, O, Run)>,
    error: Option<String>,
}

impl<I: Clone + PartialEq + Send + 'static, O: Send + 'static> Job<I, O> {
    pub fn new(operation: &'static str) -> Self {
        Self { operation, asked: None, running: None, done: None, error: None }
    }

    /// Takes a finished result, and returns whether there was one.
    pub fn poll(&mut self) -> bool {
        let Some(running) = &self.running else { return false };
        match running.try_recv() {
            Err(TryRecvError::Empty) => return false,
            Err(TryRecvError::Disconnected) => {
                self.error = Some(format!("{} crashed; the terminal has details", self.operation))
            }
            Ok(Err(error)) => self.error = Some(error.to_string()),
            Ok(Ok(done)) => (self.done, self.error) = (Some(done), None),
        }
        self.running = None;
        self.error.is_none()
    }

    /// Starts `work` if the input is new and the last run has ended.
    pub fn ask(&mut self, place: &Workplace, input: I, work: impl FnOnce(&I, &mut Run) -> Result<O> + Send + 'static) {
        self.poll();
        let request = Some((input.clone(), place.device));
        if self.running.is_some() || self.asked == request {
            return;
        }
        let (sender, receiver) = channel();
        (self.asked, self.running) = (request, Some(receiver));
        let mut run = Run { device: place.device, time: Duration::ZERO };
        let context = place.context.clone();
        std::thread::spawn(move || {
            // Nobody listens if another file has been opened since.
            sender.send(work(&input, &mut run).map(|output| (input, output, run))).ok();
            context.request_repaint();
        });
    }

    /// The last result and its input, which the controls may have moved on from.
    pub fn result(&self) -> Option<(&I, &O)> {
        self.done.as_ref().map(|(input, output, _)| (input, output))
    }

    pub fn output(&self) -> Option<&O> {
        self.result().map(|(_, output)| output)
    }

    pub fn status(&self) -> Status {
        let timing = self.done.as_ref().map(|(.., run)| (self.operation, run.device, run.time));
        Status { busy: self.running.is_some(), error: self.error.clone(), timing }
    }
}
