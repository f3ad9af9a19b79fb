//! Runs the jobs in a child process, and prints what it reports.
//!
//! One child runs as many jobs as it can, so that they share its data. A failure may have killed its
//! CUDA context, so after any failure, crash or hang a new child takes the remaining jobs.

#![forbid(unsafe_code)]

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::load::Load;
use crate::message::Message;
use crate::options::Options;
use crate::row::{Row, Verdict};
use crate::schedule::{self, Job};
use crate::worker::SCRATCH;
use crate::{host, table};

#[derive(Debug, Default, Serialize)]
struct Report {
    machine: Option<String>,
    rows: Vec<Row>,
    /// How long each job took.
    seconds: Vec<(&'static str, f64)>,
}

impl Report {
    fn add(&mut self, row: Row) {
        println!("{}", table::line(&row));
        self.rows.push(row);
    }
}

/// Returns whether everything ran.
pub(crate) fn run(options: &Options) -> Result<bool> {
    let jobs = schedule::jobs(options)?;
    if let Some(cores) = options.cores {
        host::allow_cores(cores.get())?;
    }
    let _load = options.busy.map(Load::start).transpose()?;
    let mut report = Report::default();
    let mut next = 0;
    while next < jobs.len() {
        next = run_worker(options, &jobs, next, &mut report)?;
    }
    println!("{}", table::summary(&report.rows, &report.seconds));
    if let Some(path) = &options.json {
        fs::write(path, serde_json::to_string_pretty(&report)? + "\n")
            .with_context(|| format!("writing {}", path.display()))?;
    }
    Ok(report.rows.iter().all(|row| row.verdict != Verdict::Failed))
}

/// Starts a child at job `next`, and returns the first job that it left undone.
fn run_worker(
    options: &Options,
    jobs: &[Job],
    mut next: usize,
    report: &mut Report,
) -> Result<usize> {
    // The folder is ours, so that a child that dies leaves no files behind.
    let parent = options.dir.clone().unwrap_or_else(env::temp_dir);
    let scratch = tempfile::tempdir_in(parent).context("making a folder for the files to load")?;
    let mut child = Command::new(env::current_exe()?)
        .arg(format!("--worker-from={next}"))
        .args(env::args_os().skip(1))
        .env(SCRATCH, scratch.path())
        .stdout(Stdio::piped())
        .spawn()?;
    let output = BufReader::new(child.stdout.take().context("the child has no output")?);
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l)));

    let mut started = Instant::now();
    let cause = loop {
        let line = match lines.recv_timeout(Duration::from_secs(options.timeout.get())) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => break format!("no result in {} s", options.timeout),
            Err(RecvTimeoutError::Disconnected) => break format!("ended, {}", child.wait()?),
        };
        match serde_json::from_str(&line) {
            Ok(Message::Machine(machine)) if report.machine.is_none() => {
                println!("{machine}\n{}", table::heading());
                report.machine = Some(machine);
            }
            Ok(Message::Machine(_)) => {}
            Ok(Message::Row(row)) => report.add(row),
            Ok(Message::Finished { healthy }) => {
                report.seconds.push((jobs[next].group.name, started.elapsed().as_secs_f64()));
                (next, started) = (next + 1, Instant::now());
                if !healthy || next == jobs.len() {
                    break String::new();
                }
            }
            // A driver may print too.
            Err(_) => eprintln!("{line}"),
        }
    };
    // Nothing that the child holds is worth the time of an orderly end.
    child.kill()?;
    child.wait()?;
    ensure!(report.machine.is_some(), "the device could not be opened");
    if !cause.is_empty() {
        report.seconds.push((jobs[next].group.name, started.elapsed().as_secs_f64()));
        report.add(Row::new(jobs[next].group.name).failure(cause));
        next += 1;
    }
    Ok(next)
}
