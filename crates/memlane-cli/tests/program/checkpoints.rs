//! `memlane load` on the three forms of a checkpoint.

use serde_json::{Value, json};

use crate::program::{Folder, Outcome, adler32, assert_describes, noise};
use crate::{PerDevice, Plain, named};

pub(crate) const PER_DEVICE: PerDevice = named![each_tensor_gets_its_own_checksum];
pub(crate) const PLAIN: Plain = named![
    a_file_an_index_and_a_folder_are_recognised,
    a_failed_download_is_named_and_not_loaded,
    a_name_reaches_the_terminal_with_no_control_code,
];

/// A name, a dtype, a shape and the data.
type Plan = (String, &'static str, Vec<usize>, Vec<u8>);

/// The header's length is odd, so that the data starts unaligned.
fn encode(tensors: &[Plan]) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), Vec::<u8>::new());
    for (name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header[name] = json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets });
        data.extend(bytes);
    }
    let header = format!("{header}{}", " ".repeat(1 - header.to_string().len() % 2));
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &data].concat()
}

#[track_caller]
fn assert_lists(report: &Value, tensors: &[Plan]) {
    let listed = report["tensors"].as_array().unwrap();
    assert_eq!(listed.len(), tensors.len());
    for (listed, (name, dtype, shape, bytes)) in listed.iter().zip(tensors) {
        let expected =
            json!({ "name": name, "dtype": dtype, "shape": shape, "adler32": adler32(bytes) });
        assert_eq!(*listed, expected);
    }
    assert_describes(report, &tensors.iter().flat_map(|plan| plan.3.clone()).collect::<Vec<_>>());
}

/// The lengths are those around the kernel's groups, blocks and prime. Its 16-byte loads would
/// fault on a tensor that was not aligned.
fn each_tensor_gets_its_own_checksum(device: &str) {
    let mut tensors: Vec<Plan> = vec![
        ("scalar".into(), "BF16", vec![], vec![0x80, 0x3f]),
        ("empty".into(), "F32", vec![4, 0], vec![]),
    ];
    for len in [1, 15, 16, 17, 4095, 4096, 4113, 65520, 65521, 65537, 16 * 65521, 3_000_001] {
        tensors.push((format!("noise.{len}"), "F8_E4M3", vec![len], noise(len + 9)[9..].to_vec()));
        tensors.push((format!("full.{len}"), "U8", vec![1, len], vec![255; len]));
    }
    let folder = Folder::new();
    folder.write("a.safetensors", encode(&tensors));
    assert_lists(
        &folder.memlane(&format!("load a.safetensors --device {device}")).json(),
        &tensors,
    );
}

fn a_file_an_index_and_a_folder_are_recognised() {
    let tensors = ["a", "b"].map(|name| (name.into(), "I16", vec![2], name.repeat(4).into()));
    let folder = Folder::new();
    folder.write("1.safetensors", encode(&tensors[..1]));
    let second = folder.write("2.safetensors", encode(&tensors[1..]));
    let index = json!({ "weight_map": { "a": "1.safetensors", "b": "2.safetensors" } });
    folder.write("model.safetensors.index.json", index.to_string());

    assert_lists(&folder.memlane("load 2.safetensors").json(), &tensors[1..]);
    assert_lists(&folder.memlane("load model.safetensors.index.json").json(), &tensors);
    assert_lists(&folder.memlane("load .").json(), &tensors);
    assert!(folder.memlane("load .").text().contains("2 (2 I16)"));
    assert_describes(&folder.memlane("load --raw 2.safetensors").json(), &encode(&tensors[1..]));

    std::fs::remove_file(second).unwrap();
    folder.memlane("load .").fails_with(&["2.safetensors"]);
}

fn a_failed_download_is_named_and_not_loaded() {
    let whole = encode(&[("a".into(), "U8", vec![9], noise(9))]);
    let folder = Folder::new();
    for (bytes, what) in [
        (&b"version https://git-lfs.github.com/spec/v1\n"[..], "Git LFS pointer"),
        (b"<!doctype html><title>404</title>", "HTML"),
        (&whole[..whole.len() - 1], "cut off"),
        (b"", "cut off"),
    ] {
        folder.write("model.safetensors", bytes);
        folder.memlane("load model.safetensors").fails_with(&["model.safetensors", what]);
    }
}

fn a_name_reaches_the_terminal_with_no_control_code() {
    let tensors = [("\u{1b}[2J\u{9b}1m\u{7f}\n".into(), "U8", vec![1], vec![7])];
    let folder = Folder::new();
    folder.write("model.safetensors", encode(&tensors));
    let text = folder.memlane("load . --json").text();
    assert!(!text.trim_end().contains(char::is_control), "{text:?}");
    assert_lists(&serde_json::from_str(&text).unwrap(), &tensors);
}
