//! Pinning memory that the user brought, and what forgetting things can and cannot do.

use std::{mem, slice};

use crate::harness::*;

tests![
    two_ranges_of_one_page_register_and_an_overlap_does_not,
    memory_that_memlane_pinned_is_already_registered,
    a_range_can_be_registered_again_once_it_is_free,
    a_vec_comes_back_with_its_pending_writes,
    dropping_an_owned_registration_spares_the_vecs_successor,
    work_on_a_borrowed_slice_ends_before_its_call_returns,
    a_forgotten_view_loses_no_ordering,
    a_forgotten_registration_never_writes_again.unclean(),
    a_forgotten_owner_only_leaks.unclean(),
];

fn two_ranges_of_one_page_register_and_an_overlap_does_not(ctx: &Context) -> Outcome {
    let mut bytes = vec![0_u8; 8192];
    let page = bytes.as_ptr().align_offset(4096);
    let (first, second) = bytes[page..page + 128].split_at_mut(64);
    let (mut first, mut second) =
        (RegisteredMemory::try_new(ctx, first)?, RegisteredMemory::try_new(ctx, second)?);
    ctx.stream().fill(&mut first, 1)?;
    ctx.stream().copy(&first, &mut second)?;
    assert_refused(
        RegisteredMemory::try_new(ctx, &mut first[10..20]),
        ErrorKind::AlreadyRegistered,
        &[],
    );
    let other = ctx.device().create_context()?;
    assert_refused(
        RegisteredMemory::try_new(&other, &mut second),
        ErrorKind::AlreadyRegistered,
        &[],
    );
    assert!(assert_panics(|| RegisteredMemory::new(ctx, &mut first).len()).contains("already"));

    // Neither the refusals nor the end of its neighbour disturb a registration.
    drop(first);
    assert_eq!(second.as_slice().memory_type(), MemoryType::PageLocked);
    let mut buffer = DeviceBuffer::zeros(ctx, 64);
    ctx.stream().copy(&second, &mut buffer)?;
    assert_eq!(buffer.to_vec()?, [1; 64]);
    Ok(())
}

fn memory_that_memlane_pinned_is_already_registered(ctx: &Context) -> Outcome {
    let mut pinned = PageLockedMemory::from_slice(ctx, &[3_u8; 100])?;
    assert_refused(RegisteredMemory::try_new(ctx, &mut pinned), ErrorKind::AlreadyRegistered, &[]);
    assert_eq!(pinned.as_slice().memory_type(), MemoryType::PageLocked);
    assert_eq!(pinned.view(..).to_vec()?, [3; 100]);
    Ok(())
}

fn a_range_can_be_registered_again_once_it_is_free(ctx: &Context) -> Outcome {
    let mut values = vec![0_u32; 5000];
    for round in 0..4 {
        ctx.stream()
            .fill(&mut RegisteredMemory::try_new(ctx, &mut values[round..])?, round as u32)?;
    }
    assert_eq!((&values[..5], values[4999]), (&[0, 1, 2, 3, 3][..], 3));
    Ok(())
}

fn a_vec_comes_back_with_its_pending_writes(ctx: &Context) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u32>(3000, 1));
    let source = DeviceBuffer::from_slice(ctx, &data)?;
    let mut values = Vec::with_capacity(4000);
    values.resize(3000, 0);
    let address = values.as_ptr();
    let mut memory = RegisteredMemory::from_vec(ctx, values)?;
    kernels.delay(ctx.stream())?;
    ctx.stream().copy(&source, &mut memory)?;
    let values = memory.into_vec()?;
    assert_same(&values, &data, "the vector");
    assert_eq!((values.as_ptr(), values.capacity()), (address, 4000));
    Ok(())
}

fn dropping_an_owned_registration_spares_the_vecs_successor(ctx: &Context) -> Outcome {
    let (kernels, source) = (Kernels::load(ctx)?, DeviceBuffer::from_slice(ctx, &[1_u8; 5000])?);
    let mut memory = RegisteredMemory::from_vec(ctx, vec![0; 5000])?;
    kernels.delay(ctx.stream())?;
    ctx.stream().copy(&source, &mut memory)?;
    drop(memory);
    // The allocator is likely to hand the same bytes out again.
    let successor = std::hint::black_box(vec![2_u8; 5000]);
    ctx.stream().synchronize()?;
    assert_same(&successor, &[2; 5000], "a later vector");
    Ok(())
}

fn work_on_a_borrowed_slice_ends_before_its_call_returns(ctx: &Context) -> Outcome {
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
    let mut buffer = DeviceBuffer::from_slice(ctx, &[1_u32; 64])?;
    let mut values = [0_u32; 64];
    let mut memory = RegisteredMemory::try_new(ctx, &mut values)?;
    for step in 0..5 {
        kernels.delay(stream)?;
        let earlier = stream.record()?;
        match step {
            0 => stream.copy(&buffer, &mut memory)?,
            1 => stream.copy(&memory.view(..8), &mut buffer.view_mut(..8))?,
            2 => stream.fill(&mut memory.view_mut(8..), 2)?,
            3 => stream.upload(&[3; 4], &mut memory.view_mut(60..))?,
            _ => kernels.mix(stream, &memory, &mut buffer, 64, 0)?,
        }
        // A fill or an upload may write from the host, with no need of the stream.
        assert!(earlier.is_complete()? || matches!(step, 2 | 3), "step {step} returned early");
    }
    drop(memory);
    assert_eq!(values[..], [&[1; 8][..], &[2; 52], &[3; 4]].concat());
    Ok(())
}

#[allow(clippy::forget_non_drop, reason = "the promise holds even if a view gains a `Drop`")]
fn a_forgotten_view_loses_no_ordering(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    for kind in Kind::ALL {
        let mut memory = kind.zeros::<u32>(ctx.stream(), 100)?;
        let mut view = memory.all_mut();
        kernels.delay(&slow)?;
        slow.fill(&mut view, 8)?;
        mem::forget(view);
        assert_same(&memory.read()?, &[8; 100], format_args!("{kind:?}"));
    }
    Ok(())
}

fn a_forgotten_registration_never_writes_again(ctx: &Context) -> Outcome {
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
    for len in [1000, 4 * MIB] {
        let source = DeviceBuffer::from_slice(ctx, &vec![1_u8; len])?;
        let mut values = vec![0_u8; len];
        let mut memory = RegisteredMemory::try_new(ctx, &mut values)?;
        kernels.delay(stream)?;
        stream.copy(&source, &mut memory)?;
        stream.fill(&mut memory.view_mut(1..), 1)?;
        mem::forget(memory);
        assert_same(&values, &vec![1; len], "the vector");
        values.copy_from_slice(&vec![2; len]);
        stream.synchronize()?;
        assert_same(&values, &vec![2; len], "the vector, later");

        // Whatever takes its addresses next works as it would anywhere else.
        drop(values);
        let data = noise::<u8>(len, 2);
        assert_same(&DeviceBuffer::from_slice(ctx, &data)?.to_vec()?, &data, "a round trip");
        let pinned = PageLockedMemory::from_slice(ctx, &data)?;
        assert_same(&pinned.view(..).to_vec()?, &data, "pinned memory");
    }
    Ok(())
}

fn a_forgotten_owner_only_leaks(ctx: &Context) -> Outcome {
    let brief = ctx.device().create_context()?;
    let (kernels, source) =
        (Kernels::load(&brief)?, DeviceBuffer::from_slice(&brief, &[1_u8; 5000])?);
    let mut addresses = Vec::new();
    for kind in [Kind::PageLocked, Kind::Registered] {
        let mut memory = kind.zeros::<u8>(brief.stream(), 5000)?;
        addresses.push(memory.host()?.unwrap().as_ptr());
        kernels.delay(brief.stream())?;
        brief.stream().copy(&source, &mut memory.all_mut())?;
        mem::forget(memory);
    }
    let done = brief.stream().record()?;
    drop(source);
    brief.trim()?;
    drop((kernels, brief));
    done.synchronize()?;
    for address in addresses {
        // SAFETY: its owner was forgotten, so it is never freed, and the copy has ended.
        assert_same(unsafe { slice::from_raw_parts(address, 5000) }, &[1; 5000], "leaked memory");
    }
    Ok(())
}
