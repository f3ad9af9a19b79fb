//! Fills. Drivers take only some pattern sizes and alignments, so the others need care.

use std::fmt::Debug;

use bytemuck::Pod;

use crate::harness::*;

tests![
    patterns_of_every_size_fill_every_kind,
    a_fill_may_start_and_end_at_any_byte,
    patterns_that_repeat_within_themselves_are_kept_whole,
    a_large_fill_reaches_its_last_element,
    floats_keep_their_bits,
];

/// Fills the middle of `len + 2 * margin` elements, and checks all of them.
fn check<T: Pod + Debug>(
    ctx: &Context,
    kind: Kind,
    value: T,
    margin: usize,
    len: usize,
) -> Outcome {
    let mut expected = noise::<T>(len + 2 * margin, 1);
    let mut memory = kind.holding(ctx.stream(), &expected)?;
    ctx.stream().fill(&mut memory.view_mut(margin..margin + len), value)?;
    expected[margin..margin + len].fill(value);
    let what = format!("{len} values of {} bytes at {margin} in {kind:?}", size_of::<T>());
    assert_same(&memory.read()?, &expected, what);
    Ok(())
}

fn patterns_of_every_size_fill_every_kind(ctx: &Context) -> Outcome {
    fn sized<const N: usize>(ctx: &Context) -> Outcome
    where
        [u8; N]: Pod,
    {
        let value = noise::<[u8; N]>(1, N as u64)[0];
        for kind in Kind::ALL {
            check(ctx, kind, value, 0, 1)?;
            check(ctx, kind, value, 1, 37)?;
        }
        Ok(())
    }
    let small =
        [sized::<1>, sized::<2>, sized::<3>, sized::<4>, sized::<5>, sized::<6>, sized::<8>];
    let medium = [sized::<12>, sized::<16>, sized::<17>, sized::<24>, sized::<32>, sized::<128>];
    let large = [sized::<256>, sized::<4096>];
    small.iter().chain(&medium).chain(&large).try_for_each(|check| check(ctx))
}

fn a_fill_may_start_and_end_at_any_byte(ctx: &Context) -> Outcome {
    for margin in 0..=17 {
        for len in [1, 2, 15, 64 + margin] {
            check(ctx, Kind::Device, 0xa5_u8, margin, len)?;
        }
        check(ctx, Kind::Device, [1_u8, 2, 3], margin, 100)?;
    }
    // Only a borrowed slice can put a four-byte pattern at an odd address.
    for skew in 1..4 {
        let mut bytes = [0_u8; 4 * 50 + 4];
        let values: &mut [[u8; 4]] = bytemuck::cast_slice_mut(&mut bytes[skew..skew + 200]);
        ctx.stream().fill(&mut RegisteredMemory::try_new(ctx, values)?, [1, 2, 3, 4])?;
        let expected = [&[0; 4][..skew], &[1, 2, 3, 4].repeat(50), &[0; 4][skew..]].concat();
        assert_same(&bytes, &expected, format_args!("{skew} bytes in"));
    }
    Ok(())
}

fn patterns_that_repeat_within_themselves_are_kept_whole(ctx: &Context) -> Outcome {
    for value in [[0_u8; 12], [7; 12], *b"abababababab", *b"abcabcabcabc", *b"abcdabcdabce"] {
        for margin in [0, 1] {
            check(ctx, Kind::Device, value, margin, 41)?;
        }
    }
    check(ctx, Kind::Device, [7_u8; 3], 1, 41)?;
    check(ctx, Kind::Device, *b"ababab", 1, 41)
}

fn a_large_fill_reaches_its_last_element(ctx: &Context) -> Outcome {
    for kind in [Kind::Device, Kind::Managed, Kind::PageLocked] {
        check(ctx, kind, 0x0102_0304_0506_0708_u64, 1, scaled(MIB / 4) + 1)?;
        check(ctx, kind, [1_u32, 2, 3], 1, scaled(MIB / 4) + 1)?;
    }
    Ok(())
}

fn floats_keep_their_bits(ctx: &Context) -> Outcome {
    check(ctx, Kind::Device, -0.0_f32, 1, 9)?;
    check(ctx, Kind::Device, f64::from_bits(0x7ff0_0000_0000_0001), 1, 9)
}
