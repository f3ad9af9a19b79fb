//! A kernel that takes slices, for rustc to compile. `slices.cu` and `slices.cl` hold its other forms.

#![no_std]
#![feature(abi_ptx, stdarch_nvptx)]

use core::arch::nvptx::trap;

/// For one thread. Writes the count and the sum of `values` plus `salt`, and whether their address
/// is one that a slice may have.
#[unsafe(no_mangle)]
#[allow(improper_ctypes_definitions, reason = "how slices are passed is what this tests")]
pub extern "ptx-kernel" fn summarize(salt: u32, values: &[u32], summary: &mut [u64]) {
    // The compiler takes a slice's address to be valid, so it must not see where this one is from.
    let address = core::hint::black_box(values.as_ptr().addr());
    if let [count, sum, is_valid] = summary {
        *count = values.len() as u64;
        *sum = values.iter().fold(salt.into(), |sum: u64, &value| sum.wrapping_add(value.into()));
        *is_valid = (address != 0 && address % align_of::<u32>() == 0).into();
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: it only ends the kernel.
    unsafe { trap() }
}
