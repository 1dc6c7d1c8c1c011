//! The kernel files and their variants.

use polykern_gpu::{Program, Source};

use crate::Real;
use crate::base::gpu::source;
use crate::raster::Mode;
use crate::raster::settings::Settings;

static DISTANCE: Source =
    source!("distance.cu", "shapes.cuh", "gradient.cuh", "nearest.cuh", "decay.cuh", "render.cuh", "differentiate.cuh");
static DICE: Source =
    source!("dice.cu", "shapes.cuh", "gradient.cuh", "nearest.cuh", "decay.cuh", "render.cuh", "differentiate.cuh");
static COVERAGE: Source =
    source!("coverage.cu", "shapes.cuh", "gradient.cuh", "segment.cuh", "window.cuh", "boundary.cuh");
static SUM_EDGES: Source = source!("sum_edges.cu", "shapes.cuh");
static CHECK: Source = source!("check.cu", "shapes.cuh");
static COCO: Source = source!("coco.cu", "shapes.cuh");

/// If edges affect pixels at least this far away, it pays to drop those that another edge is always nearer than.
const WIDE_REACH: f64 = 20.0;

fn nearest<T: Real>(source: &'static Source, settings: &Settings<T>, is_solo: bool) -> Program {
    let (wide, signed) = (settings.falloff.reach.as_f64() > WIDE_REACH, settings.mode == Mode::SignedDistance);
    Program::new(source).with_type::<T>("Real").with("WIDE", wide).with("SIGNED", signed).with("SOLO", is_solo)
}

pub(super) fn distance<T: Real>(settings: &Settings<T>, is_solo: bool) -> Program {
    nearest(&DISTANCE, settings, is_solo)
}

pub(super) fn dice<T: Real>(settings: &Settings<T>, is_solo: bool) -> Program {
    nearest(&DICE, settings, is_solo)
}

pub(super) fn coverage<T: Real>() -> Program {
    let program = Program::new(&COVERAGE).with_type::<T>("Real");
    if size_of::<T>() == 4 { program.with_type::<u32>("Fixed") } else { program.with_type::<u64>("Fixed") }
}

pub(super) fn sum_edges<T: Real>() -> Program {
    Program::new(&SUM_EDGES).with_type::<T>("Real")
}

pub(super) fn check<T: Real>() -> Program {
    Program::new(&CHECK).with_type::<T>("Real")
}

pub(super) fn coco<B: Real>() -> Program {
    Program::new(&COCO).with_type::<f64>("Real").with_type::<B>("Bound")
}

/// Every variant for one type of coordinates.
#[cfg(test)]
pub(in crate::raster) fn all<T: Real>() -> Vec<Program> {
    let settings = |(mode, inv_smoothness)| {
        let options = crate::raster::Options::default().mode(mode).inv_smoothness(inv_smoothness);
        Settings::<T>::for_images(&[0, 2], 1, 1, &options).unwrap().0
    };
    let [narrow, wide, signed] = [(Mode::Mask, 0.1), (Mode::Mask, 100.0), (Mode::SignedDistance, 1.0)].map(settings);
    vec![
        distance(&narrow, false),
        distance(&narrow, true),
        distance(&wide, false),
        distance(&signed, false),
        distance(&signed, true),
        dice(&narrow, false),
        dice(&wide, false),
        dice(&wide, true),
        coverage::<T>(),
        sum_edges::<T>(),
        check::<T>(),
        coco::<T>(),
    ]
}
