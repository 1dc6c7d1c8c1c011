use ndarray::{Array1, Array2, Array3, ArrayD, array, s};
use rand::Rng;

use crate::base::batch::dynamic;
use crate::base::boxes::random::{FORMATS, boxes, pick};
use crate::base::cpu::levels;
use crate::base::testing::{assert_error, for_each_seed, rng, stream};
use crate::boxes::nms::nms_at;
use crate::boxes::{Format, NmsOptions, reference};
use crate::{Device, Real};

/// A padded batch, with NaN in the padding.
struct Case<T> {
    format: Format,
    boxes: Array3<T>,
    scores: Array2<T>,
    classes: Option<Array2<i64>>,
    lengths: Vec<i64>,
    threshold: f64,
    max_kept: Option<usize>,
}

impl<T: Real> Case<T> {
    fn new(seed: u64, images: usize, count: usize) -> Self {
        let rng = &mut rng(seed);
        let (format, steps) = (pick(rng, &FORMATS), pick(rng, &[1.0, 10.0, 1e6]));
        let mut boxes = boxes::<T>(rng, format, images, count);
        let score = |_| T::of((rng.random_range(-1.0..1.0_f64) * steps).round() / steps);
        let mut scores = Array2::from_shape_fn((images, count), score);
        let lengths = Vec::from_iter((0..images).map(|_| rng.random_range(0..=3 * count).min(count)));
        for (image, &length) in lengths.iter().enumerate() {
            boxes.slice_mut(s![image, length.., ..]).fill(T::nan());
            scores.slice_mut(s![image, length..]).fill(T::nan());
        }
        Self {
            format,
            boxes,
            scores,
            classes: rng
                .random_bool(0.5)
                .then(|| Array2::from_shape_fn((images, count), |_| pick(rng, &[-1, 0, 1 << 32]))),
            lengths: lengths.into_iter().map(|length| length as i64).collect(),
            threshold: pick(rng, &[0.0, 0.1, 0.25, 0.5, 0.5, 0.7, 1.0]),
            max_kept: pick(rng, &[None, None, None, Some(0), Some(1), Some(count / 5), Some(count + 3)]),
        }
    }

    fn random(seed: u64, counts: &[usize]) -> Self {
        Self::new(seed, 1 + seed as usize % 3, pick(&mut rng(!seed), counts))
    }

    fn options(&self) -> NmsOptions<'_> {
        NmsOptions { format: self.format, max_kept: self.max_kept, lengths: Some((&self.lengths).into()) }
    }

    fn on(&self, device: &Device) -> ArrayD<i64> {
        let classes = self.classes.as_ref().map(|classes| classes.view());
        device.nms(&self.boxes, &self.scores, classes, self.threshold, &self.options()).unwrap()
    }

    fn expected(&self) -> ArrayD<i64> {
        let (images, count) = self.scores.dim();
        let mut expected = Array2::from_elem((images, self.max_kept.unwrap_or(count)), -1);
        for (image, mut row) in expected.rows_mut().into_iter().enumerate() {
            let used = self.boxes.slice(s![image, ..self.lengths[image] as usize, ..]);
            let boxes = Vec::from_iter(used.rows().into_iter().map(|row| row.to_slice().unwrap()));
            let classes = self.classes.as_ref().map_or(vec![0; count], |classes| classes.row(image).to_vec());
            let scores = self.scores.row(image).to_vec();
            let kept = reference::nms(self.format, &boxes, &scores, &classes, T::of(self.threshold));
            row.iter_mut().zip(kept).for_each(|(to, index)| *to = index);
        }
        expected.into_dyn()
    }
}

fn check_cpu<T: Real>(seed: u64) {
    let case = Case::<T>::random(seed, &[0, 1, 2, 31, 33, 100, 300]);
    let (boxes, scores, expected) = (dynamic(&case.boxes), dynamic(&case.scores), case.expected());
    for level in levels() {
        let found =
            nms_at(level, &boxes, &scores, case.classes.as_deref().map(dynamic), case.threshold, &case.options());
        assert_eq!(found.unwrap(), expected, "seed {seed}");
    }
}

fn check_gpu<T: Real>(seed: u64) {
    let case = Case::<T>::random(seed, &[0, 1, 33, 65, 255, 256, 257, 513, 1100]);
    assert_eq!(case.on(&Device::Cuda(stream())), case.on(&Device::Cpu), "seed {seed}");
}

fn known_answers(device: &Device) {
    // Each box suppresses the next, so every second one is kept, however the chain is cut into chunks.
    let chain = Array2::from_shape_fn((700, 4), |(row, column)| [row, 0, row + 4, 1][column] as f32);
    let (scores, plain) = (Array1::<f32>::zeros(700), NmsOptions::default());
    let kept = |threshold, options| Vec::from_iter(device.nms(&chain, &scores, None, threshold, &options).unwrap());
    assert_eq!(kept(0.5, plain), Vec::from_iter((0..700).step_by(2)));
    assert_eq!(kept(0.0, plain.max_kept(3)), [0, 4, 8]);
    assert_eq!(kept(0.6, plain), Vec::from_iter(0..700));

    let (same, scores) = (chain.select(ndarray::Axis(0), &[0; 4]), array![-0.0, 0.0, f32::NEG_INFINITY, f32::INFINITY]);
    let by_class = device.nms(&same, &scores, Some(array![7, 7, 8, 9].view()), 0.5, &plain);
    assert_eq!(by_class.unwrap(), array![3, 0, 2].into_dyn());
}

fn bad_values(device: &Device) {
    let (boxes, plain) = (array![[0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 1.0, 1.0]], NmsOptions::default());
    assert_error(device.nms(&boxes, &array![1.0, f64::NAN], None, 0.5, &plain), &["scores", "NaN", "row 1"]);
    let flipped = array![[0.0, 0.0, 1.0, 1.0], [2.0, 0.0, 1.0, 1.0]];
    assert_error(device.nms(&flipped, &array![1.0, 0.0], None, 0.5, &plain.max_kept(1)), &["boxes", "row 1"]);
    assert_error(device.nms(&boxes, &array![1.0], None, 0.5, &plain), &["scores has shape [1]", "[2]"]);
    assert_error(device.nms(&boxes, &array![1.0, 0.0], None, 50.0, &plain), &["threshold is 50"]);
}

#[test]
fn cpu_gives_known_answers() {
    known_answers(&Device::Cpu);
    bad_values(&Device::Cpu);
}

#[test]
fn cpu_is_the_greedy_loop_on_random_cases() {
    for_each_seed(300, [&check_cpu::<f32>, &check_cpu::<f64>]);
}

/// So many boxes are kept that at least two runs of them are put in spatial order.
#[test]
fn cpu_is_the_greedy_loop_on_large_cases() {
    fn check<T: Real>(seed: u64, format: Format) {
        const COUNT: usize = 14_000;
        let rng = &mut rng(seed);
        let (boxes, lengths) = (boxes::<T>(rng, format, 1, COUNT), vec![COUNT as i64]);
        let scores = Array2::from_shape_simple_fn((1, COUNT), || T::of(rng.random()));
        let case = Case { format, boxes, scores, classes: None, lengths, threshold: 0.6, max_kept: None };
        let expected = case.expected();
        let kept = expected.iter().filter(|&&row| row >= 0).count();
        assert!((3 * 2048..COUNT - 500).contains(&kept), "seed {seed} keeps {kept}");
        assert_eq!(case.on(&Device::Cpu), expected, "seed {seed}");
    }
    check::<f32>(0, Format::Xyxy);
    check::<f64>(1, Format::Xyxy);
    check::<f32>(2, Format::Bev);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gives_known_answers() {
    known_answers(&Device::Cuda(stream()));
    bad_values(&Device::Cuda(stream()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_equals_the_cpu_on_random_cases() {
    for_each_seed(200, [&check_gpu::<f32>, &check_gpu::<f64>]);
}

/// Images that one block sorts and that a team sorts, and more chunks than the device runs at once.
#[test]
#[ignore = "needs a GPU"]
fn gpu_equals_the_cpu_on_large_cases() {
    let device = Device::Cuda(stream());
    for (seed, (images, count)) in (0..).zip([(1, 4096), (1, 4097), (8, 5000), (140, 4100), (600, 30), (1, 40_000)]) {
        let (single, double) = (Case::<f32>::new(seed, images, count), Case::<f64>::new(!seed, images, count));
        let single = Case { max_kept: None, ..single };
        assert_eq!(single.on(&device), single.on(&Device::Cpu), "seed {seed}");
        assert_eq!(double.on(&device), double.on(&Device::Cpu), "seed {seed}");
    }
}
