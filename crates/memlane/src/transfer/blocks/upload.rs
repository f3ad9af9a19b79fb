//! Many small slices as one upload: they cross PCIe packed together, and a table scatters them.

use std::iter;
use std::ops::Range;

use bytemuck::Pod;
use memlane_core::{ErrorKind, Result};

use super::FEW;
use super::runs::Run;
use super::table::Table;
use crate::context::{Activity, Stream};
use crate::memory::{Allocation, Part, SpanMut, Target, tickets};
use crate::staging::Grain;
use crate::transfer::check_lengths;

/// A longer slice takes more time to move than a driver call of its own does to make.
const MAX_PACKED: usize = 64 << 10;
/// The most device memory that packed slices take on their way.
const MAX_SCRATCH: usize = 4 << 20;
/// The copy kernel moves 16 bytes at a time where both sides are aligned to that.
const PACKING: usize = 16;

/// A slice and its target, which are equally long.
type Upload<'a> = (&'a [u8], SpanMut<'a>);

impl Stream {
    /// Does an [`upload`](Self::upload) for each pair. Small slices go together, in a few driver
    /// calls however many they are. OpenCL still takes one for each.
    ///
    /// A source is a slice, a `Vec` or an array. To mix element types, cast each side to bytes.
    ///
    /// ```
    /// # use memlane::prelude::*;
    /// # let ctx = Context::new()?;
    /// let prompts = [vec![1_u32, 2, 3], vec![4]];
    /// let mut buffers = prompts.each_ref().map(|prompt| DeviceBuffer::zeros(&ctx, prompt.len()));
    /// ctx.stream().upload_batch(prompts.iter().zip(&mut buffers))?;
    /// assert_eq!(buffers[1].to_vec()?, [4]);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// `LengthMismatch` or `AccessDenied`, before anything moves. After any other error the targets
    /// may be part written.
    pub fn upload_batch<'a, T: Pod, S: AsRef<[T]> + ?Sized + 'a, D: Target<T> + 'a>(
        &self,
        pairs: impl IntoIterator<Item = (&'a S, &'a mut D)>,
    ) -> Result<()> {
        let check = |(index, (source, target)): (usize, (&'a S, &'a mut D))| {
            let source = source.as_ref();
            check_lengths(source.len(), target.len())
                .and_then(|()| target.span().check_host_access(true))
                .map_err(|error| error.context(format!("pair {index}")))?;
            Ok((bytemuck::cast_slice(source), D::span_mut(target)))
        };
        self.upload_all(pairs.into_iter().enumerate().map(check).collect::<Result<_>>()?)
    }

    fn upload_all(&self, uploads: Vec<Upload<'_>>) -> Result<()> {
        let gate = &self.shared().gate;
        gate.check()?;
        // A group must not fall asleep half way.
        let operands = uploads.iter().map(|(_, target)| target.as_span().write());
        let _tickets = tickets(operands, Activity::Call)?;
        let (mut small, large): (Vec<_>, Vec<_>) = uploads.into_iter().partition(|(_, target)| {
            let target = target.as_span();
            gate.capabilities.copy_tables
                && (1..=MAX_PACKED).contains(&target.bytes)
                && self.shares_context_with(&target.allocation.home)
                && !(target.is_on_host() || target.is_array())
        });
        let mut rest = &mut small[..];
        while !rest.is_empty() {
            // Where each slice starts in the scratch memory, and where the last ends.
            let ends = rest.iter().scan(0, |end, (source, _)| {
                *end += source.len().next_multiple_of(PACKING);
                Some(*end).filter(|&end| end <= MAX_SCRATCH)
            });
            let starts: Vec<usize> = iter::once(0).chain(ends).collect();
            let packed;
            (packed, rest) = rest.split_at_mut(starts.len() - 1);
            self.upload_packed(packed, &starts)?;
        }
        large.into_iter().try_for_each(|(source, target)| self.upload_bytes(source, target))
    }

    fn upload_packed(&self, uploads: &mut [Upload<'_>], starts: &[usize]) -> Result<()> {
        let bytes = starts[uploads.len()];
        let scratch = (uploads.len() > FEW).then(|| Allocation::on_device(self, bytes));
        let mut scratch = match scratch {
            Some(Ok(scratch)) => Part::<u8>::new(scratch, bytes),
            Some(Err(error)) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
            _ => {
                let mut each = uploads.iter_mut();
                return each.try_for_each(|(from, to)| self.upload_bytes(from, to.reborrow()));
            }
        };
        let sources: Vec<&[u8]> = uploads.iter().map(|&(source, _)| source).collect();
        self.stage_produced(
            scratch.span_mut(),
            Grain::Fine,
            &|range: Range<usize>, chunk: &mut [u8]| {
                let first = starts.partition_point(|&start| start <= range.start) - 1;
                let slices = starts[first..].iter().zip(&sources[first..]);
                for (&start, source) in slices.take_while(|&(&start, _)| start < range.end) {
                    let part = range.start.max(start)..range.end.min(start + source.len());
                    if !part.is_empty() {
                        chunk[part.start - range.start..][..part.len()]
                            .copy_from_slice(&source[part.start - start..][..part.len()]);
                    }
                }
                Ok(())
            },
        )?;
        self.shared().count_moved(true, false, sources.iter().map(|source| source.len()).sum());
        let mut table = Table::new(self, uploads.len());
        for (&start, (source, target)) in starts.iter().zip(&*uploads) {
            let pair = (scratch.span().part(start..start + source.len()), target.as_span());
            let whole = Run { source: 0, target: 0, blocks: 1 };
            // SAFETY: both sides are one block long. Each target is borrowed mutably, so no two overlap.
            unsafe { table.add(pair, iter::once(whole), source.len()) }?;
        }
        // SAFETY: the targets are still borrowed.
        unsafe { table.flush() }
    }
}
