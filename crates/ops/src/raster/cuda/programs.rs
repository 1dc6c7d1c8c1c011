//! The kernel files and their variants.

use polykern_gpu::{Program, Source};

use crate::Real;
use crate::cuda::source;
use crate::raster::{Mode, Settings, Target};

static DISTANCE: Source =
    source!("distance.cu", "shapes.cuh", "gradient.cuh", "nearest.cuh", "render.cuh", "differentiate.cuh");
static DICE: Source =
    source!("dice.cu", "shapes.cuh", "gradient.cuh", "nearest.cuh", "render.cuh", "differentiate.cuh");
static COVERAGE: Source = source!("coverage.cu", "shapes.cuh", "gradient.cuh");
static COCO: Source = source!("coco.cu", "shapes.cuh");

/// From this reach on, comparing edges with each other saves more than it costs.
const WIDE_REACH: f64 = 10.0;

fn nearest<T: Real>(source: &'static Source, settings: &Settings<T>) -> Program {
    // The numbers of nearest.cuh.
    let mode: usize = match settings.mode {
        Mode::Mask => 0,
        Mode::Boundary => 1,
        Mode::HardMask => 2,
        _ => 3,
    };
    let wide = settings.falloff.reach.as_f64() > WIDE_REACH;
    Program::new(source).with_type::<T>("Real").with("MODE", mode).with("WIDE", wide)
}

pub(super) fn distance<T: Real>(settings: &Settings<T>) -> Program {
    nearest(&DISTANCE, settings)
}

pub(super) fn dice<T: Real, U: Target>(settings: &Settings<T>) -> Program {
    let program = nearest(&DICE, settings);
    if size_of::<U>() == 1 { program.with_type::<u8>("Target") } else { program.with_type::<U>("Target") }
}

pub(super) fn coverage<T: Real>() -> Program {
    let program = Program::new(&COVERAGE).with_type::<T>("Real");
    if size_of::<T>() == 4 { program.with_type::<u32>("Fixed") } else { program.with_type::<u64>("Fixed") }
}

pub(super) fn coco<B: Real>() -> Program {
    Program::new(&COCO).with_type::<f64>("Real").with_type::<B>("Bound")
}

/// Every variant for one type of coordinates, with targets of that type or of bytes.
#[cfg(test)]
pub(in crate::raster) fn all<T: Real + Target>() -> Vec<Program> {
    let settings = |mode, inv_smoothness| {
        let options = crate::raster::Options::default().mode(mode).inv_smoothness(inv_smoothness);
        Settings::<T>::for_images(&[0, 2], 1, 1, &options).unwrap().0
    };
    let mut programs = vec![coverage::<T>(), coco::<T>()];
    programs.extend([Mode::HardMask, Mode::SignedDistance].map(|mode| distance(&settings(mode, 1.0))));
    for inv_smoothness in [0.1, 100.0] {
        let [mask, boundary] = [Mode::Mask, Mode::Boundary].map(|mode| settings(mode, inv_smoothness));
        programs.extend([distance(&mask), distance(&boundary), dice::<T, T>(&mask), dice::<T, u8>(&mask)]);
    }
    programs
}
