//! Compiled kernels on disk. A cache that is damaged, read-only or full costs only time.
//!
//! An entry is the BLAKE3 hash of a cubin followed by the cubin. Its name is a hash of all that the
//! compiler saw, and it appears by atomic rename, so that any number of processes can fill it at once.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::locate::variable;
use crate::{Compiler, Program, Result, Version};

/// The kernel cache: `POLYKERN_CACHE`, or else `polykern` in the user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    variable("POLYKERN_CACHE").or_else(|| {
        let base = variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" });
        Some(base.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("polykern"))
    })
}

pub(crate) fn cubin(compiler: &Compiler, program: &Program, architecture: u32) -> Result<Vec<u8>> {
    let name = entry_name(compiler.version(), program, architecture);
    read_or_make(cache_folder().as_deref(), &name, || compiler.compile(program, architecture))
}

fn entry_name(compiler: Version, program: &Program, architecture: u32) -> String {
    let mut hasher = blake3::Hasher::new();
    let mut add = |text: &str| _ = hasher.update(text.as_bytes()).update(&[0]);
    add(&compiler.to_string());
    program.options(architecture).iter().for_each(|option| add(option));
    for file in program.source.headers.iter().chain([&program.source.main]) {
        add(file.name());
        add(file.text);
    }
    format!("{}.kernel", &hasher.finalize().to_hex()[..32])
}

fn read_or_make(folder: Option<&Path>, name: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let Some(folder) = folder.filter(|folder| prepare(folder)) else { return make() };
    let path = folder.join(name);
    if let Ok(entry) = fs::read(&path)
        && let Some((checksum, cubin)) = entry.split_first_chunk::<32>()
        && blake3::hash(cubin) == *checksum
    {
        return Ok(cubin.to_vec());
    }
    let cubin = make()?;
    if let Ok(mut file) = tempfile::NamedTempFile::new_in(folder)
        && file.write_all(blake3::hash(&cubin).as_bytes()).and_then(|()| file.write_all(&cubin)).is_ok()
    {
        _ = file.persist(path);
    }
    Ok(cubin)
}

/// Creates the folder, and says whether only this user can write to it: its contents run as code.
#[cfg(unix)]
fn prepare(folder: &Path) -> bool {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    // SAFETY: `geteuid` has no requirements.
    let user = unsafe { libc::geteuid() };
    fs::metadata(folder).is_ok_and(|found| found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0)
}

#[cfg(not(unix))]
fn prepare(folder: &Path) -> bool {
    fs::create_dir_all(folder).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{File, Source};

    fn fetch(folder: &Path, made: &[u8]) -> Vec<u8> {
        read_or_make(Some(folder), "entry", || Ok(made.to_vec())).unwrap()
    }

    #[test]
    fn an_entry_is_made_once_and_again_when_damaged() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("new/cache");
        assert_eq!(fetch(&folder, b"first"), b"first");
        assert_eq!(fetch(&folder, b"second"), b"first");
        let whole = fs::read(folder.join("entry")).unwrap();
        for damaged in [&whole[..0], &whole[..20], &whole[..35], &[&whole[..], b"x"].concat()] {
            fs::write(folder.join("entry"), damaged).unwrap();
            assert_eq!(fetch(&folder, b"again"), b"again");
            assert_eq!(fetch(&folder, b"unused"), b"again");
        }
    }

    #[test]
    fn an_unusable_folder_costs_only_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(fetch(&file.path().join("cache"), b"made"), b"made");
    }

    #[test]
    fn many_writers_leave_one_whole_entry() {
        let root = tempfile::tempdir().unwrap();
        let (folder, cubin) = (root.path().join("cache"), vec![7; 1 << 18]);
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| assert_eq!(fetch(&folder, &cubin), cubin));
            }
        });
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(fetch(&folder, b"unused"), cubin);
    }

    #[cfg(unix)]
    #[test]
    fn a_folder_that_others_can_write_is_not_trusted() {
        use std::os::unix::fs::PermissionsExt;
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("cache");
        fetch(&folder, b"planted");
        assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert_eq!(fetch(&folder, b"made"), b"made");
    }

    #[test]
    fn the_name_depends_on_all_that_the_compiler_sees() {
        const fn file(text: &'static str) -> File {
            File { path: "file", text }
        }
        static SOURCES: [Source; 3] = [
            Source { main: file("a"), headers: &[file("b")] },
            Source { main: file("c"), headers: &[file("b")] },
            Source { main: file("a"), headers: &[file("c")] },
        ];
        let (version, plain) = (Version { major: 13, minor: 0 }, Program::new(&SOURCES[0]));
        let names = std::collections::HashSet::from([
            entry_name(version, &plain, 90),
            entry_name(version, &plain, 75),
            entry_name(Version { minor: 1, ..version }, &plain, 90),
            entry_name(version, &plain.clone().with("TILE", 4_usize), 90),
            entry_name(version, &Program::new(&SOURCES[1]), 90),
            entry_name(version, &Program::new(&SOURCES[2]), 90),
        ]);
        assert_eq!(names.len(), 6);
    }
}
