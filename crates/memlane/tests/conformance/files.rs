//! Loading files as people bring them, and saving.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::thread;

use tempfile::{TempDir, tempdir};

use crate::harness::*;

tests![
    files_of_any_size_load_whole,
    symlinks_and_odd_names_load,
    a_pipe_loads_whole,
    a_file_that_claims_no_size_loads_whole.when(has_proc),
    a_folder_or_a_missing_file_is_named_with_the_cause,
    an_unreadable_file_is_named_with_the_cause.on(&[Cpu]).isolated(),
    a_file_that_changes_size_while_it_is_read_is_an_error,
    a_file_larger_than_the_limit_is_out_of_memory,
    progress_rises_to_the_total,
    part_of_a_file_loads_into_every_kind,
    any_ranges_of_any_files_load,
    more_files_than_are_open_at_once_load,
    a_range_outside_its_file_is_refused_before_anything_is_allocated,
    loaded_bytes_cast_to_their_type,
    every_kind_saves_after_its_pending_writes,
    a_save_replaces_the_file_behind_a_symlink_and_keeps_its_mode,
    a_failed_save_leaves_nothing_behind,
];

fn file_of(data: &[u8]) -> Outcome<(TempDir, PathBuf)> {
    let folder = tempdir()?;
    let path = folder.path().join("data.bin");
    fs::write(&path, data)?;
    Ok((folder, path))
}

fn fifo_in(folder: &Path) -> Outcome<PathBuf> {
    let path = folder.join("pipe");
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the name is a C string.
    assert_eq!(unsafe { libc::mkfifo(name.as_ptr(), 0o600) }, 0);
    Ok(path)
}

fn files_of_any_size_load_whole(ctx: &Context) -> Outcome {
    for len in [0, 1, 4096, 64 * KIB, 64 * KIB + 1, scaled(9 * MIB) + 4097] {
        let data = noise::<u8>(len, len as u64);
        let (_folder, path) = file_of(&data)?;
        let direct = FileLoader::new(ctx).direct_io(true).load(&path)?;
        assert_same(&DeviceBuffer::from_file(ctx, &path)?.to_vec()?, &data, "through the cache");
        assert_same(&direct.to_vec()?, &data, "past the cache");
    }
    Ok(())
}

fn symlinks_and_odd_names_load(ctx: &Context) -> Outcome {
    let (folder, data) = (tempdir()?, noise::<u8>(100_000, 1));
    let odd: &[u8] = if cfg!(target_os = "linux") { b"\xff\xfe" } else { b"\n" };
    for name in [&b"with spaces .bin"[..], b"-", odd] {
        let (path, link) =
            (folder.path().join(OsStr::from_bytes(name)), folder.path().join("link"));
        fs::write(&path, &data)?;
        symlink(OsStr::from_bytes(name), &link)?;
        for path in [&path, &link] {
            assert_same(&DeviceBuffer::from_file(ctx, path)?.to_vec()?, &data, path.display());
        }
        fs::remove_file(link)?;
    }
    Ok(())
}

fn a_pipe_loads_whole(ctx: &Context) -> Outcome {
    let folder = tempdir()?;
    let path = fifo_in(folder.path())?;
    for len in [0, 100, scaled(8 * MIB), scaled(16 * MIB) + 5] {
        let data = noise::<u8>(len, 2);
        let loaded = thread::scope(|scope| {
            scope.spawn(|| fs::write(&path, &data).unwrap());
            FileLoader::new(ctx).direct_io(true).load(&path)
        })?;
        assert_same(&loaded.to_vec()?, &data, "the pipe");
    }
    // With no writer, opening it would block.
    let outcome = FileLoader::new(ctx).load_ranges(&[FileRange::new(&path, 0..1)]);
    assert_refused(outcome, ErrorKind::InvalidArgument, &["pipe"]);
    Ok(())
}

fn has_proc(_: &Device) -> bool {
    fs::metadata("/proc/version").is_ok_and(|file| file.len() == 0)
}

fn a_file_that_claims_no_size_loads_whole(ctx: &Context) -> Outcome {
    let expected = fs::read("/proc/version")?;
    assert!(!expected.is_empty());
    assert_eq!(DeviceBuffer::from_file(ctx, "/proc/version")?.to_vec()?, expected);
    Ok(())
}

fn a_folder_or_a_missing_file_is_named_with_the_cause(ctx: &Context) -> Outcome {
    let folder = tempdir()?;
    let [inner, missing, dangling] =
        ["inner", "missing", "dangling"].map(|name| folder.path().join(name));
    fs::create_dir(&inner)?;
    symlink(&missing, &dangling)?;
    for (path, cause) in [(inner, "folder"), (missing, "No such file"), (dangling, "No such file")]
    {
        let (mut loader, words) = (FileLoader::new(ctx), [path.to_str().unwrap(), cause]);
        assert_refused(loader.load(&path), ErrorKind::Io, &words);
        assert_refused(loader.load_ranges(&[FileRange::new(&path, 0..0)]), ErrorKind::Io, &words);
        let mut target = DeviceBuffer::<u8>::zeros(ctx, 1);
        assert_refused(loader.load_into(&path, 0, &mut target), ErrorKind::Io, &words);
    }
    let error = DeviceBuffer::from_file(ctx, folder.path().join("\u{1b}[2J")).unwrap_err();
    assert!(!error.to_string().contains('\u{1b}'));
    Ok(())
}

fn an_unreadable_file_is_named_with_the_cause(ctx: &Context) -> Outcome {
    const NOBODY: libc::uid_t = 65_534;
    let (_folder, path) = file_of(b"text")?;
    fs::set_permissions(&path, Permissions::from_mode(0o000))?;
    // SAFETY: these calls take no memory. Root can read anything, so it stands down for the load.
    let outcome = unsafe {
        let user = libc::geteuid();
        assert!(user != 0 || libc::seteuid(NOBODY) == 0);
        let outcome = DeviceBuffer::from_file(ctx, &path);
        assert_eq!(libc::seteuid(user), 0);
        outcome
    };
    assert_refused(outcome, ErrorKind::Io, &["data.bin", "Permission denied"]);
    Ok(())
}

fn a_file_that_changes_size_while_it_is_read_is_an_error(ctx: &Context) -> Outcome {
    // With one thread, the first report of progress comes before the rest has been read.
    ctx.set_staging_threads(1);
    let len = 2 * MIB as u64;
    for (direct, new_len, how) in
        [(false, len - 1, "shrank"), (true, 10, "shrank"), (false, len + 1, "grew")]
    {
        let (_folder, path) = file_of(&noise::<u8>(len as usize, 3))?;
        let file = File::options().write(true).open(&path)?;
        let resize = |_, _| file.set_len(new_len).unwrap();
        let outcome = FileLoader::new(ctx).direct_io(direct).on_progress(resize).load(&path);
        assert_refused(outcome, ErrorKind::Io, &["data.bin", how]);
        assert_eq!(ctx.stats().live_bytes, 0);
    }
    Ok(())
}

fn a_file_larger_than_the_limit_is_out_of_memory(ctx: &Context) -> Outcome {
    let (_folder, path) = file_of(&vec![1; 2 * MIB])?;
    ctx.set_memory_limit(MIB);
    assert_refused(
        DeviceBuffer::from_file(ctx, path),
        ErrorKind::OutOfMemory,
        &["data.bin", "2097152"],
    );
    Ok(())
}

fn progress_rises_to_the_total(ctx: &Context) -> Outcome {
    ctx.set_staging_threads(1);
    let len = MIB + scaled(4 * MIB) + 1;
    let (_folder, path) = file_of(&noise::<u8>(len, 4))?;
    let (mut reports, caller) = (Vec::new(), thread::current().id());
    let report = |done, total| {
        assert_eq!((total, thread::current().id()), (Some(len as u64), caller));
        reports.push(done);
    };
    FileLoader::new(ctx).on_progress(report).load(path)?;
    assert!(reports.len() > 2 && reports.is_sorted(), "{reports:?}");
    assert_eq!(reports.last(), Some(&(len as u64)));
    Ok(())
}

fn part_of_a_file_loads_into_every_kind(ctx: &Context) -> Outcome {
    let (data, kernels) = (noise::<u8>(400_000, 5), Kernels::load(ctx)?);
    let ((_folder, path), slow) = (file_of(&data)?, ctx.create_stream()?);
    for (kind, direct) in Kind::ALL.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let mut loader = FileLoader::new(ctx).direct_io(direct);
        let (mut target, mut expected) = (kind.zeros::<u8>(&slow, 300_000)?, vec![9; 300_000]);
        kernels.delay(&slow)?;
        slow.fill(&mut target.all_mut(), 9)?;
        for (offset, at, len) in [(4097, 3, 290_000), (399_999, 0, 1), (400_000, 7, 0)] {
            loader.load_into(&path, offset as u64, &mut target.view_mut(at..at + len))?;
            expected[at..at + len].copy_from_slice(&data[offset..offset + len]);
        }
        for offset in [100_001, u64::MAX] {
            let outcome = loader.load_into(&path, offset, &mut target.all_mut());
            assert_refused(outcome, ErrorKind::InvalidArgument, &["data.bin", "400000"]);
        }
        assert_same(&target.read()?, &expected, format_args!("{kind:?}, direct: {direct}"));
    }
    Ok(())
}

fn any_ranges_of_any_files_load(ctx: &Context) -> Outcome {
    const LEN: usize = 600_000;
    let contents = [noise::<u8>(LEN, 6), noise::<u8>(LEN, 7)];
    let files = [file_of(&contents[0])?, file_of(&contents[1])?];
    let range = (0..2_usize, proptest::option::weighted(0.3, 0..LEN), 0..LEN / 2, 0..18);
    let case = (proptest::collection::vec(range, 0..30), proptest::bool::ANY);
    for_all(40, case, |(wanted, direct)| {
        let (mut ranges, mut expected, mut end) = (Vec::new(), Vec::new(), 0);
        for (file, start, len, shift) in wanted {
            // Most follow the one before, as tensors do.
            let start = start.unwrap_or(end);
            end = LEN.min(start + (len >> shift));
            ranges.push(FileRange::new(&files[file].1, start as u64..end as u64));
            expected.push(&contents[file][start..end]);
        }
        let buffers = FileLoader::new(ctx).direct_io(direct).load_ranges(&ranges)?;
        assert_eq!(buffers.len(), ranges.len());
        for ((buffer, expected), range) in buffers.into_iter().zip(expected).zip(&ranges) {
            assert_same(&buffer.to_vec()?, expected, format_args!("{range:?}"));
        }
        Ok(())
    });
    assert_eq!(ctx.stats().live_bytes, 0);
    Ok(())
}

fn more_files_than_are_open_at_once_load(ctx: &Context) -> Outcome {
    let (folder, mut ranges) = (tempdir()?, Vec::new());
    for index in 0..150_u8 {
        let path = folder.path().join(index.to_string());
        fs::write(&path, [0, index, !index])?;
        ranges.push(FileRange::new(path, 1..3));
    }
    let buffers = FileLoader::new(ctx).load_ranges(&ranges)?;
    let loaded: Vec<_> = buffers.iter().map(DeviceBuffer::to_vec).collect::<Result<_, _>>()?;
    assert_eq!(loaded, (0..150_u8).map(|index| [index, !index]).collect::<Vec<_>>());
    Ok(())
}

#[expect(clippy::reversed_empty_ranges, reason = "that is the mistake under test")]
fn a_range_outside_its_file_is_refused_before_anything_is_allocated(ctx: &Context) -> Outcome {
    let (_folder, path) = file_of(&[1; 100])?;
    for range in [0..101, 101..101, 9..8, 0..u64::MAX] {
        let ranges = [FileRange::new(&path, 0..100), FileRange::new(&path, range)];
        let outcome = FileLoader::new(ctx).load_ranges(&ranges);
        assert_refused(outcome, ErrorKind::InvalidArgument, &["data.bin", "100 bytes"]);
    }
    assert_eq!(ctx.stats().peak_bytes, 0);
    Ok(())
}

fn loaded_bytes_cast_to_their_type(ctx: &Context) -> Outcome {
    let values = [1.5_f32, -2.0, 0.25];
    let (_folder, path) = file_of(bytemuck::cast_slice(&values))?;
    let bytes = DeviceBuffer::from_file(ctx, path)?;
    assert_eq!(bytes.view(4..).cast::<f32>()?.to_vec()?, values[1..]);
    assert_refused(bytes.view(..).cast::<f64>(), ErrorKind::InvalidArgument, &["12", "f64"]);
    assert_refused(bytes.view(1..5).cast::<f32>(), ErrorKind::InvalidArgument, &["f32"]);
    assert_eq!(bytes.cast::<f32>()?.to_vec()?, values);
    Ok(())
}

fn every_kind_saves_after_its_pending_writes(ctx: &Context) -> Outcome {
    let (kernels, slow, (_folder, path)) =
        (Kernels::load(ctx)?, ctx.create_stream()?, file_of(b"old")?);
    for (kind, len) in Kind::ALL.into_iter().map(|kind| (kind, 200_001)).chain([(Kind::Device, 0)])
    {
        let mut expected = noise::<u8>(len, 8);
        let mut memory = kind.holding(&slow, &expected)?;
        kernels.delay(&slow)?;
        slow.fill(&mut memory.view_mut(len / 2..len), kind as u8)?;
        expected[len / 2..].fill(kind as u8);
        ctx.stream().save(&memory.all(), &path)?;
        assert_same(&fs::read(&path)?, &expected, format_args!("{kind:?}"));
    }
    Ok(())
}

fn a_save_replaces_the_file_behind_a_symlink_and_keeps_its_mode(ctx: &Context) -> Outcome {
    let (folder, path) = file_of(b"the old, longer contents")?;
    let link = folder.path().join("link");
    symlink("data.bin", &link)?;
    fs::set_permissions(&path, Permissions::from_mode(0o640))?;
    ctx.stream().save(&DeviceBuffer::from_slice(ctx, b"new")?, &link)?;
    assert_eq!(
        (fs::read(&path)?, fs::metadata(&path)?.permissions().mode() & 0o777),
        (b"new".to_vec(), 0o640)
    );
    assert!(link.is_symlink());
    assert_eq!(fs::read_dir(&folder)?.count(), 2);
    Ok(())
}

fn a_failed_save_leaves_nothing_behind(ctx: &Context) -> Outcome {
    let ((folder, path), buffer) = (file_of(b"old")?, DeviceBuffer::from_slice(ctx, b"new")?);
    for wrong in [folder.path().join("no/such"), folder.path().to_owned(), fifo_in(folder.path())?]
    {
        assert_refused(
            ctx.stream().save(&buffer, &wrong),
            ErrorKind::Io,
            &[wrong.to_str().unwrap()],
        );
    }
    testing::fail(ctx, Some(Call::Enqueue), 0, 1);
    assert_refused(ctx.stream().save(&buffer, &path), ErrorKind::Driver, &["injected"]);
    assert_eq!((fs::read(&path)?, fs::read_dir(&folder)?.count()), (b"old".to_vec(), 2));
    Ok(())
}
