use ndarray::{Array1, array};
use polykern_gpu::{DeviceArray, Launch, Layout, Program, Scratch, Source, Stream};

use super::*;
use crate::base::batch::{Batch, Names, Sizes};
use crate::base::testing::{assert_compiles, assert_error, cases, stream};
use crate::cuda::gather;

static PROBE: Source = source!("probe.cu");

fn values<T: polykern_gpu::Element>(array: &DeviceArray<T>) -> Vec<T> {
    array.to_host().unwrap().into_iter().collect()
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| [tables::programs(), vec![Program::new(&PROBE)]].concat());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_blocks_meet_at_grid_and_cluster_barriers() {
    let (stream, program) = (stream(), Program::new(&PROBE));
    let kernel = stream.device().kernel(&program, "rotate_in_grid").unwrap();
    let blocks = kernel.resident_blocks(Launch::new(1, 1024)).unwrap();
    let arrivals = stream.zeros::<u32>(&[1]).unwrap();
    let [published, out] = [(); 2].map(|()| stream.empty::<i32>(&[blocks]).unwrap());
    let (launch, arguments) = (Launch::new(blocks, 1024).cooperative(), (arrivals.ptr(), published.ptr(), out.ptr()));
    // SAFETY: both arrays have a value for each block.
    let (launched, time) =
        stream.time(|| unsafe { stream.launch(&program, "rotate_in_grid", launch, arguments) }).unwrap();
    launched.unwrap();
    assert!(!time.is_zero());
    assert_eq!(values(&out), Vec::from_iter((1..blocks as i32).chain([0])));

    if stream.properties().clusters {
        let (out, launch) = (stream.empty::<i32>(&[8]).unwrap(), Launch::new(8, 64).cluster(4).shared(80 << 10));
        // SAFETY: `out` has a value for each block.
        unsafe { stream.launch(&program, "rotate_in_cluster", launch, (out.ptr(),)) }.unwrap();
        assert_eq!(values(&out), [1, 2, 3, 0, 5, 6, 7, 4]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_warp_reductions() {
    let stream = stream();
    let host = Array1::from_iter((0..32_u64).map(|lane| ((lane * 7 % 5) << 32) | (lane * 11 % 32)));
    let (input, out) = (stream.upload(&host).unwrap(), stream.empty::<u64>(&[4]).unwrap());
    let launch = Launch::new(1, 32).early();
    // SAFETY: the kernel reads 32 values and writes four.
    unsafe { stream.launch(&Program::new(&PROBE), "reduce_warp", launch, (input.ptr(), out.ptr())) }.unwrap();
    let (least, most) = (*host.iter().min().unwrap(), *host.iter().max().unwrap());
    assert_eq!(values(&out), [least, most, host.sum(), host.iter().take(6).sum()]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_spans_follow_the_host_and_mark_bad_sizes() {
    let stream = stream();
    let spans = |shape: &[usize], sizes| {
        let batch = Batch::new(Names::plain("points"), shape, sizes).unwrap();
        let (table, out) =
            (DeviceBatch::new(&stream, &batch).unwrap(), stream.empty::<i64>(&[batch.items, 2]).unwrap());
        let launch = Launch::new(batch.items, 1);
        // SAFETY: `out` has two values for each item.
        unsafe { stream.launch(&Program::new(&PROBE), "list_spans", launch, (table.argument, out.ptr())) }.unwrap();
        values(&out)
    };
    let many = Vec::from_iter((0..1234).map(|item| item % 5));
    let expected = Vec::from_iter((0..1234).flat_map(|item| [4 * item, item % 5]));
    let lengths = stream.upload(&array![2_i32, 5, -1]).unwrap();
    let offsets = stream.upload(&array![0_i64, 3, 2, 9]).unwrap();
    assert_eq!(spans(&[2, 4, 3], Sizes::Full), [0, 4, 4, 4]);
    assert_eq!(spans(&[1234, 4, 3], Sizes::Lengths((&many).into())), expected);
    assert_eq!(spans(&[5, 3], Sizes::Offsets((&[0, 2, 5]).into())), [0, 2, 2, 3]);
    assert_eq!(spans(&[3, 4, 3], Sizes::Lengths(lengths.view().into())), [0, 2, -1, 0, -1, 0]);
    assert_eq!(spans(&[5, 3], Sizes::Offsets(offsets.view().into())), [0, 3, -1, 0, -1, 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_copies_of_any_size_arrive_whole() {
    let stream = stream();
    for count in [0, 1, (1 << 20) - 1, 1 << 20, (1 << 20) + 1, 9_000_001] {
        let values = Array1::from_iter(0..count as u32);
        let array = stream.upload(&values).unwrap();
        assert!(array.to_host().unwrap() == values.into_dyn(), "{count} values");
        // A fault that both directions share would cancel above, so a kernel reads a few.
        let places = Array1::from_iter((0..count).rev().step_by(65_537));
        let found = gather(&stream, &array, stream.upload(&places).unwrap()).unwrap();
        assert_eq!(found.to_host().unwrap(), places.mapv(|at: i64| at as u32).into_dyn());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_misuse_is_an_error_and_the_stream_lives() {
    let (stream, other) = (stream(), stream());
    let array = stream.upload(&array![[1_i32, 2], [3, 4]].t()).unwrap();
    assert_error(array.view().ptr_on(&other, "points").map_err(Into::into), &["points belongs to"]);
    assert_error(Stream::new(999).map_err(Into::into), &["no GPU 999"]);
    assert_eq!(values(&array), [1, 3, 2, 4]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_calls_work_after_running_out_of_memory() {
    let stream = stream();
    let (row, indices) = (stream.zeros::<f32>(&[1, 1 << 20]).unwrap(), stream.zeros::<i32>(&[1 << 20]).unwrap());
    let (features, picked) = (stream.upload(&array![[1.0_f32], [2.0]]).unwrap(), stream.upload(&array![1, 0]).unwrap());
    let assert_recovers = |refused: crate::Result<()>| {
        assert_error(refused, &["too little memory"]);
        assert_eq!(values(&gather(&stream, features.view(), picked.view()).unwrap()), [2.0, 1.0]);
    };
    assert_recovers(gather(&stream, row.view(), indices.view()).map(drop));
    for bytes in [1 << 42, 1 << 52, 1 << 62, usize::MAX] {
        let mut layout = Layout::default();
        layout.add::<u8>(bytes);
        assert_recovers(Scratch::new(&stream, &layout).map(drop).map_err(Into::into));
    }
}

/// Together the results are larger than any GPU.
#[test]
#[ignore = "needs a GPU"]
fn gpu_many_calls_leak_no_device_memory() {
    let stream = stream();
    let (row, index) = (stream.zeros::<f32>(&[1, 1 << 20]).unwrap(), stream.zeros::<i32>(&[1]).unwrap());
    for _ in 0..cases(100_000) {
        assert_eq!(gather(&stream, row.view(), index.view()).unwrap().shape(), row.shape());
    }
    stream.synchronize().unwrap();
}
