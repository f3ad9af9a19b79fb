//! The switch from pages to slabs, for libraries that cannot use virtual memory.

#![forbid(unsafe_code)]

use memlane_core::{Error, ErrorKind, Result};

const VARIABLE: &str = "MEMLANE_POOL";

/// Where a pool takes its memory from, given the choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Preference {
    Pages,
    Slabs,
}

impl Preference {
    /// What the environment asks for. A misspelt value is an error, since it would fail far from here.
    pub(crate) fn from_env() -> Result<Self> {
        let value = std::env::var_os(VARIABLE).unwrap_or_default();
        match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
            "" | "pages" => Ok(Self::Pages),
            "slabs" => Ok(Self::Slabs),
            _ => {
                let message = format!("{VARIABLE} is {value:?}, but must be `pages` or `slabs`");
                Err(Error::new(ErrorKind::InvalidArgument, message))
            }
        }
    }
}
