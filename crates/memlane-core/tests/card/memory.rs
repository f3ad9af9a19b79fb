//! Contexts and every kind of memory, through the driver.

use memlane_core::driver::{Endpoint, HostAllocFlags, HostRegisterFlags, Pattern};
use memlane_core::{ContextFlags, ErrorKind, Location, MemoryAdvise, MemoryType, Result};

use crate::fixture::Card;

pub(crate) const TESTS: crate::Tests<Card> = crate::tests![
    the_device_describes_itself,
    each_scheduling_flag_reads_back,
    size_zero_is_invalid_and_a_petabyte_is_out_of_memory,
    ranges_on_one_page_register_but_overlapping_ones_do_not,
    addresses_are_told_apart_without_a_current_context,
    advice_and_prefetch_read_back_on_managed_memory_only,
    fills_count_patterns,
    strided_and_batched_copies_move_the_right_bytes,
    mapped_memory_grows_in_place,
];

fn the_device_describes_itself(&Card { cuda, device, scratch, .. }: &Card) -> Result<()> {
    assert!(cuda.version()? >= (12, 0) && cuda.compute_capability(device)? >= (5, 0));
    assert!(!cuda.device_name(device)?.is_empty() && cuda.device_pci_bus_id(device)?.contains(':'));
    assert_ne!(cuda.device_uuid(device)?, [0; 16]);
    assert!(cuda.memory_info()?.0 < cuda.device_total_memory(device)?);
    assert_eq!(cuda.current_device()?, device);
    assert_eq!(cuda.address_range(scratch + 100)?.0, scratch);
    assert_eq!(cuda.device(cuda.device_count()?).unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

fn each_scheduling_flag_reads_back(&Card { cuda, device, .. }: &Card) -> Result<()> {
    use ContextFlags as F;
    for flag in [F::SCHED_SPIN, F::SCHED_YIELD, F::SCHED_BLOCKING_SYNC, F::SCHED_AUTO] {
        cuda.primary_context_set_flags(device, flag | F::MAP_HOST)?;
        assert_eq!(cuda.primary_context_flags(device)? - F::LMEM_RESIZE_TO_MAX, flag | F::MAP_HOST);
    }
    Ok(())
}

fn size_zero_is_invalid_and_a_petabyte_is_out_of_memory(card: &Card) -> Result<()> {
    assert_eq!(card.cuda.alloc(0).unwrap_err().kind(), ErrorKind::InvalidArgument);
    let error = card.cuda.alloc(1 << 50).unwrap_err();
    assert_eq!(
        (error.kind(), error.code_name()),
        (ErrorKind::OutOfMemory, Some("CUDA_ERROR_OUT_OF_MEMORY"))
    );
    card.write(card.scratch, &[1])
}

fn ranges_on_one_page_register_but_overlapping_ones_do_not(card: &Card) -> Result<()> {
    #[repr(align(4096))]
    struct Page([u8; 4096]);
    let (cuda, flags) = (card.cuda, HostRegisterFlags::DEVICE_MAP);
    let mut page = Box::new(Page([7; 4096]));
    let first = page.0.as_mut_ptr();
    unsafe {
        let second = first.add(256);
        cuda.host_register(first, 64, flags)?;
        cuda.host_register(second, 64, flags)?;
        assert_eq!(
            cuda.host_register(first.add(32), 64, flags).unwrap_err().kind(),
            ErrorKind::AlreadyRegistered
        );
        cuda.copy_async(card.scratch, cuda.host_device_address(second)?, 4, card.stream)?;
        assert_eq!(card.read(card.scratch)?, [0x0707_0707]);
        cuda.host_unregister(first)?;
        cuda.host_unregister(second)
    }
}

fn addresses_are_told_apart_without_a_current_context(
    &Card { cuda, scratch, .. }: &Card,
) -> Result<()> {
    let (pinned, managed) =
        (cuda.host_alloc(64, HostAllocFlags::PORTABLE)?, cuda.alloc_managed(64)?);
    let plain = Box::new(0_u8);
    let addresses = [&raw const *plain as u64, pinned as u64, scratch + 8, managed];
    let found = std::thread::spawn(move || {
        assert_eq!(cuda.current_context().unwrap(), None);
        addresses.map(|address| cuda.pointer_attributes(address).unwrap())
    });
    use MemoryType::*;
    assert_eq!(
        found.join().unwrap().map(|found| (found.memory_type, found.managed, found.device)),
        [
            (Host, false, None),
            (PageLocked, false, Some(0)),
            (Device, false, Some(0)),
            (Device, true, Some(0))
        ]
    );
    unsafe { cuda.host_free(pinned).and(cuda.free(managed)) }
}

fn advice_and_prefetch_read_back_on_managed_memory_only(card: &Card) -> Result<()> {
    const BYTES: usize = 1 << 20;
    let (cuda, stream) = (card.cuda, card.stream);
    let managed = cuda.alloc_managed(BYTES)?;
    crate::runtime::check_hints(
        |advice, at| cuda.advise(managed, BYTES, advice, at),
        |to| unsafe {
            cuda.prefetch_async(managed, BYTES, to, stream).and(cuda.stream_synchronize(stream))
        },
        || cuda.range_advice(managed, BYTES),
    )?;
    let refused = cuda.advise(card.scratch, 64, MemoryAdvise::SetReadMostly, Location::Host);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidArgument);
    unsafe { cuda.free(managed) }
}

fn fills_count_patterns(card: &Card) -> Result<()> {
    let &Card { cuda, scratch, stream, .. } = card;
    unsafe {
        cuda.fill_async(scratch, Pattern::U32(9), 6, stream)?;
        cuda.fill_async(scratch, Pattern::U16(0x0102), 2, stream)?;
        cuda.fill_async(scratch + 4, Pattern::U8(3), 4, stream)?;
        cuda.fill_2d_async(scratch + 8, 8, Pattern::U32(5), [1, 2], stream)?;
    }
    assert_eq!(card.read(scratch)?, [0x0102_0102, 0x0303_0303, 5, 9, 5, 9]);
    Ok(())
}

fn strided_and_batched_copies_move_the_right_bytes(card: &Card) -> Result<()> {
    let &Card { cuda, context, scratch: from, stream, .. } = card;
    let to = from + 1024;
    card.write(from, &[0, 1, 2, 3, 4, 5, 6, 7])?;
    unsafe {
        cuda.copy_2d_async(
            Endpoint::linear(to, 4, 0),
            Endpoint::linear(from + 4, 8, 0),
            [4, 4],
            stream,
        )?;
        assert_eq!(card.read(to)?, [1, 3, 5, 7]);
        cuda.copy_3d_async(
            Endpoint::linear(to, 4, 2),
            Endpoint::linear(from, 8, 2),
            [4, 2, 2],
            stream,
        )?;
        assert_eq!(card.read(to)?, [0, 2, 4, 6]);
        cuda.copy_batch_async(&[to, to + 8], &[from + 24, from], &[8, 8], stream)?;
        assert_eq!(card.read(to)?, [6, 7, 0, 1]);
        cuda.copy_peer_async((context, to), (context, from + 8), 16, stream)?;
        assert_eq!(card.read(to)?, [2, 3, 4, 5]);
        let (target, source) = (Endpoint::linear(to, 4, 2), Endpoint::linear(from + 4, 8, 2));
        cuda.copy_3d_peer_async((context, target), (context, source), [4, 2, 2], stream)?;
        assert_eq!(card.read(to)?, [1, 3, 5, 7]);
    }
    Ok(())
}

fn mapped_memory_grows_in_place(card: &Card) -> Result<()> {
    let &Card { cuda, device, .. } = card;
    let step = cuda.virtual_granularity(device)?;
    let base = cuda.address_reserve(2 * step)?;
    let pieces = [base, base + step as u64];
    unsafe {
        for (value, piece) in (1..).zip(pieces) {
            let memory = cuda.physical_create(device, step)?;
            cuda.map(piece, step, memory)?;
            cuda.physical_release(memory)?;
            cuda.allow_access(piece, step, device)?;
            card.write(piece, &[value])?;
        }
        assert_eq!([card.read(pieces[0])?, card.read(pieces[1])?], [[1], [2]]);
        pieces.iter().try_for_each(|&piece| cuda.unmap(piece, step))?;
        cuda.address_free(base, 2 * step)
    }
}
