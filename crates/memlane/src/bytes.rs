//! Raw host copies and fills, and sizes that cannot overflow.

use std::ptr;

use memlane_core::{Error, ErrorKind, Result};

/// The bytes in `len` values of `T`, which like a `Vec`'s may not pass `isize::MAX`.
#[inline]
pub(crate) fn size_of_slice<T>(len: usize) -> Result<usize> {
    match len.checked_mul(size_of::<T>()) {
        Some(bytes) if bytes <= isize::MAX as usize => Ok(bytes),
        _ => Err(overflow(len, size_of::<T>())),
    }
}

#[cold]
fn overflow(len: usize, size: usize) -> Error {
    let message = format!("{len} elements of {size} bytes each are more than an address can count");
    Error::new(ErrorKind::SizeOverflow, message)
}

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
