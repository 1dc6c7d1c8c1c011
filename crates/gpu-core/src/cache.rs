//! Compiled kernels on disk. A cache that is damaged, read-only or full costs only time.
//!
//! An entry is the BLAKE3 hash of a cubin followed by the cubin. Its name is a hash of all that the
//! compiler saw, and it appears by atomic rename, so that any number of processes can fill it at once.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use crate::environment::path_variable;
use crate::program::Target;
use crate::{Program, Result, Version};

/// The kernel cache: `POLYKERN_CACHE`, or else `polykern` in the user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    path_variable("POLYKERN_CACHE").or_else(|| {
        let base = path_variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" });
        Some(base.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("polykern"))
    })
}

/// The cached cubin from this version of the compiler, or else the result of `compile`, which is then stored.
pub(crate) fn cubin(
    compiler: Version,
    program: &Program,
    target: Target,
    compile: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    read_or_make(cache_folder().as_deref(), &entry_name(compiler, program, target), compile)
}

fn entry_name(compiler: Version, program: &Program, target: Target) -> String {
    let mut hasher = blake3::Hasher::new();
    let mut add = |text: &str| _ = hasher.update(text.as_bytes()).update(&[0]);
    add(&compiler.to_string());
    program.options(target).iter().for_each(|option| add(option));
    for file in program.source.headers.iter().chain([&program.source.main]) {
        add(file.name());
        add(file.text);
    }
    format!("{}.kernel", &hasher.finalize().to_hex()[..32])
}

fn read_or_make(folder: Option<&Path>, name: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let Some(folder) = folder.filter(|folder| prepare(folder)) else { return make() };
    let path = folder.join(name);
    if let Some(entry) = read(&path)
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

/// Creates the folder, and says whether it may be used.
fn prepare(folder: &Path) -> bool {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    _ = builder.recursive(true).create(folder);
    fs::metadata(folder).is_ok_and(|found| found.is_dir() && is_private(&found))
}

/// The open file is checked too, since another user may own a folder above ours and swap it.
fn read(path: &Path) -> Option<Vec<u8>> {
    let mut file = fs::File::open(path).ok().filter(|file| file.metadata().is_ok_and(|found| is_private(&found)))?;
    let mut entry = Vec::new();
    file.read_to_end(&mut entry).ok().map(|_| entry)
}

/// Whether only this user can write to it: the cache's contents run as code.
#[cfg(unix)]
fn is_private(found: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: `geteuid` has no requirements.
    found.uid() == unsafe { libc::geteuid() } && found.mode() & 0o022 == 0
}

#[cfg(not(unix))]
fn is_private(_: &fs::Metadata) -> bool {
    true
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
    fn what_others_can_write_is_not_trusted() {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
        for (part, private) in [("cache", 0o700), ("cache/entry", 0o600)] {
            for foreign in [false, true] {
                let root = tempfile::tempdir().unwrap();
                let (folder, path) = (root.path().join("cache"), root.path().join(part));
                fetch(&folder, b"planted");
                let found = fs::metadata(&path).unwrap();
                assert_eq!(found.mode() & 0o777, private);
                // Only root can give a file away.
                if !foreign || chown(&path, Some(found.uid() + 1), None).is_err() {
                    fs::set_permissions(&path, fs::Permissions::from_mode(private | 0o020)).unwrap();
                }
                assert_eq!(fetch(&folder, b"made"), b"made");
            }
        }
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
            entry_name(version, &plain, Target::Cubin(90)),
            entry_name(version, &plain, Target::Cubin(75)),
            entry_name(version, &plain, Target::Ptx(75)),
            entry_name(Version { minor: 1, ..version }, &plain, Target::Cubin(90)),
            entry_name(version, &plain.clone().with("TILE", 4_usize), Target::Cubin(90)),
            entry_name(version, &Program::new(&SOURCES[1]), Target::Cubin(90)),
            entry_name(version, &Program::new(&SOURCES[2]), Target::Cubin(90)),
        ]);
        assert_eq!(names.len(), 7);
    }
}
