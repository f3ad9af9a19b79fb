//! Files with the shapes of real models, and random data.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memlane::checkpoint::Dtype;
use rayon::prelude::*;

use crate::bench::Bench;

/// The rows of the tensors of a dense model with 1.1 billion weights: its embedding, and a layer.
const VOCABULARY: usize = 32_000;
const LAYER: [usize; 9] = [2048, 256, 256, 2048, 5632, 5632, 5632, 1, 1];
/// A GGUF file holds its tokenizer. These are the sizes of Llama 3's.
const TOKENS: usize = 128_256;
const MERGES: usize = 280_147;

struct Weight {
    name: String,
    shape: [usize; 2],
    /// The part of the random data that it holds.
    data: Range<usize>,
}

enum Format {
    Safetensors { shards: usize },
    Gguf { tokens: usize, merges: usize },
}

pub(super) struct Model {
    /// A folder of its own.
    path: PathBuf,
    format: Format,
    weights: Vec<Weight>,
}

impl Model {
    /// A mixture of experts with the tensors of Qwen3-30B-A3B, at a ninth of their size.
    pub(super) fn experts(bench: &Bench, parent: &Path) -> Self {
        const HIDDEN: usize = 672;
        let attention = [[1024, HIDDEN], [128, HIDDEN], [128, HIDDEN], [HIDDEN, 1024]];
        let router_and_norms = [[128, HIDDEN], [1, HIDDEN], [1, HIDDEN], [1, 64], [1, 64]];
        let experts = [[256, HIDDEN], [256, HIDDEN], [HIDDEN, 256]].repeat(128);
        let layers = [&attention[..], &router_and_norms, &experts].concat().repeat(48);
        let shapes = [&[[VOCABULARY, HIDDEN]][..], &layers, &[[1, HIDDEN], [VOCABULARY, HIDDEN]]];
        Self::new(bench, parent.join("experts"), Format::Safetensors { shards: 1 }, shapes.concat())
    }

    /// Matrices of Llama 3 8B, in pairs of equal size: one to cut by rows, and one by columns.
    pub(super) fn for_ranks(bench: &Bench, parent: &Path) -> Self {
        let layer = [
            [4096, 4096],
            [4096, 4096],
            [1024, 4096],
            [1024, 4096],
            [14_336, 4096],
            [4096, 14_336],
        ];
        Self::new(bench, parent.join("ranks"), Format::Safetensors { shards: 2 }, layer.repeat(26))
    }

    pub(super) fn small(bench: &Bench, parent: &Path) -> Self {
        Self::new(bench, parent.join("small"), Format::Safetensors { shards: 1 }, dense(2048))
    }

    /// As many tensors as [`Self::small`] has, and about as many bytes.
    pub(super) fn quantized(bench: &Bench, parent: &Path) -> Self {
        let format = Format::Gguf { tokens: bench.scaled(TOKENS), merges: bench.scaled(MERGES) };
        Self::new(bench, parent.join("quantized"), format, dense(7168))
    }

    fn new(bench: &Bench, path: PathBuf, format: Format, shapes: Vec<[usize; 2]>) -> Self {
        let dtype = if matches!(format, Format::Gguf { .. }) { Dtype::Q4_K } else { Dtype::Bf16 };
        let weight = |(index, [rows, columns]): (usize, [usize; 2])| {
            let rows = bench.scaled(rows);
            Weight {
                name: format!("model.layers.{index:05}.mlp.experts.gate_proj.weight"),
                shape: [rows, columns],
                data: bench.next_range(rows * columns / dtype.block_len() * dtype.block_bytes()),
            }
        };
        Self { path, format, weights: shapes.into_iter().enumerate().map(weight).collect() }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn tensors(&self) -> usize {
        self.weights.len()
    }

    pub(super) fn size(&self) -> String {
        let bytes: usize = self.weights.iter().map(|weight| weight.data.len()).sum();
        match bytes as f64 / 1e9 {
            gigabytes @ 1.0.. => format!("{gigabytes:.1} GB"),
            gigabytes => format!("{:.0} MB", 1e3 * gigabytes),
        }
    }

    pub(super) fn write(&self, data: &[u8]) -> Result<()> {
        fs::create_dir(&self.path)?;
        let write = |name: &str, header: Vec<u8>, weights: &[Weight]| -> Result<()> {
            let mut file = File::create(self.path.join(name))?;
            file.write_all(&header)?;
            Ok(weights.iter().try_for_each(|weight| file.write_all(&data[weight.data.clone()]))?)
        };
        match self.format {
            Format::Gguf { tokens, merges } => {
                write("model.gguf", gguf_header(&self.weights, tokens, merges), &self.weights)
            }
            Format::Safetensors { shards } => {
                let parts = self.weights.par_chunks(self.weights.len().div_ceil(shards));
                parts.enumerate().try_for_each(|(index, weights)| {
                    let name = format!("model-{:05}-of-{shards:05}.safetensors", index + 1);
                    write(&name, safetensors_header(weights), weights)
                })
            }
        }
    }
}

fn dense(columns: usize) -> Vec<[usize; 2]> {
    let rows = [VOCABULARY].into_iter().chain(LAYER.repeat(22)).chain([1, VOCABULARY]);
    rows.map(|rows| [rows, columns]).collect()
}

/// As the safetensors library writes it.
fn safetensors_header(weights: &[Weight]) -> Vec<u8> {
    let (mut entries, mut end) = (Vec::new(), 0);
    for Weight { name, shape: [rows, columns], data } in weights {
        let offsets = format!("[{end},{}]", end + data.len());
        entries.push(format!(
            r#""{name}":{{"dtype":"BF16","shape":[{rows},{columns}],"data_offsets":{offsets}}}"#
        ));
        end += data.len();
    }
    let mut json = format!("{{{}}}", entries.join(",")).into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    [number(json.len()), json].concat()
}

/// The weights are of `Q4_K`, and their sizes are multiples of the alignment.
fn gguf_header(weights: &[Weight], tokens: usize, merges: usize) -> Vec<u8> {
    const ALIGNMENT: usize = 32;
    let [version, dimensions, int32, string, array, q4_k] =
        [3_u32, 2, 5, 8, 9, 12].map(|code| code.to_le_bytes().to_vec());
    let text = |text: &str| [number(text.len()), text.into()].concat();
    let entry = |key: &str, kind: &[u8], len: usize, element: &dyn Fn(usize) -> Vec<u8>| {
        let elements = (0..len).flat_map(element).collect();
        [text(key), array.clone(), kind.to_vec(), number(len), elements].concat()
    };
    // Most tokens start with the sign for a space, which is not ASCII.
    let metadata = [
        entry("tokenizer.ggml.tokens", &string, tokens, &|at| text(&format!("\u{120}{at}"))),
        entry("tokenizer.ggml.token_type", &int32, tokens, &|_| 1_i32.to_le_bytes().to_vec()),
        entry("tokenizer.ggml.merges", &string, merges, &|at| text(&format!("\u{120}t {at}"))),
    ];
    let counts = [number(weights.len()), number(metadata.len())].concat();
    let (mut header, mut end) =
        ([b"GGUF".to_vec(), version, counts, metadata.concat()].concat(), 0);
    for Weight { name, shape: [rows, columns], data } in weights {
        let shape = [dimensions.clone(), number(*columns), number(*rows)].concat();
        header.extend([text(name), shape, q4_k.clone(), number(end)].concat());
        end += data.len();
    }
    header.resize(header.len().next_multiple_of(ALIGNMENT), 0);
    header
}

fn number(value: usize) -> Vec<u8> {
    (value as u64).to_le_bytes().to_vec()
}
