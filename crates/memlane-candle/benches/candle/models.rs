//! Models of random weights, in the shapes of real ones.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::Result;
use candle_core::Device;
use candle_core::quantized::{GgmlDType, QStorage, QTensor, gguf_file};
use candle_transformers::models::llama::Config;
use safetensors::tensor::TensorView;

/// TinyLlama's, which takes 2.2 GB as bf16.
pub(crate) fn config() -> Config {
    Config {
        hidden_size: 2048,
        intermediate_size: 5632,
        num_hidden_layers: 22,
        num_key_value_heads: 4,
        max_position_embeddings: 2048,
        ..Config::config_7b_v2(false)
    }
}

/// Random bf16 values of either sign, from 1/128 to 1/32.
pub(crate) fn weights(bytes: usize) -> Vec<u8> {
    let mut state = 1_u64;
    let next = |_| {
        state = state.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
        (state ^ state >> 32) & 0x80ff_80ff_80ff_80ff | 0x3c00_3c00_3c00_3c00
    };
    bytemuck::cast_slice(&(0..bytes.div_ceil(8)).map(next).collect::<Vec<u64>>())[..bytes].to_vec()
}

fn shapes(config: &Config) -> Vec<(String, Vec<usize>)> {
    let (hidden, inner) = (config.hidden_size, config.intermediate_size);
    let keys = hidden / config.num_attention_heads * config.num_key_value_heads;
    let layer = [
        ("self_attn.q_proj", vec![hidden, hidden]),
        ("self_attn.k_proj", vec![keys, hidden]),
        ("self_attn.v_proj", vec![keys, hidden]),
        ("self_attn.o_proj", vec![hidden, hidden]),
        ("mlp.gate_proj", vec![inner, hidden]),
        ("mlp.up_proj", vec![inner, hidden]),
        ("mlp.down_proj", vec![hidden, inner]),
        ("input_layernorm", vec![hidden]),
        ("post_attention_layernorm", vec![hidden]),
    ];
    let mut shapes = vec![
        ("model.embed_tokens.weight".to_owned(), vec![config.vocab_size, hidden]),
        ("lm_head.weight".to_owned(), vec![config.vocab_size, hidden]),
        ("model.norm.weight".to_owned(), vec![hidden]),
    ];
    for n in 0..config.num_hidden_layers {
        shapes.extend(
            layer.clone().map(|(role, shape)| (format!("model.layers.{n}.{role}.weight"), shape)),
        );
    }
    shapes
}

/// Each tensor starts at its own place in these bytes.
const POOL: usize = 132 << 20;
const STEP: usize = 4096;

pub(crate) fn llama_file(folder: &Path) -> Result<PathBuf> {
    let path = folder.join("model.safetensors");
    if !path.exists() {
        let pool = weights(POOL);
        let view = |(index, (name, shape)): (usize, (String, Vec<usize>))| {
            let data = &pool[index * STEP..][..2 * shape.iter().product::<usize>()];
            Ok((name, TensorView::new(safetensors::Dtype::BF16, shape, data)?))
        };
        let views =
            shapes(&config()).into_iter().enumerate().map(view).collect::<Result<Vec<_>>>()?;
        safetensors::serialize_to_file(views, None, &path)?;
    }
    Ok(path)
}

/// Half of a 7B model in the types of Q4_K_M, which takes 2.2 GB.
pub(crate) fn gguf_file(folder: &Path) -> Result<PathBuf> {
    let (path, pool) = (folder.join("model.gguf"), weights(POOL));
    let config = Config { num_hidden_layers: 16, ..Config::config_7b_v2(false) };
    let tensor = |(index, (name, shape)): (usize, (String, Vec<usize>))| {
        let dtype = match shape.len() {
            1 => GgmlDType::F32,
            _ if ["down", "v_proj", "lm_head"].iter().any(|it| name.contains(it)) => GgmlDType::Q6K,
            _ => GgmlDType::Q4K,
        };
        let bytes = shape.iter().product::<usize>() / dtype.block_size() * dtype.type_size();
        let storage =
            QStorage::from_data(pool[index * STEP..][..bytes].into(), &Device::Cpu, dtype)?;
        Ok((name, QTensor::new(storage, shape)?))
    };
    let tensors =
        shapes(&config).into_iter().enumerate().map(tensor).collect::<Result<Vec<_>>>()?;
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let mut file = BufWriter::new(File::create(&path)?);
    gguf_file::write(&mut file, &[], &tensors)?;
    file.into_inner()?;
    Ok(path)
}
