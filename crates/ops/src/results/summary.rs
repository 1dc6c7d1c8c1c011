//! One line for people about each result in host memory. `Debug` still gives the arrays.

use std::fmt::{self, Display, Formatter};

use ndarray::ArrayD;

use crate::Real;
use crate::emd::HostMatching;
use crate::fps::Samples;
use crate::matcher::{BACKGROUND, HostMatches, IGNORED};
use crate::neighbors::{Chamfer, Neighbors};
use crate::raster::Dice;
use crate::sparse::{Rulebook, Voxels};

/// Four significant digits.
fn figure(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

/// A value for each item of a batch, or for one item alone.
fn per_item<T: Real>(values: &ArrayD<T>) -> String {
    let sum: f64 = values.iter().map(|value| value.as_f64()).sum();
    match values.len() {
        0 => "none".into(),
        1 => figure(sum).to_string(),
        items => format!("{} on average over {items}", figure(sum / items as f64)),
    }
}

/// The least and the greatest distance. Padding and poison are no distances.
fn span<T: Real>(name: &str, distances: &ArrayD<T>, indices: &ArrayD<i64>) -> String {
    let used = distances.iter().zip(indices).filter(|&(_, &index)| index >= 0).map(|(value, _)| value.as_f64());
    let ends = used.filter(|value| value.is_finite()).map(|value| [value; 2]);
    let ends = ends.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
    ends.map(|[least, most]| format!(", {name} from {} to {}", figure(least), figure(most))).unwrap_or_default()
}

fn shape_and_gaps(indices: &ArrayD<i64>) -> String {
    match indices.iter().filter(|&&index| index < 0).count() {
        0 => format!("indices {:?}", indices.shape()),
        missing => format!("indices {:?} with {missing} missing", indices.shape()),
    }
}

impl<T: Real> Display for Samples<ArrayD<i64>, ArrayD<T>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let radii = self.radii.as_ref().map(|radii| span("radii", radii, &self.indices)).unwrap_or_default();
        write!(out, "Samples({}{radii})", shape_and_gaps(&self.indices))
    }
}

impl<T: Real> Display for Neighbors<ArrayD<i64>, ArrayD<T>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "Neighbors({}{})", shape_and_gaps(&self.indices), span("distances", &self.distances, &self.indices))
    }
}

impl<T: Real> Display for Chamfer<ArrayD<i64>, ArrayD<T>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "Chamfer(cost {})", per_item(&self.cost))
    }
}

impl<T: Real> Display for HostMatching<T> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let state = match (self.converged.iter().filter(|&&converged| !converged).count(), self.converged.len()) {
            (0, _) => "converged".into(),
            (_, 1) => "not converged".into(),
            (failed, _) => format!("{failed} not converged"),
        };
        write!(out, "Matching(cost {}, lower bound {}, {state})", per_item(&self.cost), per_item(&self.lower_bound))
    }
}

impl<T: Real> Display for HostMatches<T> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let [ignored, background] =
            [IGNORED, BACKGROUND].map(|label| self.matches.iter().filter(|&&found| found == label).count());
        let positive = self.matches.len() - ignored - background;
        write!(out, "Matches({positive} positive, {ignored} ignored, {background} background)")
    }
}

impl<T: Real> Display for Dice<ArrayD<T>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "Dice(loss {})", per_item(&self.loss))
    }
}

impl Display for Voxels {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "Voxels({} in {:?}, from {} points)", self.counts.len(), self.spatial_shape, self.counts.sum())
    }
}

impl Display for Rulebook {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let sides = [(self.in_coords(), self.in_shape()), (self.out_coords(), self.out_shape())];
        let [inputs, outputs] = sides.map(|(coords, shape)| format!("{} sites in {shape:?}", coords.nrows()));
        let links = self.neighbors().iter().filter(|&&row| row >= 0).count();
        write!(out, "Rulebook(kernel {:?}, {inputs} -> {outputs}, {links} links)", self.kernel_size())
    }
}

/// evcxr calls a method of this name on a cell's last value, and would otherwise print every array.
macro_rules! summarised_in_notebooks {
    ($(impl $(<$real:ident>)? for $result:ty;)*) => {$(
        impl $(<$real: Real>)? $result {
            #[doc(hidden)]
            pub fn evcxr_display(&self) {
                println!("EVCXR_BEGIN_CONTENT text/plain\n{self}\nEVCXR_END_CONTENT");
            }
        }
    )*};
}

summarised_in_notebooks! {
    impl<T> for Samples<ArrayD<i64>, ArrayD<T>>;
    impl<T> for Neighbors<ArrayD<i64>, ArrayD<T>>;
    impl<T> for Chamfer<ArrayD<i64>, ArrayD<T>>;
    impl<T> for HostMatching<T>;
    impl<T> for HostMatches<T>;
    impl<T> for Dice<ArrayD<T>>;
    impl for Voxels;
    impl for Rulebook;
}
