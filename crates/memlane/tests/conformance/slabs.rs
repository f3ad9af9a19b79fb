//! Where the pool has no pages: without virtual memory, under a small limit, and on request.

use crate::harness::*;

tests![
    a_limit_can_be_filled_to_the_last_block,
    under_a_small_limit_a_dropped_block_makes_room_for_a_larger,
    many_streams_share_a_limit_that_has_no_page_for_each,
    a_request_that_lacks_room_borrows_what_others_leave_free.on(&[Cpu, Cuda]),
    a_tiny_block_does_not_keep_a_large_cached_slab.on(&[Cpu, Cuda]),
    a_block_of_any_size_fills_the_end_of_a_large_ones_slab
        .on_stand_in(&[("MEMLANE_POOL", "slabs")]),
    a_new_slab_stays_in_proportion_to_the_pool,
    the_search_for_a_buffer_does_not_grow_with_their_number.on(&[OpenCl]).when(is_full_size),
    a_card_without_virtual_memory_has_slabs.on_stand_in(&[("STAND_IN_VIRTUAL_MEMORY", "0")]),
    a_process_that_may_not_reserve_addresses_has_slabs.on_stand_in(&[]),
    pages_leave_a_process_most_of_its_addresses.on(&[Cpu]).isolated().when(can_limit_addresses),
    the_environment_can_ask_for_slabs.on(&[Cpu, Cuda]),
];

fn a_limit_can_be_filled_to_the_last_block(ctx: &Context) -> Outcome {
    let fits: [&[usize]; 7] = [
        &[256],
        &[KIB; 16],
        &[3 * MIB],
        &[MIB, MIB, MIB],
        &[512 * KIB, 5 * MIB, 1536 * KIB],
        &[2 * MIB, 64 * KIB, 2 * MIB],
        &[16 * MIB, 16 * MIB, MIB],
    ];
    for sizes in fits {
        let limit = sizes.iter().sum();
        // The small block in the middle has a slab or a page to itself.
        ctx.set_memory_limit(if sizes.contains(&(64 * KIB)) { 6 * MIB } else { limit });
        let made = sizes.iter().map(|&bytes| DeviceBuffer::<u8>::try_zeros(ctx, bytes));
        let held = made.collect::<Result<Vec<_>, _>>()?;
        assert!(ctx.stats().reserved_bytes <= ctx.memory_limit(), "{}", ctx.stats());
        drop(held);
        ctx.trim()?;
    }
    Ok(())
}

fn under_a_small_limit_a_dropped_block_makes_room_for_a_larger(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(4 * MIB);
    let [first, _second] = [unwritten(ctx, 1536 * KIB)?, unwritten(ctx, 1536 * KIB)?];
    drop(first);
    unwritten(ctx, 2 * MIB)?;
    Ok(())
}

fn many_streams_share_a_limit_that_has_no_page_for_each(ctx: &Context) -> Outcome {
    let streams = (0..16).map(|_| ctx.create_stream()).collect::<Result<Vec<_>, _>>()?;
    for limit in [MIB, 2 * MIB, 4 * MIB] {
        ctx.set_memory_limit(limit);
        let made = streams.iter().map(|stream| DeviceBuffer::<u8>::try_zeros(stream, limit / 16));
        drop(made.collect::<Result<Vec<_>, _>>()?);
        ctx.trim()?;
    }
    Ok(())
}

/// Each case is a limit, and the stream and the size of each block. The last block of the first fits
/// only if the one before it was cut from the oldest stream's slab. Those of the others must begin in
/// a page of another stream or class.
fn a_request_that_lacks_room_borrows_what_others_leave_free(ctx: &Context) -> Outcome {
    let cases: [(usize, &[(usize, usize)]); 3] = [
        (3 * MIB, &[(2, 504_576), (0, 1536), (0, 788_480), (2, 1_454_080)]),
        (8 * MIB, &[(0, 256), (0, 7 * MIB)]),
        (64 * MIB, &[(0, MIB), (1, 256), (2, 61 * MIB)]),
    ];
    for (limit, blocks) in cases {
        let ctx = ctx.device().create_context()?;
        ctx.set_memory_limit(limit);
        let streams = [ctx.create_stream()?, ctx.create_stream()?, ctx.create_stream()?];
        let mut held = Vec::new();
        for (mark, &(stream, bytes)) in (1_u8..).zip(blocks) {
            let mut buffer = DeviceBuffer::try_zeros(&streams[stream], bytes)?;
            streams[stream].fill(&mut buffer, mark)?;
            held.push((buffer, mark));
        }
        for (buffer, mark) in held {
            assert!(buffer.to_vec()? == vec![mark; buffer.len()], "block {mark} under {limit}");
        }
        ctx.trim()?;
        assert_eq!(ctx.stats().reserved_bytes, 0);
    }
    Ok(())
}

/// Allocates random sizes with `allocate`, and checks how much `held` grows at each.
fn check_slabs<T>(
    min_usual: usize,
    held: impl Fn() -> usize,
    allocate: impl Fn(usize) -> memlane::Result<T>,
) -> Outcome {
    let (mut random, mut live) = (Random(1), Vec::new());
    for _ in 0..scaled(100) {
        let (before, bytes) = (held(), 1 + (random.below(3 * MIB) >> random.below(8)));
        live.push(allocate(bytes)?);
        let usual = (before / 16).clamp(min_usual, 256 * MIB).next_multiple_of(2 * MIB);
        let most = if bytes.next_multiple_of(256) < 512 * KIB { 2 * MIB } else { usual };
        assert!(held() <= before + most, "{bytes} after {before}");
        live.retain(|_| random.below(16) > 0);
    }
    Ok(())
}

fn a_tiny_block_does_not_keep_a_large_cached_slab(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(5_000_000);
    drop(unwritten(ctx, 5_000_000 / 256 * 256)?);
    let _tiny = unwritten(ctx, 1000)?;
    ctx.trim()?;
    assert!(ctx.stats().reserved_bytes <= 2 * MIB, "{}", ctx.stats());
    Ok(())
}

fn a_block_of_any_size_fills_the_end_of_a_large_ones_slab(ctx: &Context) -> Outcome {
    crate::pages::a_block_fills_the_end_of_a_large_ones_page(ctx)
}

fn a_new_slab_stays_in_proportion_to_the_pool(ctx: &Context) -> Outcome {
    let pinned = |bytes| PageLockedMemory::<u8>::try_zeros(ctx, bytes);
    check_slabs(4 * MIB, || ctx.stats().pinned_bytes, pinned)?;
    check_slabs(16 * MIB, || ctx.stats().reserved_bytes, |bytes| unwritten(ctx, bytes))
}

/// On OpenCL each buffer is a slab. None that is cached suits the second round, which outgrows them.
fn the_search_for_a_buffer_does_not_grow_with_their_number(ctx: &Context) -> Outcome {
    let steps = |count: usize| -> Outcome<u64> {
        let (ctx, before) = (ctx.device().create_context()?, testing::pool_steps());
        let other = ctx.create_stream()?;
        for (stream, bytes) in
            [(ctx.stream(), 32 * KIB), (&other, 16 * KIB), (ctx.stream(), 24 * KIB)]
        {
            drop((0..count).map(|_| unwritten(stream, bytes)).collect::<Result<Vec<_>, _>>()?);
        }
        ctx.set_cache_limit(MIB);
        ctx.trim()?;
        Ok(testing::pool_steps() - before)
    };
    let (some, more) = (steps(3000)?, steps(9000)?);
    assert!(some > 0 && more < 5 * some, "{some} steps, and {more} for three times the buffers");
    Ok(())
}

/// A block of 1 MiB takes a page of 2 MiB, but a slab of 16.
fn assert_has_slabs(ctx: &Context) -> Outcome {
    let buffer = DeviceBuffer::<u8>::try_zeros(ctx, MIB)?;
    assert_eq!((ctx.stats().reserved_bytes, buffer.view(..2).to_vec()?), (16 * MIB, vec![0, 0]));
    assert_refused(unwritten(ctx, 1 << 50), ErrorKind::OutOfMemory, &["partly used slabs"]);
    if ctx.device().backend() == Cuda {
        let driver = memlane_core::driver::Driver::load()?;
        let loan = [memlane::interop::Loan::read(&buffer)];
        let address = memlane::interop::lend(ctx, loan, |_, addresses| addresses[0].addr())?;
        crate::cuda_driver::as_another_library(ctx.device(), |_| {
            // SAFETY: nobody opens the handle.
            unsafe { driver.ipc_export(address as u64) }?;
            Ok(())
        })?;
    }
    drop(buffer);
    check_slabs(16 * MIB, || ctx.stats().reserved_bytes, |bytes| unwritten(ctx, bytes))?;
    ctx.trim()?;
    assert_eq!(ctx.stats().reserved_bytes, 0);
    Ok(())
}

fn a_card_without_virtual_memory_has_slabs(ctx: &Context) -> Outcome {
    assert_has_slabs(ctx)
}

fn a_process_that_may_not_reserve_addresses_has_slabs(ctx: &Context) -> Outcome {
    let status = memlane_sys::driver::CUresult::CUDA_ERROR_OUT_OF_MEMORY;
    stand_in::fail(stand_in::Fault {
        prefix: "cuMemAddressReserve",
        skip: 0,
        times: u64::MAX,
        status,
    });
    assert_has_slabs(ctx)?;
    assert_eq!(stand_in::calls("cuMemAddressReserve"), 1);
    Ok(())
}

fn can_limit_addresses(device: &Device) -> bool {
    cfg!(all(target_os = "linux", target_pointer_width = "64")) && is_unwatched(device)
}

fn pages_leave_a_process_most_of_its_addresses(ctx: &Context) -> Outcome {
    #[cfg(target_os = "linux")]
    {
        let most = 6 * ctx.device().total_memory() as libc::rlim_t;
        let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
        // SAFETY: the call only reads `limit`, and the process is this test's own.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    }
    let second = ctx.device().create_context()?;
    let _held = [unwritten(ctx, MIB)?, unwritten(&second, MIB)?];
    assert_eq!([ctx, &second].map(|it| it.stats().reserved_bytes), [2 * MIB; 2], "one has slabs");
    Ok(())
}

fn the_environment_can_ask_for_slabs(ctx: &Context) -> Outcome {
    if is_child() {
        return assert_has_slabs(ctx);
    }
    succeeded(rerun().env("MEMLANE_POOL", " Slabs\n"))?;
    let misspelt = rerun().env("MEMLANE_POOL", "slab").output()?;
    let said = String::from_utf8_lossy(&misspelt.stderr);
    assert!(!misspelt.status.success() && said.contains("must be `pages` or `slabs`"), "{said}");
    Ok(())
}
