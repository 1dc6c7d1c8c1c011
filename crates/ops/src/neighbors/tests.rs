use fearless_simd::Level;
use ndarray::{Array, ArrayD, arr0, array, s};
use polykern_gpu::{DeviceArray, Element, Ptr, Stream};
use rand::Rng;
use rand::seq::IndexedRandom;
use rayon::prelude::*;

use super::cuda::lists::lists;
use super::cuda::search::{Cloud, LONGEST_LANE_LIST, MOST_AXES, Method, search, search_both_ways};
use super::request::{Metric, Pair, SearchSpec};
use super::*;
use crate::Sizes;
use crate::base::testing::{assert_compiles, assert_error, for_each_seed, rng, stream, uniform};

#[derive(Clone, Copy, Debug)]
enum Data {
    Uniform,
    /// Few distinct distances, so that ties decide.
    Lattice,
    Identical,
    /// One point so far away that its squared distance overflows in `f32`.
    Outlier,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Dense,
    Padded,
    Packed,
}

/// Random clouds of these sizes. A dense batch takes the longest for every item.
struct Side<T> {
    values: ArrayD<T>,
    table: Vec<i64>,
    form: Form,
}

impl<T: Real> Side<T> {
    fn new(seed: u64, sizes: &[usize], width: usize, data: Data, form: Form) -> Self {
        let longest = sizes.iter().copied().max().unwrap_or(0);
        let mut table = Vec::from_iter(sizes.iter().map(|&size| size as i64));
        let mut shape = vec![sizes.len(), longest, width];
        if let Form::Packed = form {
            table = Vec::from_iter((0..=sizes.len()).map(|item| table[..item].iter().sum::<i64>()));
            shape = vec![sizes.iter().sum(), width];
        }
        let mut values = uniform::<T>(&mut rng(seed), &shape, -1.0, 1.0);
        match data {
            Data::Uniform => {}
            Data::Lattice => values.mapv_inplace(|x| (x * T::of(3.0)).round() / T::of(4.0)),
            Data::Identical => values.fill(T::of(0.3)),
            Data::Outlier => values.iter_mut().skip(seed as usize % 2).take(1).for_each(|x| *x = T::of(1e30)),
        }
        if let Form::Padded = form {
            sizes.iter().enumerate().for_each(|(item, &size)| values.slice_mut(s![item, size.., ..]).fill(T::nan()));
        }
        Self { values, table, form }
    }

    fn sizes(&self) -> Sizes<'_> {
        match self.form {
            Form::Dense => Sizes::Full,
            Form::Padded => Sizes::Lengths((&self.table).into()),
            Form::Packed => Sizes::Offsets((&self.table).into()),
        }
    }

    fn flat(&self) -> &[T] {
        self.values.as_slice().unwrap()
    }
}

#[derive(Clone, Debug)]
struct Case {
    seed: u64,
    points: Vec<usize>,
    queries: Vec<usize>,
    width: usize,
    k: usize,
    data: Data,
    form: Form,
}

impl Case {
    fn sides<T: Real>(&self) -> [Side<T>; 2] {
        [(2 * self.seed, &self.points), (2 * self.seed + 1, &self.queries)]
            .map(|(seed, sizes)| Side::new(seed, sizes, self.width, self.data, self.form))
    }

    fn radius(&self) -> f64 {
        if self.width > 3 { 0.75 * (self.width as f64).sqrt() } else { 0.5 }
    }

    fn searches<T: Real>(&self) -> [SearchSpec<T>; 3] {
        let metrics = [Metric::new(Norm::L2, self.k.is_multiple_of(3)), Metric::Manhattan];
        let [l2, l1] = metrics.map(|metric| SearchSpec::nearest(self.k, metric).unwrap());
        [l2, l1, SearchSpec::ball(self.k, self.radius()).unwrap()]
    }

    fn list_searches<T: Real>(&self) -> [SearchSpec<T>; 2] {
        [None, Some(self.k)].map(|most| SearchSpec::whole_ball(most, self.radius()).unwrap())
    }
}

/// Both sides of each bucket, tile, tree level and list length.
fn table() -> Vec<Case> {
    use {Data::*, Form::*};
    let case = |points: &[usize], queries: &[usize], width, k, data, form| Case {
        seed: 0,
        points: points.to_vec(),
        queries: queries.to_vec(),
        width,
        k,
        data,
        form,
    };
    vec![
        case(&[], &[], 3, 2, Uniform, Dense),
        case(&[0, 0], &[2, 2], 3, 2, Uniform, Dense),
        case(&[5], &[0], 3, 2, Uniform, Dense),
        case(&[5], &[3], 3, 0, Uniform, Dense),
        case(&[1], &[1], 1, 1, Uniform, Dense),
        case(&[32, 33, 0, 129], &[3, 33, 2, 0], 3, 32, Lattice, Padded),
        case(&[0, 31, 1025, 0, 1024, 2], &[1, 2, 35, 0, 3, 5], 3, 16, Uniform, Packed),
        case(&[513, 513], &[33, 33], 2, 1, Lattice, Dense),
        case(&[700], &[32], 3, 33, Identical, Dense),
        case(&[600], &[32], 3, 1, Outlier, Dense),
        case(&[70], &[32], 3, 70, Outlier, Dense),
        case(&[400, 128, 200], &[32, 2, 2], 3, 300, Lattice, Packed),
        case(&[129, 256], &[5, 4], 3, 65, Uniform, Padded),
        case(&[129, 256], &[5, 4], 8, 128, Uniform, Padded),
        case(&[129, 256], &[5, 4], 9, 129, Lattice, Packed),
        case(&[16, 17], &[256, 257], 32, 2, Uniform, Packed),
        case(&[127], &[31], 33, 2, Uniform, Dense),
        case(&[4096; 2], &[4; 2], 3, 5, Uniform, Dense),
        case(&[4097; 2], &[4; 2], 3, 5, Lattice, Dense),
        case(&[32_768, 32_769], &[9, 32], 3, 5, Uniform, Packed),
        case(&[130, 128], &[33, 4], 8, 64, Lattice, Padded),
        case(&[2100, 129, 1100], &[1030, 128, 70], 4, 12, Uniform, Padded),
        case(&[3100, 1025], &[70, 1100], 8, 20, Uniform, Packed),
        case(&[1500], &[200], 3, 3, Identical, Dense),
        case(&[257, 3, 40], &[9, 30, 2], 37, 7, Uniform, Packed),
    ]
}

fn random_case(seed: u64) -> Case {
    use {Data::*, Form::*};
    let mut rng = rng(seed);
    let (items, most_points) = (rng.random_range(1..4), if seed % 100 < 98 { 1200 } else { 40_000 });
    let [points, queries] = [most_points, 50].map(|most| Vec::from_iter((0..items).map(|_| rng.random_range(0..most))));
    let width = *[1, 2, 3, 3, 3, 4, 8, 33].choose(&mut rng).unwrap();
    let k = *[1, 2, 8, 20, 32, 50, 100, 140].choose(&mut rng).unwrap();
    let data = *[Uniform, Uniform, Lattice, Identical, Outlier].choose(&mut rng).unwrap();
    Case { seed, points, queries, width, k, data, form: *[Dense, Padded, Packed].choose(&mut rng).unwrap() }
}

fn pair_of<T: Real>([points, queries]: &[Side<T>; 2]) -> Pair<'_> {
    Pair::of_search(points.values.shape(), queries.values.shape(), points.sizes(), queries.sizes()).unwrap()
}

fn check_cpu<T: Real>(case: &Case) {
    let sides = case.sides::<T>();
    let (pair, values) = (pair_of(&sides), sides.each_ref().map(Side::flat));
    for spec in case.searches() {
        let expected = reference::search(&pair, values, spec);
        for level in crate::base::cpu::levels() {
            assert!(cpu::search(level, &pair, values, spec).unwrap() == expected, "{case:?} {spec:?} {level:?}");
        }
    }
    for spec in case.list_searches() {
        let found = cpu::lists(Level::new(), &pair, values, spec).unwrap();
        assert!(found == reference::lists(&pair, values, spec), "{case:?} {spec:?}");
    }
}

#[test]
fn cpu_search_equals_the_reference() {
    table().par_iter().for_each(|case| _ = rayon::join(|| check_cpu::<f32>(case), || check_cpu::<f64>(case)));
}

#[test]
fn cpu_search_is_exact_on_random_cases() {
    for_each_seed(60, [&|seed| check_cpu::<f32>(&random_case(seed)), &|seed| check_cpu::<f64>(&random_case(seed))]);
}

/// At the centre of a sphere no box can be skipped, so the search turns to brute force and back.
#[test]
fn cpu_search_is_exact_where_the_tree_does_not_help() {
    let [mut sphere, mut blob] = [3000, 600].map(|size| uniform::<f32>(&mut rng(size as u64), &[size, 3], -1.0, 1.0));
    sphere.rows_mut().into_iter().for_each(|mut point| point /= point.dot(&point).sqrt());
    blob.slice_mut(s![..300, ..]).mapv_inplace(|x| x * 1e-4);
    let pair = Pair::of_search(sphere.shape(), blob.shape(), Sizes::Full, Sizes::Full).unwrap();
    let values = [&sphere, &blob].map(|cloud| cloud.as_slice().unwrap());
    let [one, many] = [1, 9].map(|k| SearchSpec::nearest(k, Metric::Squared).unwrap());
    for spec in [one, many, SearchSpec::ball(50, 0.99995).unwrap()] {
        assert!(cpu::search(Level::new(), &pair, values, spec).unwrap() == reference::search(&pair, values, spec));
    }
}

fn ragged(form: Form) -> [Side<f64>; 2] {
    [(0, [90, 0, 1, 1100]), (1, [40, 3, 70, 5])].map(|(seed, sizes)| Side::new(seed, &sizes, 3, Data::Uniform, form))
}

#[test]
fn compare_equals_the_reference() {
    for form in [Form::Dense, Form::Padded, Form::Packed] {
        let sides = ragged(form);
        let ([x, y], pair) = (&sides, pair_of(&sides));
        let options = CompareOptions::default().x_sizes(x.sizes()).y_sizes(y.sizes()).threshold(0.2);
        let found = compare(&x.values, &y.values, &options).unwrap();
        for (item, expected) in reference::compare(&pair, [x.flat(), y.flat()], 0.2).into_iter().enumerate() {
            for (score, expected) in found.scores().map(|score| score[item]).into_iter().zip(expected) {
                assert!(score == expected || (score - expected).abs() < 1e-12, "{score} against {expected}");
            }
        }
    }
}

#[test]
fn chamfer_equals_the_reference_and_gradients_equal_differences() {
    for (form, squared, norm) in
        [(Form::Padded, true, Norm::L2), (Form::Packed, false, Norm::L2), (Form::Padded, true, Norm::L1)]
    {
        let sides = ragged(form);
        let ([x, y], pair) = (&sides, pair_of(&sides));
        let options = ChamferOptions::default().x_sizes(x.sizes()).y_sizes(y.sizes()).squared(squared).norm(norm);
        let knn_options = KnnOptions::default().sizes(x.sizes()).query_sizes(y.sizes()).squared(squared).norm(norm);
        let (result, found) =
            (chamfer(&x.values, &y.values, &options).unwrap(), knn(&x.values, &y.values, 3, &knn_options).unwrap());
        let expected = reference::chamfer(&pair, [x.flat(), y.flat()], Metric::new(norm, squared));
        assert!(result.cost.iter().zip(expected).all(|(cost, expected)| (cost - expected).abs() < 1e-12));

        let random = |shape| uniform::<f64>(&mut rng(5), shape, -1.0, 1.0);
        let (weights, knn_weights) = (random(&[4]), random(found.distances.shape()));
        let steps = (random(x.values.shape()) * 1e-7, random(y.values.shape()) * -2e-7);
        let loss = |sign: f64| {
            let (x, y) = (&x.values + &steps.0 * sign, &y.values + &steps.1 * sign);
            let distances =
                knn(&x, &y, 3, &knn_options).unwrap().distances.mapv(|d| if d.is_finite() { d } else { 0.0 });
            [(chamfer(&x, &y, &options).unwrap().cost * &weights).sum(), (distances * &knn_weights).sum()]
        };
        let gradients = [
            chamfer_backward(&x.values, &y.values, [&result.x_nearest, &result.y_nearest], &weights, &options),
            knn_backward(&x.values, &y.values, &found.indices, &knn_weights, &knn_options),
        ];
        for (at, (for_x, for_y)) in gradients.into_iter().map(Result::unwrap).enumerate() {
            let (predicted, seen) =
                ((for_x * &steps.0).sum() + (for_y * &steps.1).sum(), (loss(1.0)[at] - loss(-1.0)[at]) / 2.0);
            assert!((predicted / seen - 1.0).abs() < 1e-5, "{predicted} against {seen}");
        }
    }
}

#[test]
fn a_ball_is_open_and_holds_its_centre() {
    let (points, queries) = (array![[1.0_f32], [0.0]], array![[0.0]]);
    for (radius, expected) in [(0.0, [-1, -1]), (1e-40, [1, -1]), (1.0, [1, -1]), (f64::INFINITY, [0, 1])] {
        assert!(
            ball_query(&points, &queries, radius, 2, &Default::default()).unwrap().iter().eq(&expected),
            "{radius}"
        );
    }
}

#[test]
fn bad_input_is_named() {
    let zeros = |shape: &[usize]| ArrayD::<f32>::zeros(shape);
    let (plain, cloud) = (KnnOptions::default(), zeros(&[4, 3]));
    assert_error(knn(&cloud, &zeros(&[4, 2]), 1, &plain), &["[4, 3]", "[4, 2]", "same D"]);
    assert_error(knn(&zeros(&[4, 0]), &zeros(&[4, 0]), 1, &plain), &["at least 1"]);
    assert_error(knn(&cloud, &zeros(&[1, 4, 3]), 1, &plain), &["batch axis"]);
    assert_error(knn(&zeros(&[2, 4, 3]), &zeros(&[3, 4, 3]), 1, &plain), &["2 clouds", "holds 3"]);
    assert_error(knn(&cloud, &cloud, 1, &plain.sizes(Sizes::Offsets((&[0, 4]).into()))), &["query_offsets"]);
    assert_error(knn(&cloud, &cloud, usize::MAX, &plain), &["k is"]);
    assert_error(knn(&cloud, &zeros(&[1 << 16, 3]), 1 << 30, &plain), &["no memory"]);
    assert_error(knn(&cloud, &cloud.recip(), 1, &plain), &["queries holds inf in item 0, row 0"]);
    assert_error(ball_query(&cloud, &cloud, f64::NAN, 1, &Default::default()), &["radius is NaN"]);
    assert_error(
        knn_backward(&cloud, &cloud, &Array::from_elem((4, 1), 4), &Array::zeros((4, 1)), &plain),
        &["neighbour 4"],
    );
    let nearest = Array::zeros(3);
    assert_error(
        chamfer_backward(&cloud, &cloud, [&nearest; 2], &arr0(1.0), &Default::default()),
        &["x_nearest", "[4]"],
    );
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| [cuda::programs::<f32>(), cuda::programs::<f64>()].concat());
}

fn host<T: Element>(array: &DeviceArray<T>) -> Vec<T> {
    array.to_host().unwrap().into_iter().collect()
}

/// The methods that can do this search.
fn methods<T>(pair: &Pair, spec: &SearchSpec<T>) -> Vec<Method> {
    let mut methods = vec![Method::Tiled { parts: 1 }, Method::Tiled { parts: 3 }];
    if pair.points.width <= MOST_AXES {
        methods.extend([Method::Direct, Method::Tree]);
        if spec.ball.is_none() && spec.k <= LONGEST_LANE_LIST {
            methods.push(Method::Packets);
        }
    }
    methods
}

/// The result of each method.
fn gpu_searches<T: Real>(
    stream: &Stream,
    pair: &Pair,
    values: [&ArrayD<T>; 2],
    spec: SearchSpec<T>,
) -> Vec<(Vec<i64>, Vec<T>)> {
    let values = values.map(|values| stream.upload(values).unwrap());
    let points = Cloud::new(stream, pair.points, values[0].view()).unwrap();
    let queries = Cloud::new(stream, pair.queries, values[1].view()).unwrap();
    let run = |&method| {
        let shape = pair.result_shape(&[spec.k]);
        let indices = stream.empty(&shape).unwrap();
        let distances = spec.ball.is_none().then(|| stream.empty(&shape).unwrap());
        search(
            stream,
            method,
            [&points, &queries],
            spec,
            indices.ptr(),
            distances.as_ref().map_or(Ptr::NULL, DeviceArray::ptr),
        )
        .unwrap();
        (indices, distances)
    };
    let queued = Vec::from_iter(methods(pair, &spec).iter().map(run));
    queued
        .iter()
        .map(|(indices, distances)| (host(indices), distances.as_ref().map(host).unwrap_or_default()))
        .collect()
}

fn check_gpu<T: Real>(case: &Case) {
    let (stream, sides) = (stream(), case.sides::<T>());
    let pair = pair_of(&sides);
    for spec in case.searches() {
        let expected = reference::search(&pair, sides.each_ref().map(Side::flat), spec);
        let found = gpu_searches(&stream, &pair, sides.each_ref().map(|side| &side.values), spec);
        assert_eq!(found.iter().position(|found| *found != expected), None, "{case:?} {spec:?}");
    }
    let values = sides.each_ref().map(|side| stream.upload(&side.values).unwrap());
    let points = Cloud::new(&stream, pair.points, values[0].view()).unwrap();
    let queries = Cloud::new(&stream, pair.queries, values[1].view()).unwrap();
    for spec in case.list_searches() {
        let expected = reference::lists(&pair, sides.each_ref().map(Side::flat), spec);
        for method in methods(&pair, &spec) {
            let found = lists(&stream, method, [&points, &queries], spec).unwrap();
            let found = NeighborLists { indices: host(&found.indices), offsets: host(&found.offsets) };
            assert!(found == expected, "{case:?} {spec:?} {method:?}");
        }
    }
    // An outlier's distance overflows, and has no gradient to compare.
    if !matches!(case.data, Data::Outlier) {
        check_gpu_gradients(&stream, case, &sides);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_equals_the_reference() {
    table().par_iter().for_each(|case| _ = rayon::join(|| check_gpu::<f32>(case), || check_gpu::<f64>(case)));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_exact_on_random_cases() {
    for_each_seed(100, [&|seed| check_gpu::<f32>(&random_case(seed)), &|seed| check_gpu::<f64>(&random_case(seed))]);
}

/// One tree serves both sides of a cloud's search in itself, and two trees serve both directions of a pair.
#[test]
#[ignore = "needs a GPU"]
fn gpu_searches_that_share_trees_equal_the_cpu() {
    let sizes = [[5000, 0, 2, 1024, 33, 1057, 129, 40_000], [300, 7, 0, 4000, 2, 31, 1025, 9000]];
    let cases = [(3, 16, Data::Uniform, Form::Packed), (8, 12, Data::Lattice, Form::Padded)];
    for (width, k, data, form) in cases {
        let (stream, sides) =
            (stream(), [0, 1].map(|side| Side::<f32>::new(side as u64, &sizes[side], width, data, form)));
        let (pair, values) = (pair_of(&sides), sides.each_ref().map(|side| stream.upload(&side.values).unwrap()));
        let x = Cloud::new(&stream, pair.points, values[0].view()).unwrap();
        let y = Cloud::new(&stream, pair.queries, values[1].view()).unwrap();
        let outputs = |cloud: &Cloud<f32>, k| {
            let shape = [cloud.batch.rows(), k];
            (stream.empty::<i64>(&shape).unwrap(), stream.empty::<f32>(&shape).unwrap())
        };
        let check = |found: &(DeviceArray<i64>, DeviceArray<f32>), [points, queries]: [usize; 2], spec, method| {
            let batches = [pair.points, pair.queries];
            let pair = Pair { points: batches[points], queries: batches[queries] };
            let expected = cpu::search(Level::new(), &pair, [sides[points].flat(), sides[queries].flat()], spec);
            assert!((host(&found.0), host(&found.1)) == expected.unwrap(), "{method:?} {form:?} {points} {queries}");
        };
        let [many, one] = [k, 1].map(|k| SearchSpec::nearest(k, Metric::Euclidean).unwrap());
        for method in [Method::Packets, Method::Tree] {
            let own = outputs(&x, k);
            search(&stream, method, [&x, &x], many, own.0.ptr(), own.1.ptr()).unwrap();
            check(&own, [0, 0], many, method);
            let found = [outputs(&x, 1), outputs(&y, 1)];
            let pointers = found.each_ref().map(|found| (found.0.ptr(), found.1.ptr()));
            search_both_ways(&stream, [method; 2], [&x, &y], one, pointers).unwrap();
            check(&found[0], [1, 0], one, method);
            check(&found[1], [0, 1], one, method);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_bad_items_alone_are_poisoned() {
    let (stream, spec) = (stream(), SearchSpec::nearest(2, Metric::Euclidean).unwrap());
    let mut sides =
        [(0, 200), (1, 2)].map(|(seed, size)| Side::<f32>::new(seed, &[size; 4], 3, Data::Uniform, Form::Dense));
    let expected = reference::search(&pair_of(&sides), sides.each_ref().map(Side::flat), spec);
    (sides[0].values[[0, 150, 1]], sides[1].values[[1, 1, 2]]) = (f32::NAN, f32::INFINITY);
    let [points, queries] = sides.map(|side| side.values);
    let check = |pair: Pair, poisoned: &[usize]| {
        for (indices, distances) in gpu_searches(&stream, &pair, [&points, &queries], spec) {
            for at in 0..indices.len() {
                let is_poison = indices[at] == -1 && distances[at].is_nan();
                assert!(
                    if poisoned.contains(&(at / 2)) { is_poison } else { distances[at] == expected.1[at] },
                    "row {}",
                    at / 2
                );
            }
        }
    };
    let lengths = stream.upload(&array![200, 200, 201, 200]).unwrap();
    let sizes = Sizes::Lengths(lengths.view().into());
    check(Pair::of_search(points.shape(), queries.shape(), sizes, Sizes::Full).unwrap(), &[0, 1, 3, 4, 5]);
    let falling =
        [array![5, 900, 100, -3, 800], array![0, 6, 2, 99, 7]].map(|offsets| stream.upload(&offsets).unwrap());
    let [sizes, query_sizes] = falling.each_ref().map(|offsets| Sizes::Offsets(offsets.view().into()));
    check(Pair::of_search(&[800, 3], &[8, 3], sizes, query_sizes).unwrap(), &[0, 1, 2, 3, 4, 5, 6, 7]);
}

/// Compares the Chamfer distance, the scores and both gradients with the CPU's.
fn check_gpu_gradients<T: Real>(stream: &Stream, case: &Case, [x, y]: &[Side<T>; 2]) {
    let assert_close = |found: (DeviceArray<T>, DeviceArray<T>), expected: (ArrayD<T>, ArrayD<T>)| {
        let pairs = host(&found.0).into_iter().chain(host(&found.1)).zip(expected.0.iter().chain(&expected.1));
        for (found, &expected) in pairs {
            let tolerance = T::of(1e-11) + T::of(2.0) * T::epsilon() * expected.abs();
            assert!((found - expected).abs() <= tolerance, "{found:?} against {expected:?} in {case:?}");
        }
    };
    let on_device = [x, y].map(|side| stream.upload(&side.values).unwrap());
    let ([device_x, device_y], squared) = (on_device.each_ref().map(DeviceArray::view), case.k.is_multiple_of(4));
    let norm = if case.k % 4 == 1 { Norm::L1 } else { Norm::L2 };
    let random_weights = |shape: &[usize]| {
        let weights = uniform::<T>(&mut rng(5), shape, -1.0, 1.0);
        (stream.upload(&weights).unwrap(), weights)
    };

    let options = ChamferOptions::default().x_sizes(x.sizes()).y_sizes(y.sizes()).squared(squared).norm(norm);
    let expected = chamfer(&x.values, &y.values, &options).unwrap();
    let result = cuda::chamfer(stream, device_x, device_y, &options).unwrap();
    let ((device_weights, weights), nearest) =
        (random_weights(expected.cost.shape()), [result.x_nearest.view(), result.y_nearest.view()]);
    assert_close(
        cuda::chamfer_backward(stream, device_x, device_y, nearest, device_weights.view(), &options).unwrap(),
        chamfer_backward(&x.values, &y.values, [&expected.x_nearest, &expected.y_nearest], &weights, &options).unwrap(),
    );
    assert_eq!(result.cost.to_host().unwrap(), expected.cost, "{case:?}");

    let options = CompareOptions::default().x_sizes(x.sizes()).y_sizes(y.sizes()).threshold(case.radius() / 2.0);
    let scores = cuda::compare(stream, device_x, device_y, &options).unwrap().to_host().unwrap();
    assert_eq!(scores, compare(&x.values, &y.values, &options).unwrap(), "{case:?}");

    let options = KnnOptions::default().sizes(x.sizes()).query_sizes(y.sizes()).squared(squared).norm(norm);
    let found = cuda::knn(stream, device_x, device_y, case.k, &options).unwrap().indices;
    let (device_weights, weights) = random_weights(found.shape());
    assert_close(
        cuda::knn_backward(stream, device_x, device_y, found.view(), device_weights.view(), &options).unwrap(),
        knn_backward(&x.values, &y.values, &found.to_host().unwrap(), &weights, &options).unwrap(),
    );
}
