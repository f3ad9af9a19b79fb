//! Parked tensors by name, with the errors of candle's builders.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{Error, Result};

use super::entry::Entry;

pub(super) struct Contents {
    pub(super) names: Names,
    /// In the order of the names.
    pub(super) entries: Vec<Arc<Entry>>,
}

pub(super) struct Names {
    sorted: Vec<String>,
    /// What the files hold in a type that candle lacks. As in candle, only asking for it is an error.
    unsupported: HashMap<String, safetensors::Dtype>,
}

impl Contents {
    pub(super) fn new(
        mut parked: Vec<(String, Arc<Entry>)>,
        unsupported: HashMap<String, safetensors::Dtype>,
    ) -> Self {
        parked.sort_by(|(a, _), (b, _)| a.cmp(b));
        let (sorted, entries) = parked.into_iter().unzip();
        Self { names: Names { sorted, unsupported }, entries }
    }

    /// The tensor that `prefix` names, and those that lie under it.
    pub(super) fn under(&self, prefix: &str) -> Result<Self> {
        let is_under = |name: &str| {
            let rest = name.strip_prefix(prefix);
            rest.is_some_and(|rest| prefix.is_empty() || rest.is_empty() || rest.starts_with('.'))
        };
        let parked = self.names.iter().zip(&self.entries).filter(|(name, _)| is_under(name));
        let parked = parked.map(|(name, entry)| (name.to_owned(), Arc::clone(entry)));
        let unsupported = self.names.unsupported.iter().filter(|(name, _)| is_under(name));
        let unsupported = unsupported.map(|(name, dtype)| (name.clone(), *dtype));
        let part = Self::new(parked.collect(), unsupported.collect());
        if part.entries.is_empty() && part.names.unsupported.is_empty() {
            return Err(Error::CannotFindTensor { path: format!("{prefix}.*") }.bt());
        }
        Ok(part)
    }
}

impl Names {
    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.sorted.iter().map(String::as_str)
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.find(name).is_some() || self.unsupported.contains_key(name)
    }

    pub(super) fn position(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| match self.unsupported.get(name) {
            Some(&dtype) => Error::UnsupportedSafeTensorDtype(dtype),
            None => Error::CannotFindTensor { path: name.to_owned() }.bt(),
        })
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.sorted.binary_search_by(|other| other.as_str().cmp(name)).ok()
    }
}
