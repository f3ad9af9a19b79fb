//! A checkpoint's table of contents, read from the headers of its files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, Result};

#[cfg(feature = "gguf")]
use super::MetadataValue;
use super::TensorInfo;
use super::contents::Contents;
use super::origin::Origin;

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
    metadata: Arc<BTreeMap<String, String>>,
    #[cfg(feature = "gguf")]
    typed_metadata: Arc<super::format::gguf::TypedMetadata>,
    pub(super) origin: Arc<Origin>,
}

impl Checkpoint {
    /// Reads the headers at `path`. What a file is follows from its content, whatever its name:
    ///
    /// - a safetensors file;
    /// - an index. The checkpoint is the tensors that it lists;
    /// - with the feature `gguf`, a GGUF file of version 2 or 3. Any part of a split one gives the
    ///   whole;
    /// - a folder that holds `model.safetensors` or `model.safetensors.index.json`, or else just one
    ///   index, one file or one numbered set of shards. Files that end in `.sft` or `.gguf` count
    ///   where none ends in `.safetensors`.
    ///
    /// # Errors
    /// `Io` if a file is missing or unreadable, and `InvalidData` if one is damaged, is something
    /// else, or passes a [limit](crate::checkpoint#limits). The message names the file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_all([path])
    }

    /// Reads each path as [`open`](Self::open) does, and joins them into one checkpoint. A path
    /// that is given twice counts once. The parts of a split GGUF may have any names here.
    ///
    /// ```
    /// use memlane::checkpoint::Checkpoint;
    ///
    /// # let shards = ["tests/data/tiny-model/model.safetensors"];
    /// let checkpoint = Checkpoint::open_all(shards)?;
    /// assert!(checkpoint.contains("linear.bias"));
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of `open`; `InvalidData` with both files if two hold a tensor of the same name; and
    /// `InvalidArgument` if there is no path.
    pub fn open_all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let mut paths = paths.into_iter().peekable();
        if paths.peek().is_none() {
            let message = "a checkpoint needs at least one file, and no path was given";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let mut contents = Contents::default();
        paths.try_for_each(|path| contents.add_path(path.as_ref()))?;
        contents.check_complete()?;
        Ok(Self {
            tensors: contents.all.tensors,
            positions: contents.positions,
            metadata: Arc::new(contents.all.metadata),
            #[cfg(feature = "gguf")]
            typed_metadata: Arc::new(contents.all.typed_metadata),
            origin: Arc::new(contents.origin),
        })
    }

    /// The tensors, shard by shard and then in the order of their bytes. Shards are in the order of
    /// their names, or of the paths that [`open_all`](Self::open_all) was given.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// The tensor called `name`.
    ///
    /// # Errors
    /// `InvalidArgument` if there is none. The message names a tensor that differs only by a prefix
    /// such as `model.`, or another file in the folder that has this one. So the first failure
    /// reads those files' headers, which [`contains`](Self::contains) never does.
    pub fn get(&self, name: &str) -> Result<&TensorInfo> {
        Ok(&self.tensors[self.origin.find(&self.positions, name)?])
    }

    /// Whether there is a tensor called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    /// The size of all the tensors' data.
    pub fn bytes(&self) -> u64 {
        self.tensors.iter().map(TensorInfo::bytes).fold(0, u64::saturating_add)
    }

    /// The `__metadata__` of safetensors, or as text those entries of GGUF that are no arrays.
    /// Among shards, it is that of the first which has any.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Every entry of a GGUF file's metadata, with the type that it is stored as. A split file's is
    /// that of its first part. Safetensors has none. It needs the feature `gguf`.
    ///
    /// The first call decodes it, from bytes that `open` has checked and kept.
    #[cfg(feature = "gguf")]
    pub fn typed_metadata(&self) -> &BTreeMap<String, MetadataValue> {
        self.typed_metadata.get()
    }

    /// The part of the checkpoint that `keep` accepts. The rest will not be read.
    #[must_use]
    pub fn filter(&self, mut keep: impl FnMut(&TensorInfo) -> bool) -> Self {
        let tensors: Vec<_> = self.tensors.iter().filter(|tensor| keep(tensor)).cloned().collect();
        let positions = tensors.iter().map(|tensor| tensor.name.clone()).zip(0..).collect();
        Self {
            tensors,
            positions,
            metadata: Arc::clone(&self.metadata),
            #[cfg(feature = "gguf")]
            typed_metadata: Arc::clone(&self.typed_metadata),
            origin: Arc::clone(&self.origin),
        }
    }

    /// The part of the checkpoint with these names.
    ///
    /// # Errors
    /// As for [`get`](Self::get), if one is not in it.
    pub fn select(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let names = names.into_iter().map(|name| Ok(self.get(name.as_ref())?.name()));
        let names = names.collect::<Result<HashSet<_>>>()?;
        Ok(self.filter(|tensor| names.contains(tensor.name())))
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
