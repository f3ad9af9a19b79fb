//! A parked copy restores into anything, in order, and its host memory is under control.

use memlane::offload::Parked;
use memlane_sys::driver::CUresult;

use super::{CHUNK, TILE, large_weights, packs, park, restored, weights};
use crate::harness::*;

tests![
    any_kind_of_memory_restores_into_any_other,
    an_array_is_parked_and_restored,
    a_copy_restores_into_other_contexts_and_backends,
    a_target_of_another_length_is_refused_untouched,
    chunks_are_judged_one_by_one.when(is_full_size),
    many_chunks_come_back_again_and_again.on(&[Cuda]).needs_a_card().when(is_full_size),
    parking_and_restoring_need_no_device_memory.when(is_full_size),
    a_card_too_full_to_load_the_kernels_still_parks.on_stand_in(&[]),
    parking_and_restoring_are_ordered_with_other_streams,
    a_copy_that_runs_ahead_still_waits_for_its_targets_readers.when(is_full_size),
    a_restore_returns_while_its_stream_is_held_up.gated(),
    the_copy_counts_in_the_statistics_until_it_is_dropped,
    a_copy_past_the_pinned_limit_is_refused_and_leaves_nothing,
    a_large_copy_is_pinned_in_pieces.on(&[Cpu, Cuda]).when(is_full_size),
];

fn any_kind_of_memory_restores_into_any_other(ctx: &Context) -> Outcome {
    for data in [weights(5 * TILE + 3, 1), noise(5 * TILE + 3, 1), Vec::new()] {
        for (from, to) in Kind::pairs() {
            let parked = Parked::new(ctx, &from.holding(ctx.stream(), &data)?.all())?;
            assert_eq!((parked.len(), parked.is_empty()), (data.len(), data.is_empty()));
            let mut target = to.zeros::<u8>(ctx.stream(), data.len())?;
            parked.restore(ctx, &mut target.all_mut())?;
            assert_same(&target.read()?, &data, format_args!("{from:?} to {to:?}"));
        }
    }
    Ok(())
}

fn an_array_is_parked_and_restored(ctx: &Context) -> Outcome {
    let (shape, values) = (Ix2::from((128, 64)), (0..128 * 64).collect::<Vec<u32>>());
    let parked = Parked::new(ctx, &Array::from_slice(ctx, shape, &values)?)?;
    let mut target = Array::<u32, _>::try_zeros(ctx, shape)?;
    parked.restore(ctx, &mut target)?;
    assert_same(&target.to_vec()?, &values, "an array");
    Ok(())
}

fn a_copy_restores_into_other_contexts_and_backends(ctx: &Context) -> Outcome {
    let data = weights(9 * TILE + 1, 1);
    for other in [ctx.device().create_context()?, Device::find("cpu")?.create_context()?] {
        for (from, to) in [(ctx, &other), (&other, ctx)] {
            let parked = park(from, &data)?;
            assert_same(&restored(to, &parked)?, &data, "on the target's stream");
            let mut target = DeviceBuffer::try_zeros(to, data.len())?;
            parked.restore(from, &mut target)?;
            assert_same(&target.to_vec()?, &data, "on the source's stream");
        }
    }
    Ok(())
}

fn a_target_of_another_length_is_refused_untouched(ctx: &Context) -> Outcome {
    let mut target = DeviceBuffer::from_slice(ctx, &[9_u8; 4])?;
    let outcome = park(ctx, &[1, 2, 3])?.restore(ctx, &mut target);
    assert_refused(outcome, ErrorKind::LengthMismatch, &["3", "4"]);
    assert_eq!(target.to_vec()?, [9; 4]);
    Ok(())
}

fn chunks_are_judged_one_by_one(ctx: &Context) -> Outcome {
    let data = [large_weights(ctx, CHUNK, 1), noise(MIB + 7, 2)].concat();
    let parked = park(ctx, &data)?;
    let first = park(ctx, &data[..CHUNK])?.stored_bytes();
    assert_eq!((parked.stored_bytes(), first < CHUNK), (first + MIB + 7, packs(ctx.device())));
    assert_same(&restored(ctx, &parked)?, &data, "two chunks");
    Ok(())
}

fn many_chunks_come_back_again_and_again(ctx: &Context) -> Outcome {
    let data = [weights(5 * CHUNK, 1), noise(CHUNK, 2), weights(2 * CHUNK + 5, 3)].concat();
    let parked = park(ctx, &data)?;
    for lap in 0..3 {
        assert_same(&restored(ctx, &parked)?, &data, lap);
    }
    assert_eq!(ctx.stats().live_bytes, 0);
    Ok(())
}

fn parking_and_restoring_need_no_device_memory(ctx: &Context) -> Outcome {
    let data = weights(2 * MIB, 1);
    ctx.set_memory_limit(data.len());
    let mut buffer = DeviceBuffer::from_slice(ctx, &data)?;
    let parked = Parked::new(ctx, &buffer)?;
    ctx.stream().fill(&mut buffer, 1)?;
    parked.restore(ctx, &mut buffer)?;
    assert_same(&buffer.to_vec()?, &data, "at the limit");
    assert_eq!(ctx.stats().peak_bytes, data.len());
    Ok(())
}

fn a_card_too_full_to_load_the_kernels_still_parks(ctx: &Context) -> Outcome {
    let (data, status) = (weights(9 * TILE, 1), CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    stand_in::fail(stand_in::Fault { prefix: "cuModuleLoad", skip: 0, times: u64::MAX, status });
    let parked = park(ctx, &data)?;
    assert_eq!(parked.stored_bytes(), data.len());
    assert_same(&restored(ctx, &parked)?, &data, "unpacked");
    stand_in::clear_fault();
    assert!(park(ctx, &data)?.stored_bytes() < data.len());
    Ok(())
}

fn parking_and_restoring_are_ordered_with_other_streams(ctx: &Context) -> Outcome {
    let (kernels, first, second) =
        (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    let data = weights(16 * TILE, 1);
    let original = DeviceBuffer::from_slice(ctx, &data)?;
    let [mut source, mut target, mut earlier] =
        [(); 3].map(|()| DeviceBuffer::zeros(ctx, data.len()));

    kernels.delay(&first)?;
    first.copy(&original, &mut source)?;
    let parked = Parked::new(&second, &source)?;
    first.fill(&mut source, 7)?;

    kernels.delay(&first)?;
    first.copy(&target, &mut earlier)?;
    parked.restore(ctx, &mut target)?;
    drop(parked);
    second.copy(&target, &mut source)?;
    assert_same(&source.to_vec()?, &data, "a read after the restore");
    assert_same(&earlier.to_vec()?, &vec![0; data.len()], "a read before it");
    Ok(())
}

fn a_copy_that_runs_ahead_still_waits_for_its_targets_readers(ctx: &Context) -> Outcome {
    let (kernels, data, old) =
        (Kernels::load(ctx)?, weights(2 * MIB, 1), noise::<u8>(2 * MIB + 1, 2));
    let (parked, mut seen) = (park(ctx, &data)?, DeviceBuffer::zeros(ctx, old.len()));
    for reader in [ctx.stream(), &ctx.create_stream()?] {
        let mut target = DeviceBuffer::from_slice(ctx, &old)?;
        kernels.delay(reader)?;
        reader.copy(&target, &mut seen)?;
        parked.restore(ctx, &mut target.view_mut(1..))?;
        assert_same(&target.to_vec()?, &[&old[..1], &data].concat(), "the target");
        assert_same(&seen.to_vec()?, &old, "the earlier read");
    }
    Ok(())
}

fn a_restore_returns_while_its_stream_is_held_up(ctx: &Context) -> Outcome {
    let (kernels, stream, data) = (Kernels::load(ctx)?, ctx.create_stream()?, weights(2 * MIB, 1));
    let (parked, mut target) = (park(ctx, &data)?, DeviceBuffer::zeros(&stream, data.len()));
    // The driver may load a kernel only at its first launch, and wait for the card to do so.
    parked.restore(&stream, &mut target)?;
    stream.fill(&mut target, 0)?;
    let gate = kernels.gate(&stream)?;
    parked.restore(&stream, &mut target)?;
    assert_same(&restored(ctx, &parked)?, &data, "on another stream meanwhile");
    gate.assert_shut_and_open();
    assert_same(&target.to_vec()?, &data, "after the gate");
    Ok(())
}

fn the_copy_counts_in_the_statistics_until_it_is_dropped(ctx: &Context) -> Outcome {
    for data in [weights(64 * KIB, 1), noise(scaled(5 * MIB), 1)] {
        let parked = park(ctx, &data)?;
        let stats = ctx.stats();
        assert_eq!((stats.live_bytes, stats.pinned_live_bytes), (0, parked.stored_bytes()));
        drop(parked);
        ctx.trim()?;
        assert_eq!(ctx.stats().pinned_bytes, 0);
    }
    Ok(())
}

fn a_copy_past_the_pinned_limit_is_refused_and_leaves_nothing(ctx: &Context) -> Outcome {
    let data = noise::<u8>(scaled(5 * MIB), 1);
    let buffer = DeviceBuffer::from_slice(ctx, &data)?;
    ctx.set_pinned_limit(data.len() * 7 / 4);
    let first = Parked::new(ctx, &buffer)?;
    assert_refused(Parked::new(ctx, &buffer), ErrorKind::OutOfMemory, &["pinned", "limit"]);
    assert_eq!(ctx.stats().pinned_live_bytes, first.stored_bytes());
    drop(first);
    assert_same(&restored(ctx, &Parked::new(ctx, &buffer)?)?, &data, "once there is room");
    Ok(())
}

fn a_large_copy_is_pinned_in_pieces(ctx: &Context) -> Outcome {
    let buffer = DeviceBuffer::from_slice(ctx, &noise::<u8>(CHUNK + 4 * MIB, 1))?;
    drop(Parked::new(ctx, &buffer.view(..MIB))?);
    let before = testing::count(ctx, Call::Register);
    let _parked = Parked::new(ctx, &buffer)?;
    assert_eq!(testing::count(ctx, Call::Register) - before, 2);
    Ok(())
}
