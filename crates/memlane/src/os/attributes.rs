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

/// Gives `new` as much as this user may of the owner, group, ACL and mode of `old`, which it supersedes
/// under another name. Its owner may write to it, whatever `old` allows.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn inherit_attributes(old: &File, new: &File) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
        let wanted = old.metadata()?;
        let _ = fchown(new, Some(wanted.uid()), None);
        let _ = fchown(new, None, Some(wanted.gid()));
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        let _ = system::copy_extended(old, new);
        let mut mode = wanted.mode() & 0o777 | 0o200;
        // Another group gets no more than anyone. With an ACL, those bits would cut all its entries.
        if new.metadata()?.gid() != wanted.gid() && !has_acl(new) {
            mode &= 0o707 | mode << 3;
        }
        // A mount that refuses gives every file the same mode.
        let _ = new.set_permissions(PermissionsExt::from_mode(mode));
    }
    Ok(())
}

/// Whether the group's bits of its mode are the mask of a POSIX ACL.
#[cfg(unix)]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn has_acl(file: &File) -> bool {
    #[cfg(target_os = "linux")]
    return attributes(file).is_ok_and(|all| all.contains_key(c"system.posix_acl_access"));
    #[cfg(not(target_os = "linux"))]
    false
}

/// A hash of a file's extended attributes, which on Linux include its ACL and security label. `None`
/// if they cannot be read.
#[cfg(feature = "safetensors")]
pub(crate) fn hash_extended_attributes(file: &File) -> Option<u64> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        attributes(file).ok().map(|all| BuildHasherDefault::<DefaultHasher>::new().hash_one(all))
    }
    #[cfg(not(any(target_os = "linux", target_os = "macos")))]
    {
        let _ = file;
        None
    }
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn check(status: isize) -> io::Result<usize> {
    usize::try_from(status).map_err(|_| io::Error::last_os_error())
}

#[cfg(any(target_os = "linux", all(target_os = "macos", feature = "safetensors")))]
fn attributes(file: &File) -> io::Result<std::collections::BTreeMap<std::ffi::CString, Vec<u8>>> {
    use std::ffi::CStr;
    use std::os::fd::AsRawFd;

    /// These vouch for the old contents, so a write removes or renews them.
    const OF_CONTENTS: [&CStr; 3] = [c"security.capability", c"security.evm", c"security.ima"];

    let descriptor = file.as_raw_fd();
    // SAFETY: the buffer has that length.
    let list =
        |to: &mut [u8]| unsafe { system::flistxattr(descriptor, to.as_mut_ptr().cast(), to.len()) };
    let names = match read_whole(|to| check(list(to))) {
        Err(cause) if super::is_unsupported(&cause) => Vec::new(),
        names => names?,
    };
    let names = names.split_inclusive(|&byte| byte == 0).flat_map(CStr::from_bytes_with_nul);
    let mut all = std::collections::BTreeMap::new();
    for name in names.filter(|name| !OF_CONTENTS.contains(name)) {
        // SAFETY: the name is a C string, and the buffer has that length.
        let get = |to: &mut [u8]| unsafe {
            system::fgetxattr(descriptor, name.as_ptr(), to.as_mut_ptr().cast(), to.len())
        };
        match read_whole(|to| check(get(to))) {
            // Another program has removed it since it was listed.
            Err(cause) if cause.raw_os_error() == Some(system::NO_SUCH_ATTRIBUTE) => {}
            value => _ = all.insert(name.to_owned(), value?),
        }
    }
    Ok(all)
}

/// Makes a call that fills a buffer, and that tells the length when given an empty one.
#[cfg(any(target_os = "linux", all(target_os = "macos", feature = "safetensors")))]
fn read_whole(mut call: impl FnMut(&mut [u8]) -> io::Result<usize>) -> io::Result<Vec<u8>> {
    loop {
        let mut buffer = vec![0; call(&mut [])?];
        if !buffer.is_empty() {
            match call(&mut buffer) {
                // Another program has made it longer meanwhile.
                Err(cause) if cause.raw_os_error() == Some(libc::ERANGE) => continue,
                len => buffer.truncate(len?),
            }
        }
        return Ok(buffer);
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::c_int;
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;

    pub(super) use libc::{ENODATA as NO_SUCH_ATTRIBUTE, fgetxattr, flistxattr};

    use super::{attributes, check};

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
    #[cfg(feature = "safetensors")]
    use std::ffi::{c_char, c_int, c_void};
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::{io, ptr};

    #[cfg(feature = "safetensors")]
    pub(super) use libc::ENOATTR as NO_SUCH_ATTRIBUTE;

    /// # Safety
    /// As for Linux's call, which lacks the options.
    #[cfg(feature = "safetensors")]
    pub(super) unsafe fn flistxattr(descriptor: c_int, names: *mut c_char, len: usize) -> isize {
        // Here it is a null buffer that asks for the length.
        let names = if len == 0 { ptr::null_mut() } else { names };
        // SAFETY: the caller's promise.
        unsafe { libc::flistxattr(descriptor, names, len, 0) }
    }

    /// # Safety
    /// As for Linux's call, which lacks the position and the options.
    #[cfg(feature = "safetensors")]
    pub(super) unsafe fn fgetxattr(
        descriptor: c_int,
        name: *const c_char,
        value: *mut c_void,
        len: usize,
    ) -> isize {
        let value = if len == 0 { ptr::null_mut() } else { value };
        // SAFETY: the caller's promise.
        unsafe { libc::fgetxattr(descriptor, name, value, len, 0, 0) }
    }

    pub(super) fn copy_extended(old: &File, new: &File) -> io::Result<()> {
        let (from, to) = (old.as_raw_fd(), new.as_raw_fd());
        let parts = libc::COPYFILE_ACL | libc::COPYFILE_XATTR;
        // SAFETY: both descriptors are open, and the state may be null.
        let status = unsafe { libc::fcopyfile(from, to, ptr::null_mut(), parts) };
        super::check(status as isize).map(drop)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_grows_between_the_two_calls_is_read_whole() {
        let mut values = [&b"one"[..], b"three"].into_iter();
        let found = read_whole(|to| match values.next().unwrap_or(b"three") {
            value if to.is_empty() => Ok(value.len()),
            value if to.len() < value.len() => Err(io::Error::from_raw_os_error(libc::ERANGE)),
            value => io::Read::read(&mut &*value, to),
        });
        assert_eq!(found.unwrap(), b"three");
    }
}
