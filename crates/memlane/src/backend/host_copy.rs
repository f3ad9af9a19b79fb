//! Fills and strided copies that the host does itself: for the CPU backend, for slices, and for
//! pinned memory where a queue cannot.

use std::ptr;

/// Repeats `pattern` over `bytes` bytes, which its length divides.
///
/// # Safety
/// `target` is valid for writing `bytes` bytes, at least one, and nothing else uses them.
pub(crate) unsafe fn fill(target: *mut u8, bytes: usize, pattern: &[u8]) {
    // SAFETY: every write is inside the target, and each copy reads only what is already filled.
    unsafe {
        if let [byte] = pattern {
            return target.write_bytes(*byte, bytes);
        }
        ptr::copy_nonoverlapping(pattern.as_ptr(), target, pattern.len());
        let mut filled = pattern.len();
        while filled < bytes {
            let step = filled.min(bytes - filled);
            ptr::copy_nonoverlapping(target, target.add(filled), step);
            filled += step;
        }
    }
}

/// One side of a strided copy: its first byte, and the bytes from one row, and one plane, to the next.
pub(crate) type Strided = (*mut u8, usize, usize);

/// Copies `planes` planes of `rows` rows of `width` bytes.
///
/// # Safety
/// Every row is valid on its side, and nothing else uses those of the target.
pub(crate) unsafe fn copy_strided(
    source: Strided,
    target: Strided,
    [width, rows, planes]: [usize; 3],
) {
    for z in 0..planes {
        for y in 0..rows {
            // SAFETY: the caller's promise.
            unsafe {
                let start = |(first, row, plane): Strided| first.add(z * plane + y * row);
                ptr::copy_nonoverlapping(start(source), start(target), width);
            }
        }
    }
}
