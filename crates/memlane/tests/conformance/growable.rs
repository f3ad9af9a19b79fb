//! A growable buffer keeps its address and its data, grows with zeros, and gives memory back.

use crate::harness::*;

const BOTH: &[BackendKind] = &[Cuda, Cpu];

tests![
    opencl_says_that_it_has_no_growable_buffers.on(&[OpenCl]),
    data_survives_growth_to_odd_sizes_and_all_memory_returns.on(BOTH),
    the_driver_has_memory_behind_only_the_chunks_in_use.on(&[Cuda]),
    the_card_gets_its_memory_back.on(&[Cuda]).when(is_full_size),
    growing_a_large_buffer_maps_one_chunk_and_copies_nothing.on(BOTH),
    any_resizing_matches_a_vec_and_strands_little.on(BOTH),
    it_copies_fills_and_launches_across_chunks.on(BOTH),
    shrinking_and_dropping_wait_for_the_work_on_what_they_unmap.on(BOTH),
    new_zeros_wait_for_earlier_work_on_the_same_bytes.on(BOTH),
    resizing_within_a_chunk_does_not_wait.on(BOTH).gated(),
    it_counts_toward_the_limit_and_cached_memory_gives_way.on(BOTH),
    impossible_lengths_are_refused_and_lose_nothing.on(BOTH),
    empty_buffers_and_elements_work.on(BOTH),
    a_graph_replays_whenever_its_range_exists.on(BOTH),
    a_failure_of_any_call_leaves_a_whole_buffer.on(&[Cpu]).unclean(),
];

/// The step in which memory is mapped.
const GRANULE: usize = 2 * MIB;

fn opencl_says_that_it_has_no_growable_buffers(ctx: &Context) -> Outcome {
    for max_len in [0, MIB] {
        let made = GrowableBuffer::<u8>::new(ctx, max_len);
        assert_refused(made, ErrorKind::Unsupported, &["opencl", "growable"]);
    }
    Ok(())
}

fn data_survives_growth_to_odd_sizes_and_all_memory_returns(ctx: &Context) -> Outcome {
    for round in 0..3 {
        let mut buffer = GrowableBuffer::<[u8; 3]>::new(ctx, 100 * MIB)?;
        assert_eq!((buffer.len(), buffer.capacity(), buffer.max_len()), (0, 0, 100 * MIB));
        assert_eq!(ctx.stats().reserved_bytes, 0);
        let (address, mut model) = (buffer.address(), Vec::new());
        for more in [7, MIB + 1, 2 * MIB - 3] {
            let data = noise(more, round);
            buffer.extend_from_slice(&data)?;
            model.extend(data);
            let (stats, bytes) = (ctx.stats(), 3 * model.len());
            let reserved = bytes.next_multiple_of(GRANULE);
            assert_eq!((stats.live_bytes, stats.reserved_bytes), (bytes, reserved));
            assert_eq!((buffer.address(), buffer.capacity()), (address, reserved / 3));
        }
        assert_same(&buffer.to_vec()?, &model, format_args!("round {round}"));
        assert_eq!(ctx.stats().peak_bytes, 3 * model.len());
        assert_eq!(buffer.memory_type(), MemoryType::Device);
        drop(buffer);
        assert_eq!((ctx.stats().live_bytes, ctx.stats().reserved_bytes), (0, 0));
    }
    Ok(())
}

fn the_card_gets_its_memory_back(ctx: &Context) -> Outcome {
    const LEN: usize = 256 * MIB;
    crate::cuda_driver::as_another_library(ctx.device(), |driver| {
        let (before, _) = driver.memory_info()?;
        for _ in 0..8 {
            let mut buffer = GrowableBuffer::<u8>::new(ctx, LEN)?;
            [LEN / 7, LEN / 3, LEN - 1].into_iter().try_for_each(|len| buffer.resize(len))?;
        }
        // Free memory also follows the driver's own needs, and other programs.
        let (after, _) = driver.memory_info()?;
        assert!(after + LEN > before, "the card's free bytes fell from {before} to {after}");
        Ok(())
    })
}

fn the_driver_has_memory_behind_only_the_chunks_in_use(ctx: &Context) -> Outcome {
    let driver = memlane_core::driver::Driver::load()?;
    let mut buffer = GrowableBuffer::<u8>::new(ctx, 64 * MIB)?;
    let start = buffer.address();
    let is_mapped = |offset: usize| {
        let mut mapped = 0_u64;
        let attribute = memlane_sys::driver::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MAPPED;
        let (value, address) = ((&raw mut mapped).cast(), (start + offset) as u64);
        // SAFETY: each list has one entry, with room for a boolean. The address is only looked up.
        let status = unsafe {
            driver.table().cuPointerGetAttributes(
                1,
                [attribute].as_mut_ptr(),
                [value].as_mut_ptr(),
                address,
            )
        };
        status.is_ok() && mapped != 0
    };
    let offsets = [0, 3 * MIB, 5 * MIB];
    buffer.resize(6 * MIB)?;
    assert_eq!(offsets.map(is_mapped), [true; 3], "after growing");
    buffer.resize(MIB)?;
    assert_eq!(offsets.map(is_mapped), [true, false, false], "after shrinking");
    drop(buffer);
    assert_eq!(offsets.map(is_mapped), [false; 3], "after dropping");
    Ok(())
}

fn growing_a_large_buffer_maps_one_chunk_and_copies_nothing(ctx: &Context) -> Outcome {
    let len = scaled(if ctx.device().is_gpu() { 1024 } else { 128 }) * MIB;
    let len = len.next_multiple_of(GRANULE);
    let mut buffer = GrowableBuffer::<u8>::new(ctx, 4 * len)?;
    let (address, maps) = (buffer.address(), || testing::count(ctx, Call::Allocate));
    assert_eq!(maps(), 0);
    buffer.resize(len)?;
    assert!(maps() <= 56, "{len} bytes took {} chunks", maps());
    ctx.stream().fill(&mut buffer.view_mut(len - 2..), 9)?;

    let before = maps();
    buffer.resize(len + GRANULE)?;
    assert_eq!((maps() - before, buffer.address()), (1, address));
    assert_eq!(ctx.stats().bytes_moved(MemoryCopyKind::DeviceToDevice), 0);
    assert_eq!(buffer.view(len - 3..len + 1).to_vec()?, [0, 9, 9, 0]);

    buffer.resize(1)?;
    assert_eq!(ctx.stats().reserved_bytes, GRANULE);
    Ok(())
}

fn any_resizing_matches_a_vec_and_strands_little(ctx: &Context) -> Outcome {
    const MAX_LEN: usize = 48 * MIB;
    let (mut buffer, mut model) = (GrowableBuffer::<u8>::new(ctx, MAX_LEN)?, Vec::new());
    let mut random = Random(1);
    for turn in 0..scaled(16) {
        let len = match turn % 4 {
            0 => MAX_LEN - random.below(MIB),
            1 => model.len() - random.below(8 * MIB),
            2 => model.len() + random.below(MAX_LEN - model.len()),
            _ => random.below(4) * GRANULE,
        };
        buffer.resize(len)?;
        // `vec!` is quick in a debug build, which `resize` is not.
        model.truncate(len);
        model.extend_from_slice(&vec![0; len - model.len()]);
        assert_same(&buffer.to_vec()?, &model, format_args!("turn {turn}"));
        let Stats { live_bytes, reserved_bytes, .. } = ctx.stats();
        assert_eq!(live_bytes, len);
        assert!(reserved_bytes - len < GRANULE.max(len / 8), "{reserved_bytes} mapped for {len}");
        model = vec![turn as u8 + 1; len];
        ctx.stream().fill(&mut buffer, turn as u8 + 1)?;
    }
    Ok(())
}

fn it_copies_fills_and_launches_across_chunks(ctx: &Context) -> Outcome {
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
    let mut buffer = GrowableBuffer::<u32>::new(ctx, GRANULE)?;
    buffer.resize(GRANULE / 2)?;
    let seam = GRANULE / 4 - 500..GRANULE / 4 + 500;
    for kind in Kind::ALL {
        let (data, mut model) = (noise::<u32>(1000, 1), noise::<u32>(1000, 1));
        let mut other = kind.holding(stream, &data)?;
        stream.copy(&other.all(), &mut buffer.view_mut(seam.clone()))?;
        kernels.mix(stream, &other.all(), &mut buffer.view_mut(seam.clone()), 1000, 4)?;
        stream.fill(&mut buffer.view_mut(seam.start + 499..seam.start + 501), 7)?;
        stream.copy(&buffer.view(seam.clone()), &mut other.all_mut())?;
        mix(&data, &mut model, 4);
        model[499..501].fill(7);
        assert_same(&other.read()?, &model, format_args!("with {kind:?}"));
    }
    Ok(())
}

fn shrinking_and_dropping_wait_for_the_work_on_what_they_unmap(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let mut buffer = GrowableBuffer::<u8>::new(ctx, 2 * GRANULE)?;
    let mut seen = DeviceBuffer::zeros(ctx, 8);
    buffer.resize(2 * GRANULE)?;
    ctx.stream().fill(&mut buffer, 5)?;
    kernels.delay(&slow)?;
    slow.copy(&buffer.view(GRANULE..GRANULE + 4), &mut seen.view_mut(..4))?;
    buffer.resize(4)?;
    kernels.delay(&slow)?;
    slow.copy(&buffer, &mut seen.view_mut(4..))?;
    drop(buffer);
    assert_eq!(seen.to_vec()?, [5; 8]);
    Ok(())
}

fn new_zeros_wait_for_earlier_work_on_the_same_bytes(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let mut buffer = GrowableBuffer::<u8>::new(ctx, 4)?;
    buffer.resize(4)?;
    kernels.delay(&slow)?;
    slow.fill(&mut buffer, 5)?;
    buffer.resize(1)?;
    buffer.resize(4)?;
    slow.synchronize()?;
    assert_eq!(buffer.to_vec()?, [5, 0, 0, 0]);
    Ok(())
}

fn resizing_within_a_chunk_does_not_wait(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let mut buffer = GrowableBuffer::<u8>::new(ctx, GRANULE)?;
    buffer.resize(100)?;
    let gate = kernels.gate(ctx.stream())?;
    ctx.stream().fill(&mut buffer, 1)?;
    buffer.resize(2)?;
    buffer.resize(3)?;
    gate.assert_shut_and_open();
    assert_eq!(buffer.to_vec()?, [1, 1, 0]);
    Ok(())
}

fn it_counts_toward_the_limit_and_cached_memory_gives_way(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(8 * MIB);
    drop(DeviceBuffer::<u8>::try_zeros(ctx, 6 * MIB)?);
    let mut buffer = GrowableBuffer::<u8>::new(ctx, 64 * MIB)?;
    buffer.extend_from_slice(&[1, 2, 3])?;
    buffer.resize(7 * MIB)?;
    assert_refused(buffer.resize(8 * MIB + 1), ErrorKind::OutOfMemory, &["limit"]);
    assert_refused(DeviceBuffer::<u8>::try_zeros(ctx, MIB), ErrorKind::OutOfMemory, &["limit"]);
    assert_eq!((buffer.len(), ctx.stats().reserved_bytes), (7 * MIB, 8 * MIB));

    buffer.resize(4)?;
    DeviceBuffer::<u8>::try_zeros(ctx, 4 * MIB)?;
    assert_eq!(buffer.to_vec()?, [1, 2, 3, 0]);
    Ok(())
}

fn impossible_lengths_are_refused_and_lose_nothing(ctx: &Context) -> Outcome {
    assert_refused(GrowableBuffer::<u64>::new(ctx, (1 << 61) + 1), ErrorKind::SizeOverflow, &[]);
    let mut small = GrowableBuffer::<u16>::new(ctx, 3)?;
    small.extend_from_slice(&[1, 2])?;
    assert_refused(small.extend_from_slice(&[3, 4]), ErrorKind::InvalidArgument, &["at most 3"]);
    assert_refused(small.resize(usize::MAX), ErrorKind::InvalidArgument, &["at most 3"]);
    assert_eq!((small.to_vec()?, small.capacity()), (vec![1, 2], 3));

    let mut vast = GrowableBuffer::<u8>::new(ctx, 1 << 50)?;
    assert_refused(vast.resize(1 << 50), ErrorKind::OutOfMemory, &["asked", "free"]);
    vast.extend_from_slice(&[1])?;
    assert_eq!(vast.to_vec()?, [1]);
    Ok(())
}

fn empty_buffers_and_elements_work(ctx: &Context) -> Outcome {
    let mut none = GrowableBuffer::<u32>::new(ctx, 0)?;
    none.resize(0)?;
    none.extend_from_slice(&[])?;
    ctx.stream().fill(&mut none, 1)?;
    assert_eq!(none.view(..).to_vec()?, [0_u32; 0]);

    let mut units = GrowableBuffer::<()>::new(ctx, 10)?;
    units.resize(7)?;
    units.extend_from_slice(&[()])?;
    assert_eq!((units.len(), units.capacity(), ctx.stats().reserved_bytes), (8, 10, 0));
    Ok(units.resize(0)?)
}

fn a_graph_replays_whenever_its_range_exists(ctx: &Context) -> Outcome {
    let mut buffer = GrowableBuffer::<u8>::new(ctx, 4 * GRANULE)?;
    let mut seen = DeviceBuffer::zeros(ctx, 4);
    let seam = GRANULE - 2..GRANULE + 2;
    buffer.resize(seam.end)?;
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut buffer.view_mut(seam.start + 1..), 6)?;
    builder.copy(&buffer.view(seam.clone()), &mut seen)?;
    let graph = builder.build()?;

    for after in ["growing", "being unmapped and mapped again"] {
        buffer.resize(3 * GRANULE)?;
        ctx.stream().fill(&mut seen, 1)?;
        ctx.stream().replay(&graph, (&mut buffer, &mut seen))?;
        assert_eq!(seen.to_vec()?, [0, 6, 6, 6], "the copy, after {after}");
        assert_eq!(buffer.view(seam.clone()).to_vec()?, [0, 6, 6, 6], "the fill, after {after}");
        buffer.resize(GRANULE)?;
        let shortened = ctx.stream().replay(&graph, (&mut buffer, &mut seen));
        assert_refused(shortened, ErrorKind::InvalidArgument, &["only the first 1"]);
    }
    Ok(())
}

fn a_failure_of_any_call_leaves_a_whole_buffer(ctx: &Context) -> Outcome {
    for times in [1, 2] {
        for skip in 0.. {
            let mut buffer = GrowableBuffer::<u8>::new(ctx, 4 * GRANULE)?;
            buffer.extend_from_slice(&[1, 2])?;
            testing::fail(ctx, None, skip, times);
            let grown = buffer.resize(2 * GRANULE + 1);
            assert_eq!(buffer.len(), if grown.is_ok() { 2 * GRANULE + 1 } else { 2 });
            let shrunk = buffer.resize(2);
            testing::clear_fault(ctx);
            assert_eq!(ctx.stats().live_bytes, buffer.len());
            assert_eq!(ctx.stats().reserved_bytes, buffer.capacity());

            buffer.resize(3 * GRANULE)?;
            let what = format!("{times} failures after {skip} calls");
            assert_eq!(buffer.view(..3).to_vec()?, [1, 2, 0], "{what}");
            assert_eq!(buffer.view(3 * GRANULE - 1..).to_vec()?, [0], "{what}");
            drop(buffer);
            assert_eq!(ctx.stats().reserved_bytes, 0, "{what}");
            if grown.is_ok() && shrunk.is_ok() {
                assert!(skip >= 6, "only {skip} calls were made to fail");
                break;
            }
        }
    }
    Ok(())
}
