//! Where a checkpoint came from, so that the error for a tensor that it lacks can name a file beside
//! it that has one, or the name that was probably meant. Those files are read only once such an error
//! is needed, and only once.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use memlane_core::{Error, ErrorKind, Result};

use super::format::Header;
use super::{folder, limits};

/// A hint is not worth more reading than this, in a folder that is a whole collection of models.
const MAX_FILES: usize = 512;
/// A program may look up thousands of optional tensors, so a failure tries only a few other names.
const MAX_PREFIXES: usize = 32;

#[derive(Default)]
pub(super) struct Origin {
    folders: BTreeSet<PathBuf>,
    /// For each tensor in those folders, the first file that has it.
    holders: OnceLock<HashMap<Arc<str>, Arc<Path>>>,
    /// How those tensors' names start, such as `model.` and `model.language_model.`.
    prefixes: OnceLock<BTreeSet<String>>,
}

impl Origin {
    pub(super) fn add(&mut self, folder: &Path) {
        self.folders.insert(folder.to_owned());
    }

    /// Looks `name` up among the chosen tensors.
    pub(super) fn find(&self, positions: &HashMap<Arc<str>, usize>, name: &str) -> Result<usize> {
        if let Some(&position) = positions.get(name) {
            return Ok(position);
        }
        let mut message = format!("there is no tensor named {name:?}");
        if let Some(holder) = self.holder(name) {
            message += &format!(" among those chosen, but the file {holder:?} has one");
        } else if let Some(meant) = self.variants(name).find(|it| positions.contains_key(&**it)) {
            message += &format!(", but there is {meant:?}");
        }
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    /// `name` with a prefix more or less, as exporters add for a model's wrapper, or with `.weight`.
    fn variants(&self, name: &str) -> impl Iterator<Item = String> {
        let prefixes = self.prefixes.get_or_init(|| {
            let all = self.holders().keys().flat_map(|name| prefixes_of(name));
            let mut all = Vec::from_iter(BTreeSet::from_iter(all));
            all.sort_by_key(|prefix| prefix.matches('.').count());
            all.into_iter().take(MAX_PREFIXES).map(str::to_owned).collect()
        });
        let longer = prefixes.iter().map(move |prefix| format!("{prefix}{name}"));
        let shorter = prefixes_of(name).map(|prefix| name[prefix.len()..].to_owned());
        longer.chain(shorter).chain([format!("{name}.weight")])
    }

    pub(super) fn holder(&self, name: &str) -> Option<&Path> {
        self.holders().get(name).map(|path| &**path)
    }

    fn holders(&self) -> &HashMap<Arc<str>, Arc<Path>> {
        self.holders.get_or_init(|| self.search())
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

/// A name's first part and its first two, each with the dot that follows.
fn prefixes_of(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').take(2).map(|(at, _)| &name[..=at])
}
