//! Damaged files, and other things under a checkpoint's name.

use memlane::ErrorKind;

use crate::fixture::{FILE, Folder, INDEX, assert_fails, assert_refused, framed, index, letters};

fn entry(name: &str, shape: &str, start: u64, end: u64) -> String {
    format!(r#""{name}":{{"dtype":"U8","shape":{shape},"data_offsets":[{start},{end}]}}"#)
}

fn file(entries: &[String], data_bytes: usize) -> Vec<u8> {
    framed(&format!("{{{}}}", entries.join(",")), &vec![0; data_bytes])
}

#[test]
fn what_a_failed_download_leaves_is_called_by_its_name() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90868376\n";
    for name in [FILE, INDEX] {
        assert_refused(name, pointer, &["Git LFS pointer"]);
        assert_refused(name, pointer.replace('\n', "\r\n"), &["Git LFS pointer"]);
        assert_refused(name, "<!DOCTYPE html>\n<title>404</title>", &["HTML"]);
        assert_refused(name, "\u{feff}\r\n  <HTML><body>Sign in", &["HTML"]);
        assert_refused(name, "<?xml version='1.0'?><Error>AccessDenied</Error>", &["XML"]);
        assert_refused(name, "", &["cut off"]);
    }
    assert_refused(FILE, "Entry not found\n", &["text", "Entry not found"]);
    assert_refused(FILE, [0; 4096], &["cut off", "zeros"]);
    assert_refused(FILE, b"PK\x03\x04\0\0\x08\x08archive/data.pkl", &["PyTorch"]);
    assert_refused(FILE, b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", &["pickle", "convert"]);
    assert_refused(FILE, b"\x80\x04\x95\x02\0\0\0\0\0\0\0N.", &["pickle", "convert"]);
    assert_refused(FILE, b"\x89HDF\r\n\x1a\n\0\0", &["HDF5"]);
    assert_refused(FILE, b"\x1f\x8b\x08\0\0\0\0\0\0\x03", &["compressed"]);
    assert_refused(
        FILE,
        [&b"model.safetensors"[..], &[0; 240], b"ustar"].concat(),
        &["tar archive"],
    );
    assert_refused(FILE, r#"{"error": "Invalid token"}"#, &["text", "Invalid token"]);
    assert_refused(INDEX, r#"{"error": "Invalid token"}"#, &["no weight_map"]);
    assert_refused(INDEX, b"\xff\xfe{\0}\0", &["UTF-8"]);
}

#[test]
fn a_download_cut_off_at_any_byte_is_called_that() {
    let whole = letters(&["a", "b"]);
    (0..whole.len()).for_each(|len| assert_refused(FILE, &whole[..len], &["cut off"]));
    let whole = index(&[("a", FILE)]);
    (0..whole.len()).for_each(|len| assert_refused(INDEX, &whole[..len], &["cut off"]));
}

#[test]
fn a_header_whose_length_looks_like_markup_is_not_mistaken_for_it() {
    let folder = Folder::new();
    let header = format!("{{{:1$}}}", "", usize::from(b'<') - 2);
    assert!(
        memlane::safetensors::Checkpoint::open(folder.write(FILE, framed(&header, &[]))).is_ok()
    );
}

#[test]
fn offsets_must_cover_the_data_exactly_once() {
    let a = || entry("a", "[4]", 0, 4);
    assert_refused(FILE, file(&[a(), entry("b", "[4]", 2, 6)], 6), &["overlap", "\"a\"", "\"b\""]);
    assert_refused(FILE, file(&[a(), entry("b", "[4]", 0, 4)], 4), &["overlap"]);
    assert_refused(FILE, file(&[a(), entry("b", "[4]", 6, 10)], 10), &["2 bytes unused"]);
    assert_refused(FILE, file(&[a(), entry("a", "[4]", 4, 8)], 8), &["twice"]);
    assert_refused(FILE, file(&[a()], 3), &["pass that end"]);
    assert_refused(FILE, file(&[a()], 5), &["follow the last tensor"]);
    assert_refused(FILE, file(&[entry("a", "[1]", u64::MAX - 1, u64::MAX)], 1), &["offsets"]);
}

#[test]
fn an_entry_must_agree_with_itself() {
    assert_refused(FILE, file(&[entry("a", "[5]", 0, 4)], 4), &["\"a\"", "takes 5 bytes"]);
    assert_refused(FILE, file(&[entry("a", "[4]", 4, 0)], 4), &["4 to 0"]);
    assert_refused(FILE, file(&[entry("a", "[4294967296,4294967296]", 0, 0)], 0), &["overflows"]);
    assert_refused(FILE, file(&[entry("a", "[-1]", 0, 0)], 0), &["\"a\"", "-1"]);
    assert_refused(
        FILE,
        file(&[entry("a", "[3]", 0, 1).replace("U8", "F4")], 1),
        &["whole number"],
    );
    assert_refused(FILE, file(&[entry("a", "[1]", 0, 1).replace("U8", "Q9")], 1), &["Q9"]);
    assert_refused(FILE, framed(r#"{"__metadata__":{"step":7}}"#, &[]), &["__metadata__", "step"]);
    assert_refused(FILE, framed("[]", &[]), &["JSON"]);
}

#[test]
fn a_header_with_no_spaces_is_held_to_the_same_rules() {
    let (good, folder) = (entry("a", "[1,4]", 0, 4), Folder::new());
    let open = |entry: &str| {
        let opened =
            memlane::checkpoint::Checkpoint::open(folder.write(FILE, file(&[entry.into()], 4)));
        opened.map(|it| {
            it.tensors().iter().map(|it| (it.name().to_owned(), it.bytes())).collect::<Vec<_>>()
        })
    };
    for (from, to) in [("\"a\"", r#""\u0061""#), (":", " : "), ("{", r#"{"extra":[],"#), ("a", "a")]
    {
        assert_eq!(open(&good.replace(from, to)).unwrap(), [("a".to_owned(), 4)], "{to}");
    }
    for (from, to) in [
        ("[1,4]", "[01,4]"),
        ("[1,4]", "[+1,4]"),
        ("[1,4]", "[1,4,]"),
        ("[1,4]", "[,1,4]"),
        ("[1,4]", "[1,4.0]"),
        ("[0,4]", "[0,4,4]"),
        ("\"a\"", "\"a\n\""),
        ("\"dtype\":\"U8\"", "\"shape\":[1]"),
        ("]}", "]},"),
        ("]}", "]}}{"),
    ] {
        assert_eq!(
            open(&good.replace(from, to)).unwrap_err().kind(),
            ErrorKind::InvalidData,
            "{to}"
        );
    }
    assert_refused(FILE, file(&[entry("a", "[8]", 0, 5).replace("U8", "Q4_0")], 5), &["Q4_0"]);
}

#[test]
fn a_shard_cannot_be_outside_the_folder_of_its_index() {
    let folder = Folder::new();
    let outside = folder.write(FILE, letters(&["a"]));
    let absolute = outside.to_str().unwrap();
    for name in
        [absolute, "../model.safetensors", "x/../../model.safetensors", r"..\model.safetensors"]
    {
        let path = folder.write(format!("model/{INDEX}"), index(&[("a", name)]));
        assert_fails(&path, ErrorKind::InvalidData, &[INDEX, "absolute or contain `..`"]);
    }
}

#[test]
fn an_index_must_list_tensors_once() {
    assert_refused(INDEX, index(&[]), &["no tensors"]);
    assert_refused(INDEX, r#"{"weight_map":{"a":"x"},"weight_map":{}}"#, &["two weight_map"]);
    assert_refused(INDEX, r#"{"weight_map":{"a":["x"]}}"#, &["\"a\"", "string"]);
}

#[test]
fn control_codes_from_a_file_are_spelled_out() {
    let hostile = entry(r"\u001b[2J\u009b", "[1]", 0, 1).replace("U8", r"\u001b]0;x\u0007\n");
    assert_refused(FILE, file(&[hostile], 1), &[r"\u{1b}[2J\u{9b}", r"\u{1b}]0;x"]);
    assert_refused(INDEX, index(&[("a", "x\u{1b}[2J")]), &["control code"]);
}

#[test]
fn a_missing_file_is_named_with_the_cause() {
    assert_fails(&Folder::new().path().join(FILE), ErrorKind::Io, &[FILE, "os error 2"]);
}

#[cfg(unix)]
#[test]
fn a_pipe_is_refused_without_waiting_for_a_writer() {
    let folder = Folder::new();
    let path = folder.path().join(FILE);
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    assert_fails(folder.path(), ErrorKind::InvalidData, &[FILE, "not a regular file"]);
}
