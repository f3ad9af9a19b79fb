//! What a file has besides its contents.

use std::ffi::{CStr, CString, c_int};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, chown};

use memlane::checkpoint::{Dtype, Writer};

use super::*;

tests![
    a_protected_file_is_refused.on(&[Cpu]),
    a_new_file_gets_the_mode_that_any_would.on(&[Cpu]),
    a_replaced_file_keeps_its_owner_and_group.on(&[Cpu]).when(is_root),
    a_file_that_another_user_shares_stays_theirs.on(&[Cpu]).when(is_root),
    new_shards_keep_the_group_of_a_checkpoint_that_another_user_shares.on(&[Cpu]).when(is_root),
    new_shards_keep_an_acl_where_the_group_cannot_be_kept
        .on(&[Cpu])
        .when(|it| is_root(it) && has_acls(it)),
    set_id_bits_fare_as_in_a_plain_write.on(&[Cpu]),
    extended_attributes_and_the_acl_are_kept.on(&[Cpu]).when(has_acls),
    a_folders_default_acl_reaches_only_new_files.on(&[Cpu]).when(has_acls),
    chattr_flags_are_kept.on(&[Cpu]).when(has_flags),
    other_hard_links_and_readers_keep_the_old_contents.on(&[Cpu]),
    an_overwritten_file_has_the_new_contents_and_length,
];

const ACL: &CStr = c"system.posix_acl_access";
const DEFAULT_ACL: &CStr = c"system.posix_acl_default";
const NO_DUMP: c_int = 0x40;

/// An ACL in the kernel's form, which lets one more user read.
fn acl() -> Vec<u8> {
    let entries = [(1_u16, 6_u16, !0), (2, 4, NOBODY), (4, 0, !0), (16, 4, !0), (32, 0, !0)];
    let entries = entries.into_iter().flat_map(|(tag, rights, id)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    });
    2_u32.to_le_bytes().into_iter().chain(entries).collect()
}

fn set(path: &Path, name: &CStr, value: &[u8]) -> bool {
    let (path, bytes) = (CString::new(path.as_os_str().as_bytes()).unwrap(), value.as_ptr().cast());
    // SAFETY: both names are C strings, and the value has that length.
    unsafe { libc::setxattr(path.as_ptr(), name.as_ptr(), bytes, value.len(), 0) == 0 }
}

fn get(path: &Path, name: &CStr) -> Option<Vec<u8>> {
    let (path, mut value) = (CString::new(path.as_os_str().as_bytes()).unwrap(), [0_u8; 256]);
    // SAFETY: both names are C strings, and the buffer has that length.
    let len =
        unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), value.as_mut_ptr().cast(), 256) };
    Some(value[..usize::try_from(len).ok()?].to_vec())
}

fn has_acls(_: &Device) -> bool {
    old_file(0o600).is_ok_and(|(_dir, path)| set(&path, ACL, &acl()) && set(&path, c"user.a", b""))
}

/// Adds `chattr` flags, and returns those that the file then has.
fn add_flags(path: &Path, more: c_int) -> c_int {
    let (file, mut flags) = (File::open(path).unwrap(), [0; 2]);
    // SAFETY: each request uses at most the two integers.
    unsafe {
        libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &raw mut flags);
        libc::ioctl(file.as_raw_fd(), libc::FS_IOC_SETFLAGS, &[flags[0] | more, 0]);
        libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &raw mut flags);
    }
    flags[0]
}

fn has_flags(_: &Device) -> bool {
    old_file(0o600).is_ok_and(|(_folder, path)| add_flags(&path, NO_DUMP) & NO_DUMP != 0)
}

fn a_protected_file_is_refused(ctx: &Context) -> Outcome {
    let (folder, path) = old_file(0o444)?;
    for save in SAVERS {
        let outcome = unprivileged(|| save(ctx, b"new", &path));
        assert_refused(outcome, ErrorKind::Io, &["data.bin", "Permission denied"]);
        assert_eq!((fs::read(&path)?, names_in(&folder)?.len()), (OLD.to_vec(), 1));
    }
    Ok(())
}

fn a_new_file_gets_the_mode_that_any_would(ctx: &Context) -> Outcome {
    let folder = tempdir()?;
    let [ours, plain] = ["ours", "plain"].map(|name| folder.path().join(name));
    save(ctx, b"new", &ours)?;
    fs::write(&plain, b"new")?;
    assert_eq!(fs::metadata(ours)?.mode(), fs::metadata(plain)?.mode());
    Ok(())
}

fn a_replaced_file_keeps_its_owner_and_group(ctx: &Context) -> Outcome {
    for save in SAVERS {
        let (_folder, path) = old_file(0o640)?;
        chown(&path, Some(1234), Some(5678))?;
        let reader = File::open(&path)?;
        save(ctx, b"new", &path)?;
        let after = fs::metadata(&path)?;
        assert_eq!((after.uid(), after.gid(), after.mode() & 0o7777), (1234, 5678, 0o640));
        assert_eq!(fs::read(&path)?, b"new");
        assert_eq!(std::io::read_to_string(reader)?.as_bytes(), OLD);
    }
    Ok(())
}

fn a_file_that_another_user_shares_stays_theirs(ctx: &Context) -> Outcome {
    for save in SAVERS {
        let (folder, path) = old_file(0o666)?;
        unprivileged(|| save(ctx, b"new", &path))?;
        assert_eq!((fs::metadata(&path)?.uid(), fs::read(&path)?), (0, b"new".to_vec()));
        assert_eq!(names_in(&folder)?, ["data.bin"]);
    }
    Ok(())
}

fn save_two_shards(ctx: &Context, path: &Path) -> memlane::Result<()> {
    let (buffer, mut writer) = (DeviceBuffer::from_slice(ctx, &[1_u8])?, Writer::new());
    writer.add("a", Dtype::U8, &[1], buffer.view(..))?;
    writer.add("b", Dtype::U8, &[1], buffer.view(..))?;
    writer.max_shard_bytes(1).save(ctx, path)
}

fn new_shards_keep_an_acl_where_the_group_cannot_be_kept(ctx: &Context) -> Outcome {
    let (folder, old) = old_file(0o600)?;
    chown(&old, Some(NOBODY), Some(3000))?;
    assert!(set(&old, ACL, &acl()));
    unprivileged(|| save_two_shards(ctx, &old))?;
    let acls: Vec<_> =
        names_in(&folder)?.iter().map(|name| get(&folder.path().join(name), ACL)).collect();
    assert_eq!(acls, vec![Some(acl()); 3]);
    Ok(())
}

fn new_shards_keep_the_group_of_a_checkpoint_that_another_user_shares(ctx: &Context) -> Outcome {
    const TEAM: u32 = 3000;
    let (folder, old) = old_file(0o660)?;
    chown(&old, Some(2001), Some(TEAM))?;
    on_a_thread(|| {
        // SAFETY: the call reads one id, and changes only this thread and those that it starts.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setgroups, 1, &TEAM) }, 0);
        unprivileged(|| save_two_shards(ctx, &old))
    })?;
    let names = names_in(&folder)?;
    assert_eq!(names.len(), 3);
    for name in names {
        let found = fs::metadata(folder.path().join(&name))?;
        assert_eq!((found.gid(), found.mode() & 0o777), (TEAM, 0o660), "{name}");
    }
    Ok(())
}

fn set_id_bits_fare_as_in_a_plain_write(ctx: &Context) -> Outcome {
    let compare = |data: &[u8]| -> Outcome {
        let ((_first, ours), (_second, plain)) = (old_file(0o6755)?, old_file(0o6755)?);
        save(ctx, data, &ours)?;
        fs::write(&plain, data)?;
        assert_eq!(fs::metadata(ours)?.mode(), fs::metadata(plain)?.mode());
        Ok(())
    };
    [&b"new"[..], b""].into_iter().try_for_each(|it| compare(it).and(unprivileged(|| compare(it))))
}

fn extended_attributes_and_the_acl_are_kept(ctx: &Context) -> Outcome {
    let all = [(ACL, acl()), (c"user.origin", b"run 7".to_vec()), (c"user.empty", Vec::new())];
    for save in SAVERS {
        let (_folder, path) = old_file(0o600)?;
        assert!(all.iter().all(|(name, value)| set(&path, name, value)));
        let before = fs::metadata(&path)?;
        save(ctx, b"new", &path)?;
        for (name, value) in &all {
            assert_eq!(get(&path, name).as_ref(), Some(value), "{name:?}");
        }
        let after = fs::metadata(&path)?;
        assert_eq!((after.mode(), after.len()), (before.mode(), 3));
        assert_ne!(after.ino(), before.ino(), "it was overwritten, which is not atomic");
    }
    Ok(())
}

fn a_folders_default_acl_reaches_only_new_files(ctx: &Context) -> Outcome {
    let (folder, old) = old_file(0o640)?;
    assert!(set(folder.path(), DEFAULT_ACL, &acl()));
    let new = folder.path().join("new");
    save(ctx, b"new", &old)?;
    save(ctx, b"new", &new)?;
    assert_eq!((get(&old, ACL), get(&new, ACL)), (None, Some(acl())));
    Ok(())
}

fn chattr_flags_are_kept(ctx: &Context) -> Outcome {
    let (_folder, path) = old_file(0o600)?;
    add_flags(&path, NO_DUMP);
    save(ctx, b"new", &path)?;
    assert_eq!(add_flags(&path, 0) & NO_DUMP, NO_DUMP);
    Ok(())
}

fn other_hard_links_and_readers_keep_the_old_contents(ctx: &Context) -> Outcome {
    for save in SAVERS {
        let (folder, path) = old_file(0o600)?;
        let (link, reader) = (folder.path().join("link"), File::open(&path)?);
        fs::hard_link(&path, &link)?;
        save(ctx, b"new", &path)?;
        assert_eq!((fs::read(&path)?, fs::read(&link)?), (b"new".to_vec(), OLD.to_vec()));
        assert_eq!(std::io::read_to_string(reader)?.as_bytes(), OLD);
        assert_eq!(names_in(&folder)?, ["data.bin", "link"]);
    }
    Ok(())
}

fn an_overwritten_file_has_the_new_contents_and_length(ctx: &Context) -> Outcome {
    let (folder, path) = old_file(0o600)?;
    let file = File::open(&path)?;
    for (save, len) in SAVERS.into_iter().cycle().zip([3, scaled(3 * MIB) + 1, 70, 0]) {
        let data = noise::<u8>(len, 1);
        save(ctx, &data, &descriptor(&file))?;
        assert_same(&fs::read(&path)?, &data, "the file");
        assert_eq!(names_in(&folder)?, ["data.bin"]);
    }
    Ok(())
}
