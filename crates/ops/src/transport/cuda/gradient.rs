//! The gradient of a plan's cost: each entry's slope, and then the repeatable sum of `rows`.

use polykern_gpu::{DeviceArray, Launch, Program, Source, Stream, View};

use super::checked;
use crate::base::gpu::{self, DeviceBatch, source};
use crate::transport::request::check_plan_shapes;
use crate::transport::{Gradients, Options};
use crate::{Real, Result, rows};

static GRADIENT: Source = source!("gradient.cu", "../../emd/slope.cuh");

pub(in crate::transport) fn program<T: Real>() -> Program {
    Program::new(&GRADIENT).with_type::<T>("Real")
}

pub fn transport_backward<T: Real>(
    stream: &Stream,
    clouds: [View<T>; 2],
    ends: [View<i64>; 2],
    masses: View<T>,
    cost_gradient: View<T>,
    options: &Options,
) -> Result<Gradients<DeviceArray<T>>> {
    let pairs = checked(stream, clouds, options)?;
    let width = check_plan_shapes(&pairs, [ends[0].shape(), ends[1].shape(), masses.shape(), cost_gradient.shape()])?;
    let side = |batch, at: usize, name| -> Result<_> {
        Ok((
            clouds[at].ptr_on(stream, ["x", "y"][at])?,
            DeviceBatch::new(stream, batch)?,
            ends[at].ptr_on(stream, name)?,
        ))
    };
    let sides = [side(&pairs.x, 0, "sources")?, side(&pairs.y, 1, "targets")?];
    let slopes = stream.empty::<T>(&pairs.x.shape(&[width, pairs.x.width]))?;
    let gradient = |at: usize, rows| {
        let (own, other) = (&sides[at], &sides[1 - at]);
        let arguments = (
            own.0,
            own.1.argument,
            own.2,
            other.0,
            other.1.argument,
            other.2,
            masses.ptr_on(stream, "masses")?,
            cost_gradient.ptr_on(stream, "cost_gradient")?,
            width as u64,
            pairs.x.width as u32,
            u32::from(options.squared),
            slopes.ptr(),
            gpu::index_errors(stream, "transport_backward")?,
        );
        let launch = Launch::new(masses.len().div_ceil(256), 256);
        // SAFETY: the shapes are checked above, and the kernel checks each entry's rows.
        unsafe { stream.launch(&program::<T>(), "entry_slopes", launch, arguments) }?;
        let batched = rows::Options::default().batched(pairs.x.batched);
        rows::cuda::scatter_add(stream, slopes.view(), ends[at], rows, &batched)
    };
    Ok(Gradients { x: gradient(0, pairs.x.max_rows)?, y: gradient(1, pairs.y.max_rows)? })
}
