//! Hands a scene to the desktop viewer, in a process of its own.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::{Error, Result, Scene};

/// Fails, with `remedy`, where there is no display to open a window on.
pub(crate) fn check_display(remedy: &str) -> Result<()> {
    if cfg!(any(windows, target_os = "macos")) || std::env::var_os("DISPLAY").is_some_and(|name| !name.is_empty()) {
        return Ok(());
    }
    Err(Error::Window(format!("there is no display (DISPLAY is not set; Wayland needs Xwayland); {remedy}")))
}

impl Scene {
    /// Opens the scene in the desktop viewer, the `polykern` command on the `PATH`, and does not wait for it.
    ///
    /// # Errors
    /// If there is no display, or the command cannot be started.
    pub fn show(&self) -> Result<()> {
        self.show_with(Command::new("polykern"))
    }

    /// As [`show`](Self::show), with another way to start the `polykern` command.
    ///
    /// # Errors
    /// If there is no display, or the command cannot be started.
    pub fn show_with(&self, mut polykern: Command) -> Result<()> {
        check_display("show the scene inline, or save it as a PNG")?;
        polykern.args(["view", "--scene"]).stdin(Stdio::piped()).stdout(Stdio::null());
        // Interrupting a notebook's kernel must not close the window.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut polykern, 0);
        let mut viewer = polykern.spawn().map_err(|cause| {
            let program = polykern.get_program().display();
            Error::Window(format!("cannot start {program}: {cause}; install polykern's command and put it on the PATH"))
        })?;
        let sent = viewer.stdin.take().map(|mut input| input.write_all(&serde_json::to_vec(self)?));
        std::thread::spawn(move || viewer.wait());
        sent.transpose()
            .map(drop)
            .map_err(|cause| Error::Window(format!("the viewer ended before it had the scene: {cause}")))
    }

    /// Reads what [`show`](Self::show) sends.
    #[doc(hidden)]
    pub fn receive(input: impl Read) -> Result<Self> {
        serde_json::from_reader(std::io::BufReader::new(input)).map_err(|cause| {
            Error::Invalid(format!("the scene is damaged, or comes from another version of polykern: {cause}"))
        })
    }
}
