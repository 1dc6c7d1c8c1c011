use polykern::assignment::Options;

use crate::call::{Answer, Call};

pub const TABLE: super::Table = &[("assign", assign)];

fn assign<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([cost], mut options) = (call.start(["cost"])?, Options::default().maximize(call.flag("maximize")?));
    (options.row_lengths, options.column_lengths) = (call.ints("row_lengths")?, call.ints("column_lengths")?);
    with_type!(T: Real = cost.real_kind()? => {
        let cost = cost.typed::<T>()?;
        run!(call, |on| assign(&cost.on(on), &options))
    })
}
