//! Conversions among f32, f16 and bf16, which give the same bits as the `half` crate: a value is
//! widened to f32, which is exact, and then rounded to the nearest, ties to even. A NaN keeps its
//! sign and the top of its payload, and becomes quiet.
//!
//! The threads that read a file convert each piece while it is in their cache, so the device holds
//! only the result. They use AVX2 where there is that. `half` itself does what is left of a run, and
//! everything on other processors.

use half::{bf16, f16};

use super::extent::Conversion;
use crate::dtype::Dtype;

impl Conversion {
    /// `None` unless they are two different ones of the three types.
    pub(crate) fn between(stored: Dtype, loaded: Dtype) -> Option<Self> {
        Some(match (stored, loaded) {
            (Dtype::F32, Dtype::F16) => Self::of::<f32, f16>(),
            (Dtype::F32, Dtype::Bf16) => Self::of::<f32, bf16>(),
            (Dtype::F16, Dtype::F32) => Self::of::<f16, f32>(),
            (Dtype::F16, Dtype::Bf16) => Self::of::<f16, bf16>(),
            (Dtype::Bf16, Dtype::F32) => Self::of::<bf16, f32>(),
            (Dtype::Bf16, Dtype::F16) => Self::of::<bf16, f16>(),
            _ => return None,
        })
    }

    fn of<S: Float, L: Float>() -> Self {
        let (stored_size, loaded_size) = (size_of::<S>(), size_of::<L>());
        let in_place = (stored_size == loaded_size).then_some(convert_in_place::<S, L> as _);
        Self { stored_size, loaded_size, convert: convert::<S, L>, in_place }
    }
}

#[cfg(target_arch = "x86_64")]
use avx2::Lanes as Vector;
#[cfg(not(target_arch = "x86_64"))]
use std::marker::Sized as Vector;

trait Float: bytemuck::Pod + Into<f32> + Vector {
    fn nearest(value: f32) -> Self;
}

impl Float for f32 {
    fn nearest(value: f32) -> Self {
        value
    }
}

impl Float for f16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Float for bf16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

fn convert<S: Float, L: Float>(stored: &[u8], loaded: &mut [u8]) {
    let len = (stored.len() / size_of::<S>()).min(loaded.len() / size_of::<L>());
    // SAFETY: each slice has room for so many, and they lie apart.
    unsafe { convert_elements::<S, L>(stored.as_ptr(), loaded.as_mut_ptr(), len) }
}

fn convert_in_place<S: Float, L: Float>(bytes: &mut [u8]) {
    assert_eq!(size_of::<S>(), size_of::<L>());
    let (start, len) = (bytes.as_mut_ptr(), bytes.len() / size_of::<S>());
    // SAFETY: the slice has room for so many of either type.
    unsafe { convert_elements::<S, L>(start, start, len) }
}

/// Each element is read before its result is written, so both sides may be the same memory.
///
/// # Safety
/// `len` elements may be read at `from`, and as many written at `to`.
unsafe fn convert_elements<S: Float, L: Float>(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(not(target_arch = "x86_64"))]
    let done = 0;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise.
    let done = unsafe { avx2::convert_most::<S, L>(from, to, len) };
    for at in done..len {
        // SAFETY: the caller's promise, and any bytes are an `S`.
        unsafe {
            let value = from.cast::<S>().add(at).read_unaligned();
            to.cast::<L>().add(at).write_unaligned(L::nearest(value.into()));
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use half::{bf16, f16};

    const LANES: usize = 8;
    /// The registers in one turn of the loop, which fill at least a cache line.
    const UNROLL: usize = 4;
    /// A slot is not in the core's cache, so its lines are asked for this many bytes ahead.
    const PREFETCH: usize = 1024;
    const QUIET: i32 = 0x0040_0000;

    /// A type of which eight values go into, and come out of, a register of f32. A NaN is made quiet
    /// on the way out, where F16C does it for nothing.
    pub(super) trait Lanes: Sized {
        /// # Safety
        /// The processor has AVX2 and F16C, and eight values may be read at `from`.
        unsafe fn widen(from: *const u8) -> __m256;

        /// # Safety
        /// The processor has AVX2 and F16C, and eight values may be written at `to`.
        unsafe fn narrow(values: __m256, to: *mut u8);
    }

    /// Converts whole registers if the processor can, and returns how many elements that was.
    ///
    /// # Safety
    /// As for [`convert_elements`](super::convert_elements).
    pub(super) unsafe fn convert_most<S: Lanes, L: Lanes>(
        from: *const u8,
        to: *mut u8,
        len: usize,
    ) -> usize {
        if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")) {
            return 0;
        }
        let len = len - len % (UNROLL * LANES);
        // SAFETY: the processor has both features, and the rest is the caller's promise.
        unsafe { convert_registers::<S, L>(from, to, len) };
        len
    }

    /// # Safety
    /// As for [`convert_most`], with `len` a whole number of turns.
    #[target_feature(enable = "avx2,f16c")]
    unsafe fn convert_registers<S: Lanes, L: Lanes>(from: *const u8, to: *mut u8, len: usize) {
        for turn in (0..len).step_by(UNROLL * LANES) {
            // SAFETY: this function needs the same features, and both sides hold these values. A
            // prefetch is only a hint, which faults on no address.
            unsafe {
                _mm_prefetch::<_MM_HINT_T0>(
                    to.wrapping_add(turn * size_of::<L>() + PREFETCH).cast(),
                );
                for at in (0..UNROLL).map(|register| turn + register * LANES) {
                    L::narrow(S::widen(from.add(at * size_of::<S>())), to.add(at * size_of::<L>()));
                }
            }
        }
    }

    impl Lanes for f32 {
        #[inline]
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn widen(from: *const u8) -> __m256 {
            // SAFETY: the caller's promise.
            unsafe { _mm256_loadu_ps(from.cast()) }
        }

        #[inline]
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn narrow(values: __m256, to: *mut u8) {
            let bits = _mm256_castps_si256(values);
            let quiet = _mm256_and_si256(is_nan(bits), _mm256_set1_epi32(QUIET));
            // SAFETY: the caller's promise.
            unsafe { _mm256_storeu_si256(to.cast(), _mm256_or_si256(bits, quiet)) }
        }
    }

    impl Lanes for f16 {
        #[inline]
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn widen(from: *const u8) -> __m256 {
            // SAFETY: the caller's promise.
            _mm256_cvtph_ps(unsafe { _mm_loadu_si128(from.cast()) })
        }

        #[inline]
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn narrow(values: __m256, to: *mut u8) {
            let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values);
            // SAFETY: the caller's promise.
            unsafe { _mm_storeu_si128(to.cast(), halves) }
        }
    }

    /// A bf16 is the upper half of an f32.
    impl Lanes for bf16 {
        #[inline]
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn widen(from: *const u8) -> __m256 {
            // SAFETY: the caller's promise.
            let halves = unsafe { _mm_loadu_si128(from.cast()) };
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves)))
        }

        #[inline]
        #[target_feature(enable = "avx2,f16c")]
        unsafe fn narrow(values: __m256, to: *mut u8) {
            let bits = _mm256_castps_si256(values);
            // Adding just under a half carries upward. A tie carries only if the upper half is odd.
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF)));
            let quiet = _mm256_or_si256(bits, _mm256_set1_epi32(QUIET));
            let upper = _mm256_srli_epi32::<16>(_mm256_blendv_epi8(rounded, quiet, is_nan(bits)));
            let halves = _mm_packus_epi32(
                _mm256_castsi256_si128(upper),
                _mm256_extracti128_si256::<1>(upper),
            );
            // SAFETY: the caller's promise.
            unsafe { _mm_storeu_si128(to.cast(), halves) }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    fn is_nan(bits: __m256i) -> __m256i {
        let magnitude = _mm256_and_si256(bits, _mm256_set1_epi32(i32::MAX));
        _mm256_cmpgt_epi32(magnitude, _mm256_set1_epi32(f32::INFINITY.to_bits() as i32))
    }
}
