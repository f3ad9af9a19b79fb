//! All that a file has besides its contents, and that writing to it would leave as it is.

use std::fs::File;
use std::io;

/// Gives the empty file `new` the owner, group, ACL, extended attributes, flags and mode of `old`,
/// or fails. Only what differs is set, since many mounts refuse to set anything.
pub(crate) fn copy_attributes(old: &File, new: &File) -> io::Result<()> {
    let wanted = old.metadata()?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let given = new.metadata()?;
        if (wanted.uid(), wanted.gid()) != (given.uid(), given.gid()) {
            fchown(new, Some(wanted.uid()), Some(wanted.gid()))?;
        }
    }
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    system::copy_extended(old, new)?;
    // Last, since a new owner and a new ACL both change it.
    if new.metadata()?.permissions() != wanted.permissions() {
        new.set_permissions(wanted.permissions())?;
    }
    // The system clears the set-user-id bit now, if it would have for a write to the old file.
    new.set_len(0)
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn check(status: isize) -> io::Result<usize> {
    usize::try_from(status).map_err(|_| io::Error::last_os_error())
}

#[cfg(target_os = "linux")]
mod system {
    use std::collections::BTreeMap;
    use std::ffi::{CStr, CString, c_int};
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;

    use super::check;
    use crate::os::is_unsupported;

    /// Linux's limit on a value, and on the list of names.
    const MAX_BYTES: usize = 64 << 10;
    /// These vouch for the old contents, so a write removes or renews them.
    const OF_CONTENTS: [&CStr; 3] = [c"security.capability", c"security.evm", c"security.ima"];
    /// `chattr`'s `s`, `u`, `c`, `S`, `d`, `A`, `m` and `C`. The rest forbid writing, need a
    /// privilege, or describe how the contents are stored.
    const USER_FLAGS: c_int = 0x1 | 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x400 | 0x80_0000;

    /// ACLs and security labels are extended attributes too. The new file may have inherited some
    /// from its folder that the old one lacks.
    pub(super) fn copy_extended(old: &File, new: &File) -> io::Result<()> {
        let (wanted, given, descriptor) = (attributes(old)?, attributes(new)?, new.as_raw_fd());
        for name in given.keys().filter(|&name| !wanted.contains_key(name)) {
            // SAFETY: the name is a C string.
            check(unsafe { libc::fremovexattr(descriptor, name.as_ptr()) } as isize)?;
        }
        for (name, value) in wanted.iter().filter(|&(name, value)| given.get(name) != Some(value)) {
            let (bytes, len) = (value.as_ptr().cast(), value.len());
            // SAFETY: the name is a C string, and the value has that length.
            check(unsafe { libc::fsetxattr(descriptor, name.as_ptr(), bytes, len, 0) } as isize)?;
        }
        let (wanted, given) = (flags(old), flags(new));
        if (wanted ^ given) & USER_FLAGS != 0 {
            let flags = wanted & USER_FLAGS | given & !USER_FLAGS;
            // SAFETY: the request reads one `int`, whatever its number says.
            check(unsafe { libc::ioctl(descriptor, libc::FS_IOC_SETFLAGS, &[flags, 0]) } as isize)?;
        }
        Ok(())
    }

    fn attributes(file: &File) -> io::Result<BTreeMap<CString, Vec<u8>>> {
        let (descriptor, mut buffer) = (file.as_raw_fd(), vec![0_u8; MAX_BYTES]);
        // SAFETY: the buffer has that length.
        let listed = unsafe { libc::flistxattr(descriptor, buffer.as_mut_ptr().cast(), MAX_BYTES) };
        let names = match check(listed) {
            Err(cause) if is_unsupported(&cause) => Vec::new(),
            len => buffer[..len?].to_vec(),
        };
        let names = names.split_inclusive(|&byte| byte == 0).flat_map(CStr::from_bytes_with_nul);
        let with_value = |name: &CStr| {
            let value = buffer.as_mut_ptr().cast();
            // SAFETY: the name is a C string, and the buffer has that length.
            let len =
                check(unsafe { libc::fgetxattr(descriptor, name.as_ptr(), value, MAX_BYTES) });
            Ok((name.to_owned(), buffer[..len?].to_vec()))
        };
        names.filter(|name| !OF_CONTENTS.contains(name)).map(with_value).collect()
    }

    /// None, on a mount that has no such thing.
    fn flags(file: &File) -> c_int {
        let mut flags: [c_int; 2] = [0; 2];
        // SAFETY: the request writes one `int`, and there is room for the `long` that it declares.
        unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &raw mut flags) };
        flags[0]
    }
}

#[cfg(target_os = "macos")]
mod system {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::{io, ptr};

    pub(super) fn copy_extended(old: &File, new: &File) -> io::Result<()> {
        let (from, to) = (old.as_raw_fd(), new.as_raw_fd());
        let parts = libc::COPYFILE_ACL | libc::COPYFILE_XATTR;
        // SAFETY: both descriptors are open, and the state may be null.
        let status = unsafe { libc::fcopyfile(from, to, ptr::null_mut(), parts) };
        super::check(status as isize).map(drop)
    }
}
