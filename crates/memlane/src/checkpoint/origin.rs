//! Where a checkpoint came from, so that the error for a tensor that it lacks can name a file beside
//! it that has one. Those files are read only once such an error is needed, and only once.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use memlane_core::{Error, ErrorKind};

use super::format::Header;
use super::{folder, limits};

/// A hint is not worth more reading than this, in a folder that is a whole collection of models.
const MAX_FILES: usize = 512;

#[derive(Default)]
pub(super) struct Origin {
    folders: BTreeSet<PathBuf>,
    /// For each tensor in those folders, the first file that has it.
    holders: OnceLock<HashMap<Arc<str>, Arc<Path>>>,
}

impl Origin {
    pub(super) fn add(&mut self, folder: &Path) {
        self.folders.insert(folder.to_owned());
    }

    pub(super) fn no_such_tensor(&self, name: &str) -> Error {
        let mut message = format!("there is no tensor named {name:?}");
        if let Some(holder) = self.holder(name) {
            message += &format!(" among those chosen, but the file {holder:?} has one");
        }
        Error::new(ErrorKind::InvalidArgument, message)
    }

    pub(super) fn holder(&self, name: &str) -> Option<&Path> {
        self.holders.get_or_init(|| self.search()).get(name).map(|path| &**path)
    }

    /// What cannot be read is passed over: it is no part of the checkpoint.
    fn search(&self) -> HashMap<Arc<str>, Arc<Path>> {
        let mut holders = HashMap::new();
        for path in self.folders.iter().flat_map(|path| folder::weights(path)).take(MAX_FILES) {
            let path = Arc::<Path>::from(path);
            let tensors = Header::read(&path).unwrap_or_default().tensors;
            for tensor in tensors.into_iter().take(limits::TENSORS - holders.len()) {
                holders.entry(tensor.name).or_insert_with(|| Arc::clone(&path));
            }
        }
        holders
    }
}
