//! Opens shared libraries. None is ever unloaded: vendors' threads and exit handlers outlive us.

mod places;

use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use once_cell::sync::OnceCell;

use crate::LoadError;

/// The outcome of a search, kept for the life of the process.
pub(crate) type Cached<T> = OnceCell<Result<T, LoadError>>;

pub(crate) fn cached<T>(
    cell: &'static Cached<T>,
    load: impl FnOnce() -> Result<T, LoadError>,
) -> Result<&'static T, LoadError> {
    cell.get_or_init(load).as_ref().map_err(LoadError::clone)
}

/// A library that stays loaded until the process ends.
pub(crate) struct Library {
    path: PathBuf,
    handle: ManuallyDrop<libloading::Library>,
}

impl Library {
    /// Opens `path`, or searches the loader's path if it is a bare file name.
    ///
    /// # Safety
    /// The file's initializers run, and it must be the vendor library that `library` describes.
    pub(crate) unsafe fn open(library: &'static str, path: &Path) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the file.
        match unsafe { libloading::Library::new(path) } {
            Ok(handle) => Ok(Self { path: path.to_owned(), handle: ManuallyDrop::new(handle) }),
            Err(error) => {
                let (path, reason) = (path.to_owned(), error.to_string());
                Err(if is_present(&path, &reason) {
                    LoadError::Broken { path, reason }
                } else {
                    LoadError::NotFound { library, tried: vec![path], folders: Vec::new() }
                })
            }
        }
    }

    /// Opens the first of the vendor's file `names` that is on the loader's path.
    pub(crate) fn find(library: &'static str, names: &[&str]) -> Result<Self, LoadError> {
        search(library, names, &mut std::iter::empty())
    }

    /// As [`find`](Self::find), but goes on to the places where parts of a CUDA toolkit get installed.
    pub(crate) fn find_in_toolkits(
        library: &'static str,
        names: &[&str],
        wheel: &str,
    ) -> Result<Self, LoadError> {
        search(library, names, &mut places::toolkit_folders(wheel))
    }

    /// The running program, if it was linked against, or preloaded with, a library that has `symbol`.
    #[cfg(unix)]
    pub(crate) fn already_linked(symbol: &str) -> Option<Self> {
        let program = libloading::Library::from(libloading::os::unix::Library::this());
        // SAFETY: the symbol is only looked up.
        unsafe { program.get::<*const ()>(symbol.as_bytes()) }.ok()?;
        let path = std::env::current_exe().unwrap_or_default();
        Some(Self { path, handle: ManuallyDrop::new(program) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Sets each of `addresses` to the function of the matching name, or to `None`.
    pub(crate) fn resolve(
        &self,
        names: &[&str],
        addresses: &mut [Option<unsafe extern "system" fn()>],
    ) {
        for (name, address) in names.iter().zip(addresses) {
            // SAFETY: the names are those of functions, and an optional function pointer may be null.
            let symbol =
                unsafe { self.handle.get::<Option<unsafe extern "system" fn()>>(name.as_bytes()) };
            *address = symbol.ok().and_then(|symbol| *symbol);
        }
    }
}

fn search(
    library: &'static str,
    names: &[&str],
    further: &mut dyn Iterator<Item = PathBuf>,
) -> Result<Library, LoadError> {
    let mut broken = None;
    let mut folders = Vec::new();
    // The empty folder leaves a bare name, which the system's loader searches for.
    for folder in std::iter::once(PathBuf::new()).chain(further) {
        for name in names {
            // SAFETY: a file of the vendor's name, in a place that the system or the user set up
            // for it, is the vendor's library. Linking against it would trust it just as much.
            match unsafe { Library::open(library, &folder.join(name)) } {
                Ok(found) => return Ok(found),
                Err(LoadError::NotFound { .. }) => {}
                Err(error) => broken = broken.or(Some(error)),
            }
        }
        if !folder.as_os_str().is_empty() {
            folders.push(folder);
        }
    }
    let tried = names.iter().map(PathBuf::from).collect();
    Err(broken.unwrap_or(LoadError::NotFound { library, tried, folders }))
}

/// Tells a damaged installation from an absent one, given why opening `path` failed.
fn is_present(path: &Path, reason: &str) -> bool {
    if path.parent() != Some(Path::new("")) {
        return path.exists();
    }
    // glibc starts its message with the file at fault. That is the bare name only if the search
    // found nothing; otherwise it is a full path, or a dependency's name.
    cfg!(all(target_os = "linux", target_env = "gnu"))
        && !reason.starts_with(&format!("{}:", path.display()))
}
