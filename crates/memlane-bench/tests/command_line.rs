//! The program, on the CPU backend at small sizes. No test looks at a time.

use std::process::{Command, Output};

use serde_json::Value;

fn bench(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_memlane-bench"));
    command.args(["--device=cpu", "--shrink=256", "--laps=1"]).args(arguments).output().unwrap()
}

/// The output, and the rows that went to the JSON file.
fn rows(arguments: &[&str]) -> (Output, Vec<Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = bench(&[arguments, &["--json", file.path().to_str().unwrap()]].concat());
    let report: Value = serde_json::from_reader(file).unwrap_or_else(|_| panic!("{output:?}"));
    (output, report["rows"].as_array().unwrap().clone())
}

fn names(rows: &[Value]) -> Vec<&str> {
    rows.iter().map(|row| row["name"].as_str().unwrap()).collect()
}

#[test]
fn every_default_group_runs_and_moves_the_right_bytes() {
    let (output, rows) = rows(&[]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let row = |name: &str| rows.iter().find(|row| row["name"] == name).unwrap();
    assert_eq!(row("upload 4 MiB")["verdict"], "unjudged");
    assert_eq!(row("decode trace, memory")["verdict"], "met");
}

#[test]
fn the_large_checkpoint_runs_when_it_is_named() {
    let (output, rows) = rows(&["large"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!(rows[0]["figures"][1]["label"], "a tenth");
}

#[test]
fn a_sweep_repeats_only_the_staged_groups() {
    let (_, rows) =
        rows(&["to_vec", "launch", "--ours-only", "--staging-threads=1,2", "--staging-limit=8MiB"]);
    let expected =
        ["to_vec 4 MiB, 1 thr, 8 MiB", "to_vec 4 MiB, 2 thr, 8 MiB", "launch, 3 buffers"];
    assert_eq!(names(&rows), expected);
}

#[cfg(target_os = "linux")]
#[test]
fn a_group_that_kills_the_process_stops_no_other() {
    // A limit on file size ends the process that writes the file.
    let output = Command::new("sh")
        .args(["-c", "ulimit -c 0; ulimit -f 8; exec \"$0\" --device=cpu --laps=1 file launch"])
        .arg(env!("CARGO_BIN_EXE_memlane-bench"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("FAILED file") && text.contains("launch, 3 buffers"), "{text}");
    assert_eq!(output.status.code(), Some(1));
}

#[cfg(target_os = "linux")]
#[test]
fn the_cores_allowed_reach_the_process_that_measures() {
    let output = bench(&["launch", "--cores=1"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("; 1 cores of"), "{output:?}");
}

#[test]
fn an_unknown_group_is_refused_with_the_list() {
    let output = bench(&["uplaod"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the groups are upload, download"));
}
