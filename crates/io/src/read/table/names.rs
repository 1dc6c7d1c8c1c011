//! What people call the columns of a table.

/// Names for each axis, in order of preference.
const AXES: [&[&str]; 3] = [
    &["x", "points0", "easting", "east", "longitude", "lon", "lng", "e"],
    &["y", "points1", "northing", "north", "latitude", "lat", "n"],
    &["z", "points2", "elevation", "elev", "altitude", "alt", "height", "h"],
];
const IDS: &[&str] = &["", "index", "idx", "no", "nr", "row", "number", "point", "pointid", "pt", "pid", "unnamed0"];
const TIMES: &[&str] = &["t", "ts", "stamp", "sec", "secs", "seconds", "gpstime", "frame"];
const ATTRIBUTES: &[&str] = &[
    "red",
    "green",
    "blue",
    "alpha",
    "rgb",
    "color",
    "colour",
    "intensity",
    "reflectance",
    "label",
    "class",
    "classification",
    "weight",
    "confidence",
    "curvature",
    "range",
    "azimuth",
    "theta",
    "phi",
];
/// Words that make a name with x, y or z something other than a position.
const OTHER_VECTORS: &[&str] =
    &["n", "normal", "q", "quat", "orientation", "r", "rot", "rotation", "v", "vel", "velocity", "a", "acc", "w"];

/// The words of a name in lower case, without its unit and without words such as "position".
fn words(name: &str) -> Vec<String> {
    let name = name.split(['(', '[']).next().unwrap_or_default().to_lowercase();
    let is_filler = |word: &&str| ["", "m", "mm", "cm", "ft", "pos", "position", "coord", "coordinate"].contains(word);
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !is_filler(word)).map(str::to_owned).collect()
}

/// The columns whose names make them x, y and, if there is one, z.
pub(super) fn named_axes(names: &[String]) -> Option<Vec<usize>> {
    let keys: Vec<String> = names.iter().map(|name| words(name).concat()).collect();
    let find = |wanted: &str| keys.iter().position(|key| key == wanted);
    if let [Some(x), Some(y), z] = AXES.map(|aliases| aliases.iter().find_map(|alias| find(alias))) {
        return Some([x, y].into_iter().chain(z).collect());
    }
    // Names with a common prefix or suffix, such as tx, ty and tz. An unknown one counts only if the columns before it
    // cannot be the coordinates.
    let possible = possible_axes(names);
    keys.iter().enumerate().find_map(|(x, key)| {
        let (prefix, suffix) =
            key.strip_suffix('x').map(|rest| (rest, "")).or_else(|| Some(("", key.strip_prefix('x')?)))?;
        let is_position = ["t", "p", "translation"].contains(&prefix)
            || prefix.ends_with("pose")
            || (possible.iter().take(3).any(|&at| at == x) && !OTHER_VECTORS.contains(&suffix));
        let axis = |letter: char| find(&format!("{prefix}{letter}{suffix}"));
        is_position.then(|| Some(vec![x, axis('y')?, axis('z')?]))?
    })
}

/// The columns that may be coordinates: no colours, normals or other attributes, and none of the ids and times in
/// front. If the header has x1, x2, x3 and so on, they are those.
pub(super) fn possible_axes(names: &[String]) -> Vec<usize> {
    let keys: Vec<String> = names.iter().map(|name| words(name).concat()).collect();
    let has_colors = ["r", "g", "b"].iter().all(|channel| keys.iter().any(|key| key == channel));
    let is_attribute = |key: &str| {
        ATTRIBUTES.contains(&key)
            || (has_colors && ["r", "g", "b", "a"].contains(&key))
            || key.strip_suffix(['x', 'y', 'z']).is_some_and(|prefix| OTHER_VECTORS.contains(&prefix))
    };
    let mut numbered: Vec<(u32, usize)> =
        keys.iter().enumerate().filter_map(|(at, key)| Some((key.strip_prefix('x')?.parse().ok()?, at))).collect();
    if numbered.len() >= 3 {
        numbered.sort_unstable();
        return numbered.into_iter().map(|(_, at)| at).collect();
    }
    (0..names.len()).filter(|&at| !is_attribute(&keys[at])).skip_while(|&at| is_id_or_time(&names[at])).collect()
}

/// Whether a column numbers the rows or gives their times.
fn is_id_or_time(name: &str) -> bool {
    let words = words(name);
    let key = words.concat();
    IDS.contains(&key.as_str())
        || TIMES.contains(&key.as_str())
        || words.iter().any(|word| ["id", "time", "timestamp"].contains(&word.as_str()))
}

/// Whether a column holds degrees of longitude.
pub(super) fn is_longitude(name: &str) -> bool {
    ["longitude", "lon", "lng"].contains(&words(name).concat().as_str())
}
