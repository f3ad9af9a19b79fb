//! How a saved checkpoint takes the place of an earlier one.

use std::fs;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use memlane::checkpoint::{Checkpoint, Writer};

use crate::fixture::{FILE, Folder, INDEX, context, index, letters, loaded};
use crate::saving::{names_in, save, save_and};

#[test]
fn a_save_leaves_nothing_of_the_old_checkpoint_and_never_reuses_a_shards_name() {
    let (folder, mut used) = (Folder::new(), Vec::new());
    folder.write("config.json", "{}");
    let many = [b'x'; 70];
    for (data, per_shard, files) in
        [(&b"abcd"[..], 2, 3), (b"efgh", 2, 3), (b"ijkl", 4, 1), (b"mnop", 2, 3), (&many, 1, 71)]
    {
        save(data, per_shard, folder.path());
        assert_eq!((&loaded(folder.path())[..], names_in(&folder).len()), (data, files + 1));
        for name in names_in(&folder).into_iter().filter(|name| name.contains("-of-")) {
            assert!(!used.contains(&name), "{name}");
            used.push(name);
        }
    }
}

#[test]
fn a_save_removes_no_file_that_is_not_its_checkpoints() {
    let folder = Folder::new();
    let others = ["base-00001-of-00001.safetensors", "model-big-00001-of-00001.safetensors"];
    others.iter().for_each(|name| drop(folder.write(name, letters(&[name]))));
    folder.write(INDEX, index(&others.map(|name| (name, name))));
    Writer::new().save(context(), folder.path().join(FILE)).unwrap();
    assert_eq!(loaded(&folder.path().join(INDEX)), b"bm");
    save(b"ab", 1, folder.path());
    assert!(others.iter().all(|name| folder.path().join(name).exists()));
}

#[test]
fn until_a_save_ends_the_old_checkpoint_loads_and_a_failure_leaves_just_that() {
    for (old_per_shard, per_shard) in [(1, 1), (100, 1), (1, 100), (100, 100)] {
        let folder = Folder::new();
        save(b"old", old_per_shard, folder.path());
        let before = names_in(&folder);
        let interrupted = std::panic::catch_unwind(|| {
            save_and(&[b'n'; 40], per_shard, folder.path(), |done, total| {
                assert_eq!(loaded(folder.path()), b"old");
                if done == total {
                    std::panic::resume_unwind(Box::new("interrupted"));
                }
            })
        });
        assert_eq!(interrupted.unwrap_err().downcast_ref(), Some(&"interrupted"));
        assert_eq!((loaded(folder.path()), names_in(&folder)), (b"old".to_vec(), before));
    }
}

#[test]
fn two_first_saves_at_once_leave_one_of_them_whole() {
    let (folder, mut rival) = (Folder::new(), Some(b"xyz"));
    let mut race = |_, _| rival.take().into_iter().for_each(|data| save(data, 1, folder.path()));
    save_and(b"abc", 1, folder.path(), &mut race).unwrap();
    assert_eq!((loaded(folder.path()), names_in(&folder).len()), (b"abc".to_vec(), 4));
}

#[test]
fn a_reader_beside_two_writers_never_gets_a_mixture() {
    let (folder, is_over) = (Folder::new(), AtomicBool::new(false));
    save(&[0; 6], 2, folder.path());
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let Ok(all) = Checkpoint::open(folder.path()).and_then(|it| it.load(context()))
                else {
                    continue;
                };
                let bytes: Vec<_> =
                    all.iter().flat_map(|it| it.as_bytes().to_vec().unwrap()).collect();
                assert_eq!(bytes, [bytes[0]; 6]);
            }
        });
        let path = folder.path();
        let writers = [1, 101].map(|first| {
            scope.spawn(move || (first..first + 10).for_each(|byte| save(&[byte; 6], 2, path)))
        });
        let outcomes = writers.map(|writer| writer.join());
        is_over.store(true, Relaxed);
        assert!(outcomes.iter().all(|outcome| outcome.is_ok()) && reader.join().is_ok());
    });
    assert!([vec![10; 6], vec![110; 6]].contains(&loaded(folder.path())));
}

#[test]
fn two_writers_of_different_forms_do_not_remove_each_others_work() {
    let folder = Folder::new();
    let (path, start) = (folder.path(), &Barrier::new(2));
    for round in 0..20 {
        thread::scope(|scope| {
            for per_shard in [1, 2] {
                let mut is_first = true;
                let meet = move |done, total| {
                    if done == total && std::mem::take(&mut is_first) {
                        start.wait();
                    }
                };
                scope.spawn(move || save_and(&[round; 2], per_shard, path, meet).unwrap());
            }
        });
        assert_eq!(loaded(path), [round; 2]);
    }
}

#[test]
fn a_hard_link_keeps_the_old_checkpoint() {
    let folder = Folder::new();
    let (path, link) = (folder.write(FILE, letters(&["o"])), folder.path().join("backup"));
    fs::hard_link(&path, &link).unwrap();
    save(b"n", 1, &path);
    assert_eq!([loaded(&path), loaded(&link)], [b"n", b"o"]);
}

#[cfg(unix)]
#[test]
fn an_index_that_is_a_link_to_another_folder_is_refused() {
    let (original, links) = (Folder::new(), Folder::new());
    save(b"old", 1, original.path());
    for name in names_in(&original) {
        std::os::unix::fs::symlink(original.path().join(&name), links.path().join(&name)).unwrap();
    }
    let error = save_and(b"new", 1, links.path(), |_, _| {}).unwrap_err();
    assert!(
        error.kind() == memlane::ErrorKind::Io && error.to_string().contains("symbolic link"),
        "{error}"
    );
    assert_eq!([loaded(original.path()), loaded(links.path())], [b"old"; 2]);
    assert_eq!(names_in(&links), names_in(&original));
}

#[cfg(unix)]
#[test]
fn a_single_file_that_is_a_link_to_the_only_shard_is_replaced_in_either_form() {
    for per_shard in [1, 100] {
        let folder = Folder::new();
        save(b"old", 100, &folder.path().join(INDEX));
        let shard = "model-00001-of-00001.safetensors";
        std::os::unix::fs::symlink(shard, folder.path().join(FILE)).unwrap();
        save(b"new", per_shard, folder.path());
        assert_eq!(loaded(folder.path()), b"new");
    }
}

#[test]
fn shards_that_other_tools_named_after_the_index_are_removed() {
    for (index_name, shard, start) in [
        (INDEX, "model.safetensors-00001-of-00001.safetensors", "model-"),
        (
            "model.safetensors.index.fp16.json",
            "model.fp16-00001-of-00001.safetensors",
            "model.fp16-",
        ),
    ] {
        let folder = Folder::new();
        folder.write(shard, letters(&["o"]));
        let path = folder.write(index_name, index(&[("o", shard)]));
        save(b"n", 1, &path);
        let names = names_in(&folder);
        assert_eq!((loaded(&path), names.len()), (b"n".to_vec(), 2), "{names:?}");
        assert!(names[0].starts_with(start) && names[0] != shard, "{names:?}");
    }
}

#[cfg(unix)]
#[test]
fn new_files_get_the_mode_of_the_checkpoint_that_they_replace() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    // No umask gives a new file this mode.
    let private = fs::Permissions::from_mode(0o740);
    fs::set_permissions(folder.write(FILE, letters(&["o"])), private).unwrap();
    for per_shard in [1, 1, 100] {
        save(b"new", per_shard, folder.path());
        for name in names_in(&folder) {
            let mode = fs::metadata(folder.path().join(&name)).unwrap().permissions().mode();
            assert_eq!(mode & 0o777, 0o740, "{name}");
        }
    }
    // Protected shards stay. Their heirs are as private, but can be replaced in their turn.
    save(b"ab", 1, folder.path());
    for name in names_in(&folder).iter().filter(|&name| name != INDEX) {
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o500)).unwrap();
    }
    save(b"cd", 1, folder.path());
    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    let mode = fs::metadata(checkpoint.tensors()[0].path()).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
}

#[cfg(target_os = "linux")]
#[test]
fn two_saves_at_once_leave_no_shard_that_the_index_does_not_list() {
    let folder = Folder::new();
    let (path, start) = (folder.path(), &Barrier::new(2));
    for round in 0..40 {
        // Some are the first at their place.
        if round % 2 == 0 {
            names_in(&folder).iter().for_each(|name| fs::remove_file(path.join(name)).unwrap());
        }
        // A save that meets a rival starts again, and reports again.
        let mut is_first = true;
        let meet = move |_, _| _ = std::mem::take(&mut is_first).then(|| start.wait());
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(move || save_and(&[round], 1, &path.join(INDEX), meet).unwrap());
            }
        });
        assert_eq!((loaded(path), names_in(&folder).len()), (vec![round], 2));
    }
}
