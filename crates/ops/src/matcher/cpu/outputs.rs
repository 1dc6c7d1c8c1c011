//! A call's results, and the parts of them that tasks own.

use std::mem::MaybeUninit;

use crate::base::cpu;
use crate::matcher::options::Rule;
use crate::matcher::{BACKGROUND, HostMatches, Matches, Rescue};
use crate::{Real, Result};

pub(super) struct Outputs<T> {
    shape: Vec<usize>,
    proposals: usize,
    matches: Vec<i64>,
    quality: Option<Vec<T>>,
    best: Option<Vec<i64>>,
}

impl<T: Real> Outputs<T> {
    /// Takes the memory. The results exist only after [`Self::write`].
    pub fn new(shape: &[usize], with_quality: bool, with_best: bool) -> Result<Self> {
        Ok(Self {
            shape: shape.into(),
            proposals: shape[shape.len() - 1],
            matches: cpu::reserve(shape)?,
            quality: with_quality.then(|| cpu::zeros(shape)).transpose()?,
            best: with_best.then(|| cpu::zeros(shape)).transpose()?,
        })
    }

    /// Cuts each image into parts of `size`, and runs `work` on the image, the part's number in it,
    /// and the part. Its matches start as background, and its other results as zeros.
    pub fn write<R: Send>(
        &mut self,
        size: usize,
        nanoseconds: usize,
        work: impl Fn(usize, usize, Part<T>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let count = self.shape.iter().product();
        let matches = &mut self.matches.spare_capacity_mut()[..count];
        let all = Part { matches, quality: self.quality.as_deref_mut(), best: self.best.as_deref_mut() };
        let images = all.chunks(self.proposals).enumerate();
        let parts = images.flat_map(|(image, all)| all.chunks(size).enumerate().map(move |part| (image, part)));
        let results = cpu::map(parts, nanoseconds, |(image, (at, Part { matches, quality, best }))| {
            matches.fill(MaybeUninit::new(BACKGROUND));
            // SAFETY: they have just been filled.
            work(image, at, Part { matches: unsafe { matches.assume_init_mut() }, quality, best })
        })?;
        // SAFETY: the parts cover all matches, and each has been filled.
        unsafe { self.matches.set_len(count) };
        Ok(results)
    }

    /// The written results of each image.
    pub fn images(&mut self) -> impl Iterator<Item = Part<'_, T>> {
        let (quality, best) = (self.quality.as_deref_mut(), self.best.as_deref_mut());
        Part { matches: &mut self.matches, quality, best }.chunks(self.proposals)
    }

    pub fn finish(self) -> Result<HostMatches<T>> {
        Ok(Matches {
            matches: cpu::shaped(&self.shape, self.matches)?,
            quality: self.quality.map(|values| cpu::shaped(&self.shape, values)).transpose()?,
            best: self.best.map(|values| cpu::shaped(&self.shape, values)).transpose()?,
        })
    }
}

/// The results of some consecutive proposals.
pub(super) struct Part<'a, T, Match = i64> {
    pub matches: &'a mut [Match],
    quality: Option<&'a mut [T]>,
    best: Option<&'a mut [i64]>,
}

impl<T, Match> Part<'_, T, Match> {
    #[inline(always)]
    pub fn chunks(mut self, size: usize) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let next = ..size.min(self.matches.len());
            let matches = self.matches.split_off_mut(next).filter(|matches| !matches.is_empty())?;
            let quality = self.quality.as_mut().and_then(|rest| rest.split_off_mut(next));
            Some(Part { matches, quality, best: self.best.as_mut().and_then(|rest| rest.split_off_mut(next)) })
        })
    }
}

impl<T: Real> Part<'_, T> {
    /// Labels proposals by their highest quality and its ground truth. Values beyond the part are unused.
    #[inline(always)]
    pub fn label<const N: usize>(&mut self, rule: &Rule<T>, quality: &[T; N], best: &[i32; N]) {
        self.matches.iter_mut().zip(&rule.apply(quality, best)).for_each(|(to, &from)| *to = from.into());
        if let Some(out) = &mut self.quality {
            out.copy_from_slice(&quality[..self.matches.len()]);
        }
        if let Some(out) = &mut self.best {
            out.iter_mut().zip(best).for_each(|(to, &from)| *to = from.into());
        }
    }

    /// For an image with no ground truth.
    pub fn clear_best(&mut self) {
        self.best.iter_mut().for_each(|best| best.fill(BACKGROUND));
    }

    /// Rescues the proposal `at`. Ground truths take their turns in rising order.
    pub fn rescue(&mut self, rescue: Rescue, at: usize, own_best: i32, truth: usize, quality: T) {
        if rescue == Rescue::Keep {
            self.matches[at] = own_best.into();
        } else {
            self.assign(at, truth, quality);
        }
    }

    pub fn assign(&mut self, at: usize, truth: usize, quality: T) {
        self.matches[at] = truth as i64;
        self.quality.iter_mut().for_each(|out| out[at] = quality);
    }
}
