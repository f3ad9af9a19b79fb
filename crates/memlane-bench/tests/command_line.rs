//! The program, on the CPU backend at small sizes. No test looks at a time.

use std::env;
use std::process::{Command, ExitCode, Output};

use libtest_mimic::{Arguments, Trial};
use serde_json::Value;

/// With this set, the executable is the program: cargo tells a test of no example's path.
const AS_PROGRAM: &str = "MEMLANE_BENCH_AS_PROGRAM";

fn main() -> ExitCode {
    if env::var_os(AS_PROGRAM).is_some() {
        return memlane_bench::run();
    }
    macro_rules! trial {
        ($test:ident) => {
            Trial::test(stringify!($test), || {
                $test();
                Ok(())
            })
        };
    }
    let trials = vec![
        trial!(every_default_group_runs_and_moves_the_right_bytes),
        trial!(the_large_checkpoint_runs_when_it_is_named),
        trial!(a_sweep_repeats_only_the_staged_groups),
        #[cfg(target_os = "linux")]
        trial!(a_group_that_kills_the_process_stops_no_other),
        #[cfg(target_os = "linux")]
        trial!(the_cores_allowed_reach_the_process_that_measures),
        trial!(an_unknown_group_is_refused_with_the_list),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn bench(arguments: &[&str]) -> Output {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(AS_PROGRAM, "1");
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

fn every_default_group_runs_and_moves_the_right_bytes() {
    let (output, rows) = rows(&[]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let row = |name: &str| rows.iter().find(|row| row["name"] == name).unwrap();
    assert_eq!(row("upload 4 MiB")["verdict"], "unjudged");
    assert_eq!(row("decode trace, memory")["verdict"], "met");
}

fn the_large_checkpoint_runs_when_it_is_named() {
    let (output, rows) = rows(&["large"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!(rows[0]["figures"][1]["label"], "a tenth");
}

fn a_sweep_repeats_only_the_staged_groups() {
    let (_, rows) =
        rows(&["to_vec", "launch", "--ours-only", "--staging-threads=1,2", "--staging-limit=8MiB"]);
    let expected =
        ["to_vec 4 MiB, 1 thr, 8 MiB", "to_vec 4 MiB, 2 thr, 8 MiB", "launch, 3 buffers"];
    assert_eq!(names(&rows), expected);
}

#[cfg(target_os = "linux")]
fn a_group_that_kills_the_process_stops_no_other() {
    // A limit on file size ends the process that writes the file.
    let output = Command::new("sh")
        .args(["-c", "ulimit -c 0; ulimit -f 8; exec \"$0\" --device=cpu --laps=1 file launch"])
        .arg(env::current_exe().unwrap())
        .env(AS_PROGRAM, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("FAILED file") && text.contains("launch, 3 buffers"), "{text}");
    assert_eq!(output.status.code(), Some(1));
}

#[cfg(target_os = "linux")]
fn the_cores_allowed_reach_the_process_that_measures() {
    let output = bench(&["launch", "--cores=1"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("; 1 cores of"), "{output:?}");
}

fn an_unknown_group_is_refused_with_the_list() {
    let output = bench(&["uplaod"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the groups are upload, download"));
}
