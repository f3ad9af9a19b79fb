//! Saves one rank's part of a checkpoint, in another float type, by way of the best device.
//!
//! ```text
//! cargo run --release --features safetensors --example split_checkpoint -- \
//!     INPUT OUTPUT DIM RANK RANKS f32|f16|bf16 MAX_SHARD_BYTES
//! ```
//!
//! A tensor that does not divide evenly along `DIM` is kept whole. With no arguments it splits a tiny
//! model of its own.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use memlane::checkpoint::{Checkpoint, Dtype, Writer};
use memlane::{Context, FileLoader};

const TINY_MODEL: &[u8] = include_bytes!("../tests/data/tiny-model/model.safetensors");
const FLOATS: [Dtype; 3] = [Dtype::F32, Dtype::F16, Dtype::Bf16];

struct Split {
    dim: usize,
    rank: usize,
    ranks: usize,
    dtype: Dtype,
    max_shard_bytes: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            let scratch = tempfile::tempdir()?;
            let input = scratch.path().join("tiny.safetensors");
            fs::write(&input, TINY_MODEL)?;
            let split = Split { dim: 0, rank: 1, ranks: 2, dtype: Dtype::F16, max_shard_bytes: 4 };
            Ok(split.run(&input, scratch.path())?)
        }
        [input, output, dim, rank, ranks, dtype, max_shard_bytes] => {
            let dtype = FLOATS.into_iter().find(|float| float.name().eq_ignore_ascii_case(dtype));
            let split = Split {
                dim: dim.parse()?,
                rank: rank.parse()?,
                ranks: ranks.parse()?,
                dtype: dtype.ok_or("the type must be f32, f16 or bf16")?,
                max_shard_bytes: max_shard_bytes.parse()?,
            };
            Ok(split.run(input.as_ref(), output.as_ref())?)
        }
        _ => Err("give INPUT OUTPUT DIM RANK RANKS TYPE MAX_SHARD_BYTES, or nothing".into()),
    }
}

impl Split {
    fn run(&self, input: &Path, output: &Path) -> memlane::Result<()> {
        let checkpoint = Checkpoint::open(input)?;
        let mut slices = Vec::new();
        for info in checkpoint.tensors() {
            let mut slice = checkpoint.slice(info.name())?;
            if info.shape().get(self.dim).is_some_and(|extent| extent.is_multiple_of(self.ranks)) {
                slice = slice.shard(self.dim, self.rank, self.ranks)?;
            }
            if FLOATS.contains(&info.dtype()) {
                slice = slice.convert(self.dtype)?;
            }
            slices.push(slice);
        }
        let ctx = Context::new()?;
        let tensors = FileLoader::new(&ctx).load_slices(&slices)?;

        let mut writer = Writer::new();
        writer.metadata("format", "pt").metadata("rank", self.rank.to_string());
        for tensor in &tensors {
            writer.add(
                tensor.name(),
                tensor.dtype(),
                tensor.shape(),
                tensor.as_bytes().view(..),
            )?;
        }
        writer.max_shard_bytes(self.max_shard_bytes).save(&ctx, output)?;
        println!("saved {} tensors from {} to {}", tensors.len(), ctx.device(), output.display());
        Ok(())
    }
}
