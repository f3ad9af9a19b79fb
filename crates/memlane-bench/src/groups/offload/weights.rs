//! A sample of a model's weights, and the same in other types.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, KIB, MIB};

const SAMPLE: usize = 16 * MIB;
const PIECE: usize = 64 * KIB;

pub(super) struct Weights {
    pub(super) bf16: Vec<u8>,
    /// What a row that rests on them must say.
    pub(super) origin: &'static str,
}

impl Weights {
    /// Pieces from all over the file of `--weights`. Without one, normally distributed values.
    pub(super) fn new(bench: &Bench) -> Result<Self> {
        let Some(path) = &bench.weights else {
            let mut random = fastrand::Rng::with_seed(1);
            let normal = |_| {
                let radius = (-2.0 * (1.0 - random.f32()).ln()).sqrt();
                let value = 0.02 * radius * (std::f32::consts::TAU * random.f32()).cos();
                ((value.to_bits() >> 16) as u16).to_le_bytes()
            };
            let bf16 = (0..bench.scaled(SAMPLE) / 2).flat_map(normal).collect();
            return Ok(Self { bf16, origin: "generated weights" });
        };
        let mut file = File::open(path).with_context(|| format!("opening {}", path.display()))?;
        let len = usize::try_from(file.metadata()?.len())?;
        let pieces = len.min(SAMPLE) / PIECE;
        ensure!(pieces > 0, "{} is too short to be a model's weights", path.display());
        let mut bf16 = vec![0; pieces * PIECE];
        // They are counted from the end, which leaves a checkpoint's header out.
        for (index, piece) in bf16.chunks_mut(PIECE).rev().enumerate() {
            file.seek(SeekFrom::Start((len - PIECE - index * (len / pieces / 2 * 2)) as u64))?;
            file.read_exact(piece)?;
        }
        Ok(Self { bf16, origin: "real weights" })
    }

    /// The values with random bits below bf16's, as if they had been trained in f32.
    fn values(&self) -> impl Iterator<Item = f32> {
        let mut random = fastrand::Rng::with_seed(2);
        self.bf16
            .chunks(2)
            .map(move |it| f32::from_le_bytes([random.u8(..), random.u8(..), it[0], it[1]]))
    }

    pub(super) fn f32(&self) -> Vec<u8> {
        self.values().flat_map(f32::to_le_bytes).collect()
    }

    pub(super) fn f16(&self) -> Vec<u8> {
        self.values().flat_map(to_f16).collect()
    }

    /// Blocks of an f16 scale and 32 signed bytes, as in ggml's Q8_0.
    pub(super) fn q8(&self) -> Vec<u8> {
        let (values, mut blocks) = (self.values().collect::<Vec<_>>(), Vec::new());
        for block in values.chunks(32) {
            let scale = block.iter().fold(0.0, |most, value| value.abs().max(most)) / 127.0;
            blocks.extend(to_f16(scale));
            blocks.extend(block.iter().map(|value| (value / scale).round() as i8 as u8));
        }
        blocks
    }
}

/// Rounds toward zero. Scaling moves the exponent to f16's bias, denormals included.
fn to_f16(value: f32) -> [u8; 2] {
    let magnitude = (value.abs() * 2_f32.powi(-112)).to_bits() >> 13;
    (magnitude.min(0x7c00) as u16 | u16::from(value < 0.0) << 15).to_le_bytes()
}
