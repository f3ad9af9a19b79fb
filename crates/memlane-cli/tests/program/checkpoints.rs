//! `memlane load` on the three forms of a checkpoint.

use serde_json::{Value, json};

use crate::program::{Folder, Outcome, adler32, assert_describes, noise};
use crate::{PerDevice, Plain, named};

pub(crate) const PER_DEVICE: PerDevice =
    named![each_tensor_gets_its_own_checksum, floats_are_converted_and_the_rest_is_kept];
pub(crate) const PLAIN: Plain = named![
    a_file_an_index_and_a_folder_are_recognised,
    a_failed_download_is_named_and_not_loaded,
    a_name_reaches_the_terminal_with_no_control_code,
    a_checkpoint_under_another_name_is_plain_bytes_with_a_note,
    any_file_is_read_as_a_checkpoint_on_request,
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

fn floats_are_converted_and_the_rest_is_kept(device: &str) {
    // 1, -2 and a half, so many times that the comparison takes several reads.
    let forms = [
        ("F32", &[0, 0, 0x80, 0x3f, 0, 0, 0, 0xc0, 0, 0, 0, 0x3f][..]),
        ("F16", &[0, 0x3c, 0, 0xc0, 0, 0x38]),
        ("BF16", &[0x80, 0x3f, 0, 0xc0, 0, 0x3f]),
    ];
    let plan = |name: &str, (dtype, bytes): (&'static str, &[u8])| -> Plan {
        (name.into(), dtype, vec![50_000, 3], bytes.repeat(50_000))
    };
    let steps = ("steps".into(), "I32", vec![1], vec![1, 2, 3, 4]);
    let with_steps = |floats: [Plan; 3]| [&floats[..], std::slice::from_ref(&steps)].concat();
    let folder = Folder::new();
    folder.write("blob", encode(&with_steps(forms.map(|form| plan(form.0, form)))));
    for (wanted, spelling) in forms.into_iter().zip(["float32", "F16", "bf16"]) {
        let report =
            folder.memlane(&format!("load blob --dtype {spelling} --device {device}")).json();
        assert_lists(&report, &with_steps(forms.map(|form| plan(form.0, wanted))));
    }
}

/// A file with one tensor, `g`, of the three bytes `abc`.
fn gguf() -> Vec<u8> {
    let counts = [1_u64, 0, 1].map(u64::to_le_bytes).concat();
    let entry = [&b"g\x01\0\0\0"[..], &3_u64.to_le_bytes(), &24_u32.to_le_bytes(), &[0; 8]];
    [&b"GGUF\x03\0\0\0"[..], &counts, &entry.concat(), &[0; 7], b"abc"].concat()
}

fn a_checkpoint_under_another_name_is_plain_bytes_with_a_note() {
    let whole = encode(&[("a".into(), "U8", vec![70_000], noise(70_000))]);
    let index = json!({ "weight_map": { "a": "blob" } }).to_string().into_bytes();
    let folder = Folder::new();
    let note = |arguments: &str, bytes: &[u8]| {
        let output = folder.memlane(&format!("load --json {arguments}")).output().unwrap();
        assert_describes(&serde_json::from_slice(&output.stdout).unwrap(), bytes);
        String::from_utf8(output.stderr).unwrap()
    };
    for (name, bytes) in [
        ("cut.sft", &whole[..5]),
        ("cut", &whole[..100]),
        ("blob", &whole),
        ("model.safetensors.fp16.index.json", &index),
        ("index", &index),
        ("model.GGUF", b"<html>"),
        ("sha256-0", &gguf()),
    ] {
        folder.write(name, bytes);
        let text = note(name, bytes);
        assert!(["note: ", name, "--tensors"].iter().all(|word| text.contains(word)), "{text}");
        assert_eq!(note(&format!("--raw {name}"), bytes), "");
    }
    for bytes in [&noise(100)[..], br#"{"model_type": "llama"}"#, &[0; 100], b""] {
        folder.write("config.json", bytes);
        assert_eq!(note("config.json", bytes), "");
    }
}

fn any_file_is_read_as_a_checkpoint_on_request() {
    let tensors = [("a".into(), "U8", vec![9], noise(9))];
    let folder = Folder::new();
    folder.write("blob", encode(&tensors));
    folder.write("index", json!({ "weight_map": { "a": "blob" } }).to_string());
    folder.write("model.gguf", gguf());
    folder.write("cut.sft", &encode(&tensors)[..20]);
    assert_lists(&folder.memlane("load --tensors blob").json(), &tensors);
    assert_lists(&folder.memlane("load --tensors index").json(), &tensors);
    let expected = [("g".into(), "I8", vec![3], b"abc".into())];
    assert_lists(&folder.memlane("load --tensors model.gguf").json(), &expected);

    folder.memlane("load --tensors cut.sft").fails_with(&["cut.sft", "cut off"]);
    folder.memlane("load --tensors -").fails_with(&["standard input"]);
    folder.memlane("load --tensors").fails_with(&["FILE"]);
    folder.memlane("load blob --tensors --raw").fails_with(&["--tensors", "--raw"]);
    folder.memlane("load blob --dtype i8").fails_with(&["i8", "bf16"]);
}
