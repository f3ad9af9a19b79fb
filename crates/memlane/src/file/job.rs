//! Loads of many extents, from any number of files, as one job.
//!
//! Every file is opened and checked before anything is allocated or written, and is then read through
//! one descriptor, so a file that is renamed over it changes nothing. A process may open only so many,
//! though. Those past its share are closed again after the check, and take turns later.

#![forbid(unsafe_code)]

use memlane_core::Result;

use super::batch::{self, Request};
use super::layout::Padding;
use super::{Extent, FileLoader, Input, buffers};
use crate::context::Activity;
use crate::memory::{DeviceBuffer, SpanMut, tickets};
use crate::os;

/// A job takes one in this many of the descriptors that the process may have.
const DESCRIPTOR_SHARE: usize = 4;

/// A file that a job reads, and what is expected of it.
pub(crate) trait JobFile {
    /// Opens it, unless it is not as expected.
    fn open(&self, direct: bool) -> Result<Input>;

    /// Fails if what has just been read from `input` cannot be trusted.
    fn check_read(&self, input: &Input) -> Result<()>;
}

/// An extent, and which of the job's files it is in.
pub(crate) type Part = (usize, Extent);

impl FileLoader<'_> {
    /// Loads each part into a new buffer.
    pub(crate) fn load_parts(
        &mut self,
        all: &[&dyn JobFile],
        parts: &[Part],
    ) -> Result<Vec<DeviceBuffer<u8>>> {
        self.stream.shared().gate.check()?;
        let (_, _ticket) = self.stream.arena_for_buffers(Activity::Call)?;
        let files = Files::open(all, self.direct)?;
        // Neighbours in a file become neighbours on the device, and share their copies.
        let mut order: Vec<usize> = (0..parts.len()).collect();
        order.sort_by_key(|&index| position(&parts[index]));
        let sizes: Vec<usize> = order.iter().map(|&index| parts[index].1.loaded_bytes()).collect();
        let bytes = sizes.iter().copied().fold(0, usize::saturating_add);
        let allocate = || buffers::allocate(&self.stream, &sizes);
        let mut buffers = self.stream.while_staging_warms_up(bytes, allocate)?;
        let targets = buffers.iter_mut().map(|buffer| buffer.part.span_mut());
        let work = order.iter().map(|&index| &parts[index]).zip(targets).collect();
        self.run(files, work, Padding::Owned)?;
        if order.is_sorted() {
            return Ok(buffers);
        }
        let mut numbered: Vec<_> = order.into_iter().zip(buffers).collect();
        numbered.sort_by_key(|&(index, _)| index);
        Ok(numbered.into_iter().map(|(_, buffer)| buffer).collect())
    }

    /// Loads each part into its target, which has the right size.
    #[cfg_attr(not(feature = "safetensors"), allow(dead_code))]
    pub(crate) fn load_parts_into<'a>(
        &mut self,
        all: &[&dyn JobFile],
        mut work: Vec<(&'a Part, SpanMut<'a>)>,
    ) -> Result<()> {
        self.stream.shared().gate.check()?;
        for (_, target) in &work {
            batch::check_target(&self.stream, target.as_span())?;
        }
        let files = Files::open(all, self.direct)?;
        // A group that fell asleep half way would be left with weights of two versions.
        let operands = work.iter().map(|(_, target)| target.as_span().write());
        let _tickets = tickets(operands, Activity::Call)?;
        work.sort_by_key(|(part, _)| position(part));
        self.run(files, work, Padding::Kept)
    }

    /// `work` is in the order of [`position`].
    fn run<'a>(
        &mut self,
        mut files: Files<'_>,
        work: Vec<(&'a Part, SpanMut<'a>)>,
        padding: Padding,
    ) -> Result<()> {
        let total = work.iter().map(|(_, target)| target.len() as u64).sum();
        let (mut work, mut done) = (work.into_iter().peekable(), 0);
        while files.first < files.all.len() {
            files.open_more()?;
            let (mut requests, before) = (Vec::with_capacity(work.len()), done);
            let end = files.first + files.inputs.len();
            while let Some(((file, extent), target)) = work.next_if(|((file, _), _)| *file < end) {
                done += target.len() as u64;
                requests.push(Request { input: &files.inputs[file - files.first], extent, target });
            }
            let outcome = batch::run(&self.stream, requests, padding, &mut |bytes| {
                (self.progress)(before + bytes, Some(total));
            });
            // First, since a change to a file explains a failure best.
            files.close()?;
            outcome?;
        }
        (self.progress)(total, Some(total));
        Ok(())
    }
}

fn position((file, extent): &Part) -> (usize, u64) {
    (*file, extent.offset)
}

/// A job's files, of which those from `first` on are open, as far as `inputs` goes.
struct Files<'a> {
    all: &'a [&'a dyn JobFile],
    direct: bool,
    first: usize,
    inputs: Vec<Input>,
    max_open: usize,
}

impl<'a> Files<'a> {
    /// Opens every file once, and keeps as many open as it may.
    fn open(all: &'a [&'a dyn JobFile], direct: bool) -> Result<Self> {
        // Direct I/O takes a second descriptor.
        let share = || os::max_open_files() / DESCRIPTOR_SHARE / (1 + usize::from(direct));
        let max_open = if all.len() > 1 { share().max(1) } else { 1 };
        let mut files = Self { all, direct, first: 0, inputs: Vec::new(), max_open };
        files.open_more()?;
        for file in &all[files.inputs.len()..] {
            while let Err(error) = file.open(false) {
                files.inputs.pop().ok_or(error)?;
                files.max_open = files.inputs.len().max(1);
            }
        }
        Ok(files)
    }

    /// Opens the next files. One that fails may only have found the process out of descriptors, so
    /// half of ours are given back, and its error counts only when it is the first in its turn.
    fn open_more(&mut self) -> Result<()> {
        for file in self.all[self.first..].iter().take(self.max_open).skip(self.inputs.len()) {
            match file.open(self.direct) {
                Ok(input) => self.inputs.push(input),
                Err(error) if self.inputs.is_empty() => return Err(error),
                Err(_) => {
                    self.max_open = self.inputs.len().div_ceil(2);
                    self.inputs.truncate(self.max_open);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Ends the turn of the open files, which have been read.
    fn close(&mut self) -> Result<()> {
        for input in self.inputs.drain(..) {
            self.all[self.first].check_read(&input)?;
            self.first += 1;
        }
        Ok(())
    }
}
