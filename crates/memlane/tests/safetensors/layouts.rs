//! Files, indexes and folders.

use memlane::ErrorKind::{InvalidData, Io};

use crate::fixture::{FILE, Folder, INDEX, assert_fails, index, letters, loaded};

const FIRST: &str = "model-00001-of-00002.safetensors";
const SECOND: &str = "model-00002-of-00002.safetensors";

fn sharded() -> Folder {
    let folder = Folder::new();
    folder.write(FIRST, letters(&["b", "a"]));
    folder.write(SECOND, letters(&["c"]));
    folder.write(INDEX, index(&[("a", FIRST), ("b", FIRST), ("c", SECOND)]));
    folder
}

#[test]
fn shards_load_from_their_index_or_their_folder() {
    let folder = sharded();
    folder.write("consolidated.safetensors", letters(&["x"]));
    assert_eq!(loaded(folder.path()), b"bac");
    assert_eq!(loaded(&folder.path().join(INDEX)), b"bac");
    assert_eq!(loaded(&folder.path().join(SECOND)), b"c");
}

#[test]
fn an_index_saved_by_a_windows_editor_loads() {
    let folder = sharded();
    let text = format!("\u{feff}{{\r\n\t\"weight_map\": {{\"c\": \"./{SECOND}\"}}\r\n}}\r\n");
    assert_eq!(loaded(&folder.write("INDEX.JSON", text)), b"c");
}

#[test]
fn the_index_decides_which_shard_a_tensor_comes_from() {
    let folder = sharded();
    folder.write(SECOND, letters(&["c", "a", "unlisted"]));
    assert_eq!(loaded(folder.path()), b"bac");
}

#[cfg(unix)]
#[test]
fn a_snapshot_of_links_into_a_download_cache_loads() {
    let (blobs, cache) = (sharded(), Folder::new());
    let snapshot = cache.path().join("snapshots/main");
    std::fs::create_dir_all(&snapshot).unwrap();
    for (number, name) in [FIRST, SECOND, INDEX].into_iter().enumerate() {
        cache.write(format!("blobs/{number}"), std::fs::read(blobs.path().join(name)).unwrap());
        std::os::unix::fs::symlink(format!("../../blobs/{number}"), snapshot.join(name)).unwrap();
    }
    assert_eq!(loaded(&snapshot), b"bac");
    assert_eq!(loaded(&snapshot.join(INDEX)), b"bac");
    assert_fails(cache.path(), InvalidData, &["snapshots"]);

    std::fs::remove_file(cache.path().join("blobs/1")).unwrap();
    assert_fails(&snapshot, Io, &[SECOND]);
}

#[test]
fn a_missing_shard_is_named_with_or_without_an_index() {
    for missing in [FIRST, SECOND] {
        let folder = sharded();
        std::fs::remove_file(folder.path().join(missing)).unwrap();
        assert_fails(folder.path(), Io, &[missing]);
        std::fs::remove_file(folder.path().join(INDEX)).unwrap();
        assert_fails(folder.path(), Io, &[missing]);
    }
}

#[test]
fn a_tensor_that_its_shard_lacks_is_named() {
    let folder = sharded();
    folder.write(FIRST, letters(&["b"]));
    assert_fails(folder.path(), InvalidData, &[FIRST, r#""a""#]);
}

#[test]
fn a_numbered_set_needs_no_index_but_may_not_repeat_a_tensor() {
    let folder = sharded();
    std::fs::remove_file(folder.path().join(INDEX)).unwrap();
    assert_eq!(loaded(folder.path()), b"bac");
    folder.write(SECOND, letters(&["a"]));
    assert_fails(folder.path(), InvalidData, &[FIRST, SECOND, r#""a""#]);
}

#[test]
fn a_folder_gives_its_only_file_or_the_usual_one_and_otherwise_asks() {
    let folder = Folder::new();
    folder.write("config.json", "{}");
    folder.write("._adapter.safetensors", "left by macOS");
    assert_fails(folder.path(), InvalidData, &["no .safetensors", folder.path().to_str().unwrap()]);
    folder.write("adapter.safetensors", letters(&["a"]));
    assert_eq!(loaded(folder.path()), b"a");
    folder.write("base.safetensors", letters(&["b"]));
    assert_fails(folder.path(), InvalidData, &["adapter.safetensors", "base.safetensors"]);
    folder.write(FILE, letters(&["m"]));
    assert_eq!(loaded(folder.path()), b"m");
}

#[cfg(target_os = "linux")]
#[test]
fn a_path_may_have_spaces_and_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;
    let folder = Folder::new();
    let path = folder
        .write(std::ffi::OsStr::from_bytes(b"my \xff/caf\xe9 1.safetensors"), letters(&["a"]));
    assert_eq!(loaded(&path), b"a");
    assert_eq!(loaded(path.parent().unwrap()), b"a");
}

#[test]
fn more_shards_load_than_a_process_may_usually_keep_open() {
    let folder = Folder::new();
    for shard in 1..=1100 {
        folder
            .write(format!("m-{shard:05}-of-01100.safetensors"), letters(&[&format!("x{shard}")]));
    }
    assert_eq!(loaded(folder.path()), [b'x'; 1100]);
}
