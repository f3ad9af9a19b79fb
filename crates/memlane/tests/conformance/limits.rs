//! Sizes that cannot be had, the limits of a context, and its statistics.

use crate::harness::*;

tests![
    a_size_that_overflows_is_refused,
    a_pebibyte_is_out_of_memory_and_the_context_goes_on,
    the_panicking_constructors_say_why,
    live_and_peak_count_the_bytes_asked_for,
    pinned_memory_is_counted_apart,
    bytes_moved_are_counted_by_direction,
    the_limit_caps_the_reserve_and_is_named,
    cached_blocks_give_way_to_the_limit,
    half_a_gibibyte_gives_way_to_three_quarters.when(has_gibibytes),
    the_limit_holds_under_many_threads,
    the_pinned_limit_caps_pinned_memory,
    the_cache_limit_caps_what_is_kept,
    trim_gives_back_all_that_is_cached_and_nothing_else,
    a_steady_loop_stops_asking_the_driver,
];

const POOLED: [Kind; 3] = [Kind::Device, Kind::Managed, Kind::PageLocked];

fn has_gibibytes(device: &Device) -> bool {
    is_full_size(device) && device.total_memory() >= 4 << 30
}

fn a_size_that_overflows_is_refused(ctx: &Context) -> Outcome {
    for kind in POOLED {
        for len in [(1 << 61) + 1, 1 << 60, usize::MAX] {
            assert_refused(kind.zeros::<u64>(ctx.stream(), len), ErrorKind::SizeOverflow, &[]);
        }
        assert_refused(kind.zeros::<u8>(ctx.stream(), usize::MAX), ErrorKind::SizeOverflow, &[]);
        let largest = kind.zeros::<u8>(ctx.stream(), isize::MAX as usize);
        assert_refused(largest, ErrorKind::OutOfMemory, &[]);
    }
    // SAFETY: nothing is read.
    let outcome = unsafe { DeviceBuffer::<u64>::uninit(ctx, (1 << 61) + 1) };
    assert_refused(outcome, ErrorKind::SizeOverflow, &[]);
    assert_eq!(ctx.stats().peak_bytes, 0);
    Ok(())
}

fn a_pebibyte_is_out_of_memory_and_the_context_goes_on(ctx: &Context) -> Outcome {
    let kept = DeviceBuffer::from_slice(ctx, &[3_u8; 777])?;
    let words = ["1125899906842624", "live 777", "cached", "free"];
    assert_refused(DeviceBuffer::<u8>::try_zeros(ctx, 1 << 50), ErrorKind::OutOfMemory, &words);
    for kind in POOLED {
        assert_refused(
            kind.zeros::<u8>(ctx.stream(), 1 << 50),
            ErrorKind::OutOfMemory,
            &words[..1],
        );
        assert_eq!(kind.zeros::<u8>(ctx.stream(), 5)?.read()?, [0; 5]);
    }
    assert_eq!((kept.to_vec()?, ctx.stats().live_bytes), (vec![3; 777], 777));
    Ok(())
}

fn the_panicking_constructors_say_why(ctx: &Context) -> Outcome {
    for message in [
        assert_panics(|| DeviceBuffer::<u8>::zeros(ctx, 1 << 50)),
        assert_panics(|| DeviceMemory::<u8>::zeros(ctx, 1 << 50)),
        assert_panics(|| PageLockedMemory::<u8>::zeros(ctx, 1 << 50)),
    ] {
        assert!(message.contains("1125899906842624"), "{message}");
    }
    Ok(())
}

fn live_and_peak_count_the_bytes_asked_for(ctx: &Context) -> Outcome {
    // A simulator's default is only 8 MiB, which these buffers together would pass.
    ctx.set_cache_limit(16 * MIB);
    let figures = || (ctx.stats().live_bytes, ctx.stats().peak_bytes);
    assert_eq!((figures(), ctx.stats().reserved_bytes), ((0, 0), 0));
    let large = DeviceBuffer::<u64>::zeros(ctx, 1 << 20);
    assert_eq!(figures(), (8 * MIB, 8 * MIB));
    assert!(ctx.stats().to_string().contains("8.0 MiB"), "{}", ctx.stats());
    let (odd, managed) = (DeviceBuffer::<u8>::zeros(ctx, 3), DeviceMemory::<u16>::zeros(ctx, 5));
    assert_eq!(figures(), (8 * MIB + 13, 8 * MIB + 13));
    assert!(ctx.stats().reserved_bytes >= 8 * MIB + 13);
    drop((large, managed));
    assert_eq!(figures(), (3, 8 * MIB + 13));
    assert!(ctx.stats().cached_bytes >= 8 * MIB);
    drop(odd);
    assert_eq!(figures(), (0, 8 * MIB + 13));
    Ok(())
}

fn pinned_memory_is_counted_apart(ctx: &Context) -> Outcome {
    let pinned = PageLockedMemory::<u32>::zeros(ctx, 1001);
    let stats = ctx.stats();
    assert_eq!((stats.pinned_live_bytes, stats.live_bytes, stats.reserved_bytes), (4004, 0, 0));
    assert!(stats.pinned_bytes >= 4004);
    drop(pinned);
    assert_eq!(ctx.stats().pinned_live_bytes, 0);
    Ok(())
}

fn bytes_moved_are_counted_by_direction(ctx: &Context) -> Outcome {
    use MemoryCopyKind::{DeviceToDevice, DeviceToHost, HostToDevice};
    let (mut a, mut b) = (DeviceBuffer::<u32>::zeros(ctx, 100), DeviceBuffer::zeros(ctx, 100));
    let mut pinned = PageLockedMemory::zeros(ctx, 7);
    ctx.stream().upload(&[1; 100], &mut a)?;
    ctx.stream().copy(&pinned, &mut a.view_mut(..7))?;
    ctx.stream().copy(&a.view(..50), &mut b.view_mut(50..))?;
    ctx.stream().copy(&b.view(..7), &mut pinned)?;
    b.view(..2).to_vec()?;
    assert!(ctx.stream().upload(&[1; 3], &mut a).is_err());
    let moved =
        [HostToDevice, DeviceToDevice, DeviceToHost].map(|kind| ctx.stats().bytes_moved(kind));
    assert_eq!(moved, [428, 200, 36]);
    Ok(())
}

fn the_limit_caps_the_reserve_and_is_named(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(4 * MIB);
    let kept = DeviceBuffer::<u8>::try_zeros(ctx, 3 * MIB)?;
    for kind in [Kind::Device, Kind::Managed] {
        let outcome = kind.zeros::<u8>(ctx.stream(), 2 * MIB);
        assert_refused(outcome, ErrorKind::OutOfMemory, &["2097152", "limit", "4194304"]);
    }
    assert!(ctx.stats().reserved_bytes <= 4 * MIB, "{}", ctx.stats());
    assert_eq!(
        ctx.device()
            .create_context()
            .and_then(|other| DeviceBuffer::<u8>::try_zeros(&other, 5 * MIB))?
            .len(),
        5 * MIB
    );

    ctx.set_memory_limit(0);
    assert_eq!(kept.view(..2).to_vec()?, [0, 0]);
    drop(kept);
    assert_refused(DeviceBuffer::<u8>::try_zeros(ctx, MIB), ErrorKind::OutOfMemory, &["limit"]);
    ctx.set_memory_limit(usize::MAX);
    DeviceBuffer::<u8>::try_zeros(ctx, 5 * MIB)?;
    Ok(())
}

/// With a limit of four quarters, drops two and then takes three.
fn give_way(ctx: &Context, quarter: usize, first: &Stream, second: Kind) -> Outcome {
    ctx.set_memory_limit(4 * quarter);
    // SAFETY: nothing is read.
    drop(unsafe { DeviceBuffer::<u8>::uninit(first, 2 * quarter) }?);
    let larger = second.zeros::<u8>(ctx.stream(), 3 * quarter)?;
    assert_eq!(larger.view(3 * quarter - 1..3 * quarter).to_vec()?, [0]);
    assert!(ctx.stats().reserved_bytes <= 4 * quarter, "{}", ctx.stats());
    Ok(())
}

fn cached_blocks_give_way_to_the_limit(ctx: &Context) -> Outcome {
    for first in [ctx.stream(), &ctx.create_stream()?] {
        for second in [Kind::Device, Kind::Managed] {
            give_way(ctx, 2 * MIB, first, second)?;
            ctx.trim()?;
        }
    }
    Ok(())
}

fn half_a_gibibyte_gives_way_to_three_quarters(ctx: &Context) -> Outcome {
    give_way(ctx, 256 * MIB, ctx.stream(), Kind::Device)
}

fn the_limit_holds_under_many_threads(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(6 * MIB);
    let work = |seed| -> Outcome {
        let (stream, mut random) = (ctx.create_stream()?, Random(seed));
        for _ in 0..scaled(64) {
            // SAFETY: nothing is read.
            let outcome = unsafe { DeviceBuffer::<u8>::uninit(&stream, 1 + random.below(3 * MIB)) };
            assert!(ctx.stats().reserved_bytes <= 6 * MIB, "{}", ctx.stats());
            if outcome.is_err() {
                assert_refused(outcome, ErrorKind::OutOfMemory, &[]);
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|seed| scope.spawn(move || work(seed)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!(DeviceBuffer::<u8>::try_zeros(ctx, 6 * MIB)?.len(), ctx.stats().live_bytes);
    Ok(())
}

fn the_pinned_limit_caps_pinned_memory(ctx: &Context) -> Outcome {
    ctx.set_pinned_limit(4 * MIB);
    let kept = PageLockedMemory::<u8>::try_zeros(ctx, 3 * MIB)?;
    let outcome = PageLockedMemory::<u8>::try_zeros(ctx, 2 * MIB);
    assert_refused(outcome, ErrorKind::OutOfMemory, &["pinned", "limit"]);
    drop(kept);
    PageLockedMemory::<u8>::try_zeros(ctx, 4 * MIB)?;
    Ok(())
}

fn the_cache_limit_caps_what_is_kept(ctx: &Context) -> Outcome {
    ctx.set_cache_limit(0);
    let buffer = DeviceBuffer::<u8>::zeros(ctx, 3 * MIB);
    ctx.stream().synchronize()?;
    drop(buffer);
    assert_eq!((ctx.stats().cached_bytes, ctx.stats().reserved_bytes), (0, 0));
    Ok(())
}

fn trim_gives_back_all_that_is_cached_and_nothing_else(ctx: &Context) -> Outcome {
    let (other, data) = (ctx.create_stream()?, noise::<u8>(scaled(2 * MIB), 1));
    let mut kept = Vec::new();
    for kind in Kind::ALL {
        kind.holding(ctx.stream(), &data)?;
        kind.holding(&other, &data[..100])?;
        kept.push(kind.holding(&other, &data[..200])?);
    }
    ctx.trim()?;
    assert_eq!(ctx.stats().cached_bytes, 0);
    for memory in kept {
        assert_same(&memory.read()?, &data[..200], "live memory");
    }
    ctx.trim()?;
    let stats = ctx.stats();
    assert_eq!((stats.live_bytes, stats.reserved_bytes, stats.pinned_bytes), (0, 0, 0), "{stats}");
    Ok(())
}

fn a_steady_loop_stops_asking_the_driver(ctx: &Context) -> Outcome {
    let step = || -> Outcome {
        for len in [100, 70_000, scaled(3 * MIB)] {
            let mut pinned = PageLockedMemory::<u8>::zeros(ctx, len);
            ctx.stream().copy(&DeviceBuffer::zeros(ctx, len), &mut pinned)?;
            assert_eq!(pinned[len - 1], 0);
        }
        Ok(())
    };
    let asked = || (ctx.stats().driver_allocations, ctx.stats().pinned_driver_allocations);
    step()?;
    let warm = asked();
    assert!(warm.0 > 0 && warm.1 > 0);
    (0..10).try_for_each(|_| step())?;
    assert_eq!(asked(), warm);
    Ok(())
}
