//! Shapes, rings and edges in host memory.

use std::ops::Range;

use num_traits::{clamp_max, clamp_min};

use crate::Real;

/// One image's outline. It borrows the whole batch's vertices, and its rings are runs of them.
#[derive(Clone, Copy)]
pub(super) struct Shape<'a, T> {
    pub vertices: &'a [[T; 2]],
    pub rings: &'a [Range<usize>],
}

/// A closed loop of vertices.
#[derive(Clone, Copy)]
pub(super) struct Ring<'a, T> {
    pub vertices: &'a [[T; 2]],
    /// The index of its first vertex in the batch.
    first: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Edge<T> {
    pub from: [T; 2],
    pub to: [T; 2],
    /// The indices of both in the batch.
    pub ends: [u32; 2],
}

impl<'a, T: Real> Shape<'a, T> {
    #[inline(always)]
    pub fn rings(&self) -> impl Iterator<Item = Ring<'a, T>> + use<'a, T> {
        let vertices = self.vertices;
        self.rings.iter().map(move |ring| Ring { vertices: &vertices[ring.clone()], first: ring.start })
    }

    /// The indices of its vertices in the batch. Each ring starts where the one before it ends.
    pub fn span(&self) -> Range<usize> {
        self.rings.first().zip(self.rings.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    /// The number of vertices.
    pub fn len(&self) -> usize {
        self.span().len()
    }

    /// The edges, with `shift` taken off every coordinate.
    #[inline(always)]
    pub fn edges(&self, shift: T) -> impl Iterator<Item = Edge<T>> + use<'a, T> {
        self.rings().flat_map(move |ring| ring.edges(shift))
    }
}

impl<'a, T: Real> Ring<'a, T> {
    #[inline(always)]
    pub fn edges(self, shift: T) -> impl Iterator<Item = Edge<T>> + use<'a, T> {
        let Self { vertices, first } = self;
        (0..vertices.len()).map(move |start| {
            let end = if start + 1 < vertices.len() { start + 1 } else { 0 };
            let shifted = |[x, y]: [T; 2]| [x - shift, y - shift];
            Edge {
                from: shifted(vertices[start]),
                to: shifted(vertices[end]),
                ends: [(first + start) as u32, (first + end) as u32],
            }
        })
    }
}

impl<T: Real> Edge<T> {
    #[inline(always)]
    pub fn step(&self) -> [T; 2] {
        [self.to[0] - self.from[0], self.to[1] - self.from[1]]
    }

    #[inline(always)]
    fn squared_length(&self) -> T {
        let [dx, dy] = self.step();
        dx * dx + dy * dy
    }

    /// The step over its squared length, or zero for an edge that is a point.
    #[inline(always)]
    pub fn along(&self) -> [T; 2] {
        let ([dx, dy], squared) = (self.step(), self.squared_length());
        let inverse = if squared > T::of(1e-30) { squared.recip() } else { T::zero() };
        [dx * inverse, dy * inverse]
    }

    /// The vector to a point from the nearest point of the edge, given the edge's [`along`](Self::along).
    #[inline(always)]
    pub fn offset_along(&self, along: [T; 2], point: [T; 2]) -> [T; 2] {
        let [dx, dy] = self.step();
        let (x, y) = (point[0] - self.from[0], point[1] - self.from[1]);
        let t = clamp_max(clamp_min(x * along[0] + y * along[1], T::zero()), T::one());
        [x - t * dx, y - t * dy]
    }

    /// The upper end and the lower end.
    #[inline(always)]
    pub fn downwards(&self) -> ([T; 2], [T; 2]) {
        let (ends, down) = ([self.from, self.to], usize::from(self.from[1] < self.to[1]));
        (ends[1 - down], ends[down])
    }

    /// Where the edge's line meets row `y`. Both shapes on a shared edge get the same bits, on the GPU too.
    #[inline(always)]
    pub fn crossing(&self, y: T) -> T {
        let (top, bottom) = self.downwards();
        (bottom[0] - top[0]) * (y - top[1]) / (bottom[1] - top[1]) + top[0]
    }

    /// A point is inside a shape if an odd number of edges do this.
    pub fn passes_right_of(&self, [x, y]: [T; 2]) -> bool {
        (self.from[1] > y) != (self.to[1] > y) && x < self.crossing(y)
    }
}
