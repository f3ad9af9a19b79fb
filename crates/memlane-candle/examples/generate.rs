//! Generates text with a Llama-family model, such as HuggingFaceTB/SmolLM2-135M-Instruct.
//!
//! ```sh
//! cargo run --release -p memlane-candle --features cuda --example generate -- FOLDER "Once upon a time" 40
//! ```
//!
//! The folder holds `config.json`, `tokenizer.json` and the weights. One line differs from stock
//! candle. With `--stock` first, candle's own line runs instead, and the text is the same.

use std::path::PathBuf;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Error, Result, bail, ensure};
use candle_core::{D, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig, LlamaEosToks};
use tokenizers::Tokenizer;

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1).peekable();
    let is_stock = arguments.next_if_eq("--stock").is_some();
    let Some(folder) = arguments.next().map(PathBuf::from) else {
        bail!("usage: generate [--stock] FOLDER [PROMPT [TOKENS]]");
    };
    let prompt = arguments.next().unwrap_or_else(|| "The capital of France is".to_owned());
    let count: usize = arguments.next().map_or(Ok(20), |text| text.parse()).context("TOKENS")?;

    let read = |name| {
        let path = folder.join(name);
        fs::read(&path).with_context(|| format!("cannot read {path:?}"))
    };
    let config: LlamaConfig =
        serde_json::from_slice(&read("config.json")?).context("config.json")?;
    let config = config.into_config(false);
    let tokenizer = Tokenizer::from_bytes(read("tokenizer.json")?).map_err(Error::msg)?;
    let device = Device::cuda_if_available(0)?;
    let dtype = device.bf16_default_to_f32();

    let start = Instant::now();
    let builder = if is_stock {
        let weights = [folder.join("model.safetensors")];
        // SAFETY: nothing may change the file while it is mapped.
        unsafe { VarBuilder::from_mmaped_safetensors(&weights, dtype, &device)? }
    } else {
        memlane_candle::var_builder(&[&folder], dtype, &device)?
    };
    let model = Llama::load(builder, &config)?;
    eprintln!("loaded on {:?} in {:.1?}", device.location(), start.elapsed());

    let mut tokens = tokenizer.encode(prompt, true).map_err(Error::msg)?.get_ids().to_vec();
    ensure!(!tokens.is_empty(), "the prompt is empty");
    let ends = match &config.eos_token_id {
        Some(LlamaEosToks::Single(token)) => vec![*token],
        Some(LlamaEosToks::Multiple(tokens)) => tokens.clone(),
        None => Vec::new(),
    };
    let (mut cache, mut seen) = (Cache::new(true, dtype, &config, &device)?, 0);
    for _ in 0..count {
        let input = Tensor::new(&tokens[seen..], &device)?.unsqueeze(0)?;
        let logits = model.forward(&input, seen, &mut cache)?.squeeze(0)?;
        let next = logits.argmax(D::Minus1)?.to_scalar::<u32>()?;
        if ends.contains(&next) {
            break;
        }
        seen = tokens.len();
        tokens.push(next);
    }
    println!("{}", tokenizer.decode(&tokens, true).map_err(Error::msg)?);
    Ok(())
}
