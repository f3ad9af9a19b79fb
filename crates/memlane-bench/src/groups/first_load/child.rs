//! The process that loads once, checks what it got, and prints how long the load took.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Instant;
use std::{env, mem};

use anyhow::{Context as _, Result, ensure};
use memlane::checkpoint::{Checkpoint, Dtype, Tensor, TensorSlice, bf16, f16};
use memlane::{Context, Device, FileLoader};
use memmap2::Mmap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{data, host};

/// The environment variable that holds a [`Task`], as JSON.
const TASK: &str = "MEMLANE_BENCH_FIRST_LOAD";

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Task {
    pub(super) device: String,
    pub(super) path: PathBuf,
    pub(super) part: Part,
    pub(super) threads: Option<usize>,
    pub(super) limit: Option<usize>,
    pub(super) checks: bool,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) enum Part {
    All,
    AsF16,
    /// Tensors are cut by rows and by columns in turn.
    Rank {
        rank: usize,
        ranks: usize,
    },
}

/// Times are seconds since the context existed.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Timing {
    pub(super) bytes: usize,
    pub(super) opened: f64,
    pub(super) first_batch: f64,
    pub(super) wall: f64,
    pub(super) cpu: f64,
}

/// Does the task that this process was started for, if there is one.
pub(crate) fn run_if_asked() -> Option<ExitCode> {
    let task = env::var(TASK).ok()?;
    let run = || Ok(serde_json::to_string(&serde_json::from_str::<Task>(&task)?.run()?)?);
    let outcome: Result<String> = run();
    match &outcome {
        Ok(timing) => println!("{timing}"),
        Err(error) => eprintln!("{error:#}"),
    }
    Some(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Task {
    pub(super) fn run_in_new_process(&self) -> Result<Timing> {
        let output =
            Command::new(env::current_exe()?).env(TASK, serde_json::to_string(self)?).output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}: {}", output.status, complaint.trim());
        // A driver may print too.
        let printed = String::from_utf8_lossy(&output.stdout);
        printed.lines().find_map(|line| serde_json::from_str(line).ok()).context("no timing came")
    }

    fn run(&self) -> Result<Timing> {
        let context = Device::find(&self.device)?.create_context()?;
        self.threads.inspect(|&threads| context.set_staging_threads(threads));
        self.limit.inspect(|&limit| context.set_staging_limit(limit));

        let (cpu, start, mut first_batch) = (host::cpu_time(), Instant::now(), None);
        let now = || start.elapsed().as_secs_f64();
        let checkpoint = Checkpoint::open(&self.path)?;
        let opened = now();
        let tensors = self.load(
            &checkpoint,
            FileLoader::new(&context).on_progress(|_, _| _ = first_batch.get_or_insert_with(now)),
        )?;
        context.stream().synchronize()?;
        let (wall, cpu) = (now(), (host::cpu_time() - cpu).as_secs_f64());

        let tensors: Vec<Tensor> = tensors.collect();
        ensure!(tensors.len() == checkpoint.tensors().len(), "{} tensors came", tensors.len());
        if self.checks {
            self.check(&context, &tensors)?;
        }
        let bytes = tensors.iter().map(|tensor| tensor.as_bytes().len()).sum();
        // The process ends, which frees them sooner.
        mem::forget((tensors, context));
        Ok(Timing { bytes, opened, first_batch: first_batch.unwrap_or(wall), wall, cpu })
    }

    fn load(
        &self,
        checkpoint: &Checkpoint,
        mut loader: FileLoader<'_>,
    ) -> Result<Box<dyn Iterator<Item = Tensor>>> {
        let whole = checkpoint.tensors().iter().map(|info| checkpoint.slice(info.name()));
        let slices: memlane::Result<Vec<TensorSlice>> = match self.part {
            Part::All => return Ok(Box::new(loader.load_checkpoint(checkpoint)?.into_iter())),
            Part::AsF16 => whole.map(|slice| slice?.convert(Dtype::F16)).collect(),
            Part::Rank { rank, ranks } => {
                whole.enumerate().map(|(at, slice)| slice?.shard(at % 2, rank, ranks)).collect()
            }
        };
        Ok(Box::new(loader.load_slices(&slices?)?.into_iter()))
    }

    /// Compares every tensor with what its file holds.
    fn check(&self, context: &Context, tensors: &[Tensor]) -> Result<()> {
        let mut files = HashMap::new();
        for path in tensors.iter().map(|tensor| tensor.info().path()) {
            if !files.contains_key(path) {
                // SAFETY: the file is the benchmark's own, and nothing changes it.
                files.insert(path, unsafe { Mmap::map(&File::open(path)?) }?);
            }
        }
        tensors.par_iter().enumerate().try_for_each_init(Vec::new, |found, (index, tensor)| {
            let (info, range) = (tensor.info(), tensor.info().file_range());
            let stored = &files[info.path()][range.start as usize..range.end as usize];
            found.resize(tensor.as_bytes().len(), 0);
            context.stream().download(tensor.as_bytes(), found)?;
            self.compare(found, stored, index % 2, info.shape()[0])
                .with_context(|| info.name().to_owned())
        })
    }

    fn compare(&self, found: &[u8], stored: &[u8], dim: usize, rows: usize) -> Result<()> {
        let is_right = match self.part {
            Part::All => return data::compare(found, stored),
            Part::AsF16 => {
                let widen = |bytes: &[u8]| bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32();
                let expected =
                    stored.chunks(2).map(|bytes| f16::from_f32(widen(bytes)).to_le_bytes());
                found.chunks(2).eq(expected)
            }
            Part::Rank { rank, ranks } => {
                let whole = if dim == 0 { stored.len() } else { stored.len() / rows };
                found
                    .chunks(whole / ranks)
                    .eq(stored.chunks(whole / ranks).skip(rank).step_by(ranks))
            }
        };
        ensure!(is_right, "wrong bytes");
        Ok(())
    }
}
