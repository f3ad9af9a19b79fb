//! A group gives its device memory back, and returns with the same bytes at the same addresses.

use std::fs;

use memlane::interop::{Loan, lend};
use memlane::offload::Group;
use memlane::{MemoryCopyKind, Result};

use super::{CHUNK, PAGED, TILE, large_weights, weights};
use crate::harness::*;

tests![
    buffers_wake_with_their_bytes_at_their_addresses.on(PAGED),
    discarded_buffers_wake_as_zeros.on(PAGED),
    sleeping_twice_and_waking_twice_change_nothing.on(PAGED),
    only_device_buffers_join_a_group.on(PAGED),
    loaded_files_and_tensors_join_a_group.on(PAGED),
    a_graph_replays_after_a_wake.on(PAGED),
    two_models_take_turns_under_a_limit_that_holds_one.on(PAGED),
    a_wake_that_lacks_memory_changes_nothing.on(PAGED),
    a_sleep_that_lacks_memory_changes_nothing.on(PAGED),
    a_kept_copy_is_made_again_only_where_it_may_have_been_written.on(PAGED).when(is_full_size),
    the_hosts_copy_goes_with_a_wake_a_buffer_or_the_group.on(PAGED),
    large_buffers_wake_with_room_to_spare_or_with_none
        .on(&[Cuda])
        .needs_a_card()
        .when(is_full_size),
    a_thousand_cycles_leave_memory_where_it_began.on(PAGED).when(Usage::can_be_measured).isolated(),
    opencl_has_no_groups.on(&[OpenCl]),
    a_card_without_virtual_memory_has_no_groups.on_stand_in(&[("STAND_IN_VIRTUAL_MEMORY", "0")]),
];

fn address(ctx: &Context, buffer: &DeviceBuffer<u8>) -> Result<usize> {
    lend(ctx, [Loan::read(buffer)], |_, handles| handles[0].addr())
}

fn downloaded(ctx: &Context) -> u64 {
    ctx.stats().bytes_moved(MemoryCopyKind::DeviceToHost)
}

fn buffers_wake_with_their_bytes_at_their_addresses(ctx: &Context) -> Outcome {
    let group = Group::new(ctx)?;
    let mut contents = vec![weights(9 * TILE + 1, 1), vec![7], Vec::new(), noise(MIB + 3, 2)];
    contents.push(large_weights(ctx, scaled(5 * MIB), 3));
    let buffers = contents.iter().map(|data| DeviceBuffer::from_slice(&group, data));
    let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
    let tails = (buffers[0].split_off(5), contents[0].split_off(5));
    buffers.push(tails.0);
    contents.push(tails.1);
    let addresses =
        || buffers.iter().map(|buffer| address(ctx, buffer)).collect::<Result<Vec<_>>>();
    let (before, live) = (addresses()?, ctx.stats().live_bytes);

    for _ in 0..2 {
        ctx.trim()?;
        group.sleep()?;
        let stats = ctx.stats();
        assert_eq!((group.is_asleep(), stats.live_bytes, stats.reserved_bytes), (true, 0, 0));
        group.wake()?;
        assert_eq!((group.is_asleep(), ctx.stats().live_bytes), (false, live));
        assert_eq!(addresses()?, before);
        for (buffer, data) in buffers.iter().zip(&contents) {
            assert_same(&buffer.to_vec()?, data, data.len());
        }
    }
    assert_eq!(DeviceBuffer::from_slice(&group, &[5_u8])?.to_vec()?, [5]);
    Ok(())
}

fn discarded_buffers_wake_as_zeros(ctx: &Context) -> Outcome {
    let (group, data) = (Group::new(ctx)?, weights(9 * TILE + 1, 1));
    group.set_keep_host_copy(true);
    let mut buffer = DeviceBuffer::try_zeros(&group, data.len())?;
    // From awake, from asleep, and from awake with a kept copy.
    for earlier in
        [&[][..], &[Group::sleep], &[Group::sleep, Group::wake]] as [&[fn(&Group) -> Result<()>]; 3]
    {
        ctx.stream().upload(&data, &mut buffer)?;
        earlier.iter().try_for_each(|step| step(&group))?;
        group.discard()?;
        assert_eq!((ctx.stats().reserved_bytes, ctx.stats().pinned_live_bytes), (0, 0));
        group.sleep()?;
        group.wake()?;
        assert_same(&buffer.to_vec()?, &vec![0; data.len()], earlier.len());
    }
    Ok(())
}

fn sleeping_twice_and_waking_twice_change_nothing(ctx: &Context) -> Outcome {
    let group = Group::new(ctx)?;
    [Group::wake, Group::sleep, Group::wake].iter().try_for_each(|step| step(&group))?;
    let buffer = DeviceBuffer::from_slice(&group, &[1, 2, 3])?;
    let steps = [Group::wake, Group::sleep, Group::sleep, Group::wake, Group::wake];
    steps.iter().try_for_each(|step| step(&group))?;
    assert_eq!((buffer.to_vec()?, ctx.stats().live_bytes), (vec![1, 2, 3], 12));
    Ok(())
}

fn only_device_buffers_join_a_group(ctx: &Context) -> Outcome {
    let (group, other) = (Group::new(ctx)?, Group::new(ctx)?);
    let others = Kind::HOST.map(|kind| kind.holding(group.as_ref(), &[1_u8, 2]));
    let array = Array::<u32, Ix1>::from_slice(&group, 2.into(), &[1, 2])?;
    let buffers = [DeviceBuffer::from_slice(ctx, &[3])?, DeviceBuffer::from_slice(&other, &[3])?];
    let configured = ConfiguredBuffer::from_slice(&group, MemLocation::CopyToDevice, &[1_u8, 2])?;
    group.discard()?;
    assert_eq!(configured.to_vec()?, [1, 2]);
    for memory in others {
        assert_eq!(memory?.all().to_vec()?, [1, 2]);
    }
    assert_eq!(array.to_vec()?, [1, 2]);
    for buffer in buffers {
        let mut found = [0];
        group.as_ref().download(&buffer, &mut found)?;
        assert_eq!(found, [3]);
    }
    Ok(())
}

fn loaded_files_and_tensors_join_a_group(ctx: &Context) -> Outcome {
    let (group, folder) = (Group::new(ctx)?, tempfile::tempdir()?);
    let header = r#"{"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},"b":{"dtype":"U8","shape":[1],"data_offsets":[2,3]}}"#;
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[1, 2, 3]].concat();
    let path = folder.path().join("model.safetensors");
    fs::write(&path, &file)?;
    let checkpoint = memlane::checkpoint::Checkpoint::open(&path)?;
    let (tensors, whole) = (checkpoint.load(&group)?, DeviceBuffer::from_file(&group, &path)?);

    group.sleep()?;
    assert_eq!(ctx.stats().live_bytes, 0);
    assert_refused(tensors.get("b")?.as_bytes().to_vec(), ErrorKind::Asleep, &[]);
    assert_refused(checkpoint.load(&group), ErrorKind::Asleep, &[]);
    group.wake()?;
    assert_eq!((tensors.get("a")?.as_bytes().to_vec()?, whole.to_vec()?), (vec![1, 2], file));
    Ok(())
}

fn a_graph_replays_after_a_wake(ctx: &Context) -> Outcome {
    let (group, kernels, len) = (Group::new(ctx)?, Kernels::load(ctx)?, 8 * TILE);
    group.set_keep_host_copy(true);
    let (data, mut expected) = (noise::<u32>(len, 1), vec![0; len]);
    let source = DeviceBuffer::from_slice(&group, &data)?;
    let (mut sum, mut copy) = (DeviceBuffer::zeros(&group, len), DeviceBuffer::zeros(&group, len));
    let mut builder = Graph::builder(ctx);
    // SAFETY: the kernel keeps within `len`.
    unsafe {
        builder.launch(&kernels.mix, Grid::linear(len), (&source, &mut sum, len as u32, 1_u32))
    }?;
    builder.copy(&sum, &mut copy)?;
    let graph = builder.build()?;

    for _ in 0..3 {
        ctx.stream().replay(&graph, (&source, &mut sum, &mut copy))?;
        mix(&data, &mut expected, 1);
        group.sleep()?;
        let outcome = ctx.stream().replay(&graph, (&source, &mut sum, &mut copy));
        assert_refused(outcome, ErrorKind::Asleep, &[]);
        // It takes the memory that the group gave back, so that the group gets other pages.
        let _other = DeviceBuffer::<u8>::try_zeros(ctx, 4 * MIB)?;
        group.wake()?;
        assert_same(&copy.to_vec()?, &expected, "the graph's result");
    }
    Ok(())
}

/// A group of three buffers, and what they hold.
struct Model(Group, Vec<(DeviceBuffer<u8>, Vec<u8>)>);

impl Model {
    fn new(ctx: &Context, bytes: usize, seed: u64) -> Outcome<Self> {
        let mut model = Self(Group::new(ctx)?, Vec::new());
        for data in (seed..seed + 3).map(|seed| large_weights(ctx, bytes, seed)) {
            model.1.push((DeviceBuffer::from_slice(&model.0, &data)?, data));
        }
        Ok(model)
    }

    fn check(&self) -> Outcome {
        for (buffer, data) in &self.1 {
            assert_same(&buffer.to_vec()?, data, "a model's tensor");
        }
        Ok(())
    }
}

fn two_models_take_turns_under_a_limit_that_holds_one(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(6 * MIB);
    let first = Model::new(ctx, 2 * MIB, 1)?;
    first.0.sleep()?;
    let models = [first, Model::new(ctx, 2 * MIB, 4)?];
    for turn in 0..3 {
        models[1 - turn % 2].0.sleep()?;
        models[turn % 2].0.wake()?;
        models[turn % 2].check()?;
        assert_eq!(ctx.stats().reserved_bytes, 6 * MIB);
    }
    Ok(())
}

fn a_wake_that_lacks_memory_changes_nothing(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(8 * MIB);
    let model = Model::new(ctx, 2 * MIB, 1)?;
    model.0.sleep()?;
    let (other, stored) =
        (DeviceBuffer::<u8>::try_zeros(ctx, 4 * MIB)?, ctx.stats().pinned_live_bytes);
    assert_refused(model.0.wake(), ErrorKind::OutOfMemory, &["limit"]);
    let stats = ctx.stats();
    assert!(model.0.is_asleep());
    assert_eq!((stats.live_bytes, stats.pinned_live_bytes), (4 * MIB, stored));
    assert_eq!(stats.reserved_bytes - stats.cached_bytes, 4 * MIB);
    drop(other);
    model.0.wake()?;
    model.check()
}

fn a_sleep_that_lacks_memory_changes_nothing(ctx: &Context) -> Outcome {
    let model = Model::new(ctx, 2 * MIB, 1)?;
    ctx.set_pinned_limit(64 * KIB);
    assert_refused(model.0.sleep(), ErrorKind::OutOfMemory, &["pinned"]);
    let stats = ctx.stats();
    assert_eq!(
        (model.0.is_asleep(), stats.live_bytes, stats.pinned_live_bytes),
        (false, 6 * MIB, 0)
    );
    model.check()?;
    ctx.set_pinned_limit(usize::MAX);
    model.0.sleep()?;
    model.0.wake()?;
    model.check()
}

fn a_kept_copy_is_made_again_only_where_it_may_have_been_written(ctx: &Context) -> Outcome {
    let group = Group::new(ctx)?;
    group.set_keep_host_copy(true);
    let (mut data, small) = ([vec![0; CHUNK], noise(MIB, 1)].concat(), noise::<u8>(1000, 2));
    let mut large = DeviceBuffer::from_slice(&group, &data)?;
    let mut lent = DeviceBuffer::from_slice(&group, &small)?;
    let copied_by_a_cycle = || -> Result<u64> {
        let before = downloaded(ctx);
        group.sleep().and_then(|()| group.wake()).map(|()| downloaded(ctx) - before)
    };
    assert!(copied_by_a_cycle()? > MIB as u64);
    assert_same(&large.to_vec()?, &data, "a read");
    assert_eq!(copied_by_a_cycle()?, 0);

    ctx.stream().fill(&mut large.view_mut(CHUNK..CHUNK + 1), 9)?;
    data[CHUNK] = 9;
    let pinnings = ctx.stats().pinned_driver_allocations;
    assert_eq!(
        (copied_by_a_cycle()?, ctx.stats().pinned_driver_allocations),
        (MIB as u64, pinnings)
    );
    lend(ctx, [Loan::write(&mut lent)], |_, _| ())?;
    let _new = DeviceBuffer::<u8>::try_zeros(&group, 24)?;
    assert_eq!(copied_by_a_cycle()?, 1024);

    // The first chunk now needs more room than its old copy has.
    ctx.stream().upload(&noise::<u8>(MIB, 3), &mut large.view_mut(..MIB))?;
    data[..MIB].copy_from_slice(&noise(MIB, 3));
    copied_by_a_cycle()?;
    assert_same(&large.to_vec()?, &data, "after the writes");
    assert_same(&lent.to_vec()?, &small, "after the loan");
    Ok(())
}

fn the_hosts_copy_goes_with_a_wake_a_buffer_or_the_group(ctx: &Context) -> Outcome {
    let (group, bytes) = (Group::new(ctx)?, scaled(4 * MIB));
    let [first, second] =
        [1, 2].map(|seed| DeviceBuffer::from_slice(&group, &noise::<u8>(bytes, seed)));
    let stored = || ctx.stats().pinned_live_bytes;
    group.sleep()?;
    assert_eq!(stored(), 2 * bytes);
    group.wake()?;
    assert_eq!(stored(), 0);
    ctx.trim()?;
    assert_eq!(ctx.stats().pinned_bytes, 0);

    group.set_keep_host_copy(true);
    group.sleep().and_then(|()| group.wake())?;
    assert_eq!(stored(), 2 * bytes);
    group.set_keep_host_copy(false);
    assert_eq!(stored(), 0);

    group.sleep()?;
    drop(first);
    assert_eq!(stored(), bytes);
    drop(group);
    assert_eq!(stored(), 0);
    assert_refused(second?.to_vec(), ErrorKind::Asleep, &[]);
    ctx.trim()?;
    let stats = ctx.stats();
    assert_eq!([stats.live_bytes, stats.reserved_bytes, stats.pinned_bytes], [0; 3]);
    Ok(())
}

fn large_buffers_wake_with_room_to_spare_or_with_none(ctx: &Context) -> Outcome {
    let model = Model::new(ctx, 2 * CHUNK + 2 * MIB, 1)?;
    let reserved = ctx.stats().reserved_bytes;
    for limit in [usize::MAX, reserved] {
        ctx.set_memory_limit(limit);
        model.0.sleep()?;
        model.0.wake()?;
        model.check()?;
    }
    Ok(())
}

fn a_thousand_cycles_leave_memory_where_it_began(ctx: &Context) -> Outcome {
    Usage::make_exact();
    let group = Group::new(ctx)?;
    // On a card the first is large enough to be pinned by itself, and to be unpacked from a buffer.
    let on_a_card = ctx.device().backend() == Cuda && !stand_in::is_installed();
    let data = [weights(if on_a_card { 6 * MIB } else { 4 * TILE }, 1), noise(3000, 2)];
    let buffers = [&data[0], &data[1]].map(|data| DeviceBuffer::from_slice(&group, data));
    let cycles = |count| -> Outcome<_> {
        (0..count).try_for_each(|_| group.sleep().and_then(|()| group.wake()))?;
        ctx.trim()?;
        let stats = ctx.stats();
        Ok([stats.live_bytes, stats.reserved_bytes, stats.pinned_live_bytes, stats.pinned_bytes])
    };
    let (counted, before) = (cycles(5)?, Usage::now(ctx.device())?);
    assert_eq!(cycles(scaled(1000))?, counted);
    let after = before.assert_regained(ctx.device())?;
    assert!(
        after.resident <= before.resident + 32 * MIB,
        "began with {before:?}, but ended with {after:?}"
    );
    for (buffer, data) in buffers.into_iter().zip(data) {
        assert_same(&buffer?.to_vec()?, &data, "after the cycles");
    }
    Ok(())
}

fn opencl_has_no_groups(ctx: &Context) -> Outcome {
    assert_refused(Group::new(ctx), ErrorKind::Unsupported, &["group"]);
    Ok(())
}

fn a_card_without_virtual_memory_has_no_groups(ctx: &Context) -> Outcome {
    opencl_has_no_groups(ctx)
}
