//! Saving keeps and refuses what `fs::write` does, hard links apart, and loses nothing, whatever is at the path.

mod attributes;
mod mounts;
mod paths;
mod processes;

use std::fs::{self, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread;

use tempfile::{TempDir, tempdir};

use crate::harness::*;

const NOBODY: u32 = 65_534;
const OLD: &[u8] = b"the old, longer contents";

type Save = fn(&Context, &[u8], &Path) -> memlane::Result<()>;

/// Every way to write a file.
const SAVERS: [Save; 2] = [save, |ctx, data, path| {
    let (source, sink) = (ChunkSource::slice(data), ChunkSink::file(path));
    Pipeline::new(ctx).run(source, sink, |_, chunk| Ok(chunk)).map(drop)
}];

fn save(ctx: &Context, data: &[u8], path: &Path) -> memlane::Result<()> {
    ctx.stream().save(&DeviceBuffer::from_slice(ctx, data)?, path)
}

/// A folder that anyone may write to, and in it a file that holds [`OLD`].
fn old_file(mode: u32) -> Outcome<(TempDir, PathBuf)> {
    let folder = tempdir()?;
    let path = folder.path().join("data.bin");
    fs::write(&path, OLD)?;
    chmod(folder.path(), 0o777)?;
    chmod(&path, mode)?;
    Ok((folder, path))
}

/// A path to an open file. A save to it overwrites the file, where one to its name replaces it.
fn descriptor(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn chmod(path: &Path, mode: u32) -> Outcome {
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

fn names_in(folder: impl AsRef<Path>) -> Outcome<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    let mut names = fs::read_dir(folder)?.map(|it| it.map(name)).collect::<Result<Vec<_>, _>>()?;
    names.sort();
    Ok(names)
}

fn is_root(_: &Device) -> bool {
    // SAFETY: this call takes no memory.
    unsafe { libc::geteuid() == 0 }
}

/// Runs `body` on a thread of its own, so that what it changes of that thread ends with it.
fn on_a_thread<R: Send>(body: impl FnOnce() -> R + Send) -> R {
    let outcome = thread::scope(|scope| scope.spawn(body).join());
    outcome.unwrap_or_else(|payload| std::panic::resume_unwind(payload))
}

/// Runs `body` with no right to pass over a file's permissions.
fn unprivileged<R: Send>(body: impl FnOnce() -> R + Send) -> R {
    on_a_thread(|| {
        // SAFETY: the call takes no memory. Unlike the C library's, it changes only this thread.
        // It fails for any user but root, who is the only one to need it.
        unsafe { libc::syscall(libc::SYS_setresuid, -1, NOBODY, -1) };
        body()
    })
}
