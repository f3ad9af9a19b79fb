//! What must hold through every major version of libcudart.

use memlane_core::driver::Stream;
use memlane_core::runtime::Runtime;
use memlane_core::{Location, MemoryAdvise, MemoryCopyKind, MemoryType, RangeAdvice, Result};

pub(crate) const TESTS: crate::Tests<Runtime> = crate::tests![
    all_five_copy_kinds_move_data,
    all_six_advice_values_and_prefetch_read_back,
    addresses_are_told_apart
];

fn all_five_copy_kinds_move_data(runtime: &Runtime) -> Result<()> {
    const BYTES: usize = 256;
    let sent: [u8; BYTES] = std::array::from_fn(|index| index as u8);
    let mut back = [0_u8; BYTES];
    let pinned = runtime.host_alloc(BYTES)?;
    let device = [runtime.alloc(BYTES)?, runtime.alloc(BYTES)?, runtime.alloc(BYTES)?];
    unsafe {
        runtime.copy(pinned, sent.as_ptr().cast(), BYTES, MemoryCopyKind::HostToHost)?;
        runtime.copy(device[0], pinned, BYTES, MemoryCopyKind::HostToDevice)?;
        runtime.copy(device[1], device[0], BYTES, MemoryCopyKind::DeviceToDevice)?;
        runtime.copy_async(device[2], device[1], BYTES, MemoryCopyKind::Default, Stream::NULL)?;
        runtime.copy(back.as_mut_ptr().cast(), device[2], BYTES, MemoryCopyKind::DeviceToHost)?;
        assert_eq!(back, sent);
        device.into_iter().try_for_each(|memory| runtime.free(memory))?;
        runtime.host_free(pinned)
    }
}

fn all_six_advice_values_and_prefetch_read_back(runtime: &Runtime) -> Result<()> {
    const BYTES: usize = 1 << 20;
    let managed = runtime.alloc_managed(BYTES)?;
    check_hints(
        |advice, at| runtime.advise(managed, BYTES, advice, at),
        |to| {
            unsafe { runtime.prefetch_async(managed, BYTES, to, Stream::NULL) }
                .and(runtime.synchronize())
        },
        || runtime.range_advice(managed, BYTES),
    )?;
    unsafe { runtime.free(managed) }
}

/// Sets and withdraws each hint on one fresh managed range, for the card and for the host.
pub(crate) fn check_hints(
    advise: impl Fn(MemoryAdvise, Location) -> Result<()>,
    prefetch: impl Fn(Location) -> Result<()>,
    read: impl Fn() -> Result<RangeAdvice>,
) -> Result<()> {
    assert_eq!(read()?, RangeAdvice::default());
    for at in [Location::Device(0), Location::Host] {
        let after = |advice| advise(advice, at).and_then(|()| read());
        assert!(after(MemoryAdvise::SetReadMostly)?.read_mostly);
        assert!(!after(MemoryAdvise::UnsetReadMostly)?.read_mostly);
        assert_eq!(after(MemoryAdvise::SetPreferredLocation)?.preferred_location, Some(at));
        assert_eq!(after(MemoryAdvise::UnsetPreferredLocation)?.preferred_location, None);
        assert_eq!(after(MemoryAdvise::SetAccessedBy)?.accessed_by, [at]);
        assert_eq!(after(MemoryAdvise::UnsetAccessedBy)?.accessed_by, []);
        prefetch(at)?;
        assert_eq!(read()?.last_prefetch, Some(at));
    }
    Ok(())
}

fn addresses_are_told_apart(runtime: &Runtime) -> Result<()> {
    let mut plain = 0_u8;
    let (pinned, device, managed) =
        (runtime.host_alloc(64)?, runtime.alloc(64)?, runtime.alloc_managed(64)?);
    for (memory, expected) in [
        ((&raw mut plain).cast(), (MemoryType::Host, false, None)),
        (pinned, (MemoryType::PageLocked, false, Some(0))),
        (device, (MemoryType::Device, false, Some(0))),
        (managed, (MemoryType::Device, true, Some(0))),
    ] {
        let found = runtime.pointer_attributes(memory)?;
        assert_eq!((found.memory_type, found.managed, found.device), expected);
    }
    assert_eq!(runtime.pointer_attributes(device)?.device_address, Some(device as u64));
    unsafe { runtime.host_free(pinned).and(runtime.free(device)).and(runtime.free(managed)) }
}
