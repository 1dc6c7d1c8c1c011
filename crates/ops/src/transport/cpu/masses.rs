//! Weights as integer masses, with the same sum on both sides.

use crate::base::cpu;
use crate::{Real, Result};

pub fn positive<T: Real>(weights: Option<&[T]>, count: usize) -> usize {
    weights.map_or(count, |weights| weights.iter().filter(|&&weight| weight > T::zero()).count())
}

/// The whole mass, between 2⁵⁹ and 2⁶⁰. Both sides' numbers of positive weights divide it, so equal weights are exact.
pub fn total(positive: [usize; 2]) -> i64 {
    let product = positive[0] as i64 * positive[1] as i64;
    product << (product.leading_zeros() - 4)
}

/// The mass before each point of `order`, and then the total.
pub fn starts<T: Real>(weights: Option<&[T]>, order: &[u32], total: i64) -> Result<Vec<i64>> {
    let weight = |&row: &u32| weights.map_or(1.0, |weights| weights[row as usize].as_f64());
    let largest = order.iter().map(weight).fold(0.0, f64::max);
    let shares = || order.iter().map(|row| weight(row) / largest);
    // A sum in fixed point does not depend on the order, so a shuffled cloud gets the same masses.
    const ONE: f64 = (1_u64 << 40) as f64;
    let digits = shares().map(|share| (share * ONE, (share * ONE) as i64));
    let (high, low) =
        digits.fold((0, 0), |sums, (exact, high)| (sums.0 + high, sums.1 + ((exact - high as f64) * ONE) as i64));
    let factor = total as f64 / ((high as f64 + low as f64 / ONE) / ONE);

    let mut starts = cpu::collect([0].into_iter().chain(shares().map(|share| (share * factor + 0.5) as i64)))?;
    let heaviest = shares().position(|share| share == 1.0).expect("one weight is the largest");
    starts[1 + heaviest] += total - starts.iter().sum::<i64>();
    (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
    Ok(starts)
}
