//! Takes points that coincide out of an auction, which is slow on them. The GPU does so in `cuda/coinciding.cuh`.

use ndarray::Array2;

use super::auction::Auction;
use super::costs::Cloud;
use crate::Real;

/// The pairs of zeros that stay in the auction when distances are squared.
const KEPT_ZEROS: usize = 32;
/// All of them do once the phases aim at a narrower gap than this.
pub(super) const MIN_PADDING_AIM: f64 = 0.005;

/// The rows of two clouds, once the points that coincide have been paired.
pub(super) struct EqualPoints {
    pub pairs: Vec<[usize; 2]>,
    pub remaining: [Vec<usize>; 2],
}

impl EqualPoints {
    /// For distances that are not squared, some optimal matching pairs the points that coincide.
    pub fn all<W: Real>(clouds: &[Array2<W>; 2]) -> Self {
        // Any order serves that keeps equal points together. Adding zero takes the sign off a zero.
        let key = |side: usize, row| clouds[side].row(row).into_iter().map(|value| (value.as_f64() + 0.0).to_bits());
        let [bidders, targets] = [0, 1].map(|side| {
            let mut rows: Vec<usize> = (0..clouds[side].nrows()).collect();
            rows.sort_by(|&a, &b| key(side, a).cmp(key(side, b)));
            rows
        });
        let (mut found, mut targets) =
            (Self { pairs: Vec::new(), remaining: Default::default() }, targets.into_iter().peekable());
        for bidder in bidders {
            found.remaining[1].extend(std::iter::from_fn(|| targets.next_if(|&row| key(1, row).lt(key(0, bidder)))));
            match targets.next_if(|&row| key(1, row).eq(key(0, bidder))) {
                Some(target) => found.pairs.push([bidder, target]),
                None => found.remaining[0].push(bidder),
            }
        }
        found.remaining[1].extend(targets);
        found
    }

    /// With squared distances it can pay to part two equal points, so that each is a stop on a longer way. Few ways
    /// lead through one place, so this pairs all but a few of the zeros that pad both clouds, if there are many.
    pub fn padding<W: Real>(clouds: &[Array2<W>; 2]) -> Option<Self> {
        let zeros = clouds.each_ref().map(|cloud| {
            let rows = cloud.outer_iter().enumerate().filter(|(_, point)| point.iter().all(W::is_zero));
            rows.map(|(row, _)| row).collect::<Vec<_>>()
        });
        let count = zeros[0].len().min(zeros[1].len()).saturating_sub(KEPT_ZEROS);
        (clouds[0].ncols() <= 3 && 16 * count > clouds[0].nrows()).then(|| Self {
            pairs: (0..count).map(|at| [zeros[0][at], zeros[1][at]]).collect(),
            remaining: [0, 1].map(|side| {
                (0..clouds[side].nrows()).filter(|row| zeros[side][..count].binary_search(row).is_err()).collect()
            }),
        })
    }
}

impl<W: Real> Auction<W> {
    /// What each such pair takes from the lower bound. Its target has the price of the cheapest zero that is left,
    /// which changes no row's least value.
    pub fn padding_loss(&self) -> f64 {
        let lowest_at_zero = |cloud: &Cloud<W>, value: &dyn Fn(usize) -> W| {
            let zeros = (0..cloud.len()).filter(|&at| cloud.point(at) == [W::zero(); 3]);
            zeros.map(|at| value(at).as_f64()).fold(f64::INFINITY, f64::min)
        };
        let costs = &self.market.costs;
        lowest_at_zero(&costs.targets, &|target| self.market.prices[target])
            - lowest_at_zero(&costs.bidders, &|row| self.lists[row].least)
    }
}
