//! A load gives the version of its files that was opened, or an error, whatever happens to them.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use memlane::checkpoint::Checkpoint;
use tempfile::tempdir;

use super::fixture::{FILE, encode};
use crate::harness::*;

tests![
    a_file_replaced_by_one_of_equal_size_and_time_is_refused_before_any_target_changes,
    a_last_shard_that_is_cut_off_or_gone_is_refused_before_any_target_changes,
    slices_of_two_versions_of_a_file_never_load_together,
    a_file_renamed_over_during_a_reload_leaves_the_old_version_whole,
    a_file_written_to_during_a_load_is_an_error,
    a_new_mode_or_link_is_no_change,
    an_extended_attribute_that_is_added_changed_or_removed_is_no_change
        .on(&[Cpu])
        .when(has_attributes),
    a_hundred_shards_load_with_few_descriptors.on(&[Cpu]).isolated(),
    a_hundred_shards_are_saved_with_few_descriptors.on(&[Cpu]).isolated(),
];

/// Two tensors, of which only the end of the second tells the versions apart.
fn version(number: u8, bytes: usize) -> Vec<u8> {
    let mut second = vec![2; bytes];
    second[bytes - 1] = number;
    encode(&[("a", "U8", &[bytes], &vec![1; bytes]), ("b", "U8", &[bytes], &second)])
}

/// Writes `bytes` at `path`, and gives it the modification time that `like` has.
fn write_like(path: &Path, bytes: &[u8], like: &Path) -> io::Result<()> {
    let time = fs::metadata(like)?.modified()?;
    // The system's clock for files may tick only every few milliseconds.
    thread::sleep(Duration::from_millis(20));
    fs::write(path, bytes)?;
    File::options().write(true).open(path)?.set_modified(time)
}

/// Loads all of a checkpoint into one buffer, and returns what that holds whatever the outcome.
fn reload(
    ctx: &Context,
    loader: FileLoader<'_>,
    checkpoint: &Checkpoint,
) -> Outcome<(memlane::Result<()>, Vec<u8>)> {
    let (mut loader, tensors) = (loader, checkpoint.tensors());
    let mut all = DeviceBuffer::<u8>::zeros(ctx, checkpoint.bytes() as usize);
    let slices = tensors.iter().map(|tensor| checkpoint.slice(tensor.name()).unwrap());
    let outcome =
        loader.load_slices_into(slices.zip(all.chunk_views_mut(tensors[0].bytes() as usize)));
    Ok((outcome, all.to_vec()?))
}

fn shards(folder: &Path, count: u8) -> Outcome<Vec<PathBuf>> {
    let write = |number: u8| {
        let path = folder.join(format!("model-{number:05}-of-{count:05}.safetensors"));
        fs::write(&path, encode(&[(&number.to_string(), "U8", &[2], &[number, !number])]))?;
        Ok(path)
    };
    (1..=count).map(write).collect()
}

fn a_file_replaced_by_one_of_equal_size_and_time_is_refused_before_any_target_changes(
    ctx: &Context,
) -> Outcome {
    type Replace = fn(&Path, &Path) -> io::Result<()>;
    let ways: [(&str, Replace); 4] = [
        ("renamed over", |new, path| fs::rename(new, path)),
        ("written over", |new, path| write_like(path, &fs::read(new)?, new)),
        ("made again", |new, path| {
            fs::remove_file(path).and_then(|()| write_like(path, &fs::read(new)?, new))
        }),
        ("linked", |new, path| fs::remove_file(path).and_then(|()| symlink(new, path))),
    ];
    for (way, replace) in ways {
        let folder = tempdir()?;
        let [path, new] = [FILE, "new"].map(|name| folder.path().join(name));
        fs::write(&path, version(7, 10_000))?;
        let checkpoint = Checkpoint::open(&path)?;
        write_like(&new, &version(8, 10_000), &path)?;
        replace(&new, &path)?;
        let (outcome, found) = reload(ctx, FileLoader::new(ctx), &checkpoint)?;
        assert_same(&found, &[0; 20_000], way);
        assert_refused(outcome, ErrorKind::InvalidData, &[FILE, "changed"]);
        assert_refused(checkpoint.load(ctx), ErrorKind::InvalidData, &[FILE, "changed"]);
    }
    Ok(())
}

fn a_last_shard_that_is_cut_off_or_gone_is_refused_before_any_target_changes(
    ctx: &Context,
) -> Outcome {
    let folder = tempdir()?;
    let last = shards(folder.path(), 3)?.remove(2);
    let checkpoint = Checkpoint::open(&folder)?;
    let refused = |kind, cause| {
        let (outcome, found) = reload(ctx, FileLoader::new(ctx), &checkpoint)?;
        assert_refused(outcome, kind, &["model-00003-of-00003", cause]);
        assert_eq!(found, [0; 6]);
        Outcome::Ok(())
    };
    File::options().write(true).open(&last)?.set_len(fs::metadata(&last)?.len() - 1)?;
    refused(ErrorKind::InvalidData, "changed")?;
    fs::remove_file(&last)?;
    refused(ErrorKind::Io, "No such file")
}

fn slices_of_two_versions_of_a_file_never_load_together(ctx: &Context) -> Outcome {
    let folder = tempdir()?;
    let [path, new] = [FILE, "new"].map(|name| folder.path().join(name));
    fs::write(&path, version(7, 10))?;
    let old = Checkpoint::open(&path)?;
    write_like(&new, &version(8, 10), &path)?;
    fs::rename(&new, &path)?;
    let slices = [Checkpoint::open(&path)?.slice("a")?, old.slice("b")?];
    assert_refused(FileLoader::new(ctx).load_slices(&slices), ErrorKind::InvalidData, &["changed"]);
    assert_eq!(ctx.stats().peak_bytes, 0);
    Ok(())
}

fn a_file_renamed_over_during_a_reload_leaves_the_old_version_whole(ctx: &Context) -> Outcome {
    // With one thread, the first report of progress comes before the rest has been read.
    ctx.set_staging_threads(1);
    for keeps_old in [false, true] {
        let folder = tempdir()?;
        let [path, new, old] = [FILE, "new", "old"].map(|name| folder.path().join(name));
        fs::write(&path, version(7, MIB))?;
        write_like(&new, &version(8, MIB), &path)?;
        let (checkpoint, mut replaced_at) = (Checkpoint::open(&path)?, None);
        let loader = FileLoader::new(ctx).on_progress(|done, _| {
            replaced_at.get_or_insert_with(|| {
                if keeps_old {
                    fs::rename(&path, &old).unwrap();
                }
                fs::rename(&new, &path).map(|()| done).unwrap()
            });
        });
        let (outcome, found) = reload(ctx, loader, &checkpoint)?;
        outcome?;
        assert!(replaced_at.is_some_and(|done| done < 2 * MIB as u64), "{replaced_at:?}");
        assert!(version(7, MIB).ends_with(&found));
    }
    Ok(())
}

fn a_file_written_to_during_a_load_is_an_error(ctx: &Context) -> Outcome {
    ctx.set_staging_threads(1);
    for replacement in [version(8, MIB), version(7, 10)] {
        let folder = tempdir()?;
        let path = folder.path().join(FILE);
        fs::write(&path, version(7, MIB))?;
        let (checkpoint, mut replacement) = (Checkpoint::open(&path)?, Some(replacement));
        let mut loader = FileLoader::new(ctx).on_progress(|_, _| {
            replacement.take().inspect(|bytes| write_like(&path, bytes, &path).unwrap());
        });
        assert_refused(
            loader.load_checkpoint(&checkpoint),
            ErrorKind::InvalidData,
            &[FILE, "changed"],
        );
        assert_eq!(ctx.stats().live_bytes, 0);
    }
    Ok(())
}

fn a_new_mode_or_link_is_no_change(ctx: &Context) -> Outcome {
    let folder = tempdir()?;
    let path = folder.path().join(FILE);
    fs::write(&path, version(7, 10))?;
    let changes: [&dyn Fn() -> io::Result<()>; 2] =
        [&|| fs::set_permissions(&path, Permissions::from_mode(0o400)), &|| {
            fs::hard_link(&path, folder.path().join("link"))
        }];
    for change in changes {
        let checkpoint = Checkpoint::open(&path)?;
        thread::sleep(Duration::from_millis(20));
        change()?;
        assert_eq!(checkpoint.load(ctx)?.len(), 2);
    }
    Ok(())
}

/// Sets one extended attribute, or removes it, and returns whether that worked.
#[cfg(target_os = "linux")]
fn set_attribute(file: &File, value: Option<&[u8]>) -> bool {
    let (file, name) = (std::os::fd::AsRawFd::as_raw_fd(file), c"user.origin".as_ptr());
    // SAFETY: the name is a C string, and the value has that length.
    unsafe {
        match value {
            Some(value) => libc::fsetxattr(file, name, value.as_ptr().cast(), value.len(), 0) == 0,
            None => libc::fremovexattr(file, name) == 0,
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn set_attribute(_: &File, _: Option<&[u8]>) -> bool {
    false
}

fn has_attributes(_: &Device) -> bool {
    tempfile::tempfile().is_ok_and(|file| set_attribute(&file, Some(b"")))
}

fn an_extended_attribute_that_is_added_changed_or_removed_is_no_change(ctx: &Context) -> Outcome {
    let folder = tempdir()?;
    let path = folder.path().join(FILE);
    fs::write(&path, version(7, 10))?;
    for value in [Some(&b"one"[..]), Some(b"two"), None] {
        let checkpoint = Checkpoint::open(&path)?;
        thread::sleep(Duration::from_millis(20));
        assert!(set_attribute(&File::open(&path)?, value));
        assert_eq!(checkpoint.load(ctx)?.len(), 2);
    }
    Ok(())
}

fn a_hundred_shards_load_with_few_descriptors(ctx: &Context) -> Outcome {
    let folder = tempdir()?;
    let paths = shards(folder.path(), 100)?;
    let expected: Vec<u8> = (1..=100).flat_map(|number: u8| [number, !number]).collect();
    let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
    // SAFETY: the call only reads `limit`, and the process is this test's own.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    let checkpoint = Checkpoint::open(&folder)?;
    for (spare, direct) in [(50, false), (50, true), (3, true), (1, false)] {
        // The rest of the program has all the others.
        let mut taken: Vec<File> = std::iter::from_fn(|| File::open(&paths[0]).ok()).collect();
        taken.truncate(taken.len().saturating_sub(spare));
        let tensors = FileLoader::new(ctx).direct_io(direct).load_checkpoint(&checkpoint)?;
        let found: Result<Vec<_>, _> = tensors.iter().map(|t| t.as_bytes().to_vec()).collect();
        assert_eq!(found?.concat(), expected);
        let ranges: Vec<_> = paths.iter().map(|path| FileRange::new(path, 0..1)).collect();
        assert_eq!(FileLoader::new(ctx).direct_io(direct).load_ranges(&ranges)?.len(), 100);
    }

    // Even a shard whose turn comes last is checked first.
    fs::write(&paths[99], "cut off")?;
    let (outcome, found) = reload(ctx, FileLoader::new(ctx), &checkpoint)?;
    assert_refused(outcome, ErrorKind::InvalidData, &["model-00100-of-00100", "changed"]);
    assert_eq!(found, [0; 200]);
    Ok(())
}

fn a_hundred_shards_are_saved_with_few_descriptors(ctx: &Context) -> Outcome {
    let (folder, buffer) = (tempdir()?, DeviceBuffer::from_slice(ctx, &noise::<u8>(100, 1))?);
    let views: Vec<_> = (0..100).map(|at| buffer.view(at..at + 1)).collect();
    let limit = libc::rlimit { rlim_cur: 32, rlim_max: 32 };
    // SAFETY: the call only reads `limit`, and the process is this test's own.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    super::writer::writer_of(&views)?.max_shard_bytes(1).save(ctx, &folder)?;
    assert_eq!(Checkpoint::open(&folder)?.tensors().len(), 100);
    Ok(())
}
