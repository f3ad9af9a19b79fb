//! Transfers of plain slices, which pass through pinned slots.

use std::sync::Barrier;
use std::thread;

use rayon::prelude::*;

use crate::harness::*;

tests![
    sizes_around_each_power_of_two_survive_the_round_trip,
    both_sides_may_start_at_any_byte,
    the_slice_is_free_once_an_upload_returns,
    many_small_uploads_keep_their_order,
    any_number_of_threads_and_any_limit_give_the_same_bytes,
    staging_stays_within_its_limit,
    a_slice_of_memlanes_own_memory_is_like_any_other,
    many_threads_transfer_at_once,
    a_rayon_pool_transfers_at_once,
    a_stream_stalled_in_mid_upload_delays_no_other.gated(),
];

fn round_trip(stream: &Stream, data: &[u8]) -> Outcome {
    let mut buffer = DeviceBuffer::zeros(stream, data.len());
    stream.upload(data, &mut buffer)?;
    let mut back = vec![0xee; data.len()];
    stream.download(&buffer, &mut back)?;
    assert_same(&back, data, "the round trip");
    Ok(())
}

fn sizes_around_each_power_of_two_survive_the_round_trip(ctx: &Context) -> Outcome {
    let top = scaled(16 * MIB).ilog2();
    let data = noise::<u8>((5 << top) / 2 + 64, 1);
    let sizes = (1..=top).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    // Each starts elsewhere in the data, so that a recycled block does not already hold it.
    for (turn, len) in sizes.chain([(5 << top) / 2]).enumerate() {
        let data = &data[turn % 64..][..len];
        assert_same(&DeviceBuffer::from_slice(ctx, data)?.to_vec()?, data, "the round trip");
    }
    Ok(())
}

fn both_sides_may_start_at_any_byte(ctx: &Context) -> Outcome {
    let most = scaled(5 * MIB) + 5000;
    let (data, mut expected) = (noise::<u8>(most, 2), noise::<u8>(most, 3));
    let mut buffer = DeviceBuffer::from_slice(ctx, &expected)?;
    let mut random = Random(4);
    for turn in 0..24 {
        let len = random.below(most - 4200) >> (turn % 12);
        let [from, at, to] = [0; 3].map(|_| random.below(4200));
        ctx.stream().upload(&data[from..from + len], &mut buffer.view_mut(at..at + len))?;
        expected[at..at + len].copy_from_slice(&data[from..from + len]);

        let mut back = vec![0xee; to + len + 64];
        ctx.stream().download(&buffer.view(from..from + len), &mut back[to..to + len])?;
        let framed = [&vec![0xee; to], &expected[from..from + len], &[0xee; 64]].concat();
        assert_same(&back, &framed, format_args!("{len} bytes from {from} to {to}"));
    }
    assert_same(&buffer.to_vec()?, &expected, "the whole buffer");
    Ok(())
}

fn the_slice_is_free_once_an_upload_returns(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    for kind in Kind::ALL {
        for len in [8, 100 * KIB, scaled(6 * MIB)] {
            let mut data = vec![1_u8; len];
            let mut target = kind.zeros(ctx.stream(), len)?;
            kernels.delay(ctx.stream())?;
            ctx.stream().upload(&data, &mut target.all_mut())?;
            data.copy_from_slice(&vec![2; len]);
            assert_same(&target.read()?, &vec![1; len], format_args!("{len} to {kind:?}"));
            std::hint::black_box(data);
        }
    }
    Ok(())
}

fn many_small_uploads_keep_their_order(ctx: &Context) -> Outcome {
    let (kernels, count) = (Kernels::load(ctx)?, scaled(1500));
    let mut buffer = DeviceBuffer::<u32>::zeros(ctx, count + 1);
    kernels.delay(ctx.stream())?;
    for at in 0..count {
        ctx.stream().upload(&[at as u32, u32::MAX], &mut buffer.view_mut(at..at + 2))?;
    }
    let expected: Vec<u32> = (0..count as u32).chain([u32::MAX]).collect();
    assert_same(&buffer.to_vec()?, &expected, "the buffer");
    Ok(())
}

fn any_number_of_threads_and_any_limit_give_the_same_bytes(ctx: &Context) -> Outcome {
    let settings = [(0, 0), (1, 1), (2, 100_000), (3, 3 * MIB), (usize::MAX, usize::MAX)];
    for (seed, (threads, limit)) in settings.into_iter().enumerate() {
        ctx.set_staging_threads(threads);
        ctx.set_staging_limit(limit);
        round_trip(ctx.stream(), &noise(scaled(7 * MIB) + 11, seed as u64))?;
    }
    Ok(())
}

fn staging_stays_within_its_limit(ctx: &Context) -> Outcome {
    ctx.set_staging_limit(4 * MIB);
    for len in [100, scaled(MIB), scaled(24 * MIB), 5000] {
        round_trip(ctx.stream(), &noise(len, 5))?;
        assert!(ctx.stats().staging_bytes <= 4 * MIB, "{}", ctx.stats());
        assert!(ctx.stats().pinned_bytes <= 4 * MIB, "{}", ctx.stats());
    }
    assert!(ctx.stats().staging_bytes > 0);
    ctx.trim()?;
    assert_eq!((ctx.stats().staging_bytes, ctx.stats().pinned_bytes), (0, 0));
    Ok(())
}

fn a_slice_of_memlanes_own_memory_is_like_any_other(ctx: &Context) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u32>(20_000, 6));
    for kind in Kind::HOST {
        let mut memory = kind.holding(ctx.stream(), &data)?;
        let mut buffer = DeviceBuffer::zeros(ctx, data.len());
        kernels.delay(ctx.stream())?;
        ctx.stream().upload(memory.host()?.unwrap(), &mut buffer)?;
        memory.host_mut()?.unwrap().fill(0);
        ctx.stream().download(&buffer, memory.host_mut()?.unwrap())?;
        assert_same(&memory.all().to_vec()?, &data, format_args!("{kind:?}"));
    }
    Ok(())
}

fn many_threads_transfer_at_once(ctx: &Context) -> Outcome {
    const THREADS: usize = 12;
    // Too little for all of them, so that they compete for slots.
    ctx.set_staging_limit(4 * MIB);
    let start = Barrier::new(THREADS);
    let work = |index: usize| {
        start.wait();
        let stream =
            if index.is_multiple_of(2) { ctx.create_stream()? } else { ctx.stream().clone() };
        [scaled(3 * MIB), 100, scaled(300 * KIB)]
            .into_iter()
            .try_for_each(|len| round_trip(&stream, &noise(len + index, index as u64)))
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn a_rayon_pool_transfers_at_once(ctx: &Context) -> Outcome {
    for threads in [1, 4] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
        let work = |seed| round_trip(ctx.stream(), &noise(scaled(3 * MIB) + 1, seed));
        pool.install(|| (0..8).into_par_iter().try_for_each(work))?;
    }
    Ok(())
}

fn a_stream_stalled_in_mid_upload_delays_no_other(ctx: &Context) -> Outcome {
    let (kernels, stalled, free) =
        (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    ctx.set_staging_limit(4 * MIB);
    let (first, second) = (noise::<u8>(12 * MIB, 7), noise::<u8>(12 * MIB, 8));
    let mut behind = DeviceBuffer::zeros(&stalled, first.len());
    let mut ahead = DeviceBuffer::zeros(&free, second.len());
    let mut back = vec![0; second.len()];

    let gate = kernels.gate(&stalled)?;
    let unstaged = ctx.stats().staging_bytes;
    thread::scope(|scope| {
        let upload = scope.spawn(|| stalled.upload(&first, &mut behind));
        while ctx.stats().staging_bytes == unstaged && !upload.is_finished() {
            thread::yield_now();
        }
        free.upload(&second, &mut ahead)?;
        free.download(&ahead, &mut back)?;
        gate.assert_shut_and_open();
        upload.join().unwrap()
    })?;
    assert_same(&back, &second, "the free stream");
    assert_same(&behind.to_vec()?, &first, "the stalled stream");
    Ok(())
}
