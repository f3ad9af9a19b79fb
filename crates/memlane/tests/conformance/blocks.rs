//! Copies of scattered blocks, compared with plain slice code.

use std::fmt::Debug;

use bytemuck::Pod;
use proptest::prelude::{any, prop_oneof};

use crate::harness::*;

tests![
    any_table_moves_what_slice_code_would,
    a_batch_applies_one_table_to_each_pair,
    a_table_may_outgrow_a_slot,
    long_and_short_runs_mix,
    blocks_move_within_one_buffer,
    one_table_copies_within_each_buffer,
    a_block_that_is_both_read_and_written_is_refused,
    a_bad_table_is_refused_and_changes_nothing,
    a_block_copy_is_ordered_like_any_other,
    a_batch_of_slices_reaches_its_targets_and_no_other_byte,
    small_slices_go_up_in_a_few_calls.on(&[Cpu, Cuda]),
    a_batch_of_slices_needs_no_spare_memory,
    a_batch_with_one_wrong_length_changes_nothing,
];

fn on_slices<T: Copy>(source: &[T], target: &mut [T], len: usize, table: &[(usize, usize)]) {
    for &(from, to) in table {
        target[to * len..][..len].copy_from_slice(&source[from * len..][..len]);
    }
}

/// `count` of the targets, each once and in any order. Some entries continue the one before.
fn random_table(seed: u64, sources: usize, targets: usize, count: usize) -> Vec<(usize, usize)> {
    let mut random = Random(seed);
    let mut order: Vec<usize> = (0..targets).collect();
    for _ in 0..random.below(2 * targets) {
        order.swap(random.below(targets), random.below(targets));
    }
    let mut from = 0;
    let entry = |to| {
        from = if random.below(2) == 0 { (from + 1) % sources } else { random.below(sources) };
        (from, to)
    };
    order.into_iter().take(count).map(entry).collect()
}

/// Copies between views that start `skew` elements in, and end with part of a block.
fn check<T: Pod + Debug>(
    ctx: &Context,
    (from, to): (Kind, Kind),
    len: usize,
    skew: [usize; 2],
    table: &[(usize, usize)],
) -> Outcome {
    let size = |blocks: Option<usize>, skew| skew + (blocks.unwrap_or(0) + 1) * len + len / 2;
    let data = noise::<T>(size(table.iter().map(|entry| entry.0).max(), skew[0]), 1);
    let mut expected = noise::<T>(size(table.iter().map(|entry| entry.1).max(), skew[1]), 2);
    let source = from.holding(ctx.stream(), &data)?;
    let mut target = to.holding(ctx.stream(), &expected)?;
    let mut part = target.view_mut(skew[1]..expected.len());
    ctx.stream().copy_blocks(&source.view(skew[0]..data.len()), &mut part, len, table)?;
    on_slices(&data[skew[0]..], &mut expected[skew[1]..], len, table);
    assert_same(&target.read()?, &expected, format_args!("blocks of {len}, {from:?} to {to:?}"));
    Ok(())
}

fn any_table_moves_what_slice_code_would(ctx: &Context) -> Outcome {
    let len =
        prop_oneof![1..20_usize, 1..5000_usize, proptest::sample::select(&[16, 4096, 32_769][..])];
    let skew = || prop_oneof![0..1_usize, 0..20_usize];
    let table = (any::<u64>(), 1..30_usize, 1..30_usize, 0..30_usize);
    let case = ((any_kind(), any_kind()), len, [skew(), skew()], table);
    for_all(250, case, |(kinds, len, skew, (seed, sources, targets, count))| {
        let table = random_table(seed, sources, targets, count);
        match seed % 4 {
            0 => check::<u64>(ctx, kinds, len, skew, &table),
            1 => check::<[u8; 3]>(ctx, kinds, len, skew, &table),
            _ => check::<u8>(ctx, kinds, len, skew, &table),
        }
    });
    Ok(())
}

fn a_batch_applies_one_table_to_each_pair(ctx: &Context) -> Outcome {
    let kinds = proptest::collection::vec((any_kind(), any_kind()), 0..6);
    for_all(40, (kinds, 1..300_usize, any::<u64>()), |(kinds, len, seed)| {
        let table = random_table(seed, 7, 9, 6);
        let (mut sources, mut targets, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        for (layer, (from, to)) in (0..).zip(kinds) {
            let (data, mut result) = (noise::<u16>(7 * len, layer), noise(9 * len, !layer));
            sources.push(from.holding(ctx.stream(), &data)?);
            targets.push(to.holding(ctx.stream(), &result)?);
            on_slices(&data, &mut result, len, &table);
            expected.push(result);
        }
        let reading: Vec<_> = sources.iter().map(Linear::all).collect();
        let mut writing: Vec<_> = targets.iter_mut().map(Linear::all_mut).collect();
        ctx.stream().copy_blocks_batch(reading.iter().zip(&mut writing), len, &table)?;
        for (layer, (target, expected)) in targets.iter().zip(expected).enumerate() {
            assert_same(&target.read()?, &expected, format_args!("layer {layer}"));
        }
        Ok(())
    });
    Ok(())
}

fn a_table_may_outgrow_a_slot(ctx: &Context) -> Outcome {
    let count = scaled(6000);
    let table: Vec<_> = (0..count).map(|block| (count - 1 - block, block)).collect();
    check::<u32>(ctx, (Kind::Device, Kind::PageLocked), 3, [0, 1], &table)
}

fn long_and_short_runs_mix(ctx: &Context) -> Outcome {
    let run = (0..40).map(|block| (block + 3, block + 10));
    let table: Vec<_> = [(0, 9), (50, 0)].into_iter().chain(run).chain([(1, 2), (1, 4)]).collect();
    for kinds in [(Kind::Device, Kind::Device), (Kind::PageLocked, Kind::Managed)] {
        check::<u8>(ctx, kinds, scaled(64 * KIB), [0, 0], &table)?;
    }
    Ok(())
}

fn blocks_move_within_one_buffer(ctx: &Context) -> Outcome {
    for kind in Kind::ALL {
        let (mut expected, table) = (noise::<u8>(2000, 3), random_table(4, 10, 10, 8));
        let mut memory = kind.holding(ctx.stream(), &expected)?;
        let (left, mut right) = memory.split_at_mut(1000);
        ctx.stream().copy_blocks(&left, &mut right, 100, &table)?;
        let (left, right) = expected.split_at_mut(1000);
        on_slices(left, right, 100, &table);
        assert_same(&memory.read()?, &expected, format_args!("{kind:?}"));
    }
    Ok(())
}

fn one_table_copies_within_each_buffer(ctx: &Context) -> Outcome {
    // Sources and targets interleave, and block 1 is read twice.
    let table = [(1, 0), (1, 2), (5, 3), (6, 4), (9, 7), (8, 10)];
    for kind in Kind::ALL {
        let mut expected = noise::<u8>(2 * 11 * 70, 5);
        let mut memory = kind.holding(ctx.stream(), &expected)?;
        let (mut keys, mut values) = memory.split_at_mut(11 * 70);
        ctx.stream().copy_blocks_within([&mut keys, &mut values], 70, &table)?;
        for layer in expected.chunks_mut(11 * 70) {
            let before = layer.to_owned();
            on_slices(&before, layer, 70, &table);
        }
        assert_same(&memory.read()?, &expected, format_args!("{kind:?}"));
    }
    Ok(())
}

fn a_block_that_is_both_read_and_written_is_refused(ctx: &Context) -> Outcome {
    let mut buffer = DeviceBuffer::from_slice(ctx, &[0, 1, 2, 3])?;
    for (last, words) in
        [((1, 2), "block 1 is both"), ((3, 3), "block 3 is both"), ((4, 2), "block 4")]
    {
        let outcome = ctx.stream().copy_blocks_within([&mut buffer], 1, &[(0, 1), last]);
        assert_refused(outcome, ErrorKind::InvalidArgument, &[words]);
    }
    assert_eq!(buffer.to_vec()?, [0, 1, 2, 3]);
    Ok(())
}

fn a_bad_table_is_refused_and_changes_nothing(ctx: &Context) -> Outcome {
    let source = DeviceBuffer::from_slice(ctx, &[1_u32; 45])?;
    let mut target = DeviceBuffer::from_slice(ctx, &[2_u32; 75])?;
    let mut refuse = |len, last, words: &[&str]| {
        let outcome = ctx.stream().copy_blocks(&source, &mut target, len, &[(0, 0), last]);
        assert_refused(outcome, ErrorKind::InvalidArgument, words);
    };
    refuse(10, (4, 1), &["source block 4"]);
    refuse(10, (1, 7), &["target block 7"]);
    refuse(10, (1, 0), &["target block 0", "more than once"]);
    refuse(10, (usize::MAX / 10 + 1, 1), &["source"]);
    refuse(0, (1, 1), &["length"]);
    refuse(usize::MAX, (1, 1), &["source"]);

    let mut short = DeviceBuffer::<u32>::zeros(ctx, 19);
    let pairs = [(&source, &mut target), (&source, &mut short)];
    let outcome = ctx.stream().copy_blocks_batch(pairs, 10, &[(0, 1)]);
    assert_refused(outcome, ErrorKind::InvalidArgument, &["target block 1"]);
    assert_eq!(target.to_vec()?, [2; 75]);
    Ok(())
}

fn a_block_copy_is_ordered_like_any_other(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let mut table: Vec<_> = (0..8).map(|block| (7 - block, block)).collect();
    let (mut source, mut target) = (DeviceBuffer::zeros(ctx, 80), DeviceBuffer::zeros(ctx, 80));
    kernels.delay(ctx.stream())?;
    ctx.stream().fill(&mut source, 1_u32)?;
    kernels.delay(&slow)?;
    slow.copy_blocks(&source, &mut target, 10, &table)?;
    table.fill((0, 0));
    ctx.stream().upload(&[2; 80], &mut source)?;
    assert_eq!(target.to_vec()?, [1; 80]);
    Ok(())
}

fn a_batch_of_slices_reaches_its_targets_and_no_other_byte(ctx: &Context) -> Outcome {
    // On the device, the small ones are too much to be packed at once.
    let (room, mut random) = (70 * KIB, Random(1));
    for (kind, count) in
        Kind::ALL.map(|kind| (kind, 9)).into_iter().chain([(Kind::Device, scaled(200))])
    {
        let (data, mut expected) = (noise::<u8>(count * room, 1), noise::<u8>(count * room, 2));
        let mut memory = kind.holding(ctx.stream(), &expected)?;
        let parts: Vec<_> = (0..count)
            .map(|at| at % 5..at % 5 + random.below(room - 5) * (at % 9).min(1))
            .collect();
        let mut all = memory.all_mut();
        let mut rooms = all.chunk_views_mut(room);
        let mut targets: Vec<_> =
            rooms.iter_mut().zip(&parts).map(|(room, part)| room.view_mut(part.clone())).collect();
        let sources = || data.chunks(room).zip(&parts).map(|(room, part)| &room[part.clone()]);
        ctx.stream().upload_batch(sources().zip(&mut targets))?;
        for ((room, part), source) in expected.chunks_mut(room).zip(&parts).zip(sources()) {
            room[part.clone()].copy_from_slice(source);
        }
        assert_same(&memory.read()?, &expected, format_args!("{kind:?}"));
    }
    Ok(())
}

fn small_slices_go_up_in_a_few_calls(ctx: &Context) -> Outcome {
    let (data, mut buffer) = (noise::<u32>(3000, 3), DeviceBuffer::<u32>::zeros(ctx, 3000));
    let before = testing::count(ctx, Call::Enqueue);
    ctx.stream().upload_batch(data.chunks(3).zip(&mut buffer.chunk_views_mut(3)))?;
    assert_eq!(testing::count(ctx, Call::Enqueue) - before, 2);
    assert_eq!(ctx.stats().bytes_moved(MemoryCopyKind::HostToDevice), 12_000);
    assert_same(&buffer.to_vec()?, &data, format_args!("1,000 slices"));
    Ok(())
}

fn a_batch_of_slices_needs_no_spare_memory(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(2 * MIB);
    let (data, mut full) = (noise::<u8>(2 * MIB, 4), DeviceBuffer::<u8>::zeros(ctx, 2 * MIB));
    ctx.stream().upload_batch(data.chunks(60 * KIB).zip(&mut full.chunk_views_mut(60 * KIB)))?;
    assert_same(&full.to_vec()?, &data, format_args!("under a full limit"));
    Ok(())
}

fn a_batch_with_one_wrong_length_changes_nothing(ctx: &Context) -> Outcome {
    let mut buffer = DeviceBuffer::<u8>::zeros(ctx, 5);
    let outcome =
        ctx.stream().upload_batch([&[1, 1][..]; 3].into_iter().zip(&mut buffer.chunk_views_mut(2)));
    assert_refused(outcome, ErrorKind::LengthMismatch, &["pair 2"]);
    assert_eq!(buffer.to_vec()?, [0; 5]);
    Ok(())
}
