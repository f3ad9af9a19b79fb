//! Host copies into and out of slots, which control where their bytes are cached.
//!
//! While a slot's cache lines sit in a core's private caches, the device reads and writes it at less
//! than half of PCIe's speed. In the middle of a long transfer, later chunks evict those lines before the
//! device gets there. At its two ends, and in a shorter transfer, nothing does. So there the copies use
//! non-temporal stores, which bypass the cache, or demote the lines to the shared cache afterwards.
//!
//! The loops are in assembly, since unoptimised intrinsics would make a debug build's transfers crawl.

use std::ops::Range;
use std::ptr;

use super::Threads;
use super::plan::{FEW_THREADS, MIN_LONG, Plan};

const LINE: usize = 64;
/// Four pages are read side by side, which keeps four of the core's prefetchers busy.
const BLOCK: usize = 4 * 4096;
/// From this size on a download is written past the cache, as the driver's own are.
const MIN_STREAMED: usize = 32 << 10;
/// Below this, taking care of a slot's lines costs more than it saves.
const MIN_CACHE_MANAGED: usize = 1 << 20;
/// The bytes at each end of a long upload that the device reads before anything has pushed them out.
const EDGE: usize = 16 << 20;
/// A download longer than this reuses a slot only once its lines have been pushed out.
const MAX_DRAINED: usize = 128 << 20;

/// Copies the chunk at `range` of an upload into its part of a slot.
pub(crate) fn fill_slot(source: &[u8], range: Range<usize>, slot: &mut [u8], threads: Threads) {
    let (bytes, is_edge) = (source.len(), range.start < EDGE || source.len() - range.start <= EDGE);
    let chunk = &source[range][..slot.len()];
    // The device reads demoted lines a fifth faster than streamed ones, but demoting takes about as long
    // as copying.
    let streams = match bytes {
        ..=EDGE => true,
        MIN_LONG.. => threads.count <= FEW_THREADS,
        _ => !threads.have_time_to_spare(),
    };
    if bytes < MIN_CACHE_MANAGED {
        slot.copy_from_slice(chunk);
    } else if streams {
        // SAFETY: the slot is borrowed mutably, and the chunk is cut to its length.
        unsafe { copy_streaming(chunk, slot.as_mut_ptr()) };
    } else {
        slot.copy_from_slice(chunk);
        if bytes < MIN_LONG || is_edge {
            demote(slot);
        }
    }
}

/// How many chunks at the end of an upload to [`demote`], if they are filled in some other way. That
/// speeds the device at the host's cost, and on many hosts reading a file is the slower side.
pub(crate) fn last_chunks_to_demote(plan: &Plan<'_>) -> usize {
    if plan.is_device_behind && plan.threads.have_time_to_spare() { EDGE / plan.chunk } else { 0 }
}

/// Copies one chunk of a download of `bytes` out of its slot.
///
/// # Safety
/// `target` is valid for writing `slot.len()` bytes, and nothing else uses them.
pub(crate) unsafe fn empty_slot(slot: &[u8], target: *mut u8, bytes: usize, threads: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if bytes < MIN_STREAMED {
            ptr::copy_nonoverlapping(slot.as_ptr(), target, slot.len());
        } else if (MIN_CACHE_MANAGED..=MAX_DRAINED).contains(&bytes) && threads > FEW_THREADS {
            drain(slot, target);
        } else {
            copy_streaming(slot, target);
        }
    }
}

/// Copies with stores that pass the cache, which spares reading the target first.
///
/// # Safety
/// `target` is valid for writing `source.len()` bytes, and nothing else uses them.
unsafe fn copy_streaming(source: &[u8], target: *mut u8) {
    let head = target.align_offset(LINE).min(source.len());
    let tail = head + (source.len() - head) / LINE * LINE;
    let from = source.as_ptr();
    // SAFETY: the three parts tile both ranges, and the middle one is whole lines of the target.
    unsafe {
        ptr::copy_nonoverlapping(from, target, head);
        stream_lines(from.add(head), target.add(head), tail - head);
        ptr::copy_nonoverlapping(from.add(tail), target.add(tail), source.len() - tail);
    }
}

/// Like [`copy_streaming`], and [`demote`]s the source.
///
/// # Safety
/// As for [`copy_streaming`].
unsafe fn drain(source: &[u8], target: *mut u8) {
    let head = target.align_offset(LINE).min(source.len());
    let parts = std::iter::once(&source[..head]).chain(source[head..].chunks(BLOCK));
    parts.fold(0, |at, part| {
        // SAFETY: the caller's promise.
        unsafe { copy_streaming(part, target.add(at)) };
        demote(part);
        at + part.len()
    });
}

/// Moves lines from this core's own cache to the shared one. A processor that cannot does nothing.
pub(crate) fn demote(bytes: &[u8]) {
    let start = bytes.as_ptr().addr();
    demote_addresses(start..start + bytes.len());
}

/// The same for memory that other threads may be using.
pub(super) fn demote_addresses(range: Range<usize>) {
    #[cfg(target_arch = "x86_64")]
    if !range.is_empty() {
        // SAFETY: the instruction changes no value, and cannot fault.
        unsafe {
            std::arch::asm!(
                "2:",
                "cldemote [{at}]",
                "add {at}, 64",
                "cmp {at}, {end}",
                "jb 2b",
                at = inout(reg) range.start => _,
                end = in(reg) range.end,
                options(nostack, readonly),
            );
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = range;
}

/// # Safety
/// As for `copy_nonoverlapping`, and the target is whole lines.
#[cfg(target_arch = "x86_64")]
unsafe fn stream_lines(source: *const u8, target: *mut u8, bytes: usize) {
    /// Copies `$bytes` from `$at` on, and as many at each offset of `$pages` from there.
    macro_rules! stream {
        ($at:expr, $bytes:expr, $pages:literal) => {
            std::arch::asm!(
                "2:",
                concat!(".irp page, ", $pages),
                "movdqu xmm0, [{source} + \\page]",
                "movdqu xmm1, [{source} + \\page + 16]",
                "movdqu xmm2, [{source} + \\page + 32]",
                "movdqu xmm3, [{source} + \\page + 48]",
                "movntdq [{target} + \\page], xmm0",
                "movntdq [{target} + \\page + 16], xmm1",
                "movntdq [{target} + \\page + 32], xmm2",
                "movntdq [{target} + \\page + 48], xmm3",
                ".endr",
                "add {source}, 64",
                "add {target}, 64",
                "sub {left}, 64",
                "jnz 2b",
                source = inout(reg) source.add($at) => _,
                target = inout(reg) target.add($at) => _,
                left = inout(reg) $bytes => _,
                out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                options(nostack),
            )
        };
    }
    let blocks = bytes / BLOCK * BLOCK;
    // SAFETY: the blocks and the rest tile both ranges, every x86-64 has SSE2, and the fence orders
    // the streaming stores before any later access.
    unsafe {
        for at in (0..blocks).step_by(BLOCK) {
            stream!(at, BLOCK / 4, "0, 4096, 8192, 12288");
        }
        if blocks < bytes {
            stream!(blocks, bytes - blocks, "0");
        }
        std::arch::asm!("sfence", options(nostack, preserves_flags));
    }
}

/// # Safety
/// As for `copy_nonoverlapping`.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream_lines(source: *const u8, target: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { ptr::copy_nonoverlapping(source, target, bytes) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_passes_through_a_slot_whatever_the_size_and_the_threads() {
        let pattern: Vec<u8> = (1..=251).cycle().take(499).collect();
        let mut source = vec![0; MIN_LONG];
        for (bytes, threads) in [1000, MIN_CACHE_MANAGED, 3 * EDGE, MIN_LONG]
            .into_iter()
            .flat_map(|bytes| [(bytes, 1), (bytes, 16)])
        {
            for start in [1, bytes / 2 - 1, bytes - 499] {
                let (mut slot, mut target) = ([0; 499], [0; 499]);
                source[start..start + 499].copy_from_slice(&pattern);
                let team = Threads { count: threads, ..Threads::ALONE };
                fill_slot(&source[..bytes], start..start + 499, &mut slot, team);
                // SAFETY: the target is as long as the slot.
                unsafe { empty_slot(&slot, target.as_mut_ptr(), bytes, threads) };
                assert!(target == *pattern, "{bytes} bytes, {threads} threads");
            }
        }
    }

    #[test]
    fn a_streaming_copy_writes_exactly_its_range_at_any_alignment() {
        let source: Vec<u8> = (1..=251).cycle().take(3 * BLOCK).collect();
        for start in 0..LINE {
            for len in [0, 1, 63, 64, 65, 255, BLOCK, 2 * BLOCK + 200] {
                let mut expected = vec![0_u8; 3 * BLOCK];
                expected[start..start + len].copy_from_slice(&source[..len]);
                for copy in [copy_streaming, drain] {
                    let mut target = vec![0_u8; 3 * BLOCK];
                    // SAFETY: the target has room for `start + len` bytes.
                    unsafe { copy(&source[..len], target[start..].as_mut_ptr()) };
                    assert!(target == expected, "{len} bytes at {start}");
                }
            }
        }
    }
}
