//! NVRTC, loaded from wherever it is installed. cudarc's loader cannot be given a path.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use libloading::Library;

use crate::environment::emulates_oldest_gpu;
use crate::program::Target;
use crate::{Error, Program, Result, Version, locate};

const BUILTINS: &str = if cfg!(windows) { "nvrtc-builtins64_*.dll" } else { "libnvrtc-builtins.so.*" };

type Handle = *mut c_void;
type CStrings = *const *const c_char;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> c_int;

/// A loaded NVRTC library.
#[derive(Debug)]
pub struct Compiler {
    path: PathBuf,
    version: Version,
    architectures: Vec<c_int>,
    create: unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, CStrings, CStrings) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, CStrings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    log: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
    ptx: (GetSize, GetBytes),
    _libraries: Vec<Library>,
}

impl Compiler {
    /// The first installed NVRTC whose code the driver can load and that knows the architecture. For a GPU that is newer
    /// than all of them, it is the first whose code the driver can load.
    pub fn find(driver: Option<Version>, architecture: u32) -> Result<&'static Compiler> {
        type Request = (Option<Version>, u32);
        static FOUND: Mutex<Vec<(Request, &'static Compiler)>> = Mutex::new(Vec::new());
        let mut found = FOUND.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, compiler)) = found.iter().find(|entry| entry.0 == (driver, architecture)) {
            return Ok(compiler);
        }
        let compiler = &*Box::leak(Box::new(Self::search(driver, architecture)?));
        found.push(((driver, architecture), compiler));
        Ok(compiler)
    }

    fn search(driver: Option<Version>, architecture: u32) -> Result<Compiler> {
        let (mut reasons, mut older) = (String::new(), None);
        for path in locate::candidates() {
            let reason = match Self::load(&path) {
                Ok(compiler) => match incompatibility(compiler.version, driver) {
                    Some(reason) => reason,
                    None if compiler.architectures.contains(&(architecture as c_int)) => return Ok(compiler),
                    None => {
                        older.get_or_insert(compiler);
                        continue;
                    }
                },
                Err(_) if !path.is_file() => "not found".into(),
                Err(error) => std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string),
            };
            reasons += &format!("\n  {}: {reason}", path.display());
        }
        if let Some(compiler) = older {
            return Ok(compiler);
        }
        let major = driver.map_or(13, |version| version.major.min(13));
        let package = if major == 12 { "nvidia-cuda-nvrtc-cu12" } else { "\"nvidia-cuda-nvrtc>=13,<14\"" };
        Err(Error::Unavailable(format!(
            "no usable NVRTC, which compiles the GPU kernels, was found; run `pip install -U {package}`, \
             set CUDA_HOME to a CUDA {major} toolkit, or set POLYKERN_NVRTC to the library's file. Tried:{reasons}"
        )))
    }

    fn load(path: &Path) -> std::result::Result<Self, libloading::Error> {
        // SAFETY: this loads NVIDIA's libraries, and the signatures are those of nvrtc.h. The function
        // pointers live beside the libraries that hold them.
        unsafe {
            // NVRTC opens its built-ins by name, which fails in pip's folders unless they are loaded.
            let folder = path.parent().filter(|folder| folder.is_absolute());
            let builtins = folder.map(|folder| locate::matching(folder, BUILTINS));
            let mut libraries: Vec<_> = builtins.iter().flatten().filter_map(|file| Library::new(file).ok()).collect();
            let library = Library::new(path)?;
            let (mut major, mut minor, mut count) = (0, 0, 0);
            library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion")?(
                &mut major, &mut minor,
            );
            let fill = |name| library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(name);
            fill("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count.max(0) as usize];
            fill("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            Ok(Self {
                path: path.to_path_buf(),
                version: Version { major: major as u32, minor: minor as u32 },
                architectures,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                ptx: (*library.get("nvrtcGetPTXSize")?, *library.get("nvrtcGetPTX")?),
                _libraries: {
                    libraries.push(library);
                    libraries
                },
            })
        }
    }

    /// The library's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its CUDA release.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Compiles a program to a cubin, through the disk cache. For a GPU that this NVRTC does not know, it gives PTX.
    pub fn cubin(&self, program: &Program, architecture: u32) -> Result<Vec<u8>> {
        let target =
            if emulates_oldest_gpu() { Target::Ptx(architecture) } else { target(&self.architectures, architecture) };
        crate::cache::cubin(self.version, program, target, || self.compile(program, target))
    }

    fn compile(&self, program: &Program, target: Target) -> Result<Vec<u8>> {
        let failed = |log| Error::Compile { program: format!("{program} for {target}"), log };
        let source = program.source;
        let main = CStringArray::new([source.main.text, source.main.name()]);
        let headers = CStringArray::new(source.headers.iter().map(|header| header.text));
        let names = CStringArray::new(source.headers.iter().map(|header| header.name()));
        let options = CStringArray::new(program.options(target));
        let mut handle = null_mut();
        // SAFETY: every text outlives the calls, each buffer has the size that NVRTC asks for, and the
        // handle is destroyed once.
        unsafe {
            let (text, name) = (main.pointers[0], main.pointers[1]);
            let status = (self.create)(&mut handle, text, name, headers.count(), headers.list(), names.list());
            if status != 0 {
                return Err(failed(format!("nvrtcCreateProgram returned {status}")));
            }
            let read = |(size, bytes): (GetSize, GetBytes)| {
                let mut length = 0;
                size(handle, &mut length);
                let mut buffer = vec![0; length];
                bytes(handle, buffer.as_mut_ptr());
                buffer
            };
            let result = match (self.compile)(handle, options.count(), options.list()) {
                0 => Ok(read(if matches!(target, Target::Ptx(_)) { self.ptx } else { self.cubin })),
                _ => Err(failed(String::from_utf8_lossy(&read(self.log)).trim_end_matches('\0').into())),
            };
            (self.destroy)(&mut handle);
            result
        }
    }
}

/// Why a compiler cannot serve this driver.
fn incompatibility(version: Version, driver: Option<Version>) -> Option<String> {
    if version.major < 12 {
        return Some(format!("NVRTC {version} is older than CUDA 12"));
    }
    let driver = driver.filter(|driver| driver.major < version.major)?;
    Some(format!("NVRTC {version} is too new for this driver, which supports CUDA {driver}"))
}

/// What a compiler that knows these architectures makes for a GPU.
fn target(known: &[c_int], architecture: u32) -> Target {
    match known.iter().map(|&known| known as u32).filter(|&known| known <= architecture).max() {
        Some(nearest) if nearest < architecture => Target::Ptx(nearest),
        _ => Target::Cubin(architecture),
    }
}

/// A C array of C strings.
struct CStringArray {
    pointers: Vec<*const c_char>,
    _texts: Vec<CString>,
}

impl CStringArray {
    fn new(texts: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        let texts: Vec<_> = texts.into_iter().map(|text| CString::new(text).unwrap_or_default()).collect();
        Self { pointers: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts }
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn list(&self) -> CStrings {
        if self.pointers.is_empty() { std::ptr::null() } else { self.pointers.as_ptr() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compiler_must_suit_the_driver() {
        let version = |major, minor| Version { major, minor };
        let driver = Some(version(12, 4));
        assert_eq!(incompatibility(version(12, 9), driver), None);
        assert!(incompatibility(version(13, 0), driver).unwrap().contains("too new for this driver"));
        assert!(incompatibility(version(11, 8), driver).unwrap().contains("older than CUDA 12"));
    }

    #[test]
    fn a_gpu_that_is_newer_than_the_compiler_gets_ptx() {
        let name = |known, architecture| target(known, architecture).to_string();
        assert_eq!([86, 90, 120].map(|gpu| name(&[75, 86, 90], gpu)), ["sm_86", "sm_90a", "compute_90"]);
        assert_eq!([103, 121].map(|gpu| name(&[90, 100, 120], gpu)), ["compute_100", "compute_120"]);
    }
}
