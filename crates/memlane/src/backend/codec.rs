//! The packed format of parked memory. It is private to one process, and may change at any time.
//!
//! The exponents of trained weights take few values, while their signs and mantissas are close to
//! random. So the format gives exponents short codes, and keeps the other bits as they are.
//!
//! Plain bytes are cut into *tiles* of [`TILE`] bytes, the last one padded with zeros. Their packed
//! form is a table of `u32` offsets (where each tile's *record* starts, and where the last one ends),
//! and then the records. Each of these is padded to 16 bytes. A record's size tells its kind:
//!
//! | Size | The tile |
//! |---|---|
//! | 0 | is all zeros |
//! | `TILE` | is stored as it is, since coding it would not make it smaller |
//! | other | is coded |
//!
//! # A coded tile
//!
//! Each 16-bit half of each 32-bit word is rotated left by one bit, which puts the exponent of a bf16,
//! or of an f32, in a byte of its own. Bytes 3, 1, 2 and 0 of the words then make four *planes*. The
//! exponents are in the first two planes for bf16, and in the first for f32. Whichever choice gives the
//! smaller record is taken, and the bytes of those planes are the *symbols*.
//!
//! The nine commonest symbols are shared among three *levels*, commonest first. At a level, each symbol
//! gets a code of two bits, which names one of the level's three or *escapes* to the next level. Unlike
//! a Huffman code, this lets all the lanes of a warp find their places with one prefix sum.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 3 × 4 | each level's three symbols |
//! | 4 | how many symbols reach the second level (12 bits) and the third (12), and the coded planes (8) |
//! | 2 or 3 planes | the planes that are not coded |
//! | a multiple of 4, three times | each level's codes, lowest bits first |
//! | the rest | the symbols that escape the last level |

#![forbid(unsafe_code)]

/// The plain bytes that are coded together.
pub(crate) const TILE: usize = 4096;

/// What an [`Op::Codec`](super::Op::Codec) does. Packing takes two passes, so that memory of just the
/// right size can be found between them, and so that the device needs none to work in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    /// Reads the plain bytes, and writes the size of each tile's record as a `u16`.
    Measure,
    /// Reads the plain bytes, which have not changed since they were measured, and the table that
    /// [`write_table`] made of their sizes. Writes the records.
    Pack,
    /// Reads the table and the records, and writes the plain bytes.
    Unpack,
}

/// The bytes before the first record.
pub(crate) fn table_bytes(tiles: usize) -> usize {
    (size_of::<u32>() * (tiles + 1)).next_multiple_of(16)
}

/// The bytes of the table and of records with these sizes.
pub(crate) fn packed_bytes(sizes: &[u16]) -> usize {
    table_bytes(sizes.len()) + sizes.iter().map(|&size| usize::from(size)).sum::<usize>()
}

/// Fills `table`, which has [`table_bytes`], for records that together are less than 4 GiB.
pub(crate) fn write_table(sizes: &[u16], table: &mut [u32]) {
    let mut offset = table_bytes(sizes.len()) as u32;
    for (entry, &size) in table.iter_mut().zip(sizes) {
        *entry = offset;
        offset += u32::from(size);
    }
    table[sizes.len()..].fill(offset);
}
