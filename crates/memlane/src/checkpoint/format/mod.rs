//! The file formats that a checkpoint can have. A file's first bytes say which it is. Its name only
//! decides which format's complaint is given about a file that is none of them.

#[cfg(feature = "gguf")]
pub(super) mod gguf;
pub(super) mod safetensors;
pub(super) mod sniff;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::Path;

use memlane_core::Result;

use super::TensorInfo;
use super::file::{self, FileVersion};

/// What one file says about itself. It has been checked against the file's length.
#[derive(Debug, Default)]
pub(super) struct Header {
    /// In the order of their bytes.
    pub(super) tensors: Vec<TensorInfo>,
    pub(super) metadata: BTreeMap<String, String>,
    #[cfg(feature = "gguf")]
    pub(super) typed_metadata: gguf::TypedMetadata,
    /// Present if the file says that it is one of several.
    pub(super) split: Option<Split>,
}

/// A file's place among the parts of a split GGUF.
#[derive(Clone, Copy, Debug)]
pub(super) struct Split {
    /// From 0.
    pub(super) number: usize,
    pub(super) parts: usize,
    /// The tensors of all the parts together, if the file says.
    pub(super) tensors: Option<usize>,
}

impl Header {
    pub(super) fn read(path: &Path) -> Result<Self> {
        Opened::new(path)?.header()
    }

    /// Puts the tensors in the order of their bytes, unless a name is used twice.
    fn sort(&mut self) -> Result<(), String> {
        let mut names = HashSet::with_capacity(self.tensors.len());
        if let Some(twice) = self.tensors.iter().find(|tensor| !names.insert(tensor.name())) {
            return Err(format!("the header names tensor {:?} twice", twice.name()));
        }
        self.tensors.sort_by_key(|tensor| (tensor.range.start, tensor.range.end));
        Ok(())
    }
}

/// A file of which only the first bytes have been read.
pub(super) struct Opened {
    file: File,
    version: FileVersion,
    start: Vec<u8>,
}

impl Opened {
    pub(super) fn new(path: &Path) -> Result<Self> {
        let (mut file, version) = file::open(path)?;
        let start = file::read(&mut file, path, 0..version.len.min(sniff::TELLING_BYTES as u64))?;
        Ok(Self { file, version, start })
    }

    /// Whether to read it as the index of a sharded checkpoint.
    pub(super) fn is_index(&self) -> bool {
        let has_tensors = sniff::is_gguf(&self.start) || sniff::is_safetensors(&self.start);
        !has_tensors && (self.ends_in("json") || sniff::is_index(&self.start))
    }

    pub(super) fn header(self) -> Result<Header> {
        #[cfg(feature = "gguf")]
        if sniff::is_gguf(&self.start)
            || self.ends_in("gguf") && !sniff::is_safetensors(&self.start)
        {
            return gguf::read(self);
        }
        safetensors::read(self)
    }

    fn ends_in(&self, ending: &str) -> bool {
        self.version.path.extension().is_some_and(|found| found.eq_ignore_ascii_case(ending))
    }
}
