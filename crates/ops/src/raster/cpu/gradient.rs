//! Adds up the vertices' gradient from that of their edges.

use crate::Real;

/// The indices of an edge's two vertices in the batch, and its gradient for the x and y of each.
pub(super) type EdgeGradient<T> = ([u32; 2], [T; 4]);

/// `gradient` is that of the vertices from index `first` on.
pub(super) fn add_to_vertices<T: Real>(gradient: &mut [[T; 2]], first: usize, edges: &[EdgeGradient<T>]) {
    for &(ends, [start_x, start_y, end_x, end_y]) in edges {
        for (vertex, [x, y]) in ends.into_iter().zip([[start_x, start_y], [end_x, end_y]]) {
            let sum = &mut gradient[vertex as usize - first];
            *sum = [sum[0] + x, sum[1] + y];
        }
    }
}

#[inline(always)]
pub(super) fn add_shares<T: Real>((_, gradient): &mut EdgeGradient<T>, shares: [T; 4]) {
    *gradient = [gradient[0] + shares[0], gradient[1] + shares[1], gradient[2] + shares[2], gradient[3] + shares[3]];
}
