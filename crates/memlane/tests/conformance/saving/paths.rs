//! What a path can be.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use super::*;

tests![
    any_path_fares_as_in_a_plain_write.on(&[Cpu]),
    a_device_or_a_socket_is_refused_and_stays.on(&[Cpu]),
    a_file_in_a_read_only_folder_is_written_but_a_new_one_is_refused.on(&[Cpu]),
    a_program_that_is_running_is_replaced.on(&[Cpu]),
    the_longest_path_is_written.on(&[Cpu]),
    a_relative_path_works_where_its_absolute_form_would_not.on(&[Cpu]).isolated(),
    a_relative_path_holds_when_the_working_directory_changes.on(&[Cpu]).isolated(),
    a_descriptor_that_appends_is_added_to.on(&[Cpu]),
    any_other_descriptor_sees_the_new_contents.on(&[Cpu]),
    the_standard_output_keeps_what_is_printed_before_and_after.on(&[Cpu]),
];

fn any_path_fares_as_in_a_plain_write(ctx: &Context) -> Outcome {
    let links = [
        ("dangling", "made"),
        ("chain", "inner/up"),
        ("inner/up", "../dangling"),
        ("astray", "no/such"),
        ("loop", "loop"),
        ("slashed", "made/"),
        ("deep", "inner/most"),
    ];
    let furnish = || -> Outcome<TempDir> {
        let (folder, _) = old_file(0o600)?;
        fs::create_dir_all(folder.path().join("inner/most"))?;
        links.iter().try_for_each(|(link, target)| symlink(target, folder.path().join(link)))?;
        Ok(folder)
    };
    let state = |folder: &Path| -> Outcome<_> {
        let describe = |name: String| {
            let path = folder.join(&name);
            (name, path.is_symlink(), fs::read(path).ok())
        };
        let top: Vec<_> = names_in(folder)?.into_iter().map(describe).collect();
        Ok((top, names_in(folder.join("inner"))?))
    };
    let (longest, too_long) = ("n".repeat(255), "n".repeat(256));
    let plain = ["new/", "new/.", "data.bin/", "data.bin/.", "inner", "inner/..", "deep/../new"];
    let odd = [&longest, &too_long, "nul\0", "line\nbreak", "fd"];
    for name in links.map(|(link, _)| link).into_iter().chain(plain).chain(odd) {
        for save in SAVERS {
            let (ours, theirs) = (furnish()?, furnish()?);
            let outcome = save(ctx, b"new", &ours.path().join(name));
            let expected = fs::write(theirs.path().join(name), b"new");
            assert_eq!(outcome.is_ok(), expected.is_ok(), "{name:?}: {outcome:?}");
            assert_eq!(state(ours.path())?, state(theirs.path())?, "{name:?}");
        }
    }
    assert_refused(save(ctx, b"new", Path::new("")), ErrorKind::Io, &["No such file"]);
    Ok(())
}

fn a_device_or_a_socket_is_refused_and_stays(ctx: &Context) -> Outcome {
    let (folder, (_reader, writer)) = (tempdir()?, io::pipe()?);
    let [socket, null] = ["socket", "null"].map(|name| folder.path().join(name));
    let _listener = UnixListener::bind(&socket)?;
    symlink("/dev/null", &null)?;
    for path in [&socket, &null, &descriptor(&writer)] {
        for save in SAVERS {
            assert_refused(save(ctx, b"new", path), ErrorKind::Io, &["not a regular file"]);
        }
    }
    assert!(fs::metadata(socket)?.file_type().is_socket() && null.is_symlink());
    Ok(())
}

fn a_file_in_a_read_only_folder_is_written_but_a_new_one_is_refused(ctx: &Context) -> Outcome {
    for save in SAVERS {
        let (folder, path) = old_file(0o666)?;
        chmod(folder.path(), 0o555)?;
        let new = folder.path().join("new");
        let [replaced, made] = unprivileged(|| [&path, &new].map(|it| save(ctx, b"new", it)));
        chmod(folder.path(), 0o755)?;
        replaced?;
        assert_refused(made, ErrorKind::Io, &["Permission denied"]);
        assert_eq!((fs::read(&path)?, names_in(&folder)?.len()), (b"new".to_vec(), 1));
    }
    Ok(())
}

/// A folder in `top` whose path has `len` bytes.
fn deep_folder(top: &Path, len: usize) -> Outcome<PathBuf> {
    let mut path = top.to_owned();
    while path.as_os_str().len() + 200 < len {
        path.push("d".repeat(100));
    }
    path.push("d".repeat(len - path.as_os_str().len() - 1));
    fs::create_dir_all(&path)?;
    Ok(path)
}

/// A plain write is refused, but a rename does the program no harm.
fn a_program_that_is_running_is_replaced(ctx: &Context) -> Outcome {
    // The folder for temporary files may forbid running programs.
    let folder =
        tempfile::tempdir_in(env::current_exe()?.with_file_name("")).or_else(|_| tempdir())?;
    let path = folder.path().join("cat");
    fs::copy("/bin/cat", &path)?;
    let mut program = Command::new(&path).stdin(Stdio::piped()).spawn()?;
    save(ctx, b"new", &path)?;
    assert!(program.wait()?.success());
    assert_eq!(fs::read(&path)?, b"new");
    Ok(())
}

fn the_longest_path_is_written(ctx: &Context) -> Outcome {
    let top = tempdir()?;
    let folder = deep_folder(top.path(), libc::PATH_MAX as usize - 3)?;
    for data in [OLD, b"new"] {
        save(ctx, data, &folder.join("x"))?;
        assert_eq!((fs::read(folder.join("x"))?, names_in(&folder)?.len()), (data.to_vec(), 1));
    }
    Ok(())
}

fn a_relative_path_works_where_its_absolute_form_would_not(ctx: &Context) -> Outcome {
    let (top, name) = (tempdir()?, "n".repeat(200));
    env::set_current_dir(deep_folder(top.path(), 4000)?)?;
    for data in [OLD, b"new"] {
        save(ctx, data, Path::new(&name))?;
        assert_eq!(fs::read(&name)?, data);
    }
    Ok(())
}

fn a_relative_path_holds_when_the_working_directory_changes(ctx: &Context) -> Outcome {
    let (first, second) = (tempdir()?, tempdir()?);
    env::set_current_dir(&first)?;
    Pipeline::new(ctx).run(ChunkSource::slice(b"new"), ChunkSink::file("out"), |_, chunk| {
        env::set_current_dir(&second).map(|()| chunk).map_err(memlane::Error::from)
    })?;
    assert_eq!((names_in(&first)?, names_in(&second)?), (vec!["out".to_owned()], vec![]));
    Ok(())
}

fn a_descriptor_that_appends_is_added_to(ctx: &Context) -> Outcome {
    let (folder, path) = old_file(0o600)?;
    let mut log = File::options().append(true).open(&path)?;
    SAVERS[0](ctx, b" one", &descriptor(&log))?;
    SAVERS[1](ctx, b" two", Path::new(&format!("/dev/fd/{}", log.as_raw_fd())))?;
    log.write_all(b" three")?;
    assert_eq!(fs::read(&path)?, [OLD, b" one two three"].concat());
    assert_eq!(names_in(&folder)?, ["data.bin"]);
    Ok(())
}

fn any_other_descriptor_sees_the_new_contents(ctx: &Context) -> Outcome {
    for (save, is_deleted) in SAVERS.into_iter().zip([false, true]) {
        let (folder, path) = old_file(0o600)?;
        let file = File::options().read(true).write(true).open(&path)?;
        if is_deleted {
            fs::remove_file(&path)?;
        }
        save(ctx, b"new", &descriptor(&file))?;
        assert_eq!(io::read_to_string(&file)?, "new");
        assert_eq!(names_in(&folder)?.len(), usize::from(!is_deleted));
    }
    Ok(())
}

fn the_standard_output_keeps_what_is_printed_before_and_after(ctx: &Context) -> Outcome {
    if is_child() {
        print!("before ");
        SAVERS.iter().try_for_each(|save| save(ctx, b"saved ", Path::new("/dev/stdout")))?;
        println!("after");
        return Ok(());
    }
    for appends in [true, false] {
        let (_folder, path) = old_file(0o600)?;
        let log = File::options().write(true).append(appends).truncate(!appends).open(&path)?;
        assert!(rerun().stdout(log).status()?.success());
        let earlier = if appends { OLD } else { b"" };
        assert_eq!(fs::read(&path)?, [earlier, b"before saved saved after\n"].concat());
    }
    Ok(())
}
