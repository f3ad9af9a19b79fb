//! What can go wrong before a C function is reached. Each case is a value, never a panic.

#![forbid(unsafe_code)]

use std::fmt;
use std::path::PathBuf;

/// Why a vendor library could not be loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// The library is not installed.
    #[non_exhaustive]
    NotFound {
        /// What was wanted, such as "the CUDA driver".
        library: &'static str,
        /// The file names or paths that were tried.
        tried: Vec<PathBuf>,
        /// The folders that were searched besides the loader's path.
        folders: Vec<PathBuf>,
    },
    /// The file exists, but is damaged, lacks a dependency, or is some other library.
    #[non_exhaustive]
    Broken {
        /// The file name or path.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The library is of a major version whose signatures are not known here.
    #[non_exhaustive]
    UnknownVersion {
        /// The file name or path.
        path: PathBuf,
        /// Its major version.
        major: u32,
    },
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound { library, tried, folders } => {
                write!(f, "{library} was not found")?;
                list(f, "; tried ", tried)?;
                list(f, " on the loader's path and in ", folders)
            }
            Self::Broken { path, reason } => {
                write!(f, "{} is present but cannot be used: {reason}", path.display())
            }
            Self::UnknownVersion { path, major } => {
                write!(f, "{} is of CUDA {major}; only 12 and 13 are supported", path.display())
            }
        }
    }
}

fn list(f: &mut fmt::Formatter<'_>, lead: &str, paths: &[PathBuf]) -> fmt::Result {
    for (index, path) in paths.iter().enumerate() {
        write!(f, "{}{}", if index == 0 { lead } else { ", " }, path.display())?;
    }
    Ok(())
}

impl std::error::Error for LoadError {}

/// The loaded library lacks a function, most often because it is older than that function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingSymbol(pub(crate) &'static str);

impl MissingSymbol {
    /// The function's exported name.
    pub fn name(&self) -> &'static str {
        self.0
    }
}

impl fmt::Display for MissingSymbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the installed library has no function {}", self.0)
    }
}

impl std::error::Error for MissingSymbol {}
