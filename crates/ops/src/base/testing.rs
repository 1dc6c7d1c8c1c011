//! What the families' tests share.
//!
//! A test that needs a GPU is marked `#[ignore = "needs a GPU"]` and has `gpu` in its name. It is run
//! with `--ignored`, and then fails if there is none.

use std::ffi::CStr;
use std::fmt::Debug;
use std::ops::Range;

use ndarray::ArrayD;
use polykern_gpu::{Compiler, Program, Properties, Stream};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use crate::base::gpu::layouts::with_layout_checks;
use crate::{Real, Result};

pub fn rng(seed: u64) -> SmallRng {
    SmallRng::seed_from_u64(seed)
}

/// Values in `low..high`.
pub fn uniform<T: Real>(rng: &mut SmallRng, shape: &[usize], low: f64, high: f64) -> ArrayD<T> {
    ArrayD::from_shape_simple_fn(shape, || T::of(rng.random_range(low..high)))
}

/// How many cases a property test runs: `quick`, or `POLYKERN_CASES` for a long run.
pub fn cases(quick: u64) -> u64 {
    std::env::var("POLYKERN_CASES").map_or(quick, |count| count.parse().expect("POLYKERN_CASES is a number"))
}

/// Runs a property test's seeds on all cores, in `f32` and `f64` by turns.
pub fn for_each_seed(quick: u64, [single, double]: [&(dyn Fn(u64) + Sync); 2]) {
    (0..cases(quick)).into_par_iter().for_each(|seed| if seed % 2 == 0 { single(seed) } else { double(seed) });
}

pub fn stream() -> Stream {
    Stream::new(0).expect("this test needs a GPU")
}

/// The device as it is, and as the oldest supported GPU, so that a plan's portable kernels run too.
pub fn devices(stream: &Stream) -> [Properties; 2] {
    [stream.properties(), stream.properties().oldest()]
}

#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, phrases: &[&str]) {
    let message = result.expect_err("this call should fail").to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}

/// Waits for the stream, whose kernels must have reported bad input in these words.
#[track_caller]
pub fn assert_deferred(stream: &Stream, phrases: &[&str]) {
    assert_error(stream.synchronize().map_err(Into::into), phrases);
}

/// Compiles every variant that `programs` lists for an architecture, and checks the layouts of the structs that they
/// share with Rust. It needs NVRTC but no GPU.
pub fn assert_compiles(programs: impl Fn(u32) -> Vec<Program>) {
    let version = Compiler::find(None, 75).unwrap_or_else(|error| panic!("{error}")).version();
    let architectures: &[u32] = if (version.major, version.minor) < (12, 8) { &[75, 90] } else { &[75, 90, 120] };
    let variants: Vec<_> = architectures
        .iter()
        .flat_map(|&sm| programs(sm).into_iter().map(move |program| (with_layout_checks(program), sm)))
        .collect();
    assert!(!variants.is_empty());
    variants.par_iter().for_each(|(program, sm)| {
        let cubin = Compiler::find(None, *sm).and_then(|compiler| compiler.cubin(program, *sm));
        let cubin = cubin.unwrap_or_else(|error| panic!("{error}"));
        assert!(cubin.starts_with(b"\x7fELF"), "{program} gave no cubin");
        for (name, mut opcodes) in arithmetic_routines(&cubin) {
            let may_store = name.contains("dsqrt") && program.to_string().contains(SPILLS_ITS_OWN_ARGUMENT);
            let is_squeezed =
                opcodes.any(|opcode| opcode == READ_SPECIAL_REGISTER || (opcode == STORE_LOCAL && !may_store));
            assert!(!is_squeezed, "{name} spills in {program} for sm_{sm}; give the kernel more registers");
        }
    });
}

/// The shared memory that a kernel declares itself, beside what its launch gives it. It needs NVRTC but no GPU.
pub fn static_shared_bytes(program: Program, kernel: &str) -> usize {
    // The same cubin as in `assert_compiles`, so that it is compiled once.
    let cubin = Compiler::find(None, 75).and_then(|compiler| compiler.cubin(&with_layout_checks(program), 75));
    let cubin = cubin.unwrap_or_else(|error| panic!("{error}"));
    let (elf, names) = (Elf(&cubin), Elf(&cubin).read(62, 2));
    let size_of = |name: String| {
        let section =
            elf.sections().find(|&section| elf.text(names, elf.read(elf.header(section), 4)) == Some(name.as_str()));
        section.map(|section| elf.size(section))
    };
    assert!(size_of(format!(".text.{kernel}")).is_some(), "there is no kernel {kernel}");
    size_of(format!(".nv.shared.{kernel}")).unwrap_or(0)
}

/// The sections of a cubin.
#[derive(Clone, Copy)]
struct Elf<'a>(&'a [u8]);

impl<'a> Elf<'a> {
    fn read(self, at: usize, bytes: usize) -> usize {
        self.0[at..at + bytes].iter().rfold(0, |sum, &byte| sum << 8 | byte as usize)
    }

    fn sections(self) -> Range<usize> {
        0..self.read(60, 2)
    }

    fn header(self, section: usize) -> usize {
        self.read(40, 8) + 64 * section
    }

    fn start(self, section: usize) -> usize {
        self.read(self.header(section) + 24, 8)
    }

    fn size(self, section: usize) -> usize {
        self.read(self.header(section) + 32, 8)
    }

    fn text(self, section: usize, at: usize) -> Option<&'a str> {
        CStr::from_bytes_until_nul(&self.0[self.start(section) + at..]).ok()?.to_str().ok()
    }
}

/// In this variant of emd's solver, the square root stores one of its own arguments and loads it again. It restores no
/// register of a caller, so the fault that [`arithmetic_routines`] describes does not arise.
const SPILLS_ITS_OWN_ARGUMENT: &str = "-DWork=double -DSHARED=0 -DWIDE=0";
const STORE_LOCAL: usize = 0x387;
const READ_SPECIAL_REGISTER: usize = 0x919;

/// The name and opcodes of each routine for division or roots that the compiler has added to a cubin.
///
/// A kernel's calls share one such routine. When that runs short of registers, ptxas 13.0 may take one and "restore" it
/// with the value that only some of the callers held there, such as the lane's number.
fn arithmetic_routines(cubin: &[u8]) -> impl Iterator<Item = (&str, impl Iterator<Item = usize>)> {
    let elf = Elf(cubin);
    let table = elf.sections().find(|&section| elf.read(elf.header(section) + 4, 4) == 2).expect("a cubin has symbols");
    (elf.start(table)..elf.start(table) + elf.size(table)).step_by(24).filter_map(move |symbol| {
        let name = elf.text(elf.read(elf.header(table) + 40, 4), elf.read(symbol, 4))?;
        let code = name.contains("__cuda_sm20_") || name.contains("__cuda_sm3x_");
        let first = code.then(|| elf.start(elf.read(symbol + 6, 2)) + elf.read(symbol + 8, 8))?;
        Some((name, (first..first + elf.read(symbol + 16, 8)).step_by(16).map(move |at| elf.read(at, 2) & 0xfff)))
    })
}
