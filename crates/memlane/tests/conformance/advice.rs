//! Advice and prefetch reach the driver where there is one, and never change what memory holds.

use MemoryAdvise::*;
use MemoryCopyKind::{DeviceToHost, HostToDevice};

use crate::harness::*;

tests![
    no_hint_changes_the_contents,
    each_advice_reads_back_from_the_driver.on(&[Cuda]),
    advice_covers_only_its_range.on(&[Cuda]),
    the_last_prefetch_reads_back_from_the_driver.on(&[Cuda]),
    without_a_driver_to_take_it_no_advice_is_in_force,
    prefetching_a_mirror_refreshes_that_copy_once,
    prefetching_a_mirror_does_not_wait.gated(),
    a_prefetch_is_ordered_and_keeps_its_memory,
    bad_locations_and_ranges_are_refused_and_empty_ones_are_not,
    managed_memory_is_never_oversubscribed.on(&[Cpu]).isolated(),
];

const ALL: [MemoryAdvise; 6] = [
    SetReadMostly,
    SetPreferredLocation,
    SetAccessedBy,
    UnsetReadMostly,
    UnsetPreferredLocation,
    UnsetAccessedBy,
];
const LEN: usize = 1000;

fn locations(ctx: &Context) -> [Location; 2] {
    [ctx.device().location(), Location::Host]
}

fn managed(ctx: &Context, kind: Kind, data: &[u32]) -> Outcome<DeviceMemory<u32>> {
    match kind.holding(ctx.stream(), data)? {
        Linear::Managed(memory) => Ok(memory),
        _ => unreachable!("{kind:?} is not managed"),
    }
}

fn no_hint_changes_the_contents(ctx: &Context) -> Outcome {
    let (kernels, ones) = (Kernels::load(ctx)?, DeviceBuffer::from_slice(ctx, &[1; LEN])?);
    for kind in [Kind::Managed, Kind::Mirrored] {
        let mut model = noise::<u32>(LEN, 1);
        let mut memory = managed(ctx, kind, &model)?;
        for location in locations(ctx) {
            for advice in ALL {
                memory.advise(1.., advice, location)?;
                memory.prefetch(ctx, .., location)?;
                kernels.mix(ctx.stream(), &ones, &mut memory, LEN, 0)?;
                mix(&[1; LEN], &mut model, 0);
                memory.prefetch(ctx, ..LEN / 2, location)?;
                assert_same(&memory, &model, format_args!("{kind:?}, {advice} {location:?}"));
                (memory[7], model[7]) = (7, 7);
            }
        }
    }
    Ok(())
}

fn each_advice_reads_back_from_the_driver(ctx: &Context) -> Outcome {
    for location in locations(ctx) {
        let memory = DeviceMemory::<u8>::try_zeros(ctx, 2 * MIB)?;
        let mut expected = (false, None, Vec::new());
        for advice in ALL {
            memory.advise(.., advice, location)?;
            match advice {
                SetReadMostly | UnsetReadMostly => expected.0 = advice == SetReadMostly,
                SetPreferredLocation => expected.1 = Some(location),
                UnsetPreferredLocation => expected.1 = None,
                SetAccessedBy => expected.2.push(location),
                _ => expected.2.clear(),
            }
            let RangeAdvice { read_mostly, preferred_location, accessed_by, .. } =
                memory.advice(..)?;
            let found = (read_mostly, preferred_location, accessed_by);
            assert_eq!(found, expected, "after {advice} for {location:?}");
        }
    }
    Ok(())
}

fn advice_covers_only_its_range(ctx: &Context) -> Outcome {
    let memory = DeviceMemory::<u32>::try_zeros(ctx, MIB)?;
    let half = MIB / 2;
    memory.advise(half + 1..MIB - 1, SetReadMostly, Location::Host)?;
    let found =
        [0..half, half..MIB, 0..MIB].map(|range| memory.advice(range).map(|it| it.read_mostly));
    assert_eq!(found.into_iter().collect::<Result<Vec<_>, _>>()?, [false, true, false]);
    Ok(())
}

fn the_last_prefetch_reads_back_from_the_driver(ctx: &Context) -> Outcome {
    let memory = DeviceMemory::<u8>::try_zeros(ctx, 4 * MIB)?;
    let [device, host] = locations(ctx);
    memory.prefetch(ctx, .., device)?;
    ctx.stream().synchronize()?;
    assert_eq!(memory.advice(..)?.last_prefetch, Some(device));
    memory.prefetch(ctx, 2 * MIB.., host)?;
    ctx.stream().synchronize()?;
    assert_eq!(memory.advice(..2 * MIB)?.last_prefetch, Some(device));
    assert_eq!(memory.advice(2 * MIB..)?.last_prefetch, Some(host));
    Ok(())
}

fn without_a_driver_to_take_it_no_advice_is_in_force(ctx: &Context) -> Outcome {
    let kind = if ctx.device().backend() == Cuda { Kind::Mirrored } else { Kind::Managed };
    let memory = managed(ctx, kind, &[1; LEN])?;
    for advice in &ALL[..3] {
        memory.advise(.., *advice, ctx.device().location())?;
    }
    assert_eq!(memory.advice(..)?, RangeAdvice::default());
    Ok(())
}

fn prefetching_a_mirror_refreshes_that_copy_once(ctx: &Context) -> Outcome {
    let mut memory = managed(ctx, Kind::Mirrored, &[0; LEN])?;
    let (mut seen, [device, host]) = (DeviceBuffer::zeros(ctx, LEN), locations(ctx));
    memory.fill(1);
    let start = ctx.stats();
    let copies =
        |kind| (ctx.stats().bytes_moved(kind) - start.bytes_moved(kind)) / (4 * LEN as u64);

    memory.prefetch(ctx, .., host)?;
    assert_eq!([HostToDevice, DeviceToHost].map(copies), [0, 0]);
    memory.prefetch(ctx, ..1, device)?;
    assert_eq!(copies(HostToDevice), 1);
    ctx.stream().copy(&memory, &mut seen)?;
    ctx.stream().fill(&mut memory, 2)?;
    memory.prefetch(ctx, .., host)?;
    assert_eq!(copies(DeviceToHost), 1);
    assert_same(&memory, &[2; LEN], "the host's copy");
    assert_eq!([HostToDevice, DeviceToHost].map(copies), [1, 1]);
    assert_same(&seen.to_vec()?, &[1; LEN], "the device's copy");
    Ok(())
}

fn prefetching_a_mirror_does_not_wait(ctx: &Context) -> Outcome {
    let (kernels, mut memory) = (Kernels::load(ctx)?, managed(ctx, Kind::Mirrored, &[0; LEN])?);
    memory.fill(1);
    let gate = kernels.gate(ctx.stream())?;
    memory.prefetch(ctx, .., ctx.device().location())?;
    ctx.stream().fill(&mut memory.view_mut(1..), 2)?;
    memory.prefetch(ctx, .., Location::Host)?;
    gate.assert_shut_and_open();
    assert_eq!(memory[..2], [1, 2]);
    Ok(())
}

fn a_prefetch_is_ordered_and_keeps_its_memory(ctx: &Context) -> Outcome {
    let (kernels, slow, quick) = (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    let foreign = ctx.device().create_context()?;
    for kind in [Kind::Managed, Kind::Mirrored] {
        let mut memory = managed(ctx, kind, &[0; LEN])?;
        for (value, stream) in (1..).zip([&quick, foreign.stream()]) {
            kernels.delay(&slow)?;
            slow.fill(&mut memory, value)?;
            memory.prefetch(stream, .., Location::Host)?;
            assert_same(&memory, &[value; LEN], format_args!("{kind:?}"));
        }
        memory[0] = 0;
        kernels.delay(&slow)?;
        memory.prefetch(&slow, .., ctx.device().location())?;
        drop(memory);
        slow.synchronize()?;
    }
    Ok(())
}

fn bad_locations_and_ranges_are_refused_and_empty_ones_are_not(ctx: &Context) -> Outcome {
    let (memory, none) = (DeviceMemory::<u8>::zeros(ctx, 8), DeviceMemory::<u8>::zeros(ctx, 0));
    let absent = Location::Device(4000);
    for outcome in [memory.advise(.., SetAccessedBy, absent), memory.prefetch(ctx, .., absent)] {
        assert_refused(outcome, ErrorKind::InvalidArgument, &["4000", "no such device"]);
    }
    assert!(assert_panics(|| memory.advise(..9, SetReadMostly, Location::Host)).contains('9'));
    assert!(assert_panics(|| memory.prefetch(ctx, 9.., Location::Host)).contains('9'));
    for (memory, range) in [(&memory, 8..8), (&none, 0..0)] {
        memory.advise(range.clone(), SetReadMostly, Location::Host)?;
        memory.prefetch(ctx, range.clone(), ctx.device().location())?;
        assert_eq!(memory.advice(range)?, RangeAdvice::default());
    }
    Ok(())
}

/// Untouched pages take no memory on the CPU backend, so this promises much and uses none.
fn managed_memory_is_never_oversubscribed(ctx: &Context) -> Outcome {
    let (share, other) = (ctx.device().total_memory() / 8 + 1, ctx.device().create_context()?);
    let made = (0..7).map(|_| DeviceMemory::<u8>::try_zeros(ctx, share));
    let mut held = made.collect::<Result<Vec<_>, _>>()?;
    for ctx in [ctx, &other] {
        let refused = DeviceMemory::<u8>::try_zeros(ctx, share);
        assert_refused(refused, ErrorKind::OutOfMemory, &["oversubscribe", "promised"]);
    }
    held.pop();
    assert_eq!(DeviceMemory::<u8>::try_zeros(&other, share)?[share - 1], 0);
    Ok(())
}
