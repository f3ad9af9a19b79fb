//! Getting memory and streams back while work, or another thread, still has to do with them.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::harness::*;

tests![
    memory_that_another_thread_is_freeing_is_waited_for.on(&[Cpu]),
    threads_that_fit_the_limit_together_never_run_out,
    a_kernel_that_trims_leaks_nothing.on(&[Cpu]),
    a_lower_staging_limit_frees_the_slots_of_past_transfers,
    dropped_streams_do_not_pile_up_in_memory_that_they_used,
];

/// Leaves a cached slab of `bytes` that the stream has yet to fill.
fn cache_busy_slab(stream: &Stream, bytes: usize) -> testing::Pause {
    let pause = testing::pause(stream);
    drop(DeviceBuffer::<u8>::zeros(stream, bytes));
    pause
}

fn memory_that_another_thread_is_freeing_is_waited_for(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(8 * MIB);
    for kind in [Kind::Device, Kind::Managed] {
        let pause = cache_busy_slab(&ctx.create_stream()?, 8 * MIB);
        thread::scope(|scope| {
            scope.spawn(|| ctx.trim());
            while ctx.stats().cached_bytes > 0 {
                thread::yield_now();
            }
            let asking = scope.spawn(|| kind.zeros::<u8>(ctx.stream(), 8 * MIB).map(drop));
            // This only gives a wrong answer the time to come.
            thread::sleep(Duration::from_millis(20));
            drop(pause);
            asking.join().unwrap()
        })?;
        ctx.trim()?;
    }
    Ok(())
}

fn threads_that_fit_the_limit_together_never_run_out(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(2 * MIB);
    let churn = || {
        let stream = ctx.create_stream()?;
        (0..scaled(300)).try_for_each(|_| {
            drop(DeviceBuffer::<u8>::try_zeros(&stream, 4 * KIB)?);
            ctx.trim()
        })
    };
    thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(churn)).into_iter().try_for_each(|each| each.join().unwrap())
    })?;
    Ok(())
}

fn a_kernel_that_trims_leaks_nothing(ctx: &Context) -> Outcome {
    let pause = cache_busy_slab(&ctx.create_stream()?, MIB);
    let (inner, (sender, outcome)) = (ctx.clone(), mpsc::channel());
    let trim = Kernel::from_fn(ctx, move || _ = sender.send(inner.trim()))?;
    // SAFETY: the kernel touches no memory.
    unsafe { ctx.stream().launch(&trim, Grid::linear(1), ()) }?;
    let outcome = outcome.recv()?;
    drop(pause);
    ctx.trim()?;
    assert_eq!(ctx.stats().reserved_bytes, 0);
    Ok(outcome?)
}

fn a_lower_staging_limit_frees_the_slots_of_past_transfers(ctx: &Context) -> Outcome {
    let _buffer = DeviceBuffer::from_slice(ctx, &noise::<u8>(scaled(8 * MIB), 1))?;
    ctx.stream().synchronize()?;
    ctx.set_staging_limit(64 * KIB);
    assert!(ctx.stats().staging_bytes <= 64 * KIB, "{}", ctx.stats());
    Ok(())
}

/// Each request's stream is only ever waited for by another stream, so nobody learns that it is done.
fn dropped_streams_do_not_pile_up_in_memory_that_they_used(ctx: &Context) -> Outcome {
    const REQUESTS: u64 = 40;
    let (kernels, weights) = (Kernels::load(ctx)?, DeviceBuffer::from_slice(ctx, &[1_u32; 8])?);
    let mut result = DeviceBuffer::zeros(ctx, 8);
    let before = testing::open_queues(ctx);
    for request in 0..REQUESTS {
        let stream = ctx.create_stream()?;
        stream.upload(&[0; 8], &mut result)?;
        kernels.mix(&stream, &weights, &mut result, 8, request as u32)?;
        stream.copy(&weights, &mut DeviceBuffer::try_zeros(ctx, 8)?)?;
        stream.copy(&weights, &mut PageLockedMemory::try_zeros(ctx, 8)?)?;
        stream.fill(&mut result.view_mut(..1), request as u32 + 1)?;
        drop(stream);
        assert_eq!(result.to_vec()?, [request as u32 + 1; 8]);
    }
    let open = testing::open_queues(ctx) - before;
    assert!(open <= 2, "{open} more queues are open");
    Ok(())
}
