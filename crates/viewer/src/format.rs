//! Numbers for people.

use std::time::Duration;

/// A count with its thousands grouped.
pub fn count(value: usize) -> String {
    match value {
        0..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

/// A whole number in full, and any other to four significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if size.fract() == 0.0 && size < 1e12 => format!("{}", value + 0.0),
        size @ 1e-4..1e7 => {
            let decimals = (3.0 - size.log10().floor()).max(1.0) as usize;
            format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').into()
        }
        _ => format!("{value:.2e}").replace(".00e", "e"),
    }
}

/// A time in the unit that suits it.
pub fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.2} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

/// A position to a thousandth of its unit, or finer if the scene is small.
pub(crate) fn position(point: [f64; 3], scene_size: f64) -> String {
    let decimals = (4.0 - scene_size.log10().floor()).clamp(3.0, 15.0) as usize;
    point.map(|value| format!("{value:.decimals$}")).join(",  ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_positions_keep_millimetres() {
        assert_eq!([7, 1000, 1_002_030].map(count), ["7", "1,000", "1,002,030"]);
        assert_eq!(
            [120_268.0, 0.012_345_6, 1200.04, -0.0, 1e-9].map(number),
            ["120268", "0.01235", "1200", "0", "1e-9"]
        );
        assert_eq!(position([5_400_000.123, 0.5, -1.0], 2000.0), "5400000.123,  0.500,  -1.000");
    }
}
