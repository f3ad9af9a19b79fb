//! Copies of many scattered blocks.
//!
//! A call to the driver costs as much as moving 100 KiB, so short runs go in a table that one kernel
//! works through. Long runs go to the copy engines, which take no cores from other kernels.
//!
//! Entries are written straight into their slot. Lists of them on the heap would cost more in page
//! faults than small blocks take to move.

mod runs;
mod table;
mod upload;

use std::ptr;

use bytemuck::Pod;
use memlane_core::Result;

use super::route::Route;
use crate::backend::{Op, TableEntry};
use crate::context::{Activity, Stream};
use crate::memory::{Source, Span, Target, tickets};
use runs::{Run, check_block_len, runs};
use table::Table;

/// Runs of at least this many bytes go to the copy engines.
const MIN_FOR_ENGINES: usize = 2 << 20;
/// So do all the runs, if there are no more than this.
const FEW: usize = 3;

/// A source and its target.
type Pair<'a> = (Span<'a>, Span<'a>);

impl Stream {
    /// Copies blocks of `block_len` elements, as `table` pairs them: `(source block, target block)`.
    /// It returns without waiting.
    ///
    /// The two sides may be any kinds of memory, and differ in length. Thousands of small blocks
    /// move at nearly the speed of one large copy.
    ///
    /// ```
    /// # use memlane::prelude::*;
    /// # let ctx = Context::new()?;
    /// let cache = DeviceBuffer::from_slice(&ctx, &[0, 0, 1, 1, 2, 2, 3, 3])?;
    /// let mut host = PageLockedMemory::<i32>::zeros(&ctx, 4);
    /// ctx.stream().copy_blocks(&cache, &mut host, 2, &[(3, 0), (1, 1)])?;
    /// assert_eq!(host[..], [3, 3, 1, 1]);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument`, before anything moves, if `block_len` is 0, a block is not wholly inside
    /// its side, a target block is named twice, or a side is on another backend.
    #[doc(alias = "cuMemcpyBatchAsync", alias = "swap_blocks", alias = "gather", alias = "scatter")]
    pub fn copy_blocks<T: Pod>(
        &self,
        source: &impl Source<T>,
        target: &mut impl Target<T>,
        block_len: usize,
        table: &[(usize, usize)],
    ) -> Result<()> {
        self.copy_blocks_batch([(source, target)], block_len, table)
    }

    /// Does [`copy_blocks`](Self::copy_blocks) with one table for many pairs of source and target,
    /// such as the layers of a key-value cache, as one job.
    ///
    /// ```
    /// # use memlane::prelude::*;
    /// # let ctx = Context::new()?;
    /// let layers = [[0, 1, 2], [10, 11, 12]].map(|layer| DeviceBuffer::from_slice(&ctx, &layer).unwrap());
    /// let mut host = PageLockedMemory::<i32>::zeros(&ctx, 4);
    /// let mut host_layers = host.chunk_views_mut(2);
    /// ctx.stream().copy_blocks_batch(layers.iter().zip(&mut host_layers), 1, &[(2, 0), (0, 1)])?;
    /// assert_eq!(host[..], [2, 0, 12, 10]);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `copy_blocks`. Nothing moves unless the table suits every pair.
    pub fn copy_blocks_batch<'a, T: Pod, S: Source<T> + 'a, D: Target<T> + 'a>(
        &self,
        pairs: impl IntoIterator<Item = (&'a S, &'a mut D)>,
        block_len: usize,
        table: &[(usize, usize)],
    ) -> Result<()> {
        check_block_len(block_len)?;
        let (mut sources, mut targets) = (usize::MAX, usize::MAX);
        let spans = |(source, target): (&'a S, &'a mut D)| {
            (sources, targets) = (sources.min(source.len()), targets.min(target.len()));
            (source.span(), D::span_mut(target).into_span())
        };
        let pairs: Vec<Pair<'_>> = pairs.into_iter().map(spans).collect();
        let longest = runs::check(table, sources / block_len, targets / block_len)?;
        // SAFETY: every run lies inside every pair, no target block is in two, and the targets are
        // borrowed mutably. The product saturates only if there are no runs or no pairs.
        unsafe { self.copy_runs(&pairs, table, longest, block_len.saturating_mul(size_of::<T>())) }
    }

    /// Copies blocks within each of `buffers`, as when sequences that shared a prefix in a key-value
    /// cache part ways. One table serves them all, as one job.
    ///
    /// ```
    /// # use memlane::prelude::*;
    /// # let ctx = Context::new()?;
    /// let mut cache = DeviceBuffer::from_slice(&ctx, &[0, 0, 1, 1, 2, 2, 3, 3])?;
    /// ctx.stream().copy_blocks_within([&mut cache], 2, &[(1, 0), (1, 3)])?;
    /// assert_eq!(cache.to_vec()?, [1, 1, 1, 1, 2, 2, 1, 1]);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`copy_blocks`](Self::copy_blocks). The copies run in no order, so a block that is
    /// both a source and a target is `InvalidArgument` too.
    pub fn copy_blocks_within<'a, T: Pod, D: Target<T> + 'a>(
        &self,
        buffers: impl IntoIterator<Item = &'a mut D>,
        block_len: usize,
        table: &[(usize, usize)],
    ) -> Result<()> {
        check_block_len(block_len)?;
        let mut len = usize::MAX;
        let spans = |buffer: &'a mut D| {
            len = len.min(buffer.len());
            let span = D::span_mut(buffer).into_span();
            (span, span)
        };
        let pairs: Vec<Pair<'_>> = buffers.into_iter().map(spans).collect();
        let longest = runs::check(table, len / block_len, len / block_len)?;
        runs::check_disjoint(table)?;
        // SAFETY: as in `copy_blocks_batch`, and no block is both read and written.
        unsafe { self.copy_runs(&pairs, table, longest, block_len.saturating_mul(size_of::<T>())) }
    }

    /// # Safety
    /// The table's blocks, of `block` bytes, lie inside each pair and do not overlap in a target.
    /// No byte is both read and written, and the targets are borrowed mutably.
    unsafe fn copy_runs(
        &self,
        pairs: &[Pair<'_>],
        table: &[(usize, usize)],
        longest: usize,
        block: usize,
    ) -> Result<()> {
        let shared = self.shared();
        shared.gate.check()?;
        let routes: Vec<Route> = pairs
            .iter()
            .map(|&(source, target)| self.route(source, target))
            .collect::<Result<_>>()?;
        if block == 0 || table.is_empty() || pairs.is_empty() {
            return Ok(());
        }
        // A group that fell asleep between two submissions would be left with half the blocks.
        let operands = pairs.iter().flat_map(|(from, to)| [from.read(), to.write()]);
        let _tickets = tickets(operands, Activity::Transfer)?;
        let has_tables = shared.gate.capabilities.copy_tables
            && runs(table).take(FEW + 1).count() * pairs.len() > FEW
            && routes.iter().all(|route| route.suits_kernels())
            && pairs.iter().all(|&(source, target)| !source.is_array() && !target.is_array());
        let min_long = if has_tables { MIN_FOR_ENGINES.div_ceil(block) } else { 1 };
        let maybe_long = if longest < min_long { &[] } else { table };
        let long: Vec<Run> = runs(maybe_long).filter(|run| run.blocks >= min_long).collect();
        let short_blocks = table.len() - long.iter().map(|run| run.blocks).sum::<usize>();
        let max_entries =
            (short_blocks * block.div_ceil(TableEntry::MAX_BYTES)).saturating_mul(pairs.len());
        let mut entries = Table::new(self, max_entries);
        for (&pair, route) in pairs.iter().zip(routes) {
            // SAFETY: the caller's promise.
            unsafe {
                if short_blocks > 0 {
                    entries.add(pair, runs(table).filter(|run| run.blocks < min_long), block)?;
                }
                self.copy_singly(pair, route, &long, block)?;
            }
            shared.count_moved(pair.0.is_on_host(), pair.1.is_on_host(), table.len() * block);
        }
        // SAFETY: the caller's promise.
        unsafe { entries.flush() }
    }

    /// # Safety
    /// As for [`Self::copy_runs`].
    unsafe fn copy_singly(
        &self,
        (source, target): Pair<'_>,
        route: Route,
        runs: &[Run],
        block: usize,
    ) -> Result<()> {
        let mut copies =
            runs.iter().map(|run| (run.source * block, run.target * block, run.blocks * block));
        if runs.is_empty() {
            return Ok(());
        }
        if route == Route::Host {
            let (from, to) = (source.host_ptr(false)?, target.host_ptr(true)?);
            // SAFETY: the caller's promise, and `host_ptr` has waited for the device.
            copies.for_each(|(at, onto, bytes)| unsafe {
                ptr::copy_nonoverlapping(from.add(at), to.add(onto), bytes)
            });
            return Ok(());
        }
        self.run_copies(route, [source, target], &mut |queue| {
            // SAFETY: the caller's promise, and `run_copies` orders the ops and keeps their memory alive.
            copies.try_for_each(|(at, onto, bytes)| unsafe {
                queue.enqueue(&Op::Copy {
                    source: source.place().at(at),
                    target: target.place().at(onto),
                    bytes,
                })
            })
        })
    }
}
