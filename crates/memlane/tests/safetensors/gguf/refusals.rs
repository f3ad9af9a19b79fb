//! Damaged files, and the limits.

use std::fs::File;

use memlane::ErrorKind::InvalidData;
use memlane::checkpoint::{Checkpoint, MetadataArray as Array, MetadataValue as Value};

use super::fixture::{Entry, F32, GGUF, Gguf, I8, Q4_K, array, typed};
use crate::fixture::{Folder, assert_fails, assert_refused};
use crate::heap;

fn good() -> Gguf {
    Gguf::new()
        .with("tokens", &Value::Array(Array::String(vec!["x".into(), "yz".into()])))
        .tensor("a", F32, &[16], &[1; 64])
        .tensor("b", Q4_K, &[256, 1], &[2; 144])
}

#[test]
fn a_download_cut_off_at_any_byte_is_called_that() {
    let whole = good().encode();
    (0..whole.len()).for_each(|len| assert_refused(GGUF, &whole[..len], &["cut off"]));
    assert_refused("model.gguf.part1of2", &whole[..whole.len() - 1], &["join the pieces"]);
}

#[test]
fn what_else_has_the_name_is_called_by_its_own() {
    assert_refused(GGUF, "version https://git-lfs.github.com/spec/v1\n", &["Git LFS pointer"]);
    assert_refused(GGUF, "<!DOCTYPE html>\n<title>404</title>", &["HTML"]);
    assert_refused(GGUF, "Entry not found", &["text, not GGUF", "Entry not found"]);
    assert_refused(GGUF, [0; 4096], &["cut off", "zeros"]);
    assert_refused(GGUF, b"tjgg\x03\0\0\0\0\x7d\0\0", &["GGML", "convert"]);
    assert_refused(GGUF, b"GGU\x01\x03\0\0\0\0\0\0\0", &["not GGUF", "magic"]);
    for (version, words) in [(1, "version 1"), (4, "version 4"), (3 << 24, "big-endian")] {
        let mut gguf = good();
        gguf.version = version;
        assert_refused(GGUF, gguf.encode(), &[words]);
    }
}

#[test]
fn a_tensor_must_agree_with_itself_and_the_file() {
    let refused = |damage: fn(&mut Entry), words: &str| {
        let mut gguf = good();
        damage(&mut gguf.tensors[1]);
        assert_refused(GGUF, gguf.encode(), &[&format!("{:?}", gguf.tensors[1].name), words]);
    };
    refused(|b| b.name = "a".into(), "twice");
    refused(|b| b.offset = 32, "overlap");
    refused(|b| b.offset = 65, "alignment");
    refused(|b| b.offset = 96, "passes that end");
    refused(|b| b.offset = u64::MAX - 31, "overflows");
    refused(|b| b.extents = vec![128, 2], "blocks of 256");
    refused(|b| b.extents = vec![1 << 32, 1 << 32], "overflows");
    refused(|b| b.extents = vec![1 << 40, 0, 1 << 40], "overflows");
    refused(|b| b.ggml_type = 31, "removed");
    refused(|b| b.ggml_type = 1000, "type 1000");
}

#[test]
fn metadata_must_be_of_its_type() {
    let refused = |key: &str, value: Vec<u8>, words: &str| {
        assert_refused(GGUF, good().with_raw(key, &value).encode(), &[key, words]);
    };
    refused("tokens", typed(0, &[0]), "twice");
    refused("flag", typed(7, &[2]), "boolean");
    refused("value", typed(13, &[0]), "number 13");
    refused("values", typed(9, &array(13, 0, &[])), "number 13");
    refused("general.alignment", typed(4, &[0; 4]), "power of two");
    refused("general.alignment", typed(4, &[3, 0, 0, 0]), "power of two");
    refused("general.alignment", typed(6, &[0; 4]), "integer");
    refused("split.count", typed(2, &[2, 0]), "split.no");
}

#[test]
fn a_length_that_is_only_claimed_costs_no_memory() {
    let folder = Folder::new();
    let values = |len: u64| {
        let arrays = [0, 8, 9, 12].map(|element| typed(9, &array(element, len, &[])));
        arrays.into_iter().chain([typed(8, &len.to_le_bytes())])
    };
    let counts = |at: usize, count: u64| {
        let mut bytes = good().encode();
        bytes[at..at + 8].copy_from_slice(&count.to_le_bytes());
        bytes
    };
    for len in [60_000, 3_000_000, 99_000_000, 1 << 32, 1 << 61, u64::MAX] {
        let files = values(len).map(|value| Gguf::new().with_raw("key", &value).encode());
        for bytes in files.chain([8, 16, 24].map(|at| counts(at, len))) {
            let path = folder.write(GGUF, bytes);
            assert!(heap::peak(|| assert_fails(&path, InvalidData, &[GGUF])) < 16 << 10);
        }
    }
}

#[test]
fn a_large_file_is_no_licence_for_a_large_header() {
    let folder = Folder::new();
    for (value, limit) in [
        (typed(8, &100_000_000_u64.to_le_bytes()), "limit of 100000000 "),
        (typed(9, &array(6, 25_000_000, &[])), "limit of 100000000 "),
        (typed(9, &array(8, 4_000_001, &[])), "limit of 4000000 "),
    ] {
        let path = folder.write(GGUF, Gguf::new().with_raw("key", &value).encode());
        File::options().write(true).open(&path).unwrap().set_len(200_000_000).unwrap();
        assert!(heap::peak(|| assert_fails(&path, InvalidData, &["key", limit])) < 512 << 10);
    }
}

#[test]
fn names_dimensions_entries_and_depth_stop_at_their_limits() {
    let assert_limit = |limit: usize, with: fn(usize) -> Gguf| {
        Checkpoint::open(Folder::new().write(GGUF, with(limit).encode())).unwrap();
        assert_refused(GGUF, with(limit + 1).encode(), &[&format!("limit of {limit} ")]);
    };
    assert_limit(1024, |len| Gguf::new().tensor(&"n".repeat(len), I8, &[1], &[0]));
    assert_limit(1024, |len| Gguf::new().with(&"n".repeat(len), &Value::U8(0)));
    assert_limit(64, |rank| Gguf::new().tensor("a", I8, &vec![1; rank], &[0]));
    assert_limit(65_536, |count| {
        (0..count).fold(Gguf::new(), |gguf, key| gguf.with(&key.to_string(), &Value::U8(0)))
    });
    assert_limit(16, |depth| {
        let nested = (1..depth).fold(Array::U8(vec![]), |inner, _| Array::Array(vec![inner]));
        Gguf::new().with("key", &Value::Array(nested))
    });
}
