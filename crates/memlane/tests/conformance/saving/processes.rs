//! Savers beside each other, and savers that are killed.

use std::env;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;

use super::*;

tests![
    processes_with_one_id_each_get_their_own_files.on(&[Cpu]).when(can_renumber),
    savers_of_one_file_leave_one_version_whole.on(&[Cpu]),
    a_lock_that_the_program_holds_does_not_stop_its_save.on(&[Cpu]),
    a_killed_sink_leaves_nothing.on(&[Cpu]).when(has_unnamed_files),
];

const FOLDER: &str = "MEMLANE_TEST_FOLDER";
const SAVER: &str = "MEMLANE_TEST_SAVER";

/// Makes this thread's next child process number 1, as a container's first is.
fn renumber() -> bool {
    // SAFETY: this call takes no memory.
    unsafe { libc::unshare(libc::CLONE_NEWPID) == 0 }
}

fn can_renumber(_: &Device) -> bool {
    on_a_thread(renumber)
}

fn processes_with_one_id_each_get_their_own_files(ctx: &Context) -> Outcome {
    let names = |saver| (0..60).map(move |file| format!("{saver}-{file}"));
    if is_child() {
        assert_eq!(std::process::id(), 1);
        let folder = PathBuf::from(env::var(FOLDER)?);
        // Twice, since a new file and a replacement are published in different ways.
        for name in names(env::var(SAVER)?).flat_map(|name| [name.clone(), name]) {
            save(ctx, name.as_bytes(), &folder.join(&name))?;
        }
        return Ok(());
    }
    let folder = tempdir()?;
    thread::scope(|scope| {
        for saver in 0..8 {
            let mut command = rerun();
            command.env(FOLDER, folder.path()).env(SAVER, saver.to_string());
            scope.spawn(move || assert!(renumber() && succeeded(&mut command).is_ok()));
        }
    });
    for name in (0..8).flat_map(|saver| names(saver.to_string())) {
        assert_eq!(fs::read_to_string(folder.path().join(&name))?, name);
    }
    assert_eq!(names_in(&folder)?.len(), 8 * 60);
    Ok(())
}

fn savers_of_one_file_leave_one_version_whole(ctx: &Context) -> Outcome {
    let versions = [1, 2, 3, 4].map(|saver| vec![saver; usize::from(saver) * 200 * KIB]);
    for round in 0..10 {
        let (_folder, name) = old_file(0o600)?;
        let file = File::open(&name)?;
        let path = if round > 0 { descriptor(&file) } else { name };
        thread::scope(|scope| {
            for data in &versions {
                scope.spawn(|| save(ctx, data, &path).unwrap());
            }
        });
        assert!(versions.contains(&fs::read(&path)?), "the file is a mix");
    }
    Ok(())
}

fn a_lock_that_the_program_holds_does_not_stop_its_save(ctx: &Context) -> Outcome {
    let (_folder, path) = old_file(0o600)?;
    let file = File::options().write(true).open(&path)?;
    // SAFETY: these calls take no memory.
    unsafe {
        assert_eq!(libc::flock(file.as_raw_fd(), libc::LOCK_EX), 0);
        assert_eq!(libc::lockf(file.as_raw_fd(), libc::F_LOCK, 0), 0);
    }
    save(ctx, b"new", &descriptor(&file))?;
    assert_eq!(fs::read(&path)?, b"new");
    Ok(())
}

fn has_unnamed_files(_: &Device) -> bool {
    File::options().write(true).custom_flags(libc::O_TMPFILE).open(env::temp_dir()).is_ok()
}

fn a_killed_sink_leaves_nothing(ctx: &Context) -> Outcome {
    if is_child() {
        let (source, mut chunks) = (ChunkSource::reader(std::io::repeat(1)), 0);
        let sink = ChunkSink::<u8>::file(env::var(SAVER)?);
        Pipeline::new(ctx).chunk_len(KIB).run(source, sink, |_, chunk| -> memlane::Result<_> {
            chunks += 1;
            // SAFETY: this call takes no memory.
            assert!(chunks < 20 || unsafe { libc::raise(libc::SIGKILL) } == 0);
            Ok(chunk)
        })?;
    }
    let (folder, old) = old_file(0o600)?;
    for path in [&old, &folder.path().join("new")] {
        assert_eq!(rerun().env(SAVER, path).status()?.signal(), Some(libc::SIGKILL));
        assert_eq!((fs::read(&old)?, names_in(&folder)?.len()), (OLD.to_vec(), 1));
    }
    Ok(())
}
