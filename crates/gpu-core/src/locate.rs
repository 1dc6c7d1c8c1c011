//! Where NVRTC may be installed.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::environment::path_variable;

const NAMES: [&str; 2] =
    if cfg!(windows) { ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"] } else { ["libnvrtc.so.13", "libnvrtc.so.12"] };

/// Library folders inside `site-packages`, for NVIDIA's CUDA 13 and 12 wheels and PyTorch's on Windows.
const IN_PACKAGES: [&str; 5] =
    ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin", "torch/lib"];

/// Library folders inside a conda environment or a CUDA toolkit.
const IN_PREFIX: [&str; 5] = ["lib64", "lib", "bin", "bin/x64", "Library/bin"];

static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds Python's `sys.path` to the places where NVRTC is looked for.
pub fn add_package_folders(folders: impl IntoIterator<Item = PathBuf>) {
    PACKAGE_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).extend(folders);
}

/// The libraries to try, best first. Bare names go to the system's loader.
pub(crate) fn candidates() -> Vec<PathBuf> {
    if let Some(chosen) = path_variable("POLYKERN_NVRTC") {
        return vec![chosen];
    }
    let packages = PACKAGE_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let mut prefixes: Vec<_> =
        ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(path_variable).collect();
    prefixes.extend(python_prefix());
    prefixes.push("/usr/local/cuda".into());
    let mut found = installed(packages, &prefixes);
    found.extend(NAMES.map(PathBuf::from));
    found
}

/// The installation of the first `python3` on the path, so that a Rust program finds pip's NVRTC.
fn python_prefix() -> Option<PathBuf> {
    let folder = env::split_paths(&env::var_os("PATH")?).find(|folder| folder.join("python3").is_file())?;
    folder.parent().map(Path::to_path_buf)
}

fn installed(mut packages: Vec<PathBuf>, prefixes: &[PathBuf]) -> Vec<PathBuf> {
    for prefix in prefixes {
        packages.extend(matching(prefix, "lib/python3*/site-packages"));
        packages.push(prefix.join("Lib/site-packages"));
    }
    let in_packages = packages.iter().flat_map(|root| IN_PACKAGES.map(|folder| root.join(folder)));
    let in_prefixes = prefixes.iter().flat_map(|root| IN_PREFIX.map(|folder| root.join(folder)));
    let files = in_packages.chain(in_prefixes).flat_map(|folder| NAMES.map(|name| folder.join(name)));
    // A relative entry would load code from whatever folder the program was started in.
    files.filter(|file| file.is_absolute() && file.is_file()).collect()
}

/// The paths below `folder`, taken literally, that match a pattern.
pub(crate) fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_pip_conda_and_toolkit_layouts_in_order() {
        let root = tempfile::Builder::new().prefix("odd [name]").tempdir().unwrap();
        let [new, old] = NAMES;
        let files = [
            format!("site/nvidia/cu13/lib/{new}"),
            format!("conda/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/{old}"),
            format!("conda/lib/{new}"),
            format!("toolkit/lib64/{old}"),
        ]
        .map(|file| root.path().join(file));
        for file in &files {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let prefixes = ["conda", "toolkit", "absent"].map(|name| root.path().join(name));
        assert_eq!(installed(vec![root.path().join("site")], &prefixes), files);
    }
}
