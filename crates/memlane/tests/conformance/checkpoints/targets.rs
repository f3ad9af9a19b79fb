//! Loading into memory that the caller has.

use std::thread;

use bytemuck::cast_slice;
use memlane::checkpoint::{Dtype, bf16};
use memlane::offload::Group;
use proptest::collection::vec;

use super::fixture::{Stored, checkpoint_of, part_of};
use crate::harness::*;

tests![
    no_byte_outside_a_target_is_written,
    a_ranks_fused_qkv_loads_into_every_kind,
    one_job_fills_targets_of_every_kind_and_of_other_contexts,
    stacked_experts_share_their_copies,
    a_reload_comes_between_earlier_and_later_work_on_other_streams,
    a_wrong_target_is_refused_before_any_is_changed,
    a_sleeping_target_is_refused_before_any_is_changed.on(&[Cpu, Cuda]),
    a_group_falls_asleep_only_after_a_reload_has_ended.on(&[Cpu, Cuda]),
];

fn no_byte_outside_a_target_is_written(ctx: &Context) -> Outcome {
    let data = noise::<u8>(400_000, 1);
    let (_folder, checkpoint) = checkpoint_of(&[("w", "U8", &[data.len()], &data)])?;
    // Most targets start at a multiple of 256, as neighbours from the pool do, or touch the last.
    let target = (0..100_000_usize, 0..17, proptest::sample::select(&[1, 1, 7, 256, 256][..]));
    for_all(30, (vec(target, 1..20), proptest::bool::ANY), |(wanted, direct)| {
        let (mut expected, mut places, mut from) = (Vec::new(), Vec::new(), 0);
        for (len, shift, alignment) in wanted {
            let (start, len) = (expected.len().next_multiple_of(alignment), len >> shift);
            from = if from + len > data.len() { 0 } else { from };
            expected.resize(start, 9);
            expected.extend_from_slice(&data[from..from + len]);
            places.push((checkpoint.slice("w")?.narrow(0, from..from + len)?, start, len));
            from += len;
        }
        expected.extend([9; 300]);
        let mut rest = DeviceBuffer::from_slice(ctx, &vec![9_u8; expected.len()])?;
        let (mut pieces, mut end) = (Vec::new(), 0);
        for &(_, start, len) in &places {
            for bytes in [start - end, len] {
                let tail = rest.split_off(bytes);
                pieces.push(std::mem::replace(&mut rest, tail));
            }
            end = start + len;
        }
        let targets = pieces.iter_mut().skip(1).step_by(2).map(|piece| piece.view_mut(..));
        let slices = places.into_iter().map(|(slice, ..)| slice);
        FileLoader::new(ctx).direct_io(direct).load_slices_into(slices.zip(targets))?;
        let found: Result<Vec<_>, _> = pieces.iter().chain([&rest]).map(|p| p.to_vec()).collect();
        assert_same(&found?.concat(), &expected, "the targets and the gaps");
        Ok(())
    });
    Ok(())
}

fn a_ranks_fused_qkv_loads_into_every_kind(ctx: &Context) -> Outcome {
    let shapes = [[512, 130], [64, 130], [64, 130]];
    let weights = [0, 1, 2].map(|at| noise::<bf16>(shapes[at][0] * 130, at as u64));
    // In the order of their names, as files have them.
    let stored = [("k", 1), ("q", 0), ("v", 2)]
        .map(|(name, at)| (name, "BF16", &shapes[at][..], cast_slice(&weights[at])));
    let (_folder, checkpoint) = checkpoint_of(&stored)?;
    let own =
        |at: usize| part_of(&weights[at], &shapes[at], &[shapes[at][0] / 2..shapes[at][0], 1..130]);
    let expected: Vec<f32> = (0..3).flat_map(own).map(bf16::to_f32).collect();
    let slice =
        |name| checkpoint.slice(name)?.shard(0, 1, 2)?.narrow(1, 1..130)?.convert(Dtype::F32);
    for (kind, direct) in Kind::ALL.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let mut fused = kind.zeros::<f32>(ctx.stream(), expected.len())?;
        let (q, rest) = fused.split_at_mut(256 * 129);
        let (k, v) = rest.into_split_at(32 * 129);
        let pairs = [(slice("q")?, q.cast()?), (slice("k")?, k.cast()?), (slice("v")?, v.cast()?)];
        FileLoader::new(ctx).direct_io(direct).load_slices_into(pairs)?;
        assert_same(&fused.read()?, &expected, format_args!("{kind:?}, direct: {direct}"));
    }
    Ok(())
}

fn one_job_fills_targets_of_every_kind_and_of_other_contexts(ctx: &Context) -> Outcome {
    let others = [ctx.device().create_context()?, Device::find("cpu")?.create_context()?];
    let mut targets = Vec::new();
    for kind in Kind::ALL {
        for home in others.iter().chain([ctx]) {
            targets.push(kind.zeros::<u8>(home.stream(), 5000)?);
        }
    }
    let (count, data) = (targets.len(), noise::<u8>(targets.len() * 5000, 2));
    let (_folder, checkpoint) = checkpoint_of(&[("w", "U8", &[count, 5000], &data)])?;
    let (whole, mut reports) = (checkpoint.slice("w")?, Vec::new());
    let rows = (0..count).map(|row| whole.shard(0, row, count).unwrap());
    FileLoader::new(ctx)
        .on_progress(|done, total| reports.push((done, total)))
        .load_slices_into(rows.zip(targets.iter_mut().map(Linear::all_mut)))?;
    for (row, (target, expected)) in targets.iter().zip(data.chunks(5000)).enumerate() {
        assert_same(&target.read()?, expected, row);
    }
    let total = data.len() as u64;
    assert!(reports.is_sorted() && reports.ends_with(&[(total, Some(total))]), "{reports:?}");
    Ok(())
}

fn stacked_experts_share_their_copies(ctx: &Context) -> Outcome {
    const EXPERTS: usize = 3000;
    let names: Vec<_> = (0..EXPERTS).map(|expert| format!("experts.{expert}")).collect();
    let data = noise::<u8>(EXPERTS * 33, 3);
    let stored: Vec<Stored<'_>> = names
        .iter()
        .zip(data.chunks(33))
        .map(|(name, data)| (&**name, "U8", &[33][..], data))
        .collect();
    let (_folder, checkpoint) = checkpoint_of(&stored)?;
    let mut stack = DeviceBuffer::<u8>::zeros(ctx, data.len());
    let slices = names.iter().map(|name| checkpoint.slice(name).unwrap());
    let before = testing::count(ctx, Call::Enqueue);
    FileLoader::new(ctx).load_slices_into(slices.zip(stack.chunk_views_mut(33)).rev())?;
    let copies = testing::count(ctx, Call::Enqueue) - before;
    assert!(copies < 10, "{copies} copies");
    assert_same(&stack.to_vec()?, &data, "the stack");
    Ok(())
}

fn a_reload_comes_between_earlier_and_later_work_on_other_streams(ctx: &Context) -> Outcome {
    let [old, new] = [4, 5].map(|seed| noise::<u8>(200_000, seed));
    let (_one, first) = checkpoint_of(&[("w", "F8_E4M3", &[old.len()], &old)])?;
    let (_two, second) = checkpoint_of(&[("w", "F8_E4M3", &[new.len()], &new)])?;
    let (kernels, earlier, later) =
        (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    let [mut before, mut after] = [(); 2].map(|()| DeviceBuffer::<u8>::zeros(ctx, old.len()));
    let mut model = first.load(ctx)?;
    let weight = model.get_mut("w")?;
    kernels.delay(&earlier)?;
    earlier.copy(weight.as_bytes(), &mut before)?;
    FileLoader::new(ctx).load_slices_into([(second.slice("w")?, weight.as_bytes_mut())])?;
    later.copy(weight.as_bytes(), &mut after)?;
    assert_same(&after.to_vec()?, &new, "later work");
    assert_same(&before.to_vec()?, &old, "earlier work");
    Ok(())
}

fn a_wrong_target_is_refused_before_any_is_changed(ctx: &Context) -> Outcome {
    let (_folder, checkpoint) =
        checkpoint_of(&[("a", "U8", &[4], b"aaaa"), ("b", "U8", &[4], b"bbbb")])?;
    let mut good = PageLockedMemory::<u8>::zeros(ctx, 4);
    let mut load = |wrong: ViewMut<'_, u8>| {
        let mut wrong = wrong;
        let pairs = [("a", good.view_mut(..)), ("b", wrong.view_mut(..))];
        let pairs = pairs.map(|(name, target)| (checkpoint.slice(name).unwrap(), target));
        FileLoader::new(ctx).load_slices_into(pairs)
    };
    for len in [0, 3, 5] {
        let outcome = load(DeviceBuffer::zeros(ctx, len).view_mut(..));
        assert_refused(
            outcome,
            ErrorKind::LengthMismatch,
            &["\"b\"", "4 bytes", &format!("has {len}")],
        );
    }
    let config = MemConfig::new(MemLocation::AllocOnDevice).with_host_access(HostAccess::ReadOnly);
    let mut closed = ConfiguredBuffer::<u8>::try_zeros(ctx, config, 4)?;
    assert_refused(load(closed.view_mut(..)), ErrorKind::AccessDenied, &["ReadOnly"]);
    assert_eq!(good[..], [0; 4]);
    Ok(())
}

fn a_sleeping_target_is_refused_before_any_is_changed(ctx: &Context) -> Outcome {
    let (_folder, checkpoint) = checkpoint_of(&[("w", "U8", &[4], b"data")])?;
    let (group, slice) = (Group::new(ctx)?, checkpoint.slice("w")?);
    let mut awake = PageLockedMemory::<u8>::zeros(ctx, 4);
    let mut asleep = DeviceBuffer::<u8>::zeros(&group, 4);
    group.sleep()?;
    let pairs = [(slice.clone(), awake.view_mut(..)), (slice, asleep.view_mut(..))];
    assert_refused(FileLoader::new(ctx).load_slices_into(pairs), ErrorKind::Asleep, &[]);
    assert_eq!(awake[..], [0; 4]);
    Ok(())
}

fn a_group_falls_asleep_only_after_a_reload_has_ended(ctx: &Context) -> Outcome {
    // With one thread, the first report of progress comes before the rest has been read.
    ctx.set_staging_threads(1);
    let data = noise::<u8>(2 * MIB, 6);
    let (_folder, checkpoint) = checkpoint_of(&[("w", "U8", &[data.len()], &data)])?;
    let (group, slice) = (Group::new(ctx)?, checkpoint.slice("w")?);
    let mut weight = DeviceBuffer::<u8>::zeros(&group, data.len());
    thread::scope(|scope| {
        let mut sleeper = None;
        let mut loader = FileLoader::new(ctx).on_progress(|_, _| {
            sleeper.get_or_insert_with(|| scope.spawn(|| group.sleep()));
            while !group.is_asleep() {
                thread::yield_now();
            }
        });
        loader.load_slices_into([(slice, weight.view_mut(..))])?;
        drop(loader);
        sleeper.unwrap().join().unwrap()
    })?;
    group.wake()?;
    assert_same(&weight.to_vec()?, &data, "the reloaded weight");
    Ok(())
}
