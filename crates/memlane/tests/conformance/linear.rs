//! Making, viewing, splitting and dropping each kind of linear memory.

use std::ops::Bound;

use bytemuck::{Pod, Zeroable};

use crate::harness::*;

tests![
    a_failed_cast_gives_the_buffer_back,
    memory_knows_its_device_and_stream,
    every_kind_starts_as_zeros_or_the_callers_data,
    recycled_memory_starts_as_zeros,
    length_zero_works_everywhere,
    elements_of_no_size_are_counted_or_refused,
    host_slices_are_aligned_for_their_elements,
    host_writes_reach_the_device_and_device_writes_the_host,
    views_take_every_form_of_range,
    views_nest,
    a_view_out_of_bounds_panics_as_a_slice_does,
    the_halves_of_a_split_are_written_apart,
    a_part_split_off_outlives_the_rest,
    a_dropped_part_is_not_reused_under_its_neighbour,
    uninitialized_memory_can_be_written_and_read,
    memory_outlives_its_stream_and_its_context,
    len_and_debug_never_wait.gated(),
];

fn every_kind_starts_as_zeros_or_the_callers_data(ctx: &Context) -> Outcome {
    for kind in Kind::ALL {
        for len in [1, 3, 257, 4099, scaled(3 * MIB) + 1] {
            let what = format!("{len} of {kind:?}");
            let zeros = kind.zeros::<u8>(ctx.stream(), len)?;
            assert_eq!(zeros.len(), len);
            assert_same(&zeros.read()?, &vec![0; len], &what);
            let data = noise::<u8>(len, len as u64);
            assert_same(&kind.holding(ctx.stream(), &data)?.all().to_vec()?, &data, &what);
        }
    }
    Ok(())
}

fn recycled_memory_starts_as_zeros(ctx: &Context) -> Outcome {
    let (kernels, other) = (Kernels::load(ctx)?, ctx.create_stream()?);
    for kind in [Kind::Device, Kind::Managed, Kind::Mirrored, Kind::PageLocked] {
        for (len, writer) in [(100, ctx.stream()), (100, &other), (scaled(MIB), ctx.stream())] {
            let mut dirty = kind.zeros::<u32>(ctx.stream(), len)?;
            kernels.delay(writer)?;
            writer.fill(&mut dirty.all_mut(), 0xdead_beef)?;
            drop(dirty);
            let fresh = kind.zeros::<u32>(ctx.stream(), len)?;
            writer.synchronize()?;
            assert_same(&fresh.read()?, &vec![0; len], format_args!("{len} of {kind:?}"));
        }
    }
    Ok(())
}

fn length_zero_works_everywhere(ctx: &Context) -> Outcome {
    let stream = ctx.stream();
    for (from, to) in Kind::pairs() {
        let (source, mut target) = (from.zeros::<u64>(stream, 0)?, to.holding::<u64>(stream, &[])?);
        stream.fill(&mut target.all_mut(), 7)?;
        stream.upload(&[], &mut target.all_mut())?;
        stream.copy(&source.all(), &mut target.all_mut())?;
        stream.download(&target.all(), &mut [])?;
        let (left, right) = target.split_at_mut(0);
        assert_eq!((left.len(), right.len()), (0, 0));
        assert!(target.read()?.is_empty());
        assert!(source.all().to_vec()?.is_empty());

        let mut full = to.holding(stream, &[1_u64, 2])?;
        for at in 0..=2 {
            stream.copy(&source.all(), &mut full.view_mut(at..at))?;
            stream.fill(&mut full.view_mut(at..at), 9)?;
        }
        assert_eq!(full.read()?, [1, 2]);
    }
    assert!(DeviceBuffer::<u8>::zeros(ctx, 0).split_off(0).is_empty());
    stream.synchronize()?;
    assert_eq!(ctx.stats().live_bytes, 0);
    Ok(())
}

fn elements_of_no_size_are_counted_or_refused(ctx: &Context) -> Outcome {
    for kind in Kind::ALL {
        match kind.zeros::<[u32; 0]>(ctx.stream(), 5) {
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}"),
            Ok(mut memory) => {
                ctx.stream().fill(&mut memory.view_mut(1..4), [])?;
                assert_eq!((memory.len(), memory.read()?.len()), (5, 5), "{kind:?}");
            }
        }
    }
    Ok(())
}

fn host_slices_are_aligned_for_their_elements(ctx: &Context) -> Outcome {
    #[derive(Clone, Copy, Debug)]
    #[repr(C, align(4096))]
    struct Page([u8; 4096]);
    // SAFETY: it is only bytes, and has no padding.
    unsafe impl Zeroable for Page {}
    // SAFETY: as above.
    unsafe impl Pod for Page {}

    for kind in Kind::HOST {
        let _shifts_the_next_block = kind.zeros::<u8>(ctx.stream(), 1)?;
        let wide = kind.zeros::<u128>(ctx.stream(), 3)?;
        assert!(wide.host()?.unwrap().as_ptr().is_aligned(), "{kind:?}");
        match kind.zeros::<Page>(ctx.stream(), 2) {
            Err(error) => assert!(error.to_string().contains("align"), "{error}"),
            Ok(pages) => assert_eq!(pages.host()?.unwrap().as_ptr().addr() % 4096, 0, "{kind:?}"),
        }
    }
    Ok(())
}

fn host_writes_reach_the_device_and_device_writes_the_host(ctx: &Context) -> Outcome {
    let stream = ctx.stream();
    for kind in Kind::HOST {
        let mut expected = noise::<u16>(1000, 1);
        let mut memory = kind.holding(stream, &expected)?;
        let mut seen = DeviceBuffer::zeros(ctx, 1000);
        for round in 0..4 {
            let at = usize::from(round) * 200;
            memory.host_mut()?.unwrap()[at] = round;
            expected[at] = round;
            stream.fill(&mut memory.view_mut(at + 1..at + 50), !round)?;
            expected[at + 1..at + 50].fill(!round);
            stream.copy(&memory.all(), &mut seen)?;
            assert_same(&seen.to_vec()?, &expected, format_args!("{kind:?} from the device"));
            assert_same(&memory.read()?, &expected, format_args!("{kind:?} from the host"));
        }
    }
    let mut pinned = PageLockedMemory::<i32>::zeros(ctx, 2);
    pinned[1] = 5;
    let mut managed = DeviceMemory::<i32>::zeros(ctx, 2);
    managed.copy_from_slice(&pinned);
    assert_eq!(managed.iter().sum::<i32>(), 5);
    Ok(())
}

fn views_take_every_form_of_range(ctx: &Context) -> Outcome {
    let data = [0_u32, 1, 2, 3, 4, 5];
    let buffer = DeviceBuffer::from_slice(ctx, &data)?;
    assert_eq!(buffer.view(..).to_vec()?, data);
    assert_eq!(buffer.view(2..).to_vec()?, data[2..]);
    assert!(buffer.view(6..).to_vec()?.is_empty());
    assert_eq!(buffer.view(..2).to_vec()?, data[..2]);
    assert_eq!(buffer.view(..=5).to_vec()?, data);
    assert_eq!(buffer.view(1..=3).to_vec()?, data[1..=3]);
    assert_eq!(buffer.view((Bound::Excluded(1), Bound::Unbounded)).to_vec()?, data[2..]);
    Ok(())
}

fn views_nest(ctx: &Context) -> Outcome {
    for kind in Kind::ALL {
        let mut expected = noise::<u32>(100, 2);
        let mut memory = kind.holding(ctx.stream(), &expected)?;
        assert_eq!(memory.view(10..90).view(5..20).view(1..3).to_vec()?, expected[16..18]);
        ctx.stream().fill(&mut memory.view_mut(10..90).split_at_mut(40).1.view_mut(1..3), 7)?;
        expected[51..53].fill(7);
        assert_same(&memory.read()?, &expected, format_args!("{kind:?}"));
    }
    Ok(())
}

#[expect(clippy::reversed_empty_ranges, reason = "that is the mistake under test")]
fn a_view_out_of_bounds_panics_as_a_slice_does(ctx: &Context) -> Outcome {
    for kind in Kind::ALL {
        let mut memory = kind.holding(ctx.stream(), &[7_u64; 8])?;
        let message = assert_panics(|| memory.view(2..9).len());
        assert!(message.contains('9') && message.contains('8'), "{message}");
        assert_panics(|| memory.view(5..4).len());
        assert_panics(|| memory.view(2..6).view(..5).len());
        assert_panics(|| memory.all().view(..=usize::MAX).len());
        // In bytes this range would wrap round to a valid one.
        assert_panics(|| memory.view_mut(1 << 61..(1 << 61) + 1).len());
        assert_panics(|| memory.split_at_mut(9).0.len());
        assert_eq!(memory.read()?, [7; 8]);
    }
    assert_panics(|| DeviceBuffer::<u8>::zeros(ctx, 4).split_off(5));
    Ok(())
}

fn the_halves_of_a_split_are_written_apart(ctx: &Context) -> Outcome {
    let other = ctx.create_stream()?;
    for kind in Kind::ALL {
        for mid in [0, 1, 333, 1000] {
            let mut memory = kind.holding(ctx.stream(), &[9_u8; 1000])?;
            let (mut left, mut right) = memory.split_at_mut(mid);
            std::thread::scope(|scope| {
                let beside = scope.spawn(|| other.fill(&mut right, 2));
                ctx.stream().fill(&mut left, 1).and(beside.join().unwrap())
            })?;
            let expected = [vec![1; mid], vec![2; 1000 - mid]].concat();
            assert_same(&memory.read()?, &expected, format_args!("{kind:?} at {mid}"));
        }
    }
    Ok(())
}

fn a_part_split_off_outlives_the_rest(ctx: &Context) -> Outcome {
    let (kernels, other) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let mut head = DeviceBuffer::<u32>::zeros(ctx, 1000);
    kernels.delay(&other)?;
    other.fill(&mut head, 4)?;
    let mut middle = head.split_off(301);
    let tail = middle.split_off(99);
    assert_eq!((head.len(), middle.len(), tail.len()), (301, 99, 600));
    assert_eq!(ctx.stats().live_bytes, 4000);
    drop((head, middle));
    assert_same(&tail.to_vec()?, &[4; 600], "the tail");
    drop(tail);
    assert_eq!(ctx.stats().live_bytes, 0);
    Ok(())
}

fn a_dropped_part_is_not_reused_under_its_neighbour(ctx: &Context) -> Outcome {
    let data = noise::<u8>(4096, 3);
    let mut head = DeviceBuffer::from_slice(ctx, &data)?;
    let mut tail = head.split_off(1001);
    ctx.stream().fill(&mut tail, 0)?;
    drop(tail);
    for len in [4096, 3095, 256] {
        ctx.stream().fill(&mut DeviceBuffer::zeros(ctx, len), 0xff_u8)?;
    }
    ctx.trim()?;
    assert_same(&head.to_vec()?, &data[..1001], "the head");
    Ok(())
}

fn uninitialized_memory_can_be_written_and_read(ctx: &Context) -> Outcome {
    // SAFETY: every element is written before any is read.
    let mut buffer = unsafe { DeviceBuffer::<f32>::uninit(ctx, 77) }?;
    ctx.stream().fill(&mut buffer, 1.5)?;
    assert_eq!(buffer.to_vec()?, [1.5; 77]);
    Ok(())
}

fn memory_outlives_its_stream_and_its_context(ctx: &Context) -> Outcome {
    for kind in Kind::ALL {
        let brief = ctx.device().create_context()?;
        let (kernels, stream) = (Kernels::load(&brief)?, brief.create_stream()?);
        let mut memory = kind.zeros::<u32>(&stream, 500)?;
        kernels.delay(&stream)?;
        stream.fill(&mut memory.all_mut(), 6)?;
        let event = stream.record()?;
        drop((brief, stream, kernels));
        assert_same(&memory.read()?, &[6; 500], format_args!("{kind:?}"));
        drop(memory);
        event.synchronize()?;
    }
    Ok(())
}

fn len_and_debug_never_wait(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let source = DeviceBuffer::<u32>::zeros(ctx, 12);
    for kind in [Kind::Device, Kind::Managed, Kind::PageLocked, Kind::Registered] {
        let mut memory = kind.zeros::<u32>(ctx.stream(), 12)?;
        let gate = kernels.gate(ctx.stream())?;
        kernels.mix(ctx.stream(), &source, &mut memory.all_mut(), 12, 0)?;
        assert_eq!(memory.len(), 12);
        assert!(memory.describe().contains("12"), "{}", memory.describe());
        assert!(format!("{:?}", memory.view(1..12)).contains("11"));
        assert_ne!(memory.memory_type(), MemoryType::Host);
        assert!(!format!("{ctx:?} {:?} {}", ctx.stream(), ctx.stats()).is_empty());
        gate.assert_shut_and_open();
    }
    Ok(())
}

fn a_failed_cast_gives_the_buffer_back(ctx: &Context) -> Outcome {
    let mut even = DeviceBuffer::from_slice(ctx, &[1_u8, 1, 2, 2, 3, 4, 5])?;
    let mut misaligned = even.split_off(4).split_off(1);
    assert_eq!(even.try_cast::<u16>()?.to_vec()?, [0x0101, 0x0202]);
    for why in ["multiple of 2", "whole number"] {
        let failure = match why {
            "whole number" => misaligned.try_cast::<u32>().unwrap_err(),
            _ => misaligned.try_cast::<u16>().unwrap_err(),
        };
        assert_eq!(failure.kind(), ErrorKind::InvalidArgument);
        assert!(failure.to_string().contains(why), "{failure}");
        misaligned = failure.into_inner();
        assert_eq!(misaligned.to_vec()?, [4, 5]);
    }
    Ok(())
}

fn memory_knows_its_device_and_stream(ctx: &Context) -> Outcome {
    let stream = ctx.create_stream()?;
    let (buffer, pinned) =
        (DeviceBuffer::<u8>::zeros(&stream, 4), PageLockedMemory::<u8>::zeros(ctx, 0));
    assert_eq!([buffer.device(), buffer.view(1..).device(), pinned.device()], [ctx.device(); 3]);
    assert_eq!([buffer.stream(), pinned.stream()], [&stream, ctx.stream()]);
    Ok(())
}
