//! Reads and writes files through the public API.

mod coco;
mod damage;
mod formats;
mod items;
mod matrices;
mod meshes;
mod raw;
mod samples;
mod scans;
mod surveys;
mod tables;
mod writing;

use polykern_io::{Cloud, ReadOptions, Values, read_points};

/// Reads `content` as a file called `name`. An error is its message.
fn read_with(name: &str, content: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Cloud, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    read_points(&path, options).map_err(|error| error.to_string())
}

fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Cloud, String> {
    read_with(name, content, &ReadOptions::default())
}

#[track_caller]
fn assert_refused(name: &str, content: impl AsRef<[u8]>, cause: &str) {
    let message = read(name, content).expect_err(cause);
    assert!(message.contains(cause) && message.contains(name), "{message:?} does not say {cause:?}");
}

fn values<'a>(cloud: &'a Cloud, name: &str) -> &'a Values {
    &cloud.attributes().iter().find(|attribute| attribute.name == name).expect(name).values
}

fn numbers(cloud: &Cloud, name: &str) -> Vec<f64> {
    let Values::Numbers(column) = values(cloud, name) else { panic!("{name} is text") };
    column.iter().collect()
}
