//! Copies and memsets, and the checks that are made as they are queued.

use std::slice;

use memlane_sys::driver::{CUDA_MEMCPY3D, CUmemorytype};

use super::memory::{Agent, Kind, pointer};
use super::work::Pitched;
use super::{INVALID_VALUE, Locked, Result, State, Work, require};

impl State {
    fn checked_copy(
        &self,
        agent: Agent,
        source: Pitched,
        target: Pitched,
        extent @ [width, rows, planes]: [usize; 3],
    ) -> Result<Work> {
        for [start, row, plane] in [source, target] {
            require(rows <= 1 || (width..=i32::MAX as usize).contains(&row), INVALID_VALUE)?;
            require(planes <= 1 || plane >= rows * row, INVALID_VALUE)?;
            let end = start + (planes.max(1) - 1) * plane + (rows.max(1) - 1) * row + width;
            self.pieces(agent, start..end).ok_or(INVALID_VALUE)?;
        }
        Ok(Work::Copy { agent, source, target, extent })
    }

    /// A side of a peer copy is memory of the context that is named with it.
    fn check_owner(&self, address: usize, context: usize) -> Result {
        self.current()?;
        let (_, region) = self.region(address).ok_or(INVALID_VALUE)?;
        let on_a_card = !matches!(region.kind, Kind::Pinned { .. });
        require(on_a_card && region.card == self.card_of(context)?, INVALID_VALUE)
    }

    /// Neither side may be pageable.
    pub(super) fn copy_3d(&self, agent: Agent, copy: &CUDA_MEMCPY3D) -> Result<Work> {
        let side = |kind, address: u64, array: usize, [x, y, z]: [usize; 3], mut row, mut rows| {
            let mut start = address as usize;
            if kind == CUmemorytype::CU_MEMORYTYPE_ARRAY {
                let found = self.regions.get(&array).map(|region| &region.kind);
                let Some(&Kind::Array { row: width, rows: height }) = found else {
                    return Err(INVALID_VALUE);
                };
                require(
                    x + copy.WidthInBytes <= width && y + copy.Height <= height,
                    INVALID_VALUE,
                )?;
                (start, row, rows) = (array, width, height);
            }
            Ok([start + (z * rows + y) * row + x, row, row * rows])
        };
        let CUDA_MEMCPY3D { srcMemoryType, srcDevice, srcArray, srcPitch, srcHeight, .. } = *copy;
        let CUDA_MEMCPY3D { dstMemoryType, dstDevice, dstArray, dstPitch, dstHeight, .. } = *copy;
        let from = [copy.srcXInBytes, copy.srcY, copy.srcZ];
        let to = [copy.dstXInBytes, copy.dstY, copy.dstZ];
        self.checked_copy(
            agent,
            side(srcMemoryType, srcDevice, srcArray.addr(), from, srcPitch, srcHeight)?,
            side(dstMemoryType, dstDevice, dstArray.addr(), to, dstPitch, dstHeight)?,
            [copy.WidthInBytes, copy.Height, copy.Depth],
        )
    }

    pub(super) fn memset(
        &self,
        card: usize,
        start: usize,
        pattern: &[u8],
        count: usize,
    ) -> Result<Work> {
        let target = start..start + count * pattern.len();
        require(start.is_multiple_of(pattern.len()), INVALID_VALUE)?;
        self.pieces(Agent::Kernel(card), target.clone()).ok_or(INVALID_VALUE)?;
        Ok(Work::Fill { target, pattern: pattern.to_vec() })
    }
}

impl Locked {
    /// A pageable source is read at once, and a copy to pageable memory waits for the stream.
    ///
    /// # Safety
    /// A side that the driver does not know is `len` bytes of the host's.
    unsafe fn copy_async(&mut self, target: usize, source: usize, len: usize, on: usize) -> Result {
        self.current()?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let host = |start| unsafe { slice::from_raw_parts(pointer(start), len) }.to_vec();
        if self.is_pageable(target) {
            let agent = Agent::Copy(self.synchronize(on)?);
            let bytes = match self.is_pageable(source) {
                true => host(source),
                false => self.read(agent, source, len).map_err(|_| INVALID_VALUE)?,
            };
            // SAFETY: the caller's promise.
            unsafe { pointer(target).copy_from(bytes.as_ptr(), len) };
            return Ok(());
        }
        self.submit(on, |state, card| {
            let agent = Agent::Copy(card);
            if state.is_pageable(source) {
                state.pieces(agent, target..target + len).ok_or(INVALID_VALUE)?;
                return Ok(Work::Write { target, bytes: host(source) });
            }
            state.checked_copy(agent, [source, 0, 0], [target, 0, 0], [len, 1, 1])
        })
    }

    fn memset_async(&mut self, start: usize, pattern: &[u8], count: usize, on: usize) -> Result {
        self.current()?;
        self.submit(on, |state, card| state.memset(card, start, pattern, count))
    }
}

/// Exports the copies that differ only in what they promise of their sides.
macro_rules! export_copies {
    ($($name:ident),*) => {
        export! {
            state;
            $(Safe $name(target: usize, source: usize, len: usize, stream: usize) {
                // SAFETY: the caller gives two ranges of that length.
                unsafe { state.copy_async(target, source, len, stream) }?;
            })*
        }
    };
}

export_copies!(cuMemcpyAsync, cuMemcpyHtoDAsync_v2, cuMemcpyDtoHAsync_v2, cuMemcpyDtoDAsync_v2);

export! {
    state;
    Safe cuMemcpyPeerAsync(target: usize, to: usize, source: usize, from: usize, len: usize, stream: usize) {
        state.check_owner(target, to)?;
        state.check_owner(source, from)?;
        state.submit(stream, |state, _| {
            state.checked_copy(Agent::PeerCopy, [source, 0, 0], [target, 0, 0], [len, 1, 1])
        })?;
    }
    Safe cuMemcpy3DAsync_v2(copy: &CUDA_MEMCPY3D, stream: usize) {
        state.current()?;
        state.submit(stream, |state, card| state.copy_3d(Agent::Copy(card), copy))?;
    }
    Safe cuMemcpy3DPeerAsync(copy: &CUDA_MEMCPY3D, stream: usize) {
        // Its structure has the contexts where this one has reserved pointers.
        state.check_owner(copy.srcDevice as usize | copy.srcArray.addr(), copy.reserved0.addr())?;
        state.check_owner(copy.dstDevice as usize | copy.dstArray.addr(), copy.reserved1.addr())?;
        state.submit(stream, |state, _| state.copy_3d(Agent::PeerCopy, copy))?;
    }
    Safe cuMemsetD8Async(start: usize, value: u8, count: usize, stream: usize) {
        state.memset_async(start, &[value], count, stream)?;
    }
    Safe cuMemsetD16Async(start: usize, value: u16, count: usize, stream: usize) {
        state.memset_async(start, &value.to_ne_bytes(), count, stream)?;
    }
    Safe cuMemsetD32Async(start: usize, value: u32, count: usize, stream: usize) {
        state.memset_async(start, &value.to_ne_bytes(), count, stream)?;
    }
}
