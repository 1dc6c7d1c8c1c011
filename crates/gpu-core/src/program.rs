//! Kernel source text, and the macros that specialise it.

use std::fmt;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use crate::Element;

/// A file embedded in the library.
#[derive(Debug)]
pub struct File {
    /// Its path. An `#include` names the last component only.
    pub path: &'static str,
    /// Its contents.
    pub text: &'static str,
}

impl File {
    pub(crate) fn name(&self) -> &'static str {
        self.path.rsplit('/').next().unwrap_or(self.path)
    }
}

/// A CUDA file and the headers that it may include. Keep it in a `static`: its address is its identity.
#[derive(Debug)]
pub struct Source {
    /// The file to compile.
    pub main: File,
    /// Its headers.
    pub headers: &'static [File],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Value {
    Number(usize),
    Type(&'static str),
}

/// What a program is compiled to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// Machine code for this architecture.
    Cubin(u32),
    /// Code that the driver finishes for any GPU from this architecture on.
    Ptx(u32),
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Hopper's warpgroup instructions need its own target, which allows all that the plain one does.
            Self::Cubin(90) => write!(formatter, "sm_90a"),
            Self::Cubin(architecture) => write!(formatter, "sm_{architecture}"),
            Self::Ptx(architecture) => write!(formatter, "compute_{architecture}"),
        }
    }
}

/// A source with its macros: one compiled variant.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) source: &'static Source,
    macros: SmallVec<[(&'static str, Value); 6]>,
}

impl Program {
    /// The source with no macros.
    pub fn new(source: &'static Source) -> Self {
        Self { source, macros: SmallVec::new() }
    }

    /// Defines a number, such as a tile's size or a flag.
    pub fn with(mut self, name: &'static str, value: impl Into<usize>) -> Self {
        self.macros.push((name, Value::Number(value.into())));
        self
    }

    /// Defines a type.
    pub fn with_type<T: Element>(mut self, name: &'static str) -> Self {
        self.macros.push((name, Value::Type(T::CUDA_NAME)));
        self
    }

    /// Its files.
    pub fn source(&self) -> &'static Source {
        self.source
    }

    /// The same macros applied to other files.
    pub fn with_source(self, source: &'static Source) -> Self {
        Self { source, ..self }
    }

    fn definitions(&self) -> impl Iterator<Item = String> {
        self.macros.iter().map(|(name, value)| match value {
            Value::Number(number) => format!("-D{name}={number}"),
            Value::Type(text) => format!("-D{name}={text}"),
        })
    }

    /// NVRTC's options. Contraction is off so that a GPU rounds as a CPU does; kernels write `fma`.
    pub(crate) fn options(&self, target: Target) -> Vec<String> {
        let fixed = ["--std=c++17", "--fmad=false", "--device-as-default-execution-space"].map(String::from);
        let target = format!("--gpu-architecture={target}");
        [target].into_iter().chain(fixed).chain(self.definitions()).collect()
    }
}

impl fmt::Display for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.source.main.name())?;
        self.definitions().try_for_each(|definition| write!(formatter, " {definition}"))
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.source, other.source) && self.macros == other.macros
    }
}

impl Eq for Program {}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.source, state);
        self.macros.hash(state);
    }
}
