//! Loading a model from the page cache. Each lap is the first load of a new process, and its clock
//! starts once candle's device exists.

use std::any::Any;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, str};

use anyhow::{Context, Result, bail, ensure};
use candle_core::cuda::cudarc::driver::{CudaContext, sys};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama};
use candle_transformers::quantized_var_builder;

use crate::{median, models, report};

pub(crate) const CHILD: &str = "--child";
const LAPS: usize = 3;

fn load_llama(path: &Path, is_ours: bool, device: &Device) -> Result<Llama> {
    let builder = match is_ours {
        true => memlane_candle::var_builder(&[path], DType::BF16, device)?,
        // SAFETY: the file does not change.
        false => unsafe { VarBuilder::from_mmaped_safetensors(&[path], DType::BF16, device) }?,
    };
    Ok(Llama::load(builder, &models::config())?)
}

/// The bytes that the driver's pool holds now, and the most that it has held.
fn pool_bytes(context: &CudaContext) -> Result<[u64; 2]> {
    use sys::CUmemPool_attribute::*;
    let (mut pool, mut bytes) = (std::ptr::null_mut(), [0_u64; 2]);
    let names = [CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH];
    // SAFETY: each pointer is to a local of the type that the driver writes.
    unsafe {
        sys::cuDeviceGetDefaultMemPool(&raw mut pool, context.cu_device()).result()?;
        for (name, value) in names.into_iter().zip(&mut bytes) {
            sys::cuMemPoolGetAttribute(pool, name, std::ptr::from_mut(value).cast()).result()?;
        }
    }
    Ok(bytes)
}

/// Loads once, and prints the seconds and the peak of device memory in MiB.
pub(crate) fn child(arguments: &[String]) -> Result<()> {
    let [group, who, path] = arguments else { bail!("{CHILD} takes a group, a loader and a file") };
    let (device, path) = (Device::new_cuda(0)?, Path::new(path));
    let context = device.as_cuda_device()?.cuda_stream().context().clone();
    device.synchronize()?;
    let (free, start) = (context.mem_get_info()?.0, Instant::now());
    let _model: Box<dyn Any> = match (group.as_str(), who == "memlane") {
        ("llama", is_ours) => Box::new(load_llama(path, is_ours, &device)?),
        (_, true) => Box::new(memlane_candle::load_gguf(path, &device)?),
        (_, false) => Box::new(quantized_var_builder::VarBuilder::from_gguf(path, &device)?),
    };
    device.synchronize()?;
    let seconds = start.elapsed().as_secs_f64();
    let [now, most] = pool_bytes(&context)?;
    let peak = free.saturating_sub(context.mem_get_info()?.0) as u64 + (most - now);
    println!("{seconds} {}", peak >> 20);
    Ok(())
}

/// Returns whether we are `times` as fast, within 256 MiB of candle's memory.
fn race(name: &str, group: &str, path: &Path, times: f64) -> Result<bool> {
    // So that no lap shares the machine with the writing of the file.
    File::open(path)?.sync_all()?;
    let gigabytes = fs::metadata(path)?.len() as f64 / 1e9;
    let (mut rates, mut peaks) = ([vec![], vec![]], [0_u64; 2]);
    for _ in 0..LAPS {
        for (index, who) in ["memlane", "candle"].into_iter().enumerate() {
            let mut command = Command::new(env::current_exe()?);
            let output =
                command.args([CHILD, group, who]).arg(path).stderr(Stdio::inherit()).output()?;
            ensure!(output.status.success(), "{who} could not load {path:?}");
            let (seconds, peak) =
                str::from_utf8(&output.stdout)?.trim().split_once(' ').context(who)?;
            rates[index].push(gigabytes / seconds.parse::<f64>()?);
            peaks[index] = peaks[index].max(peak.parse()?);
        }
    }
    let [ours, theirs] = rates.clone().map(median);
    let figures = format!(
        "{ours:.1} GB/s {:.1?}, candle {theirs:.2} {:.2?}: {:.2}x [{times}]; {} MiB, candle {} [+256]",
        rates[0],
        rates[1],
        ours / theirs,
        peaks[0],
        peaks[1],
    );
    let is_met = ours >= times * theirs && peaks[0] <= peaks[1] + 256;
    Ok(report(&format!("{name}, {gigabytes:.1} GB"), figures, is_met))
}

pub(crate) fn llama(path: &Path) -> Result<bool> {
    race("Llama::load", "llama", path, 7.0)
}

pub(crate) fn gguf(path: &Path) -> Result<bool> {
    race("GGUF to QTensors", "gguf", path, 6.0)
}

pub(crate) fn logits(path: &Path) -> Result<bool> {
    let device = Device::new_cuda(0)?;
    let tokens = Tensor::new(&[[1_u32, 450, 7483, 310, 3444, 338]], &device)?;
    let forward = |is_ours| {
        let mut cache = Cache::new(true, DType::BF16, &models::config(), &device)?;
        let logits = load_llama(path, is_ours, &device)?.forward(&tokens, 0, &mut cache)?;
        anyhow::Ok(logits.flatten_all()?.to_vec1::<f32>()?)
    };
    let (ours, theirs) = (forward(true)?, forward(false)?);
    ensure!(theirs.iter().any(|logit| logit.is_normal()), "the logits show nothing");
    let differing = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs).count();
    Ok(report("logits", format!("{differing} of {} differ [0]", theirs.len()), differing == 0))
}
