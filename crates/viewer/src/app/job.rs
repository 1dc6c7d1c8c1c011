//! Work off the UI thread. A job has one run at a time. A new input asks that run to stop, and starts when it has.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::{Duration, Instant};

use polykern::{Device, DeviceName};

use crate::Result;

/// Where jobs run, and the window to wake when one ends.
pub(super) struct JobContext<'a> {
    pub context: &'a egui::Context,
    pub device: DeviceName,
}

/// One run of a job. It times the operation, apart from the work around it.
pub(super) struct Run {
    pub device: Device,
    /// Set once the result is no longer wanted. A short operation may ignore it.
    pub cancel: Arc<AtomicBool>,
    time: Duration,
}

impl Run {
    pub fn timed<T>(&mut self, operation: impl FnOnce(&Device) -> T) -> T {
        let start = Instant::now();
        let result = operation(&self.device);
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
    /// Combines this with the status of a secondary job, whose time is not shown.
    pub fn and(self, other: Self) -> Self {
        Self { busy: self.busy || other.busy, error: self.error.or(other.error), ..self }
    }
}

/// A run in progress. Dropping it, as opening another file does, asks the run to stop.
struct Running<I, O> {
    result: Receiver<Result<(I, O, Run)>>,
    cancel: Arc<AtomicBool>,
    start: Instant,
}

impl<I, O> Running<I, O> {
    fn stop(&self) {
        self.cancel.store(true, Ordering::Relaxed);
    }
}

impl<I, O> Drop for Running<I, O> {
    fn drop(&mut self) {
        self.stop();
    }
}

pub(super) struct Job<I, O> {
    operation: &'static str,
    requested: Option<(I, DeviceName)>,
    running: Option<Running<I, O>>,
    done: Option<(I, O, Run)>,
    error: Option<String>,
    /// Whether the user has cancelled the request, which is then not started again.
    is_cancelled: bool,
}

impl<I: Clone + PartialEq + Send + 'static, O: Send + 'static> Job<I, O> {
    pub fn new(operation: &'static str) -> Self {
        Self { operation, requested: None, running: None, done: None, error: None, is_cancelled: false }
    }

    /// Takes the result of a run that has ended.
    pub fn poll(&mut self) {
        let Some(running) = &self.running else { return };
        match running.result.try_recv() {
            Err(TryRecvError::Empty) => return,
            Err(TryRecvError::Disconnected) => {
                self.error = Some(format!("{} crashed; the terminal has details", self.operation))
            }
            Ok(Ok(done)) => (self.done, self.error, self.is_cancelled) = (Some(done), None, false),
            Ok(Err(_)) if self.is_cancelled => {}
            // The controls may have gone back to this run's input since it was stopped.
            Ok(Err(_)) if running.cancel.load(Ordering::Relaxed) => self.requested = None,
            Ok(Err(error)) => self.error = Some(error.to_string()),
        }
        self.running = None;
    }

    /// Starts `work` if the input is new and the last run has ended. Call it in every frame.
    pub fn request(
        &mut self,
        jobs: &JobContext,
        input: I,
        work: impl FnOnce(&I, &mut Run) -> Result<O> + Send + 'static,
    ) {
        self.poll();
        let request = Some((input.clone(), jobs.device));
        if self.requested == request {
            return;
        }
        self.is_cancelled = false;
        if let Some(running) = &self.running {
            return running.stop();
        }
        let (sender, result) = channel();
        let (device, cancel) = (jobs.device, Arc::<AtomicBool>::default());
        self.requested = request;
        self.running = Some(Running { result, cancel: cancel.clone(), start: Instant::now() });
        let open_and_work = move || {
            // Opening a GPU is slow and may fail, so that belongs to the run too.
            let mut run = Run { device: Device::open(device)?, cancel, time: Duration::ZERO };
            work(&input, &mut run).map(|output| (input, output, run))
        };
        let context = jobs.context.clone();
        std::thread::spawn(move || {
            // The receiver is gone if another file has been opened since.
            sender.send(open_and_work()).ok();
            context.request_repaint();
        });
    }

    /// Stops the run. It starts again only for a new input, or after [`restart`](Self::restart).
    pub fn cancel(&mut self) {
        self.is_cancelled = self.running.as_ref().inspect(|running| running.stop()).is_some();
    }

    pub fn restart(&mut self) {
        self.requested = None;
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled
    }

    /// How long the awaited run has taken so far.
    pub fn elapsed(&self) -> Option<Duration> {
        self.running.as_ref().filter(|_| !self.is_cancelled).map(|running| running.start.elapsed())
    }

    /// The last result and its input, which the controls may have moved on from.
    pub fn result(&self) -> Option<(&I, &O)> {
        self.done.as_ref().map(|(input, output, _)| (input, output))
    }

    pub fn output(&self) -> Option<&O> {
        self.result().map(|(_, output)| output)
    }

    pub fn status(&self) -> Status {
        let timing = self.done.as_ref().map(|(.., run)| (self.operation, run.device.clone(), run.time));
        Status { busy: self.elapsed().is_some(), error: self.error.clone(), timing }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    /// Input 0 runs until it is stopped. Any other is its own result.
    fn request(job: &mut Job<u32, u32>, input: u32) {
        job.request(
            &JobContext { context: &egui::Context::default(), device: DeviceName::Cpu },
            input,
            |&input, run| {
                while input == 0 && !run.cancel.load(Ordering::Relaxed) {
                    std::thread::sleep(Duration::from_millis(1));
                }
                if input == 0 { Err(Error::Invalid("stopped".into())) } else { Ok(input) }
            },
        );
    }

    fn request_until(job: &mut Job<u32, u32>, input: u32, is_done: fn(&Job<u32, u32>) -> bool) {
        let start = Instant::now();
        while !is_done(job) {
            assert!(start.elapsed() < Duration::from_secs(30), "the run does not stop");
            request(job, input);
        }
    }

    #[test]
    fn a_run_stops_when_it_is_cancelled_replaced_or_dropped() {
        let mut job = Job::new("Waiting");
        request(&mut job, 0);
        job.cancel();
        request_until(&mut job, 0, |job| job.running.is_none());
        assert!(job.is_cancelled() && job.status().error.is_none());

        job.restart();
        request(&mut job, 0);
        assert!(job.status().busy);
        request_until(&mut job, 7, |job| job.output() == Some(&7));

        request(&mut job, 0);
        let cancel = job.running.as_ref().unwrap().cancel.clone();
        drop(job);
        assert!(cancel.load(Ordering::Relaxed));
    }
}
