//! A checkpoint's table of contents, read from the headers of its files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use memlane_core::Result;

use super::folder::Layout;
use super::format::safetensors::{self, Header};
use super::info::no_such_tensor;
use super::{TensorInfo, file, index, limits};

/// The tensors of a checkpoint on disk, ready to be loaded. It holds no data and no open file.
///
/// ```
/// use memlane::Context;
/// use memlane::checkpoint::Checkpoint;
///
/// # let folder = "tests/data/tiny-model";
/// let ctx = Context::new()?;
/// let checkpoint = Checkpoint::open(&folder)?.filter(|tensor| tensor.name().ends_with(".bias"));
/// println!("{} bytes to load", checkpoint.bytes());
/// assert_eq!(checkpoint.load(&ctx)?.len(), 1);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone)]
pub struct Checkpoint {
    tensors: Vec<TensorInfo>,
    pub(super) positions: HashMap<Arc<str>, usize>,
    metadata: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Reads the headers at `path`, which is one of:
    ///
    /// - a safetensors file;
    /// - an index, whose name ends in `.json`. The checkpoint is the tensors that it lists;
    /// - a folder that holds `model.safetensors` or `model.safetensors.index.json`, or else just one
    ///   index, one file or one numbered set of shards.
    ///
    /// # Errors
    /// `Io` if a file is missing or unreadable, and `InvalidData` if one is damaged, is something
    /// else, or passes a [limit](crate::checkpoint#limits). The message names the file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut checkpoint =
            Self { tensors: Vec::new(), positions: HashMap::new(), metadata: BTreeMap::new() };
        match Layout::of(path.as_ref())? {
            Layout::Files(paths) => {
                paths.iter().try_for_each(|path| checkpoint.add(safetensors::read(path)?))?;
            }
            Layout::Index(path) => {
                // Not the index's real folder: in a download cache it is a link into a store.
                let folder = path.parent().unwrap_or(Path::new(""));
                for (shard, names) in index::read(&path)? {
                    checkpoint.add(read_shard(&folder.join(shard), names)?)?;
                }
            }
        }
        Ok(checkpoint)
    }

    fn add(&mut self, header: Header) -> Result<()> {
        if self.metadata.is_empty() {
            self.metadata = header.metadata;
        }
        for tensor in header.tensors {
            limits::check(self.tensors.len() + 1, limits::TENSORS, "tensors")
                .map_err(|reason| file::invalid(tensor.path(), reason))?;
            if let Some(first) = self.positions.insert(tensor.name.clone(), self.tensors.len()) {
                let (name, other) = (tensor.name(), self.tensors[first].path());
                return Err(file::invalid(
                    tensor.path(),
                    format!("tensor {name:?} is in {other:?} too"),
                ));
            }
            self.tensors.push(tensor);
        }
        Ok(())
    }

    /// The tensors, by the name of their shard and then in the order of their bytes.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// The tensor called `name`, or `InvalidArgument`.
    pub fn get(&self, name: &str) -> Result<&TensorInfo> {
        Ok(&self.tensors[*self.positions.get(name).ok_or_else(|| no_such_tensor(name))?])
    }

    /// The size of all the tensors' data.
    pub fn bytes(&self) -> u64 {
        self.tensors.iter().map(TensorInfo::bytes).fold(0, u64::saturating_add)
    }

    /// The header's `__metadata__`. Among shards, it is that of the first which has any.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The part of the checkpoint that `keep` accepts. The rest will not be read.
    #[must_use]
    pub fn filter(&self, mut keep: impl FnMut(&TensorInfo) -> bool) -> Self {
        let tensors: Vec<_> = self.tensors.iter().filter(|tensor| keep(tensor)).cloned().collect();
        let positions = tensors.iter().map(|tensor| tensor.name.clone()).zip(0..).collect();
        Self { tensors, positions, metadata: self.metadata.clone() }
    }

    /// The part of the checkpoint with these names, or `InvalidArgument` if one is not in it.
    pub fn select(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let names = names.into_iter().map(|name| Ok(self.get(name.as_ref())?.name()));
        let names = names.collect::<Result<HashSet<_>>>()?;
        Ok(self.filter(|tensor| names.contains(tensor.name())))
    }
}

/// The header of a shard, with only the tensors that the index wants from it.
fn read_shard(path: &Path, mut names: HashSet<String>) -> Result<Header> {
    let mut header =
        safetensors::read(path).map_err(|error| error.context("a shard of the index"))?;
    header.tensors.retain(|tensor| names.remove(tensor.name()));
    match names.iter().min() {
        Some(name) => {
            Err(file::invalid(path, format!("tensor {name:?} is not here, as the index says")))
        }
        None => Ok(header),
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint")
            .field("tensors", &self.tensors.len())
            .field("bytes", &self.bytes())
            .finish_non_exhaustive()
    }
}
