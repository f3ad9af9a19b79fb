//! The way to the host: measure every chunk, pin just what they need, then pack or copy each.
//!
//! The kernel writes straight into pinned memory, so parking takes no device memory. It is wanted most
//! when there is none.

use std::ops::Range;

use memlane_core::{ErrorKind, Result};

use super::chunk::Chunk;
use super::host;
use crate::backend::Op;
use crate::backend::codec::{self, Pass, TILE};
use crate::context::Stream;
use crate::memory::{Allocation, Part, Span};

/// A smaller chunk is not measured, which would take longer than its copy ever does.
const MIN_PACKED: usize = 4 * TILE;

/// Starts to copy each of `sources` to a chunk of its own.
///
/// Each is linear memory of the stream's context, and is one of the [`ranges`](super::chunk::ranges).
/// `old` may hold an outdated chunk for each, whose memory is used again if it suits.
pub(super) fn park(
    stream: &Stream,
    sources: &[Span<'_>],
    mut old: Vec<Option<Chunk>>,
) -> Result<Vec<Chunk>> {
    let measured = Measured::new(stream, sources)?;
    let sizes: &[u16] = match measured.sizes.len {
        0 => &[],
        _ => bytemuck::cast_slice(measured.sizes.span().host_bytes()?),
    };
    let judge = |(source, tiles): (&Span<'_>, &Range<usize>)| {
        let packed = codec::packed_bytes(&sizes[tiles.clone()]);
        // Unpacking is not free, so a gain of less than a sixteenth is not worth having.
        let pays = !tiles.is_empty() && packed <= source.bytes - source.bytes / 16;
        if pays { packed } else { source.bytes }
    };
    let stored: Vec<usize> = sources.iter().zip(&measured.tiles).map(judge).collect();

    old.resize_with(sources.len(), || None);
    let mut missing = Vec::new();
    for (old, &stored) in old.iter_mut().zip(&stored) {
        old.take_if(|old| !(stored..=stored + stored / 8).contains(&old.memory.len));
        missing.extend(old.is_none().then_some(stored));
    }
    let mut fresh = host::allocate(stream, &missing)?.into_iter();

    let mut chunks = Vec::with_capacity(sources.len());
    for (index, (&source, old)) in sources.iter().zip(old).enumerate() {
        let memory = old.map(|old| old.memory).or_else(|| fresh.next());
        let (mut memory, stored) =
            (memory.expect("each chunk has old or new memory"), stored[index]);
        let is_packed = stored < source.bytes;
        if is_packed {
            pack(stream, source, &sizes[measured.tiles[index].clone()], &mut memory)?;
            stream.shared().count_moved(source.is_on_host(), true, stored);
        } else {
            stream.copy_span(source, memory.span_mut().part(0..stored))?;
        }
        chunks.push(Chunk { memory, stored, is_packed });
    }
    Ok(chunks)
}

/// The size of each tile's record, once the device has written it.
struct Measured {
    sizes: Part<u8>,
    /// Which sizes are each source's. One that is not to be packed has none.
    tiles: Vec<Range<usize>>,
}

impl Measured {
    fn new(stream: &Stream, sources: &[Span<'_>]) -> Result<Self> {
        let (packs, mut end) = (stream.shared().gate.capabilities.packs, 0);
        let place = |source: &Span<'_>| {
            let start = end;
            if packs && source.bytes >= MIN_PACKED {
                end += source.bytes.div_ceil(TILE);
            }
            start..end
        };
        let mut tiles: Vec<_> = sources.iter().map(place).collect();
        let bytes = end * size_of::<u16>();
        let sizes = Part::new(Allocation::pinned(stream, bytes)?.0, bytes);
        for (source, tiles) in
            sources.iter().zip(&mut tiles).filter(|(_, tiles)| tiles.start < tiles.end)
        {
            let sizes = sizes.span().part(2 * tiles.start..2 * tiles.end);
            let (plain, packed) = (source.place(), sizes.place());
            let op = Op::Codec { pass: Pass::Measure, plain, bytes: source.bytes, packed };
            // SAFETY: the op reads the source, and writes a size for each tile to memory of our own.
            match unsafe { stream.run_op(&[source.read(), sizes.write()], &op) } {
                // A device that is too full to load the kernels can still copy.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => *tiles = 0..0,
                outcome => outcome?,
            }
        }
        Ok(Self { sizes, tiles })
    }
}

/// `sizes` were measured during this borrow of `source`, and `memory` has room for such records.
fn pack(stream: &Stream, source: Span<'_>, sizes: &[u16], memory: &mut Part<u8>) -> Result<()> {
    let table = memory.span_mut().part(0..codec::table_bytes(sizes.len())).into_host_bytes()?;
    codec::write_table(sizes, bytemuck::cast_slice_mut(table));
    let (plain, packed) = (source.place(), memory.span().place());
    let op = Op::Codec { pass: Pass::Pack, plain, bytes: source.bytes, packed };
    // SAFETY: the source is as it was measured, so the records fit the table. `memory` is ours alone.
    unsafe { stream.run_op(&[source.read(), memory.span().write()], &op) }
}
