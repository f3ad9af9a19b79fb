//! Loads a safetensors checkpoint onto the best device, and shows how its first tensors begin.
//!
//! ```text
//! cargo run --release --features safetensors --example load_checkpoint -- [FILE | INDEX | FOLDER]
//! ```
//!
//! With no argument it loads a tiny model of its own.

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;
use std::{env, fs};

use memlane::safetensors::{Checkpoint, Dtype, Tensor, bf16, f16};
use memlane::{Context, FileLoader};

const TINY_MODEL: &[u8] = include_bytes!("../tests/data/tiny-model/model.safetensors");

fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let path = match env::args_os().nth(1) {
        Some(path) => PathBuf::from(path),
        None => {
            fs::write(scratch.path().join("model.safetensors"), TINY_MODEL)?;
            scratch.path().to_owned()
        }
    };

    let ctx = Context::new()?;
    let start = Instant::now();
    // Only headers are read here, so this is the place to leave out what is not needed.
    let checkpoint = Checkpoint::open(path)?.filter(|info| !info.name().ends_with("position_ids"));
    let mut tenths = 0;
    let tensors = FileLoader::new(&ctx)
        .on_progress(|done, _| {
            let now = done * 10 / checkpoint.bytes().max(1);
            if std::mem::replace(&mut tenths, now) != now {
                eprintln!("{now}0%");
            }
        })
        .load_checkpoint(&checkpoint)?;
    ctx.stream().synchronize()?;
    let (count, bytes, device) = (tensors.len(), checkpoint.bytes(), ctx.device());
    println!("{count} tensors, {bytes} bytes, on {device} in {:.1?}", start.elapsed());

    for tensor in tensors.iter().take(5) {
        print!("{:?}: {} {:?}", tensor.name(), tensor.dtype(), tensor.shape());
        match first_values(tensor)? {
            Some(values) => println!(" starts with {values:?}"),
            None => println!(),
        }
    }
    Ok(())
}

/// Up to four values of a tensor of floats.
fn first_values(tensor: &Tensor) -> memlane::Result<Option<Vec<f32>>> {
    let few = ..tensor.shape().iter().product::<usize>().min(4);
    Ok(Some(match tensor.dtype() {
        Dtype::F32 => tensor.view::<f32>()?.view(few).to_vec()?,
        Dtype::F16 => widen(tensor.view::<f16>()?.view(few).to_vec()?),
        Dtype::Bf16 => widen(tensor.view::<bf16>()?.view(few).to_vec()?),
        _ => return Ok(None),
    }))
}

fn widen(values: Vec<impl Into<f32>>) -> Vec<f32> {
    values.into_iter().map(Into::into).collect()
}
