//! What `memory_type` says of objects and of slices.

use crate::harness::*;

tests![
    a_slice_of_managed_memory_is_device,
    a_slice_of_page_locked_memory_is_page_locked,
    a_slice_of_registered_memory_is_page_locked,
    plain_slices_are_host,
    objects_views_and_parts_of_slices_agree,
    a_registration_covers_its_own_bytes_for_its_own_life,
    recycled_memory_takes_its_new_owners_type,
];

fn a_slice_of_managed_memory_is_device(ctx: &Context) -> Outcome {
    let memory = DeviceMemory::<i32>::zeros(ctx, 12);
    assert_eq!(memory.as_slice().memory_type(), MemoryType::Device);
    Ok(())
}

fn a_slice_of_page_locked_memory_is_page_locked(ctx: &Context) -> Outcome {
    let memory = PageLockedMemory::<i32>::zeros(ctx, 12);
    assert_eq!(memory.as_slice().memory_type(), MemoryType::PageLocked);
    Ok(())
}

fn a_slice_of_registered_memory_is_page_locked(ctx: &Context) -> Outcome {
    let mut values = vec![0_i32; 12];
    let memory = RegisteredMemory::<i32>::new(ctx, &mut values);
    assert_eq!(memory.as_slice().memory_type(), MemoryType::PageLocked);
    Ok(())
}

fn plain_slices_are_host(ctx: &Context) -> Outcome {
    static CONSTANT: [u8; 4] = [1; 4];
    let downloaded = DeviceBuffer::<u8>::zeros(ctx, scaled(4 * MIB)).to_vec()?;
    let (on_the_heap, on_the_stack) = (noise::<u8>(100, 1), [0_u8; 8]);
    for slice in [&CONSTANT[..], &downloaded, &on_the_heap, &on_the_stack, &[]] {
        assert_eq!(slice.memory_type(), MemoryType::Host);
    }
    Ok(())
}

fn expected(kind: Kind) -> MemoryType {
    if kind.is_on_device() { MemoryType::Device } else { MemoryType::PageLocked }
}

fn objects_views_and_parts_of_slices_agree(ctx: &Context) -> Outcome {
    for kind in Kind::ALL {
        let mut memory = kind.zeros::<u8>(ctx.stream(), 10_000)?;
        assert_eq!(memory.memory_type(), expected(kind), "{kind:?}");
        assert_eq!(memory.view(5..9).memory_type(), expected(kind), "{kind:?}");
        assert_eq!(memory.view_mut(5..9).memory_type(), expected(kind), "{kind:?}");
        assert_eq!(kind.zeros::<u8>(ctx.stream(), 0)?.memory_type(), expected(kind), "{kind:?}");
        for part in memory.host()?.iter().flat_map(|all| [&all[..1], &all[4097..], &all[9999..]]) {
            assert_eq!(part.memory_type(), expected(kind), "{kind:?}");
        }
    }
    Ok(())
}

fn a_registration_covers_its_own_bytes_for_its_own_life(ctx: &Context) -> Outcome {
    let mut bytes = noise::<u8>(20_000, 2);
    let (before, rest) = bytes.split_at_mut(9000);
    let (middle, after) = rest.split_at_mut(100);
    let memory = RegisteredMemory::try_new(ctx, middle)?;
    assert_eq!(memory[99..].memory_type(), MemoryType::PageLocked);
    assert_eq!(
        (before[..1].memory_type(), after[10_000..].memory_type()),
        (MemoryType::Host, MemoryType::Host)
    );
    drop(memory);
    assert_eq!(middle.memory_type(), MemoryType::Host);
    assert_eq!(RegisteredMemory::from_vec(ctx, bytes)?.into_vec()?.memory_type(), MemoryType::Host);
    Ok(())
}

fn recycled_memory_takes_its_new_owners_type(ctx: &Context) -> Outcome {
    for kind in [Kind::Managed, Kind::Mirrored, Kind::PageLocked].repeat(3) {
        let memory = kind.zeros::<u8>(ctx.stream(), 1000)?;
        assert_eq!(memory.host()?.unwrap().memory_type(), expected(kind), "{kind:?}");
    }
    Ok(())
}
