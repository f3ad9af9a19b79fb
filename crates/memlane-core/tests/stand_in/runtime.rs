//! One binary passes libcudart 12 and 13 what each expects.

use std::ffi::c_void;
use std::ptr::without_provenance;
use std::sync::LazyLock;

use memlane_core::driver::Stream;
use memlane_core::runtime::Runtime;
use memlane_core::{ErrorKind, Location, MemoryAdvise, MemoryCopyKind, MemoryType, Result};

static BOTH: LazyLock<[Runtime; 2]> = LazyLock::new(|| {
    ["v12", "v13"].map(|version| {
        Runtime::from_table(crate::build("runtime", version, memlane_sys::runtime::Runtime::open))
            .unwrap()
    })
});

/// The arguments that versions 12 and 13 received.
fn received(call: impl Fn(Runtime, *mut c_void) -> Result<()>) -> [[i64; 4]; 2] {
    BOTH.map(|runtime| {
        let mut record = [0; 4];
        call(runtime, record.as_mut_ptr().cast()).unwrap();
        record
    })
}

#[test]
fn advice_takes_a_number_in_12_and_a_location_in_13() {
    let advise = |at| {
        received(|runtime, record| runtime.advise(record, 32, MemoryAdvise::SetAccessedBy, at))
    };
    assert_eq!(advise(Location::Device(7)), [[5, 7, 0, 0], [5, 1, 7, 0]]);
    assert_eq!(advise(Location::Host), [[5, -1, 0, 0], [5, 2, 0, 0]]);
    assert_ne!(advise(Location::Device(u32::MAX))[0], advise(Location::Host)[0]);
}

#[test]
fn prefetch_gains_flags_before_its_stream_in_13() {
    // SAFETY: the stand-in writes only the record.
    let prefetch = |runtime: Runtime, record| unsafe {
        runtime.prefetch_async(record, 32, Location::Device(7), Stream::PER_THREAD)
    };
    assert_eq!(received(|runtime, record| prefetch(runtime, record)), [[7, 2, 0, 0], [1, 7, 0, 2]]);
}

#[test]
fn every_copy_kind_arrives_as_its_number() {
    for number in 0..5_u32 {
        let kind = MemoryCopyKind::try_from(number).unwrap();
        // SAFETY: the stand-in writes only the record.
        let records = received(|runtime, record| unsafe {
            runtime.copy(record, without_provenance(9), 32, kind)
        });
        assert_eq!(records, [[9, 32, number.into(), 0]; 2]);
    }
}

#[test]
fn pointer_attributes_are_read_from_either_layout() {
    use MemoryType::*;
    for runtime in *BOTH {
        for (number, expected) in [Host, PageLocked, Device, Device].into_iter().enumerate() {
            let found = runtime.pointer_attributes(without_provenance(number)).unwrap();
            assert_eq!((found.memory_type, found.managed), (expected, number == 3));
            assert_eq!(
                found.device.zip(found.device_address),
                (number > 0).then_some((3, number as u64))
            );
        }
    }
}

#[test]
fn a_runtime_with_no_driver_loads_and_reports_driver_missing() {
    assert_eq!(BOTH.map(|runtime| runtime.version().unwrap()), [(12, 9), (13, 0)]);
    for runtime in *BOTH {
        assert_eq!(runtime.device_count().unwrap_err().kind(), ErrorKind::DriverMissing);
    }
}
