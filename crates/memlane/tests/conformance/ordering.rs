//! Work on different streams, and on the host, sees memory as if it ran in the order of its calls.

use crate::harness::*;

tests![
    a_read_waits_for_a_write_on_another_stream,
    a_write_waits_for_reads_on_other_streams,
    a_write_waits_for_a_write_on_another_stream,
    one_byte_of_overlap_is_enough,
    a_value_passes_along_a_chain_of_streams,
    more_views_than_are_tracked_apart_stay_ordered,
    a_host_write_waits_for_the_devices_reads,
    a_slow_reader_keeps_the_data_of_a_dropped_buffer,
    joined_blocks_keep_all_their_readers,
    trimming_waits_for_work_on_dropped_memory,
    work_outlives_its_stream,
    an_event_orders_what_shares_no_memory,
    an_event_covers_earlier_work_and_no_later.gated(),
    reads_do_not_wait_for_reads.gated(),
    disjoint_views_do_not_wait_for_each_other.gated(),
    copies_fills_launches_and_drops_do_not_wait.gated(),
];

const LEN: usize = 1000;
/// The kinds whose work goes on after the call.
const ASYNCHRONOUS: [Kind; 5] =
    [Kind::Device, Kind::Managed, Kind::Mirrored, Kind::PageLocked, Kind::Registered];

fn filled(stream: &Stream, value: u32) -> memlane::Result<DeviceBuffer<u32>> {
    let buffer = DeviceBuffer::from_slice(stream, &[value; LEN])?;
    stream.synchronize().map(|()| buffer)
}

fn a_read_waits_for_a_write_on_another_stream(ctx: &Context) -> Outcome {
    let (kernels, slow, quick) = (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    let mut seen = filled(&quick, 0)?;
    for kind in ASYNCHRONOUS {
        let mut memory = kind.zeros(&quick, LEN)?;
        for (value, reader) in (1..).zip(["a copy", "a download", "`to_vec`", "the host"]) {
            let source = filled(&slow, value)?;
            kernels.delay(&slow)?;
            slow.copy(&source, &mut memory.all_mut())?;
            let mut found = vec![0; LEN];
            match value {
                1 => quick
                    .copy(&memory.all(), &mut seen)
                    .and_then(|()| quick.download(&seen, &mut found))?,
                2 => quick.download(&memory.all(), &mut found)?,
                3 => found = memory.all().to_vec()?,
                _ => found = memory.read()?,
            }
            assert_same(&found, &[value; LEN], format_args!("{kind:?} read by {reader}"));
        }
    }
    Ok(())
}

fn a_write_waits_for_reads_on_other_streams(ctx: &Context) -> Outcome {
    let (kernels, readers) = (Kernels::load(ctx)?, [ctx.create_stream()?, ctx.create_stream()?]);
    let (writer, twos) = (ctx.stream(), filled(ctx.stream(), 2)?);
    for kind in ASYNCHRONOUS {
        for (turn, write) in ["a fill", "an upload", "a copy"].into_iter().enumerate() {
            let mut memory = kind.holding(writer, &[1; LEN])?;
            let mut seen = [filled(writer, 0)?, filled(writer, 0)?];
            // The slow reader is now the first, now the last.
            kernels.delay(&readers[turn % 2])?;
            for (reader, seen) in readers.iter().zip(&mut seen) {
                reader.copy(&memory.all(), seen)?;
            }
            match turn {
                0 => writer.fill(&mut memory.all_mut(), 2)?,
                1 => writer.upload(&[2; LEN], &mut memory.all_mut())?,
                _ => writer.copy(&twos, &mut memory.all_mut())?,
            }
            for seen in seen {
                assert_same(&seen.to_vec()?, &[1; LEN], format_args!("{kind:?} before {write}"));
            }
            assert_same(&memory.read()?, &[2; LEN], format_args!("{kind:?} after {write}"));
        }
    }
    Ok(())
}

fn a_write_waits_for_a_write_on_another_stream(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let ones = filled(&slow, 1)?;
    for kind in ASYNCHRONOUS {
        let mut memory = kind.zeros(ctx.stream(), LEN)?;
        kernels.delay(&slow)?;
        slow.copy(&ones, &mut memory.all_mut())?;
        ctx.stream().fill(&mut memory.all_mut(), 2)?;
        slow.synchronize()?;
        assert_same(&memory.read()?, &[2; LEN], format_args!("{kind:?}"));
    }
    Ok(())
}

fn one_byte_of_overlap_is_enough(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    for (first, second) in [(0..501, 500..1000), (500..1000, 0..501)] {
        let mut buffer = DeviceBuffer::<u8>::zeros(ctx, 1000);
        kernels.delay(&slow)?;
        slow.fill(&mut buffer.view_mut(first), 1)?;
        ctx.stream().fill(&mut buffer.view_mut(second), 2)?;
        assert_eq!(buffer.to_vec()?[500], 2);
    }
    Ok(())
}

fn a_value_passes_along_a_chain_of_streams(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let streams = [ctx.create_stream()?, ctx.create_stream()?, ctx.create_stream()?];
    let (mut expected, mut buffers) =
        ([vec![1; LEN], vec![2; LEN]], [filled(ctx.stream(), 1)?, filled(ctx.stream(), 2)?]);
    kernels.delay(&streams[0])?;
    for (salt, stream) in (0..scaled(300) as u32).zip(streams.iter().cycle()) {
        let ([source, target], [model_source, model_target]) = (&mut buffers, &mut expected);
        kernels.mix(stream, source, target, LEN, salt)?;
        mix(model_source, model_target, salt);
        buffers.swap(0, 1);
        expected.swap(0, 1);
    }
    assert_same(&buffers[0].to_vec()?, &expected[0], "the last value");
    Ok(())
}

fn more_views_than_are_tracked_apart_stay_ordered(ctx: &Context) -> Outcome {
    let (kernels, streams) = (Kernels::load(ctx)?, [ctx.create_stream()?, ctx.create_stream()?]);
    let mut buffer = DeviceBuffer::<u32>::zeros(ctx, 200);
    streams.iter().try_for_each(|stream| kernels.delay(stream))?;
    for at in 0..200 {
        streams[at % 2].fill(&mut buffer.view_mut(at..=at), at as u32 + 1)?;
    }
    for at in [0, 1, 100, 199] {
        assert_eq!(buffer.view(at..=at).to_vec()?, [at as u32 + 1]);
    }
    Ok(())
}

fn a_host_write_waits_for_the_devices_reads(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    for kind in Kind::HOST {
        let (mut memory, mut seen) = (kind.holding(&slow, &[1; LEN])?, filled(&slow, 0)?);
        kernels.delay(&slow)?;
        slow.copy(&memory.all(), &mut seen)?;
        memory.host_mut()?.unwrap().fill(2);
        assert_same(&seen.to_vec()?, &[1; LEN], format_args!("{kind:?}"));
    }
    Ok(())
}

fn a_slow_reader_keeps_the_data_of_a_dropped_buffer(ctx: &Context) -> Outcome {
    let (kernels, owner, reader) = (Kernels::load(ctx)?, ctx.stream(), ctx.create_stream()?);
    for kind in ASYNCHRONOUS {
        let (memory, mut seen) = (kind.holding(owner, &[1; LEN])?, filled(owner, 0)?);
        kernels.delay(&reader)?;
        reader.copy(&memory.all(), &mut seen)?;
        drop(memory);
        let mut next = kind.holding(owner, &[2; LEN])?;
        owner.fill(&mut next.all_mut(), 3)?;
        assert_same(&seen.to_vec()?, &[1; LEN], format_args!("{kind:?}"));
    }
    Ok(())
}

fn joined_blocks_keep_all_their_readers(ctx: &Context) -> Outcome {
    let (kernels, readers) = (Kernels::load(ctx)?, [ctx.create_stream()?, ctx.create_stream()?]);
    let mut seen = [filled(ctx.stream(), 0)?, filled(ctx.stream(), 0)?];
    let parts = [filled(ctx.stream(), 1)?, filled(ctx.stream(), 1)?];
    for ((reader, seen), part) in readers.iter().zip(&mut seen).zip(parts) {
        kernels.delay(reader)?;
        reader.copy(&part, seen)?;
    }
    // With no new memory to be had, the pool must hand out the blocks that are still being read.
    ctx.set_memory_limit(ctx.stats().reserved_bytes);
    let mut len = ctx.stats().reserved_bytes;
    let mut taken = Vec::new();
    while len >= 256 {
        match DeviceBuffer::<u8>::try_zeros(ctx, len) {
            Ok(buffer) => taken.push(buffer),
            Err(_) => len /= 2,
        }
    }
    assert!(!taken.is_empty());
    for seen in seen {
        assert_same(&seen.to_vec()?, &[1; LEN], "a reader");
    }
    Ok(())
}

fn trimming_waits_for_work_on_dropped_memory(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let len = scaled(MIB);
    for kind in ASYNCHRONOUS {
        let memory = kind.holding(ctx.stream(), &vec![1_u32; len])?;
        let mut seen = DeviceBuffer::zeros(&slow, LEN);
        kernels.delay(&slow)?;
        slow.copy(&memory.view(len - LEN..len), &mut seen)?;
        drop(memory);
        ctx.trim()?;
        assert_same(&seen.to_vec()?, &[1; LEN], format_args!("{kind:?}"));
    }
    Ok(())
}

fn work_outlives_its_stream(ctx: &Context) -> Outcome {
    let (kernels, brief) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let mut buffer = filled(ctx.stream(), 0)?;
    kernels.delay(&brief)?;
    brief.upload(&[5; LEN], &mut buffer)?;
    drop(brief);
    assert_same(&buffer.to_vec()?, &[5; LEN], "the buffer");
    Ok(())
}

fn an_event_orders_what_shares_no_memory(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    kernels.delay(&slow)?;
    let event = slow.record()?;
    ctx.stream().wait_for(&event)?;
    slow.wait_for(&event)?;
    ctx.stream().synchronize()?;
    assert!(event.is_complete()?);
    event.synchronize()?;

    // A wait is itself work, which a later event must cover.
    kernels.delay(&slow)?;
    let event = slow.record()?;
    ctx.stream().wait_for(&event)?;
    ctx.stream().record()?.synchronize()?;
    assert!(event.is_complete()?);
    Ok(())
}

fn an_event_covers_earlier_work_and_no_later(ctx: &Context) -> Outcome {
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
    kernels.delay(stream)?;
    let before = stream.record()?;
    let gate = kernels.gate(stream)?;
    let after = stream.record()?;
    before.synchronize()?;
    assert!(before.is_complete()? && !after.is_complete()?);
    gate.assert_shut_and_open();
    after.synchronize()?;
    assert!(after.is_complete()?);
    Ok(())
}

fn reads_do_not_wait_for_reads(ctx: &Context) -> Outcome {
    let (kernels, held, free) = (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    for kind in [Kind::Device, Kind::PageLocked, Kind::Registered] {
        let memory = kind.holding(&free, &[1; LEN])?;
        let (mut late, mut early) = (filled(&held, 0)?, filled(&free, 0)?);
        let gate = kernels.gate(&held)?;
        held.copy(&memory.all(), &mut late)?;
        free.copy(&memory.all(), &mut early)?;
        assert_eq!((early.to_vec()?, memory.read()?), (vec![1; LEN], vec![1; LEN]));
        gate.assert_shut_and_open();
    }
    Ok(())
}

fn disjoint_views_do_not_wait_for_each_other(ctx: &Context) -> Outcome {
    let (kernels, held, free) = (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    let mut buffer = filled(&free, 0)?;
    let gate = kernels.gate(&held)?;
    let (mut left, mut right) = buffer.split_at_mut(333);
    held.fill(&mut left, 1)?;
    free.fill(&mut right, 2)?;
    assert_eq!(right.to_vec()?, [2; LEN - 333]);
    gate.assert_shut_and_open();
    assert_eq!(left.to_vec()?, [1; 333]);
    Ok(())
}

fn copies_fills_launches_and_drops_do_not_wait(ctx: &Context) -> Outcome {
    let (kernels, held, other) = (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    let (mut kept, mut pinned) = (filled(&held, 0)?, PageLockedMemory::zeros(&held, LEN));
    let gate = kernels.gate(&held)?;
    let mut brief = DeviceBuffer::zeros(&held, LEN);
    held.upload(&[1; LEN], &mut brief)?;
    held.fill(&mut kept, 2)?;
    kernels.mix(&other, &brief, &mut kept, LEN, 3)?;
    held.copy(&kept, &mut pinned)?;
    drop((brief, kept));
    gate.assert_shut_and_open();
    assert_same(&pinned, &[2 * 3 + 1 + 3; LEN], "the result");
    Ok(())
}
