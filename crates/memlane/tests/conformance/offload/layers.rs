//! Layers that stream give what resident ones would, within their budget.

use memlane::offload::{Layers, Parked, Schedule};
use memlane::{MemoryCopyKind, Result};

use super::{TILE, large_weights, weights};
use crate::harness::*;

tests![
    any_budget_gives_the_result_of_the_resident_model,
    layers_may_be_asked_for_in_any_order,
    only_what_does_not_fit_moves_in_a_pass,
    the_next_layer_arrives_while_the_present_one_computes.gated(),
    large_layers_are_copied_ahead_of_their_unpacking.on(&[Cuda]).needs_a_card().when(is_full_size),
    a_budget_below_the_largest_layer_and_a_missing_layer_are_refused,
    a_schedule_wants_the_next_streamed_layers_and_restores_into_any_target,
];

/// The words in most tensors.
const LEN: usize = 5 * TILE / 4;

type Model = Vec<Vec<Vec<u32>>>;

fn tensor(len: usize, seed: usize) -> Vec<u32> {
    let bytes =
        if seed % 3 == 2 { noise(4 * len, seed as u64) } else { weights(4 * len, seed as u64) };
    bytes.chunks(4).map(bytemuck::pod_read_unaligned).collect()
}

/// Layers of uneven size, among them an empty one and one that is much larger.
fn uneven() -> Model {
    let mut model: Model =
        (0..10).map(|n| vec![tensor(LEN - n, n), tensor(3 * n, n), tensor(LEN, 20 + n)]).collect();
    model[0] = vec![tensor(4 * LEN, 0)];
    model[6].clear();
    model
}

fn even(count: usize) -> Model {
    (0..count).map(|n| vec![noise(LEN, n as u64)]).collect()
}

fn stream(ctx: &Context, model: &Model, budget: usize) -> Result<Layers<u32>> {
    let park = |tensor: &Vec<u32>| Parked::new(ctx, &DeviceBuffer::from_slice(ctx, tensor)?);
    let layers = model.iter().map(|layer| layer.iter().map(park).collect());
    Layers::new(ctx, layers.collect::<Result<Vec<Vec<_>>>>()?, budget)
}

/// Mixes every tensor into a state, on two streams that run behind the host.
fn check_passes(ctx: &Context, model: &Model, layers: &mut Layers<u32>, len: usize) -> Outcome {
    let (kernels, streams) = (Kernels::load(ctx)?, [ctx.create_stream()?, ctx.create_stream()?]);
    let (mut state, mut expected) = (DeviceBuffer::<u32>::zeros(ctx, len), vec![0; len]);
    for step in 0..2 * model.len() + 3 {
        let (index, stream) = (step % model.len(), &streams[step / 3 % 2]);
        kernels.delay_in_part(stream, 8)?;
        let tensors = layers.get(index)?;
        assert_eq!(tensors.len(), model[index].len());
        for (view, values) in tensors.iter().zip(&model[index]).filter(|(view, _)| !view.is_empty())
        {
            let start = values.len().saturating_sub(len);
            kernels.mix(stream, &view.view(start..), &mut state, values.len() - start, 1)?;
            mix(&values[start..], &mut expected, 1);
        }
    }
    assert_same(&state.to_vec()?, &expected, format_args!("{layers:?}"));
    Ok(())
}

fn any_budget_gives_the_result_of_the_resident_model(ctx: &Context) -> Outcome {
    let model = uneven();
    for tensors in [4, 7, 9, 13, 19, 30] {
        let mut layers = stream(ctx, &model, tensors * 4 * LEN)?;
        assert!(ctx.stats().live_bytes <= tensors * 4 * LEN);
        check_passes(ctx, &model, &mut layers, 4 * LEN)?;
    }
    assert_eq!((ctx.stats().live_bytes, ctx.stats().pinned_live_bytes), (0, 0));
    Ok(())
}

fn layers_may_be_asked_for_in_any_order(ctx: &Context) -> Outcome {
    let (model, mut random) = (uneven(), Random(1));
    let mut layers = stream(ctx, &model, 9 * 4 * LEN)?;
    for index in (0..10).rev().chain((0..20).map(|_| random.below(10))) {
        let found: Result<Vec<_>> = layers.get(index)?.iter().map(View::to_vec).collect();
        assert!(found? == model[index], "layer {index}");
    }
    Ok(())
}

fn only_what_does_not_fit_moves_in_a_pass(ctx: &Context) -> Outcome {
    for (room, streamed) in [(12, 0), (8, 7), (3, 11), (1, 12)] {
        let mut layers = stream(ctx, &even(12), room * 4 * LEN)?;
        assert_eq!((0..12).filter(|&index| !layers.is_resident(index)).count(), streamed);
        assert_eq!(ctx.stats().pinned_live_bytes, streamed * 4 * LEN);
        let mut pass = || -> Result<u64> {
            (0..12).try_for_each(|index| layers.get(index).map(drop))?;
            Ok(ctx.stats().bytes_moved(MemoryCopyKind::HostToDevice))
        };
        let before = pass()?;
        assert_eq!(pass()? - before, (streamed * 4 * LEN) as u64);
    }
    Ok(())
}

fn the_next_layer_arrives_while_the_present_one_computes(ctx: &Context) -> Outcome {
    let (kernels, model, other) = (Kernels::load(ctx)?, even(4), ctx.create_stream()?);
    let mut layers = stream(ctx, &model, 2 * 4 * LEN)?;
    let (mut first, mut second) =
        (DeviceBuffer::zeros(ctx, LEN), PageLockedMemory::zeros(ctx, LEN));
    drop(layers.get(1)?);
    ctx.stream().synchronize()?;

    let gate = kernels.gate(ctx.stream())?;
    ctx.stream().copy(&layers.get(2)?[0], &mut first)?;
    let moved = ctx.stats().bytes_moved(MemoryCopyKind::HostToDevice);
    other.copy(&layers.get(3)?[0], &mut second)?;
    assert_same(&second, &model[3][0], "the next layer");
    // What was started by asking for layer 3 is layer 0, which must wait for the held-up read.
    assert_eq!(ctx.stats().bytes_moved(MemoryCopyKind::HostToDevice) - moved, 4 * LEN as u64);
    gate.assert_shut_and_open();
    assert_same(&first.to_vec()?, &model[2][0], "the present layer");
    Ok(())
}

fn large_layers_are_copied_ahead_of_their_unpacking(ctx: &Context) -> Outcome {
    let tensor = |seed| bytemuck::cast_slice(&large_weights(ctx, 4 * MIB, seed)).to_vec();
    let model: Model = (0..24).map(|n| vec![tensor(2 * n), tensor(2 * n + 1)]).collect();
    let mut layers = stream(ctx, &model, 72 * MIB)?;
    assert!(ctx.stats().live_bytes <= 72 * MIB);
    check_passes(ctx, &model, &mut layers, 16 * KIB)
}

fn a_budget_below_the_largest_layer_and_a_missing_layer_are_refused(ctx: &Context) -> Outcome {
    assert_refused(
        stream(ctx, &even(2), 4 * LEN - 1),
        ErrorKind::InvalidArgument,
        &["largest layer"],
    );
    assert_refused(
        stream(ctx, &even(2), 4 * LEN)?.get(2),
        ErrorKind::InvalidArgument,
        &["layer 2"],
    );
    assert!(stream(ctx, &Vec::new(), 0)?.is_empty());
    Ok(())
}

fn a_schedule_wants_the_next_streamed_layers_and_restores_into_any_target(
    ctx: &Context,
) -> Outcome {
    let values = tensor(LEN, 0);
    let parked = Parked::new(ctx, &DeviceBuffer::from_slice(ctx, &values)?)?;
    let mut schedule = Schedule::new(ctx, [[&parked]; 12], 4 * 4 * LEN)?;
    let resident: Vec<_> = (0..13).filter(|&index| schedule.is_resident(index)).collect();
    assert_eq!(resident, [5, 11]);
    assert_eq!(
        [4, 5, 10, 12].map(|index| schedule.wanted(index)),
        [[4, 6], [6, 7], [10, 0], [0, 1]]
    );

    let other = ctx.device().create_context()?;
    for home in [ctx, &other] {
        let mut target = DeviceBuffer::zeros(home, LEN);
        schedule.restore(&parked, &mut target)?;
        assert_same(&target.to_vec()?, &values, "device memory");
    }
    let mut target = PageLockedMemory::zeros(ctx, LEN);
    schedule.restore(&parked, &mut target)?;
    assert_same(&target, &values, "pinned memory");
    let short = schedule.restore(&parked, &mut target.view_mut(1..));
    assert_refused(short, ErrorKind::LengthMismatch, &[]);
    Ok(())
}
