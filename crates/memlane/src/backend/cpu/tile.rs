//! One tile of the packed format, which `backend/codec.rs` defines, in plain Rust. This is the
//! reference for CUDA's kernels. The stand-in driver compiles it too, so it imports nothing of ours.

#![forbid(unsafe_code)]

use std::cmp::Reverse;

const TILE: usize = 4096;
const PLANE: usize = TILE / 4;
const HEADER: usize = 16;
const LEVELS: usize = 3;
const ESCAPE: u8 = 3;

type Tile = [u8; TILE];

/// How a tile is coded.
struct Plan {
    /// The symbols that each level names.
    named: [[u8; 3]; LEVELS],
    /// The symbols that reach each level, and those that escape the last.
    counts: [usize; LEVELS + 1],
    size: usize,
}

impl Plan {
    fn best(planes: &Tile) -> Self {
        let mut histogram = [0; 256];
        let [one, two] = [PLANE, 2 * PLANE].map(|coded| {
            for &symbol in &planes[coded - PLANE..coded] {
                histogram[usize::from(symbol)] += 1;
            }
            Self::new(&histogram, coded)
        });
        if one.size < two.size { one } else { two }
    }

    fn new(histogram: &[usize; 256], coded: usize) -> Self {
        // The commonest first, and of equally common ones the lowest.
        let mut ranked = [(Reverse(0), u8::MAX); 3 * LEVELS];
        for (symbol, &count) in histogram.iter().enumerate() {
            let key = (Reverse(count), symbol as u8);
            if key < ranked[3 * LEVELS - 1] {
                let rank = ranked.partition_point(|&other| other < key);
                ranked.copy_within(rank..3 * LEVELS - 1, rank + 1);
                ranked[rank] = key;
            }
        }
        let (mut named, mut counts) = ([[0; 3]; LEVELS], [coded; LEVELS + 1]);
        for (level, three) in ranked.chunks(3).enumerate() {
            named[level] = [three[0].1, three[1].1, three[2].1];
            counts[level + 1] = counts[level] - three.iter().map(|key| key.0.0).sum::<usize>();
        }
        let codes: usize = counts[..LEVELS].iter().map(|&count| code_bytes(count)).sum();
        let size = (HEADER + TILE - coded + codes + counts[LEVELS]).next_multiple_of(16);
        Self { named, counts, size }
    }
}

fn code_bytes(count: usize) -> usize {
    count.div_ceil(16) * 4
}

fn split(tile: &Tile) -> Tile {
    let mut planes = [0; TILE];
    for word in 0..PLANE {
        let (a, b, c, d) =
            (tile[4 * word], tile[4 * word + 1], tile[4 * word + 2], tile[4 * word + 3]);
        planes[word] = d << 1 | c >> 7;
        planes[PLANE + word] = b << 1 | a >> 7;
        planes[2 * PLANE + word] = c << 1 | d >> 7;
        planes[3 * PLANE + word] = a << 1 | b >> 7;
    }
    planes
}

fn join(planes: &Tile, tile: &mut Tile) {
    for word in 0..PLANE {
        let (d, b) = (planes[word], planes[PLANE + word]);
        let (c, a) = (planes[2 * PLANE + word], planes[3 * PLANE + word]);
        tile[4 * word] = a >> 1 | b << 7;
        tile[4 * word + 1] = b >> 1 | a << 7;
        tile[4 * word + 2] = c >> 1 | d << 7;
        tile[4 * word + 3] = d >> 1 | c << 7;
    }
}

/// The size of the tile's record.
pub(super) fn measure(tile: &Tile) -> usize {
    if *tile == [0; TILE] { 0 } else { Plan::best(&split(tile)).size.min(TILE) }
}

/// `record` has the size that [`measure`] gave.
pub(super) fn pack(tile: &Tile, record: &mut [u8]) {
    if record.is_empty() || record.len() == TILE {
        return record.copy_from_slice(&tile[..record.len()]);
    }
    let mut planes = split(tile);
    let Plan { named, counts, .. } = Plan::best(&planes);
    record.fill(0);
    let word = counts[1] | counts[2] << 12 | (counts[0] / PLANE) << 24;
    record[12..HEADER].copy_from_slice(&(word as u32).to_le_bytes());
    let mut at = HEADER + TILE - counts[0];
    record[HEADER..at].copy_from_slice(&planes[counts[0]..]);
    for (level, named) in named.iter().enumerate() {
        record[4 * level..][..3].copy_from_slice(named);
        let mut codes = [ESCAPE; 256];
        (0..ESCAPE).for_each(|code| codes[usize::from(named[usize::from(code)])] = code);
        // The symbols that escape move to the front, where the next level finds them.
        let mut escaped = 0;
        for index in 0..counts[level] {
            let code = codes[planes[index] as usize];
            record[at + index / 4] |= code << (index % 4 * 2);
            planes[escaped] = planes[index];
            escaped += (code == ESCAPE) as usize;
        }
        at += code_bytes(counts[level]);
    }
    record[at..][..counts[LEVELS]].copy_from_slice(&planes[..counts[LEVELS]]);
}

/// `tile` holds zeros.
pub(super) fn unpack(record: &[u8], tile: &mut Tile) {
    if record.is_empty() || record.len() == TILE {
        return tile[..record.len()].copy_from_slice(record);
    }
    let word = u32::from_le_bytes([record[12], record[13], record[14], record[15]]) as usize;
    let counts = [(word >> 24) * PLANE, word & 0xfff, word >> 12 & 0xfff];
    // Where each level's codes start, and the symbols that escape them all.
    let mut starts = [HEADER + TILE - counts[0]; LEVELS + 1];
    for level in 0..LEVELS {
        starts[level + 1] = starts[level] + code_bytes(counts[level]);
    }
    let mut planes = [0; TILE];
    planes[counts[0]..].copy_from_slice(&record[HEADER..starts[0]]);
    let mut next = [0; LEVELS + 1];
    for symbol in &mut planes[..counts[0]] {
        let mut level = 0;
        *symbol = loop {
            let index = next[level];
            next[level] += 1;
            if level == LEVELS {
                break record[starts[level] + index];
            }
            match record[starts[level] + index / 4] >> (index % 4 * 2) & 3 {
                ESCAPE => level += 1,
                code => break record[4 * level + code as usize],
            }
        };
    }
    join(&planes, tile);
}
