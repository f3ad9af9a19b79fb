//! The values, conversions and trait impls that outside programs are written against.

use std::error::Error as _;
use std::fmt::Debug;
use std::hash::Hash;
use std::io;

use memlane_core::*;
use memlane_sys::opencl::cl_mem_flags;
use memlane_sys::runtime::{cudaMemcpyKind, cudaMemoryAdvise};
use num_enum::{TryFromPrimitive, TryFromPrimitiveError};

const fn is_value<T: Copy + Debug + Eq + Hash + Send + Sync>() {}
const _: () = {
    is_value::<(MemoryCopyKind, MemoryAdvise, MemoryType, ContextFlags, ErrorKind)>();
    is_value::<(MemLocation, KernelAccess, HostAccess, MemConfig, MemFlags, MemLocationMemFlags)>();
};

#[test]
fn copy_kinds_convert_both_ways_and_display_as_in_c() {
    use MemoryCopyKind::*;
    for (number, kind) in
        (0..).zip([HostToHost, HostToDevice, DeviceToHost, DeviceToDevice, Default])
    {
        assert_eq!(u32::from(kind), number);
        assert_eq!(cudaMemcpyKind::from(kind), cudaMemcpyKind(number));
        assert_eq!(MemoryCopyKind::from(cudaMemcpyKind(number)), kind);
        assert_eq!(MemoryCopyKind::try_from(number), Ok(kind));
        assert_eq!(kind.to_string(), format!("cudaMemcpy{kind:?}"));
    }
}

#[test]
fn an_unknown_copy_kind_is_default_from_c_and_refused_as_a_number() {
    assert_eq!(MemoryCopyKind::from(cudaMemcpyKind(5)), MemoryCopyKind::Default);
    let error: TryFromPrimitiveError<MemoryCopyKind> = MemoryCopyKind::try_from(5_u32).unwrap_err();
    assert_eq!((error.number, MemoryCopyKind::NAME), (5, "MemoryCopyKind"));
    assert!((&error as &dyn std::error::Error).to_string().contains('5'));
}

#[test]
fn advice_converts_both_ways_and_refuses_unknown_values() {
    assert_eq!(u32::from(MemoryAdvise::SetReadMostly), 1);
    for number in 1..=6 {
        let advice = MemoryAdvise::try_from(cudaMemoryAdvise(number)).unwrap();
        assert_eq!(cudaMemoryAdvise::from(advice).0, number);
        assert_eq!(advice.to_string(), format!("cudaMemAdvise{advice:?}"));
    }
    assert!(MemoryAdvise::try_from(cudaMemoryAdvise(0)).is_err());
    assert!(MemoryAdvise::try_from(7_u32).is_err());
}

#[test]
fn context_flags_are_an_ordered_set_with_the_drivers_bits() {
    use ContextFlags as F;
    let each = [
        F::SCHED_AUTO,
        F::SCHED_SPIN,
        F::SCHED_YIELD,
        F::SCHED_BLOCKING_SYNC,
        F::MAP_HOST,
        F::LMEM_RESIZE_TO_MAX,
    ];
    assert_eq!(each.map(|flag| flag.bits()), [0, 1, 2, 4, 8, 16]);
    assert!(each.is_sorted());
    assert_eq!(F::from_iter(each), F::all());
    assert_eq!((F::from_bits(32), F::from_bits_truncate(33)), (None, F::SCHED_SPIN));

    let mut flags = F::default();
    flags.extend([F::SCHED_YIELD]);
    assert_eq!(format!("{flags:b} {flags:o} {flags:x} {flags:X}"), "1010 12 a A");
    assert_eq!((!flags).bits(), 21);
    assert_eq!(flags - F::SCHED_YIELD, F::MAP_HOST);
}

#[test]
fn two_scheduling_flags_or_unknown_bits_are_invalid() {
    for bits in 0..64 {
        let valid = bits < 32 && matches!(bits & 7, 0 | 1 | 2 | 4);
        let fault = ContextFlags::from_bits_retain(bits).validate().err().map(|error| error.kind());
        assert_eq!(fault, (!valid).then_some(ErrorKind::InvalidArgument), "{bits}");
    }
}

#[test]
fn locations_and_access_give_opencls_bits() {
    use MemLocation::*;
    for (location, bits) in
        [(KeepInPlace, 8), (AllocOnDevice, 16), (CopyToDevice, 32), (ForceCopyToDevice, 48)]
    {
        assert_eq!(cl_mem_flags::from(location), bits);
        assert_eq!(MemFlags::from_bits(bits), Some(location.into()));
        assert_eq!(MemLocationMemFlags::from_bits(bits), Some(location.into()));
        assert_eq!(cl_mem_flags::from(MemConfig::from(location)), bits + 1);
    }
    let kernel = [KernelAccess::ReadWrite, KernelAccess::WriteOnly, KernelAccess::ReadOnly];
    assert_eq!(
        kernel.map(MemFlags::from),
        [MemFlags::READ_WRITE, MemFlags::WRITE_ONLY, MemFlags::READ_ONLY]
    );
    let host =
        [HostAccess::ReadWrite, HostAccess::WriteOnly, HostAccess::ReadOnly, HostAccess::NoAccess];
    assert_eq!(host.map(cl_mem_flags::from), [0, 128, 256, 512]);
}

#[test]
fn memory_types_are_ordered_from_host_to_array() {
    assert!(
        [MemoryType::Host, MemoryType::PageLocked, MemoryType::Device, MemoryType::Array]
            .is_sorted()
    );
}

#[test]
fn a_result_is_one_pointer_wide() {
    assert_eq!(size_of::<Result<()>>(), size_of::<usize>());
}

#[test]
fn an_io_error_keeps_its_source_through_clones_and_context() {
    let first = Error::io("reading a.bin", io::Error::new(io::ErrorKind::NotFound, "gone"));
    let second = first.clone().context("loading");
    assert_eq!(first.to_string(), "reading a.bin: gone");
    assert_eq!((second.kind(), second.call(), second.code()), (ErrorKind::Io, None, None));

    let boxed: Box<dyn std::error::Error + Send + Sync> = second.into();
    assert_eq!(boxed.to_string(), "loading: reading a.bin: gone");
    for source in [first.source(), boxed.source()] {
        let source: &io::Error = source.unwrap().downcast_ref().unwrap();
        assert_eq!(source.kind(), io::ErrorKind::NotFound);
    }
}
