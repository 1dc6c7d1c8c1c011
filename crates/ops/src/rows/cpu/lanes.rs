//! Arithmetic on one row, up to sixteen values at a time. It is inlined into functions compiled for each instruction set.

use std::hint::select_unpredictable as select;

use bytemuck::{Zeroable, cast};
use fearless_simd::Simd;
use polykern_gpu::Kind;

use crate::base::cpu::CACHE_LINE;
use crate::rows::value::{Total, Value};

const LANES: usize = 8;
/// The rows that are compared between one load and one store of the extremes.
const BATCH: usize = 16;
/// Further into a row, the processor's own prefetcher takes over.
const MAX_PREFETCHED_BYTES: usize = 4096;

/// Asks for a row of `values` to be brought into the cache. The row need not exist.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T], row: usize, channels: usize) {
    let first = values.as_ptr().wrapping_add(row.wrapping_mul(channels)).cast::<i8>();
    let last = (channels * size_of::<T>()).clamp(1, MAX_PREFETCHED_BYTES) - 1;
    let line = |offset| crate::base::cpu::prefetch(first.wrapping_add(offset));
    // A row of a few bytes seldom lies in two lines.
    if last >= 16 {
        (0..last.div_ceil(CACHE_LINE)).for_each(|index| line(index * CACHE_LINE));
    }
    line(last);
}

/// Whether these are `f16` values on a level with F16C, where `half` would check the processor for each value.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn converts_in_hardware<T: Value>(simd: impl Simd) -> bool {
    T::KIND == Kind::F16 && simd.level().as_avx2().is_some()
}

/// Cuts a row of `$length` values into pieces whose lengths the compiler knows, and runs `$body` on each: as many as fit
/// of every listed length, and then what is left. `$at` is a piece's start, and the constant `$n` its length.
macro_rules! for_each_piece {
    ($length:expr, [$($long:literal),*], |$at:ident, $n:ident| $body:block) => {{
        let (length, mut $at) = ($length, 0);
        $(while length - $at >= $long {
            const $n: usize = $long;
            $body
            $at += $long;
            // The compiler would otherwise vectorise across pieces, with gathers that are ten times slower.
            std::hint::black_box(());
        })*
        $crate::rows::cpu::lanes::for_each_piece!(@rest length, [4, 2, 1], |$at, $n| $body);
    }};
    (@rest $length:ident, [$($short:literal),*], |$at:ident, $n:ident| $body:block) => {$(
        if $length & $short != 0 {
            const $n: usize = $short;
            let $at = $length & !(2 * $short - 1);
            $body
        }
    )*};
}
pub(super) use for_each_piece;

#[inline(always)]
pub(super) fn piece<T: Copy, const N: usize>(row: &[T], at: usize) -> [T; N] {
    *row[at..].first_chunk().expect("the piece lies in the row")
}

/// As `std::array::from_fn`, which for many lanes stays a call, and then has none of the caller's vector instructions.
#[inline(always)]
fn from_fn<T: Zeroable + Copy, const N: usize>(value: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [T::zeroed(); N];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}

/// Applies a conversion of whole vectors to a part of one, or to several.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn by_vectors<A: bytemuck::Pod, B: bytemuck::Pod, const N: usize>(
    values: [A; N],
    convert: impl Fn([A; LANES]) -> [B; LANES],
) -> [B; N] {
    let mut converted = [B::zeroed(); N];
    for first in (0..N).step_by(LANES) {
        let vector = convert(from_fn(|lane| values[(first + lane) % N]));
        converted[first..][..N.min(LANES)].copy_from_slice(&vector[..N.min(LANES)]);
    }
    converted
}

#[inline(always)]
pub(crate) fn widen<T: Value, const N: usize>(_simd: impl Simd, values: [T; N]) -> [T::Total; N] {
    #[cfg(target_arch = "x86_64")]
    if converts_in_hardware::<T>(_simd) {
        // SAFETY: the AVX2 level includes F16C.
        return by_vectors(
            values,
            #[inline(always)]
            |values| cast(unsafe { std::arch::x86_64::_mm256_cvtph_ps(cast(values)) }),
        );
    }
    // The conversions of `half` branch on NaN, which keeps them from being vectorised.
    if T::KIND == Kind::Bf16 {
        return from_fn(|lane| cast(u32::from(cast::<T, u16>(values[lane])) << 16));
    }
    from_fn(|lane| values[lane].to_total())
}

#[inline(always)]
pub(crate) fn narrow<T: Value, const N: usize>(_simd: impl Simd, sums: [T::Total; N]) -> [T; N] {
    #[cfg(target_arch = "x86_64")]
    if converts_in_hardware::<T>(_simd) {
        use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtps_ph};
        // SAFETY: the AVX2 level includes F16C.
        return by_vectors(
            sums,
            #[inline(always)]
            |sums| cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(sums)) }),
        );
    }
    if T::KIND == Kind::Bf16 {
        let to_even = |bits: u32| bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16;
        return from_fn(|lane| cast(select(sums[lane].is_unordered(), 0x7fc0, to_even(cast(sums[lane]))) as u16));
    }
    from_fn(|lane| T::from_total(sums[lane]))
}

/// `out += row`, with one rounding.
#[inline(always)]
pub(crate) fn add_rounded<T: Value>(simd: impl Simd, out: &mut [T], row: &[T]) {
    let out = &mut out[..row.len()];
    for_each_piece!(row.len(), [16, 8], |at, N| {
        let (present, added) = (widen::<T, N>(simd, piece(out, at)), widen::<T, N>(simd, piece(row, at)));
        out[at..at + N].copy_from_slice(&narrow::<T, N>(simd, from_fn(|lane| present[lane].plus(added[lane]))));
    });
}

/// Replaces each sum by `combine(sum, value)`.
#[inline(always)]
pub(crate) fn fold<T: Value>(
    simd: impl Simd,
    sums: &mut [T::Total],
    row: &[T],
    combine: impl Fn(T::Total, T::Total) -> T::Total,
) {
    let sums = &mut sums[..row.len()];
    for_each_piece!(row.len(), [16, 8], |at, N| {
        let (before, values) = (piece::<_, N>(sums, at), widen::<T, N>(simd, piece(row, at)));
        sums[at..at + N].copy_from_slice(&from_fn::<_, N>(|lane| combine(before[lane], values[lane])));
    });
}

/// Adds `term` of each value of a row to `sums`, which holds a row of sums and then a row of their errors. Only an
/// accurate sum keeps the errors.
#[inline(always)]
pub(super) fn add_terms<T: Value>(
    simd: impl Simd,
    sums: &mut [T::Total],
    row: &[T],
    accurately: bool,
    term: impl Fn(T::Total) -> T::Total,
) {
    let (sums, errors) = sums.split_at_mut(row.len());
    if accurately {
        add_accurately(simd, sums, errors, row, term);
    } else {
        fold(simd, sums, row, |sum, value| sum.plus(term(value)));
    }
}

/// Adds `term` of each value of a row to a sum and its rounding error.
#[inline(always)]
pub(super) fn add_accurately<T: Value>(
    simd: impl Simd,
    sums: &mut [T::Total],
    errors: &mut [T::Total],
    row: &[T],
    term: impl Fn(T::Total) -> T::Total,
) {
    let (sums, errors) = (&mut sums[..row.len()], &mut errors[..row.len()]);
    for_each_piece!(row.len(), [16, 8], |at, N| {
        let (mut new_sums, mut new_errors) = (piece::<_, N>(sums, at), piece::<_, N>(errors, at));
        let values = widen::<T, N>(simd, piece(row, at));
        for lane in 0..N {
            (new_sums[lane], new_errors[lane]) = new_sums[lane].plus_accurately(new_errors[lane], term(values[lane]));
        }
        sums[at..at + N].copy_from_slice(&new_sums);
        errors[at..at + N].copy_from_slice(&new_errors);
    });
}

/// Adds to a row of sums and a row of their errors as many others.
#[inline(always)]
pub(super) fn merge_sums<S: Total>([sums, errors]: [&mut [S]; 2], [other_sums, other_errors]: [&[S]; 2]) {
    for_each_piece!(sums.len(), [16, 8], |at, N| {
        let (mut new_sums, mut new_errors) = (piece::<_, N>(sums, at), piece::<_, N>(errors, at));
        let (terms, more) = (piece::<_, N>(other_sums, at), piece::<_, N>(other_errors, at));
        for lane in 0..N {
            (new_sums[lane], new_errors[lane]) =
                new_sums[lane].plus_accurately(new_errors[lane].plus(more[lane]), terms[lane]);
        }
        sums[at..at + N].copy_from_slice(&new_sums);
        errors[at..at + N].copy_from_slice(&new_errors);
    });
}

/// The sum of the products of two rows' values, in an order that is the same for every instruction set.
#[inline(always)]
pub(super) fn dot<T: Value>(simd: impl Simd, a: &[T], b: &[T]) -> T::Total {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks(), b.as_chunks(), [T::Total::zeroed(); LANES]);
    for (a, b) in a.iter().zip(b) {
        let (a, b) = (widen::<T, LANES>(simd, *a), widen::<T, LANES>(simd, *b));
        sums = from_fn(|lane| sums[lane].plus(a[lane].times(b[lane])));
    }
    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| widen(simd, [a])[0].times(widen(simd, [b])[0]));
    sums.into_iter().chain(rest).fold(T::Total::zeroed(), Total::plus)
}

#[inline(always)]
pub(crate) fn store<T: Value>(simd: impl Simd, out: &mut [T], sums: &[T::Total]) {
    let sums = &sums[..out.len()];
    for_each_piece!(out.len(), [16, 8], |at, N| {
        out[at..at + N].copy_from_slice(&narrow::<T, N>(simd, piece(sums, at)));
    });
}

/// Each channel's maximum over the rows of `values` named by `sources`, and the first row that holds it.
/// NaN beats any number. With no sources, nothing is written. `best` is scratch for one row.
#[inline(always)]
pub(crate) fn maxima<T: Value>(
    simd: impl Simd,
    values: &[T],
    sources: impl Iterator<Item = u32>,
    best: &mut [T::Total],
    out: &mut [T],
    winners: &mut [i32],
) {
    extremes::<T, false>(simd, values, sources, best, out, winners);
}

/// As [`maxima`], or if `LOWEST` the same for minima.
#[inline(always)]
pub(super) fn extremes<T: Value, const LOWEST: bool>(
    simd: impl Simd,
    values: &[T],
    mut sources: impl Iterator<Item = u32>,
    best: &mut [T::Total],
    out: &mut [T],
    winners: &mut [i32],
) {
    let (channels, mut batch) = (out.len(), [0; BATCH]);
    let Some(first) = sources.next() else { return };
    fold(simd, best, &values[first as usize * channels..][..channels], |_, value| value);
    winners.fill(first as i32);
    loop {
        let filled = batch.iter_mut().zip(&mut sources).map(|(slot, source)| *slot = source).count();
        match channels {
            32.. => offer::<T, LOWEST, 32>(simd, values, &batch[..filled], best, winners),
            8.. => offer::<T, LOWEST, 8>(simd, values, &batch[..filled], best, winners),
            3.. => offer::<T, LOWEST, 3>(simd, values, &batch[..filled], best, winners),
            _ => offer::<T, LOWEST, 1>(simd, values, &batch[..filled], best, winners),
        }
        if filled < BATCH {
            return store(simd, out, best);
        }
    }
}

/// Whether an extreme stays when a later value is offered.
#[inline(always)]
pub(super) fn holds_against<S: Total, const LOWEST: bool>(held: S, offered: S) -> bool {
    (if LOWEST { offered >= held } else { offered <= held }) | held.is_unordered()
}

/// Offers rows to the extremes so far, `WIDTH` channels at a time, which stay in registers. The last channels overlap
/// those before them, which does no harm, since a row cannot beat itself.
#[inline(always)]
fn offer<T: Value, const LOWEST: bool, const WIDTH: usize>(
    simd: impl Simd,
    values: &[T],
    sources: &[u32],
    best: &mut [T::Total],
    winners: &mut [i32],
) {
    let channels = best.len();
    for first in (0..channels).step_by(WIDTH).map(|first| first.min(channels - WIDTH)) {
        let (Some(best), Some(winners)) = (best[first..].first_chunk_mut(), winners[first..].first_chunk_mut()) else {
            return;
        };
        let (mut held, mut holders): ([T::Total; WIDTH], [i32; WIDTH]) = (*best, *winners);
        for &source in sources {
            let offered = widen::<T, WIDTH>(simd, piece(values, source as usize * channels + first));
            for lane in 0..WIDTH {
                let stays = holds_against::<_, LOWEST>(held[lane], offered[lane]);
                held[lane] = select(stays, held[lane], offered[lane]);
                holders[lane] = select(stays, holders[lane], source as i32);
            }
        }
        (*best, *winners) = (held, holders);
    }
}
