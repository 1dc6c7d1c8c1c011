//! The `polykern` command.

fn main() -> std::process::ExitCode {
    polykern_cli::run(std::env::args_os().skip(1)).into()
}
