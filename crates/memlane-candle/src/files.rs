//! The tensors of several checkpoints, under one set of names.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::path::{self, Path};

use candle_core::{Error, Result};
use memlane::checkpoint::{Checkpoint, TensorSlice};

use crate::error::from_memlane;

#[derive(Debug, Default)]
pub(crate) struct Files {
    pub(crate) tensors: Vec<TensorSlice>,
    positions: HashMap<String, usize>,
}

impl Files {
    /// As in candle, a name that several of the paths hold is that of the last.
    pub(crate) fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut files = Self::default();
        for path in paths {
            // A builder opens the files again at each request, when the working directory may be another.
            // The absolute path may lead through a folder that is closed to us, though.
            let absolute = path::absolute(path).ok().filter(|path| path.exists());
            let checkpoint = Checkpoint::open(absolute.as_deref().unwrap_or(path.as_ref()));
            let checkpoint = checkpoint.map_err(|error| from_memlane(error).with_path(path))?;
            for tensor in slices(&checkpoint)? {
                let next = files.tensors.len();
                match *files.positions.entry(tensor.info().name().to_owned()).or_insert(next) {
                    position if position == next => files.tensors.push(tensor),
                    position => files.tensors[position] = tensor,
                }
            }
        }
        Ok(files)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    /// Where `name` is among the tensors.
    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        let missing = || Error::CannotFindTensor { path: name.to_owned() }.bt();
        self.positions.get(name).copied().ok_or_else(missing)
    }
}

/// Each whole tensor, in the order of the files.
pub(crate) fn slices(checkpoint: &Checkpoint) -> Result<Vec<TensorSlice>> {
    let slice = |name| checkpoint.slice(name).map_err(from_memlane);
    checkpoint.tensors().iter().map(|tensor| slice(tensor.name())).collect()
}
