use polykern_gpu::{DeviceArray, Launch, Program, Source, Stream, View};

use crate::batch::flat;
use crate::cuda::{IntsArgument, begin, checking, source};
use crate::{Feature, Index, Result};

static GATHER: Source = source!("gather.cu");

pub(super) fn program<T: Feature>() -> Program {
    Program::new(&GATHER).with_type::<T>("Feature")
}

/// [`gather`](crate::gather) on a GPU.
pub fn gather<T: Feature, I: Index>(stream: &Stream, features: View<T>, indices: View<I>) -> Result<DeviceArray<T>> {
    begin(stream)?;
    let shape = super::gathered_shape(features.shape(), indices.shape())?;
    let (rows, channels) = (features.shape()[0], features.shape()[1]);
    if checking() {
        super::check_indices(&flat(&indices.to_host()?)?, rows)?;
    }
    let out = stream.empty::<T>(&shape)?;
    let values = out.view().len();
    let (from, indices) = (features.ptr_on(stream, "features")?, IntsArgument::of(stream, "indices", indices)?);
    let arguments = (from, indices, rows as i64, channels as i64, values as i64, out.ptr(), stream.device().mailbox());
    // SAFETY: a thread writes one value of `out`, and checks its index.
    unsafe { stream.launch(&program::<T>(), "gather", Launch::new(values.div_ceil(256), 256), arguments) }?;
    Ok(out)
}
