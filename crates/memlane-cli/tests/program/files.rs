//! `memlane load` on plain files, and on whatever else can be read like one.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::process::Stdio;

use crate::program::{Folder, Outcome, assert_describes, noise, succeeded};
use crate::{PerDevice, Plain, named};

pub(crate) const PER_DEVICE: PerDevice =
    named![a_file_gives_the_checksum_of_zlib, an_empty_file_gives_1];
pub(crate) const HUGE: PerDevice = named![a_file_over_4_gib_gives_the_checksum_of_zlib];
pub(crate) const PLAIN: Plain = named![
    with_no_file_a_sample_that_fits_is_loaded,
    the_summary_has_the_device_the_checksum_and_the_rates,
    a_pipe_is_loaded_whole,
    a_link_or_an_odd_name_is_loaded_whole,
    a_missing_file_or_a_folder_is_named_with_the_cause,
    every_spelling_of_a_limit_is_the_same_limit,
];

fn a_file_gives_the_checksum_of_zlib(device: &str) {
    let (folder, bytes) = (Folder::new(), noise(9_000_011));
    folder.write("data", &bytes);
    let report = folder.memlane(&format!("load data --direct-io --device {device}")).json();
    assert_describes(&report, &bytes);
    assert!(report["device"].as_str().unwrap().starts_with(device), "{report}");
    assert!(report["load_gb_per_s"].as_f64() > Some(0.0) && report.get("tensors").is_none());
}

fn an_empty_file_gives_1(device: &str) {
    let folder = Folder::new();
    folder.write("empty", "");
    let report = folder.memlane(&format!("load empty --device {device}")).json();
    assert_describes(&report, &[]);
    assert_eq!(report["load_gb_per_s"], 0.0);
}

fn a_file_over_4_gib_gives_the_checksum_of_zlib(device: &str) {
    let (folder, len) = (Folder::new(), (1_u64 << 32) + 1_000_003);
    let mut file = File::create(folder.0.path().join("sparse")).unwrap();
    let (mut low, mut high) = (1, len);
    for (at, byte) in [(0, 1), (1 << 31, 77), ((1 << 32) - 1, 255), (1 << 32, 9), (len - 1, 200)] {
        file.seek(SeekFrom::Start(at)).unwrap();
        file.write_all(&[byte]).unwrap();
        // A byte counts once in the low half, and in the high half at every step from its own on.
        (low, high) = (low + u64::from(byte), high + (len - at) * u64::from(byte));
    }
    let report = folder.memlane(&format!("load sparse --device {device}")).json();
    assert_eq!(report["bytes"], len);
    assert_eq!(report["adler32"], ((high % 65521) << 16) | (low % 65521));
}

fn with_no_file_a_sample_that_fits_is_loaded() {
    let report = Folder::new().memlane("load --limit 16MiB").json();
    assert_eq!(report["bytes"], 4 << 20);
    assert!(report["file"].is_null() && report["adler32"].is_u64(), "{report}");
}

fn the_summary_has_the_device_the_checksum_and_the_rates() {
    let folder = Folder::new();
    folder.write("word", "Wikipedia");
    let text = folder.memlane("load word").text();
    for words in ["cpu", "0x11e60398", "GB/s", "every byte matches"] {
        assert!(text.contains(words), "{text}");
    }
}

fn a_pipe_is_loaded_whole() {
    let (folder, bytes) = (Folder::new(), noise(700_001));
    for name in [
        "-",
        #[cfg(unix)]
        "/dev/stdin",
    ] {
        let mut command = folder.memlane(&format!("load --json {name}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        let report = succeeded(child.wait_with_output().unwrap());
        assert_describes(&serde_json::from_str(&report).unwrap(), &bytes);
    }
}

fn a_link_or_an_odd_name_is_loaded_whole() {
    let folder = Folder::new();
    #[cfg_attr(not(target_os = "linux"), allow(unused_mut))]
    let mut paths = vec![folder.write("my data (1).bin", "content")];
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::ffi::OsStrExt;
        paths.push(folder.write(std::ffi::OsStr::from_bytes(b"caf\xe9\x1b[2J"), "content"));
        paths.push(folder.0.path().join("link"));
        std::os::unix::fs::symlink(&paths[1], &paths[2]).unwrap();
    }
    for path in paths {
        assert_describes(&folder.memlane("load").arg(&path).json(), b"content");
        assert!(!folder.memlane("load").arg(&path).text().contains('\u{1b}'));
    }
}

fn a_missing_file_or_a_folder_is_named_with_the_cause() {
    let folder = Folder::new();
    std::fs::create_dir(folder.0.path().join("photos")).unwrap();
    folder.memlane("load nothing.bin").fails_with(&["nothing.bin", "os error 2"]);
    folder.memlane("load photos").fails_with(&["photos", "folder"]);
    let cause = if cfg!(windows) { "os error 5" } else { "directory" };
    folder.memlane("load photos --raw").fails_with(&["photos", cause]);
    folder.memlane("load").arg("two\nlines\u{1b}").fails_with(&["two lines"]);
}

fn every_spelling_of_a_limit_is_the_same_limit() {
    let folder = Folder::new();
    File::create(folder.0.path().join("large")).unwrap().set_len((512 << 20) + 1).unwrap();
    for limit in ["512MiB", "512 mib", "0.5GiB", "536870912"] {
        folder.memlane("load large --limit").arg(limit).fails_with(&["memory", "536870912"]);
    }
    folder.memlane("load --limit plenty").fails_with(&["--limit", "plenty", "512MiB"]);
}
