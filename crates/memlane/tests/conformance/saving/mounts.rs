//! Mounts that lack a call, or room. A system call filter on one thread stands in for the first.

use std::ffi::{CStr, CString, c_int, c_long, c_ulong};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use super::*;

tests![
    files_are_written_whichever_calls_a_mount_lacks.on(&[Cpu]).when(can_filter),
    savers_of_one_new_file_take_turns_with_no_rename.on(&[Cpu]).when(can_filter),
    a_rename_that_fails_for_another_reason_keeps_the_old_file.on(&[Cpu]).when(can_filter),
    old_contents_that_cannot_be_put_back_are_kept_and_named.on(&[Cpu]).when(can_filter),
    a_file_that_is_a_mount_point_is_written.on(&[Cpu]).when(can_mount),
    a_disk_that_fills_at_any_point_keeps_the_old_file
        .on(&[Cpu])
        .when(|it| can_mount(it) && can_filter(it)),
    threads_fill_a_file_in_memory_together_until_there_is_no_room.when(can_mount),
];

/// A system call, and the bits that its third argument must have one of, or 0 for any.
type Pattern = (c_long, c_int);

const RENAME: &[Pattern] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, 0),
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    (libc::SYS_renameat, 0),
    (libc::SYS_renameat2, 0),
];
const UNNAMED: &[Pattern] = &[(libc::SYS_openat, libc::O_TMPFILE & !libc::O_DIRECTORY)];
const LINK: &[Pattern] = &[(libc::SYS_linkat, 0)];
const EXTRAS: &[Pattern] =
    &[(libc::SYS_fsync, 0), (libc::SYS_flistxattr, 0), (libc::SYS_fchmod, 0)];

/// Makes these calls fail with `error`, on this thread and those that it starts.
fn refuse(calls: &[Pattern], error: c_int) -> bool {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let (load, number, third_argument) = (BPF_LD | BPF_W | BPF_ABS, 0, 32);
    let rule = |&(call, bits): &Pattern| {
        [
            step(load, number, 0),
            step(BPF_JMP | BPF_JEQ, call as u32, 3),
            step(load, third_argument, 0),
            step(BPF_JMP | if bits == 0 { BPF_JGE } else { BPF_JSET }, bits as u32, 1),
            step(BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32, 0),
        ]
    };
    let allow = step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0);
    let mut steps: Vec<_> = calls.iter().flat_map(rule).chain([allow]).collect();
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let [on, none, filter]: [c_ulong; 3] = [1, 0, libc::SECCOMP_MODE_FILTER.into()];
    // SAFETY: the kernel copies the program, which has that many steps.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, none, none, none) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, filter, &raw const program) == 0
    }
}

fn can_filter(_: &Device) -> bool {
    on_a_thread(|| refuse(&[], 0))
}

fn without<R: Send>(calls: &[Pattern], error: c_int, body: impl FnOnce() -> R + Send) -> R {
    on_a_thread(|| {
        assert!(refuse(calls, error));
        body()
    })
}

fn mount(source: &Path, target: &Path, flags: c_ulong, options: &CStr) -> bool {
    let [source, target] =
        [source, target].map(|it| CString::new(it.as_os_str().as_bytes()).unwrap());
    let options = if options.is_empty() { ptr::null() } else { options.as_ptr().cast() };
    // SAFETY: all are C strings, but for the options, which may be null.
    unsafe { libc::mount(source.as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), flags, options) == 0 }
}

/// Gives this thread mounts of its own, which no other sees and which end with it.
fn take_own_mounts() -> bool {
    let root = Path::new("/");
    // SAFETY: this call takes no memory.
    let is_apart = unsafe { libc::unshare(libc::CLONE_NEWNS) == 0 };
    is_apart && mount(root, root, libc::MS_REC | libc::MS_PRIVATE, c"")
}

fn can_mount(_: &Device) -> bool {
    on_a_thread(take_own_mounts)
}

fn files_are_written_whichever_calls_a_mount_lacks(ctx: &Context) -> Outcome {
    let data = noise::<u8>(100_000, 1);
    for (lacking, error) in (0..16).flat_map(|set| [(set, libc::ENOSYS), (set, libc::EOPNOTSUPP)]) {
        let all = [RENAME, UNNAMED, LINK, EXTRAS].into_iter().enumerate();
        let calls = all.filter(|(at, _)| lacking >> at & 1 == 1).flat_map(|(_, calls)| calls);
        let (calls, save) = (calls.copied().collect::<Vec<_>>(), SAVERS[error as usize % 2]);
        let (folder, old) = old_file(0o640)?;
        let [new, plain] = ["new", "plain"].map(|name| folder.path().join(name));
        fs::write(&plain, b"")?;
        for (path, like) in [(&new, &plain), (&old, &old)] {
            let expected = fs::metadata(like)?.permissions();
            without(&calls, error, || save(ctx, &data, path))?;
            assert_same(&fs::read(path)?, &data, format_args!("{path:?} without {calls:?}"));
            assert_eq!(fs::metadata(path)?.permissions(), expected, "without {calls:?}");
        }
        assert_eq!(names_in(&folder)?, ["data.bin", "new", "plain"]);
    }
    Ok(())
}

fn savers_of_one_new_file_take_turns_with_no_rename(ctx: &Context) -> Outcome {
    let versions = [1, 2, 3, 4].map(|saver| vec![saver; usize::from(saver) * 200 * KIB]);
    let (folder, calls) = (tempdir()?, [RENAME, UNNAMED].concat());
    for path in (0..10).map(|round| folder.path().join(round.to_string())) {
        thread::scope(|scope| {
            for data in &versions {
                scope.spawn(|| without(&calls, libc::ENOSYS, || save(ctx, data, &path)).unwrap());
            }
        });
        assert!(versions.contains(&fs::read(&path)?), "the file is a mix");
    }
    Ok(())
}

fn a_rename_that_fails_for_another_reason_keeps_the_old_file(ctx: &Context) -> Outcome {
    let (folder, path) = old_file(0o600)?;
    let outcome = without(RENAME, libc::EIO, || save(ctx, b"new", &path));
    assert_refused(outcome, ErrorKind::Io, &["data.bin", "Input/output error"]);
    assert_eq!((fs::read(&path)?, names_in(&folder)?.len()), (OLD.to_vec(), 1));
    Ok(())
}

fn old_contents_that_cannot_be_put_back_are_kept_and_named(ctx: &Context) -> Outcome {
    let (folder, path) = old_file(0o600)?;
    // With no `ftruncate` the file's attributes cannot be carried over, so it is overwritten.
    let outcome = without(&[(libc::SYS_ftruncate, 0)], libc::EIO, || save(ctx, b"new", &path));
    let backup = names_in(&folder)?.remove(0);
    assert_refused(outcome, ErrorKind::Io, &["old contents", &backup]);
    assert_eq!(fs::read(folder.path().join(backup))?, OLD);
    Ok(())
}

fn a_file_that_is_a_mount_point_is_written(ctx: &Context) -> Outcome {
    for save in SAVERS {
        let ((_host, real), (folder, path)) = (old_file(0o600)?, old_file(0o600)?);
        on_a_thread(|| {
            assert!(take_own_mounts() && mount(&real, &path, libc::MS_BIND, c""));
            save(ctx, b"new", &path)
        })?;
        assert_eq!((fs::read(&real)?, names_in(&folder)?.len()), (b"new".to_vec(), 1));
    }
    Ok(())
}

/// As the size grows, the disk fills in the temporary file, the backup, or the overwritten file.
fn a_disk_that_fills_at_any_point_keeps_the_old_file(ctx: &Context) -> Outcome {
    let (folder, old) = (tempdir()?, noise::<u8>(200 * KIB, 1));
    let path = folder.path().join("data.bin");
    on_a_thread(|| {
        assert!(take_own_mounts() && mount(Path::new("tmpfs"), folder.path(), 0, c"size=1m"));
        fs::write(&path, &old)?;
        for (lacking, sizes) in [(&[][..], &[900][..]), (RENAME, &[900, 700, 500])] {
            for (save, kib) in sizes.iter().flat_map(|kib| SAVERS.map(|save| (save, kib))) {
                let outcome =
                    without(lacking, libc::ENOSYS, || save(ctx, &noise(kib * KIB, 2), &path));
                assert_refused(outcome, ErrorKind::Io, &["data.bin", "No space left"]);
                assert_same(&fs::read(&path)?, &old, format_args!("after {kib} KiB"));
                assert_eq!(names_in(&folder)?.len(), 1);
            }
        }
        Ok(())
    })
}

/// They write through mappings there, where a page that cannot be had would be a signal.
fn threads_fill_a_file_in_memory_together_until_there_is_no_room(ctx: &Context) -> Outcome {
    let (folder, data) = (tempdir()?, noise::<u8>(24 * MIB + 1, 1));
    let path = folder.path().join("data.bin");
    ctx.set_staging_threads(4);
    on_a_thread(|| {
        assert!(take_own_mounts() && mount(Path::new("tmpfs"), folder.path(), 0, c"size=40m"));
        save(ctx, &data, &path)?;
        assert_refused(save(ctx, &data[1..], &path), ErrorKind::Io, &["data.bin", "No space left"]);
        assert_same(&fs::read(&path)?, &data, "the first save");
        Ok(())
    })
}
