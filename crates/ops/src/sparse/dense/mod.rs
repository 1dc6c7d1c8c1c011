//! Conversion between rows at sites and a dense `[B, C, *spatial_shape]` array.

pub(super) mod cuda;
#[cfg(test)]
mod tests;

use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};
use num_traits::Zero;

use crate::base::batch::dynamic;
use crate::base::batch::flat;
use crate::base::compiled::compiled;
use crate::base::cpu::{Progress, collect, reserve, shaped, sort, zeros};
use crate::base::error::ensure;
use crate::base::gpu::mirror;
use crate::rows::checks;
use crate::{Error, Feature, Index, Result};

/// Roughly the nanoseconds to reach a value that is far from the last one, on a page that may be new.
const SCATTERED_COST: usize = 100;

/// The shape of a dense array.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Volume {
    /// The batch size and the spatial shape: one length for each column of `coords`.
    lengths: [u64; 4],
    columns: u64,
    channels: u64,
    /// The cells of one item.
    cells: u64,
}

mirror!(Volume as "Volume" in "dense.cu" { lengths, columns, channels, cells });

impl Volume {
    fn new(name: &str, shape: &[usize]) -> Result<Self> {
        ensure!(
            (3..=5).contains(&shape.len()),
            "{name} has shape {shape:?}; it needs [B, C] and one to three spatial axes"
        );
        let count = shape.iter().try_fold(1_usize, |count, &axis| count.checked_mul(axis.max(1)));
        ensure!(
            count.is_some_and(|count| count <= isize::MAX as usize)
                && shape.iter().all(|&axis| axis <= i32::MAX as usize),
            "{name} has shape {shape:?}, which is too large; use a smaller grid or batch"
        );
        let lengths = [0, 2, 3, 4].map(|axis| shape.get(axis).map_or(1, |&length| length as u64));
        Ok(Self {
            lengths,
            columns: shape.len() as u64 - 1,
            channels: shape[1] as u64,
            cells: lengths[1..].iter().product(),
        })
    }

    /// The volume and shape of the result of `to_dense`.
    fn holding(
        features: &[usize],
        coords: &[usize],
        spatial_shape: &[usize],
        items: usize,
    ) -> Result<(Self, Vec<usize>)> {
        let [rows, channels] = checks::matrix("features", features)?;
        let shape = [&[items, channels], spatial_shape].concat();
        let volume = Self::new("the dense result", &shape)?;
        ensure!(volume.rows(coords)? == rows, "features has {rows} rows and coords {}; give one for each", coords[0]);
        Ok((volume, shape))
    }

    /// The rows of `coords`.
    fn rows(&self, coords: &[usize]) -> Result<usize> {
        let columns = self.columns as usize;
        ensure!(
            coords.len() == 2 && coords[1] == columns && coords[0] <= i32::MAX as usize,
            "coords has shape {coords:?}; give [N, {columns}] with the batch index first, and N below 2^31"
        );
        Ok(coords[0])
    }

    fn sites(&self) -> usize {
        (self.lengths[0] * self.cells) as usize
    }

    /// Each row's site, counted through the whole batch.
    fn locate<I: Index>(&self, coords: &[I]) -> Result<Vec<usize>> {
        let lengths = &self.lengths[..self.columns as usize];
        let site = |(row, coords): (usize, &[I])| {
            let site = coords.iter().zip(lengths).try_fold(0, |site, (&coordinate, &length)| {
                u64::try_from(coordinate.into()).ok().filter(|&at| at < length).map(|at| site * length + at)
            });
            site.map(|site| site as usize).ok_or_else(|| {
                Error::Value(format!(
                    "coords row {row} is {coords:?}; keep it within the batch size and spatial shape, {lengths:?}"
                ))
            })
        };
        let mut sites = reserve(&[coords.len() / lengths.len()])?;
        for row in coords.chunks_exact(lengths.len()).enumerate() {
            sites.push(site(row)?);
        }
        Ok(sites)
    }

    fn locate_distinct<I: Index>(&self, coords: &[I]) -> Result<Vec<usize>> {
        let sites = self.locate(coords)?;
        let Some(row) = crate::rows::cpu::first_repeat(sites.iter().copied(), self.sites())? else { return Ok(sites) };
        let first = sites.iter().position(|&site| site == sites[row]).unwrap_or(row);
        Err(Error::Value(format!("coords row {row} repeats row {first}; pool the features of equal sites first")))
    }

    /// The rows whose site a later row has too.
    fn covered(&self, sites: &[usize]) -> Result<Vec<usize>> {
        if crate::rows::cpu::first_repeat(sites.iter().copied(), self.sites())?.is_none() {
            return Ok(Vec::new());
        }
        let mut entries = collect(sites.iter().copied().zip(0_usize..))?;
        sort(&mut entries)?;
        collect(entries.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[0].1))
    }

    fn locate_checked<I: Index>(&self, coords: &[I], allow_repeats: bool) -> Result<Vec<usize>> {
        if allow_repeats { self.locate(coords) } else { self.locate_distinct(coords) }
    }

    /// Where a site's channels lie in the dense array.
    fn places(&self, site: usize) -> impl Iterator<Item = usize> {
        let (cells, channels) = (self.cells as usize, self.channels as usize);
        let first = site / cells * cells * channels + site % cells;
        (0..channels).map(move |channel| first + channel * cells)
    }

    fn read<T: Feature>(&self, dense: &[T], sites: &[usize]) -> Result<ArrayD<T>> {
        let shape = [sites.len(), self.channels as usize];
        let mut rows = zeros(&shape)?;
        let mut progress = Progress::default();
        for (row, &site) in rows.chunks_exact_mut(shape[1].max(1)).zip(sites) {
            progress.advance(SCATTERED_COST * row.len())?;
            row.iter_mut().zip(self.places(site)).for_each(|(value, place)| *value = dense[place]);
        }
        shaped(&shape, rows)
    }
}

/// `[batch_size, C, *spatial_shape]` with `features`, `[N, C]`, at the sites `coords` and zeros elsewhere.
/// It is also the gradient of [`from_dense`].
///
/// A repeated, negative or out-of-grid site is an error that names its row.
///
/// ```
/// use polykern::ndarray::array;
///
/// let dense = polykern::sparse::to_dense(&array![[1.0_f32, 2.0]], &array![[0, 2]], &[3], 1)?;
/// assert_eq!(dense, array![[[0.0, 0.0, 1.0], [0.0, 0.0, 2.0]]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn to_dense<T: Feature, I: Index>(
    features: &ArrayRef<T, impl Dimension>,
    coords: &ArrayRef<I, impl Dimension>,
    spatial_shape: &[usize],
    batch_size: usize,
) -> Result<ArrayD<T>> {
    to_dense_on(features, coords, spatial_shape, batch_size, false)
}

/// [`to_dense`]. With `allow_repeats`, a site takes its last row.
pub fn to_dense_on<T: Feature, I: Index>(
    features: &ArrayRef<T, impl Dimension>,
    coords: &ArrayRef<I, impl Dimension>,
    spatial_shape: &[usize],
    batch_size: usize,
    allow_repeats: bool,
) -> Result<ArrayD<T>> {
    let (features, coords) = (&dynamic(features), &dynamic(coords));
    compiled!(to_dense_core::<T: Feature, I: Index>(features, coords, spatial_shape, batch_size, allow_repeats))
}

fn to_dense_core<T: Feature, I: Index>(
    features: &ArrayViewD<T>,
    coords: &ArrayViewD<I>,
    spatial_shape: &[usize],
    batch_size: usize,
    allow_repeats: bool,
) -> Result<ArrayD<T>> {
    let (volume, shape) = Volume::holding(features.shape(), coords.shape(), spatial_shape, batch_size)?;
    let (mut dense, sites) = (zeros(&shape)?, volume.locate_checked(&flat(coords)?, allow_repeats)?);
    let mut progress = Progress::default();
    for (row, site) in flat(features)?.chunks_exact(shape[1].max(1)).zip(sites) {
        progress.advance(SCATTERED_COST * row.len())?;
        row.iter().zip(volume.places(site)).for_each(|(value, place)| dense[place] = *value);
    }
    shaped(&shape, dense)
}

/// The gradient for the features of [`to_dense`]: the rows of the dense `gradient` at `coords`.
///
/// ```
/// use polykern::ndarray::array;
///
/// let rows = polykern::sparse::to_dense_backward(&array![[[1.0_f32, 2.0], [3.0, 4.0]]], &array![[0, 1]])?;
/// assert_eq!(rows, array![[2.0, 4.0]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn to_dense_backward<T: Feature, I: Index>(
    gradient: &ArrayRef<T, impl Dimension>,
    coords: &ArrayRef<I, impl Dimension>,
) -> Result<ArrayD<T>> {
    to_dense_backward_on(gradient, coords, false)
}

/// [`to_dense_backward`]. With `allow_repeats`, only the last row of a site gets its gradient.
pub fn to_dense_backward_on<T: Feature, I: Index>(
    gradient: &ArrayRef<T, impl Dimension>,
    coords: &ArrayRef<I, impl Dimension>,
    allow_repeats: bool,
) -> Result<ArrayD<T>> {
    compiled!(to_dense_backward_core::<T: Feature, I: Index>(&dynamic(gradient), &dynamic(coords), allow_repeats))
}

fn to_dense_backward_core<T: Feature, I: Index>(
    gradient: &ArrayViewD<T>,
    coords: &ArrayViewD<I>,
    allow_repeats: bool,
) -> Result<ArrayD<T>> {
    let volume = Volume::new("gradient", gradient.shape())?;
    volume.rows(coords.shape())?;
    let sites = volume.locate(&flat(coords)?)?;
    let mut rows = volume.read(&flat(gradient)?, &sites)?;
    for row in if allow_repeats { volume.covered(&sites)? } else { Vec::new() } {
        rows.index_axis_mut(ndarray::Axis(0), row).fill(T::zeroed());
    }
    Ok(rows)
}

/// The features and sorted coordinates of the sites of `dense`, `[B, C, *spatial_shape]`, at which a
/// channel is not zero.
///
/// ```
/// use polykern::ndarray::array;
///
/// let (features, coords) = polykern::sparse::from_dense(&array![[[0.0_f32, 0.0], [0.0, 4.0]]])?;
/// assert_eq!((features, coords), (array![[0.0, 4.0]].into_dyn(), array![[0, 1]].into_dyn()));
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn from_dense<T: Feature>(dense: &ArrayRef<T, impl Dimension>) -> Result<(ArrayD<T>, ArrayD<i32>)> {
    compiled!(from_dense_core::<T: Feature>(&dynamic(dense)))
}

fn from_dense_core<T: Feature>(dense: &ArrayViewD<T>) -> Result<(ArrayD<T>, ArrayD<i32>)> {
    let (volume, dense) = (Volume::new("dense", dense.shape())?, flat(dense)?);
    let (cells, columns) = (volume.cells as usize, volume.columns as usize);
    let mut active: Vec<bool> = zeros(&[volume.sites().min(dense.len())])?;
    let mut progress = Progress::default();
    for (plane, values) in dense.chunks_exact(cells.max(1)).enumerate() {
        progress.advance(cells)?;
        let item = &mut active[plane / volume.channels as usize * cells..];
        item.iter_mut().zip(values).for_each(|(active, value)| *active |= !value.widen().is_zero());
    }
    let mut sites = reserve(&[active.iter().filter(|&&active| active).count()])?;
    sites.extend((0..active.len()).filter(|&site| active[site]));
    let mut coords = zeros(&[sites.len(), columns])?;
    for (coords, mut site) in coords.chunks_exact_mut(columns).zip(sites.iter().map(|&site| site as u64)) {
        for (coordinate, length) in coords.iter_mut().zip(volume.lengths).rev() {
            (*coordinate, site) = ((site % length) as i32, site / length);
        }
    }
    Ok((volume.read(&dense, &sites)?, shaped(&[sites.len(), columns], coords)?))
}
