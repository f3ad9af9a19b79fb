//! Loads one rank's part of a Llama-style model for tensor parallelism, as f16 and with fused weights.
//!
//! ```text
//! cargo run --release --features safetensors --example load_rank -- [FOLDER]
//! ```
//!
//! Alone, it is rank 0 of 1. Under torchrun, Open MPI or Slurm it takes its rank from their variables.
//! With no argument it loads a tiny model of its own.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use memlane::checkpoint::{Checkpoint, Dtype, TensorSlice, Writer, bf16, f16};
use memlane::prelude::*;

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// Each fused weight, and the projections whose rows it holds, in order.
const FUSED: [(&str, &[&str]); 2] =
    [("qkv_proj", &["q_proj", "k_proj", "v_proj"]), ("gate_up_proj", &["gate_proj", "up_proj"])];

struct Rank {
    rank: usize,
    ranks: usize,
    key_value_heads: usize,
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let rank = setting(&["RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"])?.unwrap_or(0);
    let ranks = setting(&["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS"])?.unwrap_or(1);
    let local_rank = setting(&["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"])?;
    if rank >= ranks {
        return Err(format!("there is no rank {rank} among {ranks}").into());
    }
    let ctx = device(local_rank)?.create_context()?;

    let scratch = tempfile::tempdir()?;
    let folder = match env::args_os().nth(1) {
        Some(folder) => PathBuf::from(folder),
        None => write_tiny_model(&ctx, scratch.path()).map(|()| scratch.path().to_owned())?,
    };
    let start = Instant::now();
    let (checkpoint, key_value_heads) =
        (Checkpoint::open(&folder)?, key_value_heads(&folder, ranks)?);
    let plan = Rank { rank, ranks, key_value_heads }.plan(&checkpoint)?;

    // One buffer for each weight of the model, cut into a target for each of its slices.
    let mut weights = Vec::new();
    for slices in plan.values() {
        let bytes: u64 = slices.iter().map(TensorSlice::bytes).sum();
        weights.push(DeviceBuffer::<u8>::try_zeros(&ctx, bytes.try_into()?)?);
    }
    let mut pairs = Vec::new();
    for (slices, weight) in plan.values().zip(&mut weights) {
        let mut rest = weight.view_mut(..);
        for slice in slices {
            let target;
            (target, rest) = rest.into_split_at(slice.bytes().try_into()?);
            pairs.push((slice.clone(), target));
        }
    }
    // Making the same call with a newer checkpoint's slices would reload the model in place.
    FileLoader::new(&ctx).load_slices_into(pairs)?;
    ctx.stream().synchronize()?;

    let (bytes, device) = (weights.iter().map(|weight| weight.len()).sum::<usize>(), ctx.device());
    println!("rank {rank} of {ranks}: {bytes} bytes on {device} in {:.1?}", start.elapsed());
    let mut loaded = plan.iter().zip(&weights);
    if let Some(((name, slices), weight)) = loaded.find(|((name, _), _)| name.contains("qkv_proj"))
    {
        let shapes: Vec<_> = slices.iter().map(TensorSlice::shape).collect();
        let first = weight.view(..weight.len().min(8)).cast::<f16>()?.to_vec()?;
        println!("{name:?} joins {shapes:?}, and starts with {first:?}");
    }
    Ok(())
}

impl Rank {
    /// The model's weights by name, each with the slices that fill it.
    fn plan(&self, checkpoint: &Checkpoint) -> Result<BTreeMap<String, Vec<TensorSlice>>> {
        let mut plan = BTreeMap::new();
        for name in checkpoint.tensors().iter().map(|tensor| tensor.name()) {
            let own = layer(name);
            let (fused, parts) =
                FUSED.into_iter().find(|(_, parts)| parts.contains(&own)).unwrap_or((own, &[]));
            let names = match parts {
                [] => vec![name.to_owned()],
                _ => parts.iter().map(|part| name.replace(own, part)).collect(),
            };
            let slices = names.iter().map(|name| self.slice(checkpoint, name));
            plan.insert(name.replace(own, fused), slices.collect::<Result<_, _>>()?);
        }
        Ok(plan)
    }

    /// What this rank holds of one tensor. A matrix has a row for each output.
    fn slice(&self, checkpoint: &Checkpoint, name: &str) -> memlane::Result<TensorSlice> {
        let Self { rank, ranks, key_value_heads } = *self;
        let whole = checkpoint.slice(name)?.convert(Dtype::F16)?;
        match layer(name) {
            "q_proj" | "gate_proj" | "up_proj" => whole.shard(0, rank, ranks),
            // With more ranks than heads, neighbouring ranks hold the same head.
            "k_proj" | "v_proj" => {
                let parts = ranks.min(key_value_heads);
                whole.shard(0, rank / (ranks / parts), parts)
            }
            // These take the outputs of the ones above, and the ranks add up their results.
            "o_proj" | "down_proj" if whole.shape().len() == 2 => whole.shard(1, rank, ranks),
            _ => Ok(whole),
        }
    }
}

/// The part of a tensor's name before `weight` or `bias`.
fn layer(name: &str) -> &str {
    name.rsplit('.').nth(1).unwrap_or(name)
}

/// The first of these variables that is set.
fn setting(names: &[&str]) -> Result<Option<usize>> {
    let Some((name, text)) = names.iter().find_map(|name| Some((name, env::var(name).ok()?)))
    else {
        return Ok(None);
    };
    Ok(Some(text.trim().parse().map_err(|_| format!("{name} is {text:?}, not a number"))?))
}

/// Ranks share devices if there are too few. Slurm may also show each rank only its own.
fn device(local_rank: Option<usize>) -> Result<Device> {
    let best = Device::best()?;
    let Some(local_rank) = local_rank else { return Ok(best) };
    let mut alike = best.backend().devices()?;
    alike.retain(|device| device.is_gpu() == best.is_gpu());
    Ok(alike.swap_remove(local_rank % alike.len()))
}

/// Reads the model's configuration, and checks that no rank would get a part of a head.
fn key_value_heads(folder: &Path, ranks: usize) -> Result<usize> {
    let path = folder.join("config.json");
    let read = || -> Result<serde_json::Value> { Ok(serde_json::from_slice(&fs::read(&path)?)?) };
    let config = read().map_err(|cause| format!("cannot read {path:?}: {cause}"))?;
    let count = |key: &str| config[key].as_u64().map(|count| count as usize).filter(|&n| n > 0);
    let heads =
        count("num_attention_heads").ok_or(format!("{path:?} has no num_attention_heads"))?;
    let shared = count("num_key_value_heads").unwrap_or(heads);
    if !heads.is_multiple_of(ranks) || !shared.max(ranks).is_multiple_of(shared.min(ranks)) {
        return Err(
            format!("{heads} heads, with {shared} for keys, do not suit {ranks} ranks").into()
        );
    }
    Ok(shared)
}

/// One attention layer with eight heads. The values of each matrix count up from 0.
fn write_tiny_model(ctx: &Context, folder: &Path) -> Result<()> {
    let values: Vec<_> = (0..=u8::MAX).map(bf16::from).collect();
    let (values, mut writer) = (DeviceBuffer::from_slice(ctx, &values)?, Writer::new());
    for (layer, rows) in [("q_proj", 16), ("k_proj", 4), ("v_proj", 4), ("o_proj", 16)] {
        let name = format!("model.layers.0.self_attn.{layer}.weight");
        writer.add(&name, Dtype::Bf16, &[rows, 16], values.view(..rows * 16).cast()?)?;
    }
    writer.save(ctx, folder.join("model.safetensors"))?;
    let config = r#"{"num_attention_heads": 8, "num_key_value_heads": 2}"#;
    Ok(fs::write(folder.join("config.json"), config)?)
}
