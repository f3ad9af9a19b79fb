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

/// Copies with stores that bypass the cache, which spares reading a target that is too large to
/// stay there.
///
/// # Safety
/// `target` is valid for writing `source.len()` bytes, and nothing else uses them.
pub(crate) unsafe fn copy_streaming(source: &[u8], target: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    {
        const LINE: usize = 64;
        let head = target.align_offset(LINE).min(source.len());
        let tail = head + (source.len() - head) / LINE * LINE;
        let from = source.as_ptr();
        // SAFETY: the three parts tile both ranges, the middle one is aligned in the target, every
        // x86-64 has SSE2, and the fence orders the streaming stores before any later access.
        unsafe {
            ptr::copy_nonoverlapping(from, target, head);
            // In assembly, since unoptimised intrinsics would make a debug build's downloads crawl.
            std::arch::asm!(
                "jmp 3f",
                "2:",
                "movdqu {a}, [{from} + {at}]",
                "movdqu {b}, [{from} + {at} + 16]",
                "movdqu {c}, [{from} + {at} + 32]",
                "movdqu {d}, [{from} + {at} + 48]",
                "movntdq [{target} + {at}], {a}",
                "movntdq [{target} + {at} + 16], {b}",
                "movntdq [{target} + {at} + 32], {c}",
                "movntdq [{target} + {at} + 48], {d}",
                "add {at}, 64",
                "3:",
                "cmp {at}, {tail}",
                "jb 2b",
                "sfence",
                from = in(reg) from,
                target = in(reg) target,
                at = inout(reg) head => _,
                tail = in(reg) tail,
                a = out(xmm_reg) _,
                b = out(xmm_reg) _,
                c = out(xmm_reg) _,
                d = out(xmm_reg) _,
                options(nostack),
            );
            ptr::copy_nonoverlapping(from.add(tail), target.add(tail), source.len() - tail);
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller's promise.
    unsafe {
        ptr::copy_nonoverlapping(source.as_ptr(), target, source.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streaming_copy_writes_exactly_its_range_at_any_alignment() {
        let source: Vec<u8> = (1..=255).collect();
        for start in 0..64 {
            for len in [0, 1, 63, 64, 65, 255] {
                let mut target = vec![0_u8; 400];
                // SAFETY: the target has room for `start + len` bytes.
                unsafe { copy_streaming(&source[..len], target[start..].as_mut_ptr()) };
                let mut expected = vec![0_u8; 400];
                expected[start..start + len].copy_from_slice(&source[..len]);
                assert_eq!(target, expected);
            }
        }
    }
}
