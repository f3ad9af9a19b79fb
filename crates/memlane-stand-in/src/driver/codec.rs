//! The twins of the kernels that pack, made of the CPU backend's reference.

#[path = "../../../memlane/src/backend/cpu/tile.rs"]
mod tile;

use std::ops::Range;

use super::memory::Agent;
use super::{Result, State, Status, require};

const TILE: usize = 4096;

impl State {
    pub(super) fn codec(
        &self,
        agent: Agent,
        kernel: &str,
        plain: Range<usize>,
        packed: usize,
    ) -> Result {
        let alignment = if kernel == "codec_measure" { 2 } else { 16 };
        require(packed.is_multiple_of(alignment), Status::CUDA_ERROR_MISALIGNED_ADDRESS)?;
        let offset = |index: usize| -> Result<usize> {
            let bytes = self.read(agent, packed + 4 * index, 4)?;
            Ok(u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) as usize)
        };
        for (index, at) in plain.clone().step_by(TILE).enumerate() {
            let (len, mut bytes) = (TILE.min(plain.end - at), [0; TILE]);
            if kernel != "codec_unpack" {
                bytes[..len].copy_from_slice(&self.read(agent, at, len)?);
            }
            if kernel == "codec_measure" {
                self.write(
                    agent,
                    packed + 2 * index,
                    &(tile::measure(&bytes) as u16).to_le_bytes(),
                )?;
                continue;
            }
            let (start, size) = (packed + offset(index)?, offset(index + 1)? - offset(index)?);
            let mut record = if size == 0 { Vec::new() } else { self.read(agent, start, size)? };
            if kernel == "codec_unpack" {
                tile::unpack(&record, &mut bytes);
                self.write(agent, at, &bytes[..len])?;
            } else if size > 0 {
                tile::pack(&bytes, &mut record);
                self.write(agent, start, &record)?;
            }
        }
        Ok(())
    }
}
