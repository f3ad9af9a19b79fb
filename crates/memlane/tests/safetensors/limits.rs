//! The stated limits: input at one is taken, and input past it is refused in bounded memory.

use std::fs::File;

use memlane::ErrorKind::InvalidData;
use memlane::safetensors::Checkpoint;

use crate::fixture::{FILE, Folder, INDEX, assert_fails, assert_refused, encode, framed, letters};
use crate::heap;

fn object(entries: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
}

#[track_caller]
fn assert_limit(limit: usize, file_with: impl Fn(usize) -> Vec<u8>) {
    let folder = Folder::new();
    Checkpoint::open(folder.write(FILE, file_with(limit))).unwrap();
    assert_refused(FILE, file_with(limit + 1), &[&format!("limit of {limit} ")]);
}

#[test]
fn a_header_or_an_index_over_100_mb_is_refused_unread() {
    let folder = Folder::new();
    for name in [FILE, INDEX] {
        let path = folder.write(name, 100_000_001_u64.to_le_bytes());
        File::options().write(true).open(&path).unwrap().set_len(100_000_009).unwrap();
        let peak = heap::peak(|| assert_fails(&path, InvalidData, &[name, "limit of 100000000"]));
        assert!(peak < 16 << 10, "{name} took {peak} bytes");
    }
}

#[test]
fn a_header_that_claims_more_than_the_file_has_is_refused_unread() {
    let folder = Folder::new();
    let path = folder.write(FILE, 100_000_000_u64.to_le_bytes());
    assert!(heap::peak(|| assert_fails(&path, InvalidData, &["cut off"])) < 16 << 10);
}

#[test]
fn a_huge_or_deep_entry_costs_a_small_multiple_of_its_text() {
    let folder = Folder::new();
    for shape in ["1,".repeat(1 << 19) + "1", "[".repeat(1 << 19) + &"]".repeat(1 << 19)] {
        let path = folder.write(FILE, framed(&format!(r#"{{"a":{{"shape":[{shape}]}}}}"#), &[]));
        let peak = heap::peak(|| assert_fails(&path, InvalidData, &["limit of 4096"]));
        // The parser keeps a growing stack of open brackets. A tree would take 16 times the text.
        assert!(peak < 4 * shape.len(), "{peak} bytes for {}", shape.len());
    }
}

#[test]
fn names_dimensions_and_metadata_stop_at_their_limits() {
    assert_limit(1024, |len| letters(&[&"n".repeat(len)]));
    assert_limit(64, |rank| encode(&[("a", "U8", &vec![1; rank], &[0])]));
    assert_limit(65_536, |count| {
        let metadata = object((0..count).map(|key| format!(r#""{key}":"""#)));
        framed(&format!(r#"{{"__metadata__":{metadata}}}"#), &[])
    });
}

#[test]
fn an_index_stops_at_the_limits_for_shards_and_tensors() {
    let index = |map: String| format!(r#"{{"weight_map":{map}}}"#);
    let shards = object((0..=10_000).map(|number| format!(r#""{number}":"{number}""#)));
    assert_refused(INDEX, index(shards), &["limit of 10000 shards"]);
    let tensors = object((0..=1_000_000).map(|_| r#""":"s""#.to_owned()));
    assert_refused(INDEX, index(tensors), &["limit of 1000000 tensors"]);
}
