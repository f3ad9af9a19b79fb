//! The facts of the C ABI that programs rely on. Every field's offset is checked as the unit tests build.

#![cfg(target_pointer_width = "64")]

use std::ffi::c_uint;

use memlane_sys::runtime::{cudaMemcpyKind, cudaMemoryAdvise};

#[test]
fn advice_is_a_bare_integer_from_one_to_six() {
    let all = [
        cudaMemoryAdvise::cudaMemAdviseSetReadMostly,
        cudaMemoryAdvise::cudaMemAdviseUnsetReadMostly,
        cudaMemoryAdvise::cudaMemAdviseSetPreferredLocation,
        cudaMemoryAdvise::cudaMemAdviseUnsetPreferredLocation,
        cudaMemoryAdvise::cudaMemAdviseSetAccessedBy,
        cudaMemoryAdvise::cudaMemAdviseUnsetAccessedBy,
    ];
    assert_eq!(all.map(|advice| advice.0), [1, 2, 3, 4, 5, 6]);
    assert_eq!(std::collections::HashSet::from(all).len(), 6);
    assert_eq!(size_of::<cudaMemoryAdvise>(), size_of::<c_uint>());
    assert_eq!(size_of::<cudaMemcpyKind>(), size_of::<c_uint>());
}

#[test]
#[cfg(unix)]
fn each_runtime_version_has_its_own_pointer_attributes() {
    use memlane_sys::runtime::{v12, v13};
    assert_eq!(size_of::<v12::cudaPointerAttributes>(), 24);
    assert_eq!(size_of::<v13::cudaPointerAttributes>(), 88);
}
