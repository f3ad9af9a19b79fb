//! What saving a file needs beyond `std`: unnamed files, locks, and paths that name descriptors.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

/// Whether the system or the mount lacks the call that failed.
pub(crate) fn is_unsupported(cause: &io::Error) -> bool {
    #[cfg(unix)]
    if cause.raw_os_error().is_some_and(|code| [libc::ENOTSUP, libc::EOPNOTSUPP].contains(&code)) {
        return true;
    }
    cause.kind() == ErrorKind::Unsupported
}

/// Waits until a file is on the disk, if its mount has a way to.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(cause) if is_unsupported(&cause) || cause.kind() == ErrorKind::InvalidInput => Ok(()),
        outcome => outcome,
    }
}

/// Creates a file that does not exist yet, for reading and writing. `mode` counts only on Unix.
pub(crate) fn create_new(path: &Path, mode: u32) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    #[cfg(not(unix))]
    let _ = mode;
    options.read(true).write(true).create_new(true).open(path)
}

/// Whether `path` is an entry of `/dev/fd` or `/proc/PID/fd`, however that folder is spelled.
pub(crate) fn names_a_descriptor(path: &Path) -> bool {
    let Some(Ok(folder)) = path.parent().map(fs::canonicalize) else { return false };
    folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
}

/// Returns a file that adds to the one behind the descriptor `path`, if that is the standard output
/// or error, or was opened for appending. `opened` is what opening `path` gave.
#[cfg(unix)]
pub(crate) fn open_log(path: &Path, opened: &File) -> io::Result<Option<File>> {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;

    let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino()));
    let number = path.file_name().unwrap_or_default();
    let standard = match number.to_str() {
        Some("1") => io::stdout().as_fd().try_clone_to_owned().ok(),
        Some("2") => io::stderr().as_fd().try_clone_to_owned().ok(),
        _ => None,
    };
    // A duplicate shares its position, so what the program prints later comes after our bytes.
    if let Some(standard) = standard.map(File::from)
        && identity(&standard)? == identity(opened)?
    {
        return io::stdout().flush().map(|()| Some(standard));
    }
    let flags = if cfg!(target_os = "linux") {
        // Here opening made a new description of the file, with flags of its own.
        let info = fs::read_to_string(path.with_file_name("../fdinfo").join(number))?;
        let octal = info.lines().find_map(|line| line.strip_prefix("flags:"));
        octal.and_then(|octal| i32::from_str_radix(octal.trim(), 8).ok()).unwrap_or(-1)
    } else {
        // SAFETY: the descriptor is open, and this call takes no memory.
        unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(opened), libc::F_GETFL) }
    };
    // Unknown flags are -1, and so append, which loses nothing.
    (flags & libc::O_APPEND != 0).then(|| File::options().append(true).open(path)).transpose()
}

#[cfg(not(unix))]
pub(crate) fn open_log(_path: &Path, _opened: &File) -> io::Result<Option<File>> {
    Ok(None)
}

pub(crate) use system::{create_unnamed, link_unnamed};

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::CString;
    use std::fs::{self, File};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::Path;

    /// Linking by the descriptor alone needs a privilege, and linking by this path does not.
    fn path_of(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// Creates a file in `folder` that vanishes when it is closed, unless it was linked.
    pub(crate) fn create_unnamed(folder: &Path, mode: u32) -> Option<File> {
        let mut options = File::options();
        options.read(true).write(true).mode(mode).custom_flags(libc::O_TMPFILE);
        options.open(folder).ok().filter(|file| fs::metadata(path_of(file)).is_ok())
    }

    /// Gives an unnamed file a name that is not taken.
    pub(crate) fn link_unnamed(file: &File, name: &Path) -> io::Result<()> {
        let (from, to) = (CString::new(path_of(file))?, CString::new(name.as_os_str().as_bytes())?);
        let (here, follow) = (libc::AT_FDCWD, libc::AT_SYMLINK_FOLLOW);
        // SAFETY: both paths are C strings.
        match unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), follow) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub(crate) fn create_unnamed(_folder: &Path, _mode: u32) -> Option<File> {
        None
    }

    pub(crate) fn link_unnamed(_file: &File, _name: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
