//! The ways of copying that are compared. Each has its own host and device memory of equal length,
//! and each copy is complete when it returns.

#![forbid(unsafe_code)]

use std::ops::Range;

use anyhow::Result;
use memlane::{Context, DeviceBuffer, PageLockedMemory, Stream};

use crate::sample;

#[derive(Clone, Copy, Debug)]
pub(super) enum Direction {
    Upload,
    Download,
}

pub(super) trait Lane {
    /// The host's side, which starts out holding the sample.
    fn host(&mut self) -> &mut [u8];

    /// Copies `range` of one side to the same range of the other.
    fn copy(&mut self, direction: Direction, range: Range<usize>) -> Result<()>;
}

/// An ordinary `Vec`, through memlane.
pub(super) struct Staged {
    stream: Stream,
    host: Vec<u8>,
    device: DeviceBuffer<u8>,
}

impl Staged {
    pub(super) fn new(ctx: &Context, len: usize) -> Result<Self> {
        let device = DeviceBuffer::try_zeros(ctx, len)?;
        Ok(Self { stream: ctx.stream().clone(), host: sample::generate(len)?, device })
    }
}

impl Lane for Staged {
    fn host(&mut self) -> &mut [u8] {
        &mut self.host
    }

    fn copy(&mut self, direction: Direction, range: Range<usize>) -> Result<()> {
        let (host, mut device) = (&mut self.host[range.clone()], self.device.view_mut(range));
        match direction {
            Direction::Upload => {
                self.stream.upload(host, &mut device)?;
                self.stream.synchronize()?;
            }
            Direction::Download => self.stream.download(&device, host)?,
        }
        Ok(())
    }
}

/// Page-locked memory, which the device reaches with no help from the host: the link's limit.
pub(super) struct Pinned {
    stream: Stream,
    host: PageLockedMemory<u8>,
    device: DeviceBuffer<u8>,
}

impl Pinned {
    pub(super) fn new(ctx: &Context, len: usize) -> Result<Self> {
        let device = DeviceBuffer::try_zeros(ctx, len)?;
        let mut host = PageLockedMemory::try_zeros(ctx, len)?;
        sample::fill(&mut host);
        Ok(Self { stream: ctx.stream().clone(), host, device })
    }
}

impl Lane for Pinned {
    fn host(&mut self) -> &mut [u8] {
        &mut self.host
    }

    fn copy(&mut self, direction: Direction, range: Range<usize>) -> Result<()> {
        let (mut host, mut device) =
            (self.host.view_mut(range.clone()), self.device.view_mut(range));
        match direction {
            Direction::Upload => self.stream.copy(&host, &mut device)?,
            Direction::Download => self.stream.copy(&device, &mut host)?,
        }
        Ok(self.stream.synchronize()?)
    }
}
