//! The pool on virtual memory: free bytes serve any request, and live ones keep only their pages.

use std::collections::BTreeSet;

use memlane::interop::{Loan, lend};
use memlane_sys::driver::CUpointer_attribute;

use crate::harness::*;

const PAGED: &[BackendKind] = &[Cpu, Cuda];
const PAGE: usize = 2 * MIB;
const GIB: usize = 1 << 30;

tests![
    pages_allow_rdma_where_the_card_does.on(&[Cuda]).needs_a_card(),
    a_serving_trace_never_fails_at_85_percent_of_the_limit.on(PAGED).when(is_full_size),
    a_request_fails_only_if_it_and_the_touched_pages_pass_the_limit.on(PAGED),
    the_pool_grows_by_no_more_than_the_pages_of_the_request.on(PAGED),
    scattered_free_pages_of_any_stream_serve_one_request.on(PAGED),
    cached_pages_pass_to_another_stream_with_no_driver_call.on(PAGED),
    the_small_tensors_of_a_load_keep_only_their_own_pages.on(PAGED),
    dropped_streams_share_the_pages_of_what_they_leave.on(PAGED),
    a_small_block_never_keeps_a_large_page.on(PAGED),
    a_large_block_keeps_less_than_a_large_page_to_spare.on(PAGED).when(has_gibibytes),
    near_the_limit_an_idle_large_page_is_not_cut.on(PAGED).when(has_gibibytes),
    growing_by_copying_stays_near_the_peak_while_the_host_runs_ahead
        .on(PAGED)
        .gated()
        .when(has_gibibytes),
    a_block_fills_the_end_of_a_large_ones_page.on(&[Cpu, Cuda]),
];

fn has_gibibytes(device: &Device) -> bool {
    is_full_size(device) && device.total_memory() >= 4 * GIB
}

/// The bytes in the smallest pages that the buffers lie on.
fn touched(ctx: &Context, buffers: &[DeviceBuffer<u8>]) -> Outcome<usize> {
    let mut pages = BTreeSet::new();
    for buffer in buffers {
        let start = lend(ctx, [Loan::read(buffer)], |_, addresses| addresses[0].addr())?;
        pages.extend(start / PAGE..(start + buffer.len()).div_ceil(PAGE));
    }
    Ok(pages.len() * PAGE)
}

fn streams(ctx: &Context, count: usize) -> memlane::Result<Vec<Stream>> {
    (0..count).map(|_| ctx.create_stream()).collect()
}

fn pages_allow_rdma_where_the_card_does(ctx: &Context) -> Outcome {
    let buffer = unwritten(ctx, MIB)?;
    let address = lend(ctx, [Loan::read(&buffer)], |_, addresses| addresses[0].addr())?;
    crate::cuda_driver::as_another_library(ctx.device(), |driver| {
        let (name, mut allowed) =
            (CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, 0_u32);
        // SAFETY: the value has room for the attribute, a boolean.
        let status = unsafe {
            driver.table().cuPointerGetAttribute((&raw mut allowed).cast(), name, address as u64)
        };
        driver.check("cuPointerGetAttribute", status)?;
        let card = driver.device(ctx.device().index() as u32)?;
        assert_eq!(allowed != 0, driver.physical_sharing(card)?.rdma);
        Ok(())
    })
}

/// Requests of 256 KiB to 64 MiB, each after dropping random buffers until it fits the share.
fn a_serving_trace_never_fails_at_85_percent_of_the_limit(ctx: &Context) -> Outcome {
    let requests = if ctx.device().backend() == Cpu { 20_000 } else { 1500 };
    ctx.set_memory_limit(GIB);
    for count in [1, 16] {
        let (streams, mut random) = (streams(ctx, count)?, Random(count as u64));
        let mut live: Vec<DeviceBuffer<u8>> = Vec::new();
        for request in 0..requests {
            let bytes = (1 << random.below(8)) * (64 + random.below(64)) * 4096;
            while ctx.stats().live_bytes + bytes > GIB / 100 * 85 {
                live.swap_remove(random.below(live.len()));
            }
            let made = unwritten(&streams[random.below(count)], bytes);
            live.push(
                made.map_err(|error| {
                    error.context(format!("request {request} on {count} streams"))
                })?,
            );
        }
    }
    Ok(())
}

fn a_request_fails_only_if_it_and_the_touched_pages_pass_the_limit(ctx: &Context) -> Outcome {
    const LIMIT: usize = 96 * MIB;
    ctx.set_memory_limit(LIMIT);
    let (streams, mut random) = (streams(ctx, 4)?, Random(1));
    let (mut live, mut refusals) = (Vec::new(), 0);
    for _ in 0..scaled(600).max(150) {
        let (stream, bytes) =
            (&streams[random.below(4)], 1 + (random.below(40 * MIB) >> random.below(10)));
        match unwritten(stream, bytes) {
            Ok(mut buffer) => {
                streams[random.below(4)].fill(&mut buffer.view_mut(bytes - 1..), 1)?;
                live.push(buffer);
            }
            refused => {
                assert_refused(refused, ErrorKind::OutOfMemory, &["partly used pages"]);
                let touched = touched(ctx, &live)?;
                assert!(touched + bytes > LIMIT, "{bytes} beside {touched}:\n{}", ctx.stats());
                assert_eq!(ctx.stats().reserved_bytes, touched);
                live.retain(|_| random.below(3) > 0);
                refusals += 1;
            }
        }
    }
    assert!(refusals > 0, "the limit was never reached");
    Ok(())
}

fn the_pool_grows_by_no_more_than_the_pages_of_the_request(ctx: &Context) -> Outcome {
    let (streams, mut random, mut live) = (streams(ctx, 3)?, Random(2), Vec::new());
    for _ in 0..scaled(400) {
        let (before, bytes) =
            (ctx.stats().reserved_bytes, 1 + (random.below(80 * MIB) >> random.below(12)));
        live.push(unwritten(&streams[random.below(3)], bytes)?);
        assert!(
            ctx.stats().reserved_bytes <= before + bytes.next_multiple_of(PAGE),
            "{bytes} after {before}"
        );
        live.retain(|_| random.below(12) > 0);
    }
    Ok(())
}

fn scattered_free_pages_of_any_stream_serve_one_request(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(32 * PAGE);
    let (streams, mut live) = (streams(ctx, 4)?, Vec::new());
    for index in 0..32_u8 {
        let mut buffer = unwritten(&streams[usize::from(index / 8)], PAGE)?;
        ctx.stream().fill(&mut buffer.view_mut(..8), index)?;
        live.push((index, buffer));
    }
    live.retain(|(index, _)| index % 2 == 0);
    let joined = DeviceBuffer::<u8>::try_zeros(ctx, 16 * PAGE)?;
    assert_eq!(joined.view(16 * PAGE - 2..).to_vec()?, [0, 0]);
    for (index, buffer) in live {
        assert_eq!(buffer.view(..8).to_vec()?, [index; 8]);
    }
    Ok(())
}

fn cached_pages_pass_to_another_stream_with_no_driver_call(ctx: &Context) -> Outcome {
    drop(unwritten(ctx, 64 * MIB)?);
    let (before, streams) = (ctx.stats(), streams(ctx, 3)?);
    for stream in &streams {
        drop(unwritten(stream, 64 * MIB)?);
    }
    let after = ctx.stats();
    assert_eq!(
        (after.reserved_bytes, after.driver_allocations),
        (64 * MIB, before.driver_allocations)
    );
    Ok(())
}

fn the_small_tensors_of_a_load_keep_only_their_own_pages(ctx: &Context) -> Outcome {
    const NORM: usize = 4 * KIB;
    let (folder, data) = (tempfile::tempdir()?, noise::<u8>(3 * MIB, 3));
    let path = folder.path().join("weights");
    std::fs::write(&path, &data)?;
    let sizes = [3 * MIB, NORM, 300 * KIB + 1, 300 * KIB].repeat(scaled(45).max(8));
    let ranges: Vec<_> = sizes.iter().map(|&size| FileRange::new(&path, 0..size as u64)).collect();
    let mut tensors = FileLoader::new(ctx).load_ranges(&ranges)?;
    assert!(ctx.stats().driver_allocations <= 2, "{}", ctx.stats());
    tensors.retain(|tensor| tensor.len() == NORM);
    ctx.trim()?;
    assert!(ctx.stats().reserved_bytes <= 2 * PAGE, "{}", ctx.stats());
    for norm in tensors {
        assert_same(&norm.to_vec()?, &data[..NORM], "a norm");
    }
    Ok(())
}

fn dropped_streams_share_the_pages_of_what_they_leave(ctx: &Context) -> Outcome {
    let mut left = Vec::new();
    for (index, stream) in streams(ctx, scaled(200))?.into_iter().enumerate() {
        left.push(DeviceBuffer::from_slice(&stream, &[index as u8; 64])?);
    }
    assert_eq!(ctx.stats().reserved_bytes, PAGE);
    for (index, buffer) in left.iter().enumerate() {
        assert_eq!(buffer.to_vec()?, [index as u8; 64]);
    }
    Ok(())
}

fn a_small_block_never_keeps_a_large_page(ctx: &Context) -> Outcome {
    for limit in [usize::MAX, 256 * MIB] {
        drop(unwritten(ctx, 256 * MIB)?);
        ctx.set_memory_limit(limit);
        let kept = [unwritten(ctx, 100)?, unwritten(ctx, MIB)?, unwritten(ctx, 15 * MIB)?];
        ctx.trim()?;
        assert_eq!(ctx.stats().reserved_bytes, touched(ctx, &kept)?);
    }
    Ok(())
}

fn a_large_block_keeps_less_than_a_large_page_to_spare(ctx: &Context) -> Outcome {
    ctx.set_cache_limit(usize::MAX);
    let sizes = [(GIB, 33 * MIB, 32 * MIB), (5 * GIB, 4 * GIB + MIB, 256 * MIB)];
    for (cached, bytes, page) in sizes.into_iter().filter(|it| it.0 < ctx.device().total_memory()) {
        drop(unwritten(ctx, cached)?);
        let _kept = unwritten(ctx, bytes)?;
        ctx.trim()?;
        assert!(ctx.stats().reserved_bytes < bytes + page, "{}", ctx.stats());
    }
    Ok(())
}

fn near_the_limit_an_idle_large_page_is_not_cut(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(GIB);
    ctx.set_cache_limit(GIB);
    drop(unwritten(ctx, GIB)?);
    let _first = unwritten(ctx, 34 * MIB)?;
    let _rest = unwritten(&ctx.create_stream()?, GIB - 34 * MIB)?;
    Ok(())
}

fn growing_by_copying_stays_near_the_peak_while_the_host_runs_ahead(ctx: &Context) -> Outcome {
    let far = (ctx.device().total_memory() / 4).clamp(GIB, 5 * GIB);
    for (step, end) in [(4 * MIB, GIB), (50 * MIB + 1, GIB), (99 * MIB, far)] {
        let ctx = &ctx.device().create_context()?;
        let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
        let mut buffer = DeviceBuffer::from_slice(ctx, &[7_u8; 8])?;
        let (gate, mut most) = (kernels.gate(stream)?, 0);
        for len in (step..=end).step_by(step) {
            let mut longer = unwritten(ctx, len)?;
            most = most.max(ctx.stats().reserved_bytes);
            // The pool sees the same uses as it would of a whole copy.
            stream.copy(&buffer.view(..8), &mut longer.view_mut(..8))?;
            buffer = longer;
        }
        gate.assert_shut_and_open();
        let peak = ctx.stats().peak_bytes;
        assert!(most <= peak / 10 * 16 + 64 * MIB, "{most} reserved for a peak of {peak}");
        assert_eq!(buffer.view(..8).to_vec()?, [7; 8]);
    }
    Ok(())
}

pub(crate) fn a_block_fills_the_end_of_a_large_ones_page(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(32 * MIB);
    let _held = [unwritten(ctx, 21 * MIB)?, unwritten(ctx, MIB)?, unwritten(ctx, 10 * MIB)?];
    assert_eq!(ctx.stats().live_bytes, 32 * MIB);
    Ok(())
}
