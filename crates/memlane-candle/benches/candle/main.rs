//! This crate beside candle on a card, with each target in brackets. It fails if one is missed.
//!
//! ```sh
//! cargo bench -p memlane-candle --features cuda -- [llama] [gguf] [transfers] [logits] [offload]
//! ```
//!
//! Its files are generated in the temporary folder, and take 4.4 GB. It is apart from
//! `memlane-bench` because candle needs the toolkit to build, and links CUDA.

mod loads;
mod models;
mod offload;
mod transfers;

use std::env;

use anyhow::{Result, bail, ensure};

const GROUPS: [&str; 5] = ["llama", "gguf", "transfers", "logits", "offload"];

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints a row, and returns `is_met`.
fn report(name: &str, figures: String, is_met: bool) -> bool {
    println!("{name:<28} {figures}  {}", if is_met { "ok" } else { "MISSED" });
    is_met
}

fn main() -> Result<()> {
    let mut groups: Vec<String> = env::args().skip(1).filter(|word| word != "--bench").collect();
    if groups.first().is_some_and(|word| word == loads::CHILD) {
        return loads::child(&groups[1..]);
    }
    if groups.is_empty() {
        groups = GROUPS.map(String::from).into();
    }
    let folder = tempfile::tempdir()?;
    let mut are_met = true;
    for group in groups {
        are_met &= match group.as_str() {
            "llama" => loads::llama(&models::llama_file(folder.path())?)?,
            "gguf" => loads::gguf(&models::gguf_file(folder.path())?)?,
            "transfers" => transfers::run()?,
            "logits" => loads::logits(&models::llama_file(folder.path())?)?,
            "offload" => offload::run(&models::llama_file(folder.path())?).map(|()| true)?,
            _ => bail!("there is no group {group:?}; the groups are {}", GROUPS.join(", ")),
        };
    }
    ensure!(are_met, "a target was missed");
    Ok(())
}
