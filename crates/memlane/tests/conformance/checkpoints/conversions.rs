//! Conversion on load gives the bits that `half` does.

use bytemuck::{Pod, cast_slice};
use memlane::checkpoint::{Dtype, TensorSlice, bf16, f16};

use super::fixture::{checkpoint_of, part_of};
use crate::harness::*;

tests![
    every_f16_and_bf16_converts_as_half_converts_it,
    f32_rounds_as_half_rounds_it_around_every_tie,
    converted_columns_take_no_more_memory_than_the_result,
];

/// Loads `slice` as `dtype`, whole and from its second element on, which moves every value to
/// another lane and leaves a remainder.
fn check<T: Pod + std::fmt::Debug>(
    ctx: &Context,
    slice: &TensorSlice,
    dtype: Dtype,
    expected: impl Iterator<Item = T>,
) -> Outcome {
    let (whole, expected) = (slice.convert(dtype)?, expected.collect::<Vec<T>>());
    let slices = [whole.narrow(0, 1..expected.len())?, whole];
    let tensors = FileLoader::new(ctx).load_slices(&slices)?;
    for (tensor, expected) in tensors.into_iter().zip([&expected[1..], &expected]) {
        let what = format!("{} as {dtype}", slice.dtype());
        assert_same(&tensor.into_bytes().cast::<T>()?.to_vec()?, expected, what);
    }
    Ok(())
}

fn every_f16_and_bf16_converts_as_half_converts_it(ctx: &Context) -> Outcome {
    let bits: Vec<u16> = (0..=u16::MAX).collect();
    let (shape, data) = ([bits.len()], cast_slice(&bits));
    let (_folder, checkpoint) =
        checkpoint_of(&[("f16", "F16", &shape, data), ("bf16", "BF16", &shape, data)])?;

    let (slice, values) = (checkpoint.slice("f16")?, cast_slice::<_, f16>(&bits).iter());
    check(ctx, &slice, Dtype::F32, values.clone().map(|value| value.to_f32()))?;
    check(ctx, &slice, Dtype::Bf16, values.map(|value| bf16::from_f32(value.to_f32())))?;
    check(ctx, &slice, Dtype::F16, bits.iter().copied())?;

    let (slice, values) = (checkpoint.slice("bf16")?, cast_slice::<_, bf16>(&bits).iter());
    check(ctx, &slice, Dtype::F32, values.clone().map(|value| value.to_f32()))?;
    check(ctx, &slice, Dtype::F16, values.map(|value| f16::from_f32(value.to_f32())))?;
    check(ctx, &slice.convert(Dtype::F16)?, Dtype::Bf16, bits.iter().copied())
}

fn f32_rounds_as_half_rounds_it_around_every_tie(ctx: &Context) -> Outcome {
    // Every sign and exponent, with ties at each bit: a subnormal f16 has them anywhere.
    let ties = (0..23).flat_map(|bit| [1 << bit, 3 << bit, 0x7F_FFFF << bit]);
    let mantissas: Vec<u32> = ties.flat_map(|tie: u32| [tie - 1, tie, tie + 1]).collect();
    let values: Vec<f32> = (0..512_u32)
        .flat_map(|top| mantissas.iter().map(move |low| top << 23 | low & 0x7F_FFFF))
        .map(f32::from_bits)
        .chain(noise(10_000, 1))
        .collect();
    let (_folder, checkpoint) =
        checkpoint_of(&[("w", "F32", &[values.len()], cast_slice(&values))])?;
    let slice = checkpoint.slice("w")?;
    check(ctx, &slice, Dtype::F16, values.iter().copied().map(f16::from_f32))?;
    check(ctx, &slice, Dtype::Bf16, values.iter().copied().map(bf16::from_f32))
}

fn converted_columns_take_no_more_memory_than_the_result(ctx: &Context) -> Outcome {
    let shape = [3, scaled(300), 1001];
    let values = noise::<f32>(shape.iter().product(), 2);
    let (_folder, checkpoint) = checkpoint_of(&[("w", "F32", &shape, cast_slice(&values))])?;
    let slice = checkpoint.slice("w")?.narrow(2, 7..1000)?.narrow(1, 1..shape[1])?;
    let part = part_of(&values, &shape, &[0..3, 1..shape[1], 7..1000]);
    let expected: Vec<_> = part.into_iter().map(bf16::from_f32).collect();
    for direct in [false, true] {
        let mut loader = FileLoader::new(ctx).direct_io(direct);
        let tensors = loader.load_slices(&[slice.convert(Dtype::Bf16)?])?;
        assert_same(&tensors[0].view::<bf16>()?.to_vec()?, &expected, direct);
        assert_eq!(ctx.stats().peak_bytes, 2 * expected.len());
    }
    Ok(())
}
