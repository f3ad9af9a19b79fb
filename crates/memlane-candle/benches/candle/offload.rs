//! Parked weights beside candle's tensors on the CPU: building the whole model, and a pass over its
//! layers in a quarter of their size. These rows have no target.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::Llama;
use memlane_candle::ParkedWeights;

use crate::{median, models};

const LAPS: usize = 5;

/// The median GB/s.
fn rate<T>(bytes: usize, card: &Device, mut lap: impl FnMut() -> Result<T>) -> Result<f64> {
    let mut time = |_| {
        card.synchronize()?;
        let start = Instant::now();
        let _kept = lap()?;
        card.synchronize()?;
        anyhow::Ok(bytes as f64 / start.elapsed().as_secs_f64() / 1e9)
    };
    Ok(median((0..LAPS).map(&mut time).collect::<Result<_>>()?))
}

pub(crate) fn run(path: &Path) -> Result<()> {
    let (card, config) = (Device::new_cuda(0)?, models::config());
    let parked = ParkedWeights::load(&[path], None, &card)?;
    let on_host = memlane_candle::load(path, &Device::Cpu)?;
    let under = |prefix: &str| on_host.keys().filter(|name| name.starts_with(prefix)).collect();
    let size = |names: &Vec<&String>| names.iter().map(|&it| 2 * on_host[it].elem_count()).sum();
    let stock = VarBuilder::from_tensors(on_host.clone(), DType::BF16, &card);

    let bytes: usize = size(&under(""));
    let build = |builder| anyhow::Ok(Llama::load(builder, &config)?);
    let ours = rate(bytes, &card, || build(parked.var_builder(DType::BF16, &card)))?;
    let theirs = rate(bytes, &card, || build(stock.clone()))?;
    let share = 100 * parked.stored_bytes() / bytes;
    println!(
        "{:<28} {ours:.1} GB/s, candle {theirs:.2}; stored in {share}%",
        "Llama::load, parked"
    );

    let (names, prefix) = (under("model.layers."), |n| format!("model.layers.{n}"));
    let (bytes, count): (usize, _) = (size(&names), config.num_hidden_layers);
    let mut layers = parked.layers((0..count).map(prefix), bytes / 4, DType::BF16, &card)?;
    let ours = rate(bytes, &card, || Ok((0..count).try_for_each(|n| layers.get(n).map(drop))?))?;
    let fetch = |name: &&String| stock.get_unchecked(name).map(drop);
    let theirs = rate(bytes, &card, || Ok(names.iter().try_for_each(fetch)?))?;
    println!("{:<28} {ours:.1} GB/s, candle {theirs:.2}; {layers:?}", "a pass over the layers");
    Ok(())
}
