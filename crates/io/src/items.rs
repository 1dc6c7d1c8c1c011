//! The clouds in a file, a batch or a folder, and their pairing by name.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use walkdir::{DirEntry, WalkDir};

use crate::cloud::Cloud;
use crate::error::{Error, Result, excerpt};
use crate::options::ReadOptions;
use crate::read::{self, POINT_EXTENSIONS, npy, npz};

/// One cloud, not yet read: a file, an array of an NPZ file, or an item of a batch.
#[derive(Clone)]
pub struct Item {
    name: String,
    /// The name without the file's extension.
    key: String,
    path: PathBuf,
    place: Place,
}

#[derive(Clone)]
enum Place {
    File,
    /// An array of an NPZ file or the whole of an NPY file, and the index if it is a batch.
    Array {
        name: Option<String>,
        index: Option<usize>,
        bytes: SharedBytes,
    },
    /// Why the file's clouds could not be listed.
    Unknown(String),
}

/// The items of a batch read its bytes once, and keep them while any of them lives.
type SharedBytes = Arc<Mutex<Option<Arc<Vec<u8>>>>>;

impl Item {
    /// What tells it from the other items of its list, such as `chairs/007.ply` or a batch's `12`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file that holds it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the cloud.
    ///
    /// # Errors
    /// As [`read_points`].
    pub fn read(&self, options: &ReadOptions) -> Result<Cloud> {
        let whole_file = || std::fs::read(&self.path).map_err(|cause| Error::io("read", &self.path, cause));
        let invalid = |message| Error::invalid(self.to_string().as_ref(), message);
        match &self.place {
            Place::File => read::parse(whole_file()?, &self.path, options).map_err(invalid),
            Place::Unknown(message) => Err(invalid(message.clone())),
            Place::Array { name, index, bytes } => {
                let mut shared = bytes.lock().unwrap_or_else(PoisonError::into_inner);
                let bytes = match (&*shared, name) {
                    (Some(bytes), _) => bytes.clone(),
                    (None, Some(name)) => Arc::new(npz::read_array(&self.path, name).map_err(invalid)?),
                    (None, None) => Arc::new(whole_file()?),
                };
                *shared = index.map(|_| bytes.clone());
                drop(shared);
                npy::read(&bytes, *index, options.columns).map_err(invalid)
            }
        }
    }

    fn new(path: &Path, file_name: &str, part: &str, place: Place) -> Self {
        let stem = Path::new(file_name).with_extension("");
        let [name, key] = [file_name, &stem.to_string_lossy()].map(|file| joined([file, part]));
        let name = if name.is_empty() { path.file_name().unwrap_or_default().to_string_lossy().into() } else { name };
        Self { name, key, path: path.into(), place }
    }
}

/// The path that reads this item alone.
impl Display for Item {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}", self.path.display())?;
        if let Place::Array { name, index, .. } = &self.place {
            name.iter().try_for_each(|name| write!(out, ":{name}"))?;
            index.iter().try_for_each(|index| write!(out, ":{index}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "Item({self})")
    }
}

/// Two clouds to compare.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pair {
    /// The first item's name, or the second's if one cloud is paired with many.
    pub name: String,
    /// One from each side.
    pub items: [Item; 2],
}

/// The result of [`pair_clouds`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pairing {
    /// In the order of their names or indices.
    pub pairs: Vec<Pair>,
    /// The items of either side that have no partner.
    pub unpaired: Vec<Item>,
}

/// Reads a point file. Its first bytes decide the format, or otherwise its extension.
///
/// Rows with a missing, NaN or infinite coordinate are dropped and counted. Of a file with several clouds, the path
/// `FILE:NAME` picks one, as in `batch.npy:2` or `run.npz:predicted`.
///
/// # Errors
/// If the file cannot be read, or is damaged or ambiguous. The message gives the place.
pub fn read_points(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Cloud> {
    let path = path.as_ref();
    let (file, selector) = split_selector(path);
    if file.is_dir() {
        return Err(Error::io("read", path, std::io::ErrorKind::IsADirectory.into()));
    }
    match &items_in(file, "", selector)[..] {
        [item] => item.read(options),
        items => Err(Error::invalid(
            path,
            format!("it holds {} clouds ({}); pick one, as in {}", items.len(), some_names(items), items[0]),
        )),
    }
}

/// Lists the clouds of a file, or of the point files in and below a folder. It reads headers only.
///
/// The path `FILE:NAME` or `FOLDER:NAME` picks an array or an item of each file. A damaged file is listed as one item,
/// whose [`read`](Item::read) gives the error.
///
/// # Errors
/// If the path does not exist, or is a folder that cannot be listed or has no point file.
pub fn list_clouds(path: impl AsRef<Path>) -> Result<Vec<Item>> {
    let (root, selector) = split_selector(path.as_ref());
    if !root.metadata().map_err(|cause| Error::io("read", root, cause))?.is_dir() {
        return Ok(items_in(root, "", selector));
    }
    let is_hidden = |entry: &DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
    let relative = |path: &Path| {
        let parts = path.strip_prefix(root).unwrap_or(path).iter().map(|part| part.to_string_lossy());
        parts.collect::<Vec<_>>().join("/")
    };
    let mut items = Vec::new();
    for entry in WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(|e| !is_hidden(e)) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_point_file(entry.path()) => {
                items.extend(items_in(entry.path(), &relative(entry.path()), selector))
            }
            Ok(_) => {}
            Err(error) if error.depth() == 0 => return Err(Error::io("read", root, error.into())),
            // A link that leads back up adds nothing new.
            Err(error) if error.loop_ancestor().is_some() => {}
            Err(error) => {
                let (path, cause) = (error.path().unwrap_or(root), error.io_error().map(ToString::to_string));
                items.push(Item::new(path, &relative(path), "", Place::Unknown(cause.unwrap_or_default())));
            }
        }
    }
    if items.is_empty() {
        let message = format!("the folder holds no point file; their names end in {}", POINT_EXTENSIONS.join(", "));
        return Err(Error::invalid(root, message));
    }
    Ok(items)
}

/// Pairs the clouds of two files, batches or folders by name, whatever their files' extensions.
///
/// A file with a single cloud is paired with each cloud of the other side.
///
/// # Errors
/// As [`list_clouds`], and if no cloud has a partner.
pub fn pair_clouds(first: impl AsRef<Path>, second: impl AsRef<Path>) -> Result<Pairing> {
    let paths = [first.as_ref(), second.as_ref()];
    let sides = [list_clouds(paths[0])?, list_clouds(paths[1])?];
    let is_single = |side: usize| sides[side].len() == 1 && !split_selector(paths[side]).0.is_dir();
    let pair = |named: &Item, a: &Item, b: &Item| Pair { name: named.name.clone(), items: [a.clone(), b.clone()] };
    let [first, second] = &sides;
    if is_single(0) || is_single(1) {
        let pairs = match is_single(1) {
            true => first.iter().map(|item| pair(item, item, &second[0])).collect(),
            false => second.iter().map(|item| pair(item, &first[0], item)).collect(),
        };
        return Ok(Pairing { pairs, unpaired: Vec::new() });
    }

    let mut by_key = HashMap::<&str, Vec<usize>>::new();
    second.iter().enumerate().for_each(|(at, item)| by_key.entry(&item.key).or_default().push(at));
    let (mut pairs, mut unpaired, mut is_paired) = (Vec::new(), Vec::new(), vec![false; second.len()]);
    for item in first {
        // Among files that differ only in their extension, it must be the same one.
        let candidates = by_key.get(item.key.as_str()).map_or(&[][..], Vec::as_slice);
        match candidates.iter().find(|&&at| candidates.len() == 1 || second[at].name == item.name) {
            Some(&at) => {
                is_paired[at] = true;
                pairs.push(pair(item, item, &second[at]));
            }
            None => unpaired.push(item.clone()),
        }
    }
    unpaired.extend(second.iter().zip(is_paired).filter(|(_, is_paired)| !is_paired).map(|(item, _)| item.clone()));
    // A batch that cannot be listed pairs with nothing. As a pair of its own, it still gets its error reported.
    let damaged = unpaired.extract_if(.., |item| matches!(item.place, Place::Unknown(_)));
    pairs.extend(damaged.map(|item| pair(&item, &item, &item)));
    if pairs.is_empty() {
        let message = format!(
            "none of its clouds ({}) has the name of one in {} ({}); give the two of a pair the same name, apart from \
             the extension",
            some_names(first),
            paths[1].display(),
            some_names(second)
        );
        return Err(Error::invalid(paths[0], message));
    }
    Ok(Pairing { pairs, unpaired })
}

fn is_point_file(path: &Path) -> bool {
    let extension = read::extension(path);
    POINT_EXTENSIONS.contains(&extension.as_str()) || read::foreign::holds_points(&extension)
}

/// Splits `FILE:NAME`, unless the whole path exists.
fn split_selector(path: &Path) -> (&Path, Option<&str>) {
    let text = path.to_str().filter(|_| !path.exists()).unwrap_or_default();
    let mut splits = text.rmatch_indices(':').map(|(at, _)| (Path::new(&text[..at]), Some(&text[at + 1..])));
    splits.find(|(file, _)| file.exists()).unwrap_or((path, None))
}

/// The clouds of one file that the selector picks: at least one item. Their names start with `file_name`.
fn items_in(path: &Path, file_name: &str, selector: Option<&str>) -> Vec<Item> {
    let alone = |place| vec![Item::new(path, file_name, "", place)];
    let arrays = match read::extension(path).as_str() {
        "npz" if path.is_file() => npz::list_arrays(path, selector.is_some()),
        "npy" if path.is_file() => npy::batch_size_of_file(path).map(|size| vec![(None, size)]),
        _ => Ok(vec![(None, None)]),
    };
    let arrays = match arrays {
        Ok(arrays) => arrays,
        Err(message) => return alone(Place::Unknown(message)),
    };
    if let [(None, None)] = arrays[..] {
        let refusal = |name| format!("it holds one cloud, and none called {}; give the path alone", excerpt(name));
        return alone(selector.map(refusal).map_or(Place::File, Place::Unknown));
    }
    let (mut picked, mut others) = (Vec::new(), Vec::new());
    for (name, size) in &arrays {
        let (array, bytes) = (name.as_deref().unwrap_or_default(), SharedBytes::default());
        for index in (0..size.unwrap_or(1)).map(|index| size.map(|_| index)) {
            let number = index.map(|index| index.to_string()).unwrap_or_default();
            let (whole, place) =
                (joined([array, &number]), Place::Array { name: name.clone(), index, bytes: bytes.clone() });
            // A name leaves out what all items have in common, so that arrays of different names pair up.
            let part = if arrays.len() == 1 { &number } else { &whole };
            match selector {
                None => picked.push(Item::new(path, file_name, part, place)),
                Some(selector) if selector == whole || selector == part => {
                    picked.push(Item::new(path, file_name, "", place))
                }
                Some(selector) if selector == array => picked.push(Item::new(path, file_name, &number, place)),
                Some(_) if others.len() <= SHOWN_NAMES => others.push(Item::new(path, "", &whole, place)),
                Some(_) => {}
            }
        }
    }
    if picked.is_empty() {
        let name = excerpt(selector.unwrap_or_default());
        return alone(Place::Unknown(format!("it holds no cloud called {name}; there are {}", some_names(&others))));
    }
    picked
}

fn joined(parts: [&str; 2]) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(":")
}

const SHOWN_NAMES: usize = 5;

fn some_names(items: &[Item]) -> String {
    let names = items.iter().take(SHOWN_NAMES).map(|item| excerpt(&item.name));
    names.chain((items.len() > SHOWN_NAMES).then(|| "…".into())).collect::<Vec<_>>().join(", ")
}
