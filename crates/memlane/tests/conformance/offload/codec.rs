//! The packed format loses no bit, and gains what it should.

use memlane::offload::Parked;
use proptest::collection::vec;
use proptest::prelude::*;

use super::{TILE, packs, park, restored, weights, weights_f32};
use crate::harness::*;

tests![
    any_mixture_of_data_comes_back_at_any_alignment,
    every_value_of_16_bits_comes_back_as_common_and_as_rare.when(packs),
    nans_infinities_and_denormals_keep_their_bits.when(packs),
    every_length_around_a_tile_comes_back,
    weights_and_zeros_pack_whatever_their_type.when(packs),
    what_does_not_pack_takes_just_its_size,
    the_kernels_and_the_reference_read_each_others_output.on(&[Cuda]).needs_a_card(),
];

/// A run of one sort of data. The sorts reach each kind of record, and each level of codes.
fn run((sort, bytes, seed): (usize, usize, u64)) -> Vec<u8> {
    let mut random = Random(seed);
    let mut data = match sort {
        0 => vec![0; bytes],
        1 => noise(bytes, seed),
        2 => vec![seed as u8; bytes],
        3 => bytemuck::cast_slice(&weights_f32(bytes.div_ceil(4), seed)).to_vec(),
        // From 1 to 24 equally common exponents, which fills the levels one by one.
        4 | 5 => {
            let (count, first) = (1 + random.below(24), random.below(256));
            let value = |_| {
                let exponent = ((first + random.below(count)) % 256) as u16;
                (exponent << 7 | random.next() as u16 & 0x807f).to_le_bytes()
            };
            (0..bytes.div_ceil(2)).flat_map(value).collect()
        }
        _ => weights(bytes, seed),
    };
    data.truncate(bytes);
    data
}

fn mixture() -> impl Strategy<Value = Vec<(usize, usize, u64)>> {
    vec((0..8_usize, 0..5 * TILE, any::<u64>()), 1..7)
}

/// Parks `data` on one context and restores it on another, each `skew` bytes into a buffer.
fn cross(from: &Context, to: &Context, data: &[u8], skew: [usize; 2]) -> Outcome<usize> {
    let source =
        DeviceBuffer::from_slice(from, &[&vec![0x11; skew[0]], data, &[0x11; 20]].concat())?;
    let parked = Parked::new(from, &source.view(skew[0]..skew[0] + data.len()))?;
    let expected = [&vec![0x5a; skew[1]], data, &[0x5a; 20]].concat();
    let mut target = DeviceBuffer::from_slice(to, &vec![0x5a_u8; expected.len()])?;
    parked.restore(to, &mut target.view_mut(skew[1]..skew[1] + data.len()))?;
    assert_same(&target.to_vec()?, &expected, format_args!("{} bytes at {skew:?}", data.len()));
    assert!(parked.stored_bytes() <= data.len());
    Ok(parked.stored_bytes())
}

fn skews() -> impl Strategy<Value = [usize; 2]> {
    proptest::array::uniform2(prop_oneof![Just(0), 0..33_usize])
}

fn any_mixture_of_data_comes_back_at_any_alignment(ctx: &Context) -> Outcome {
    for_all(150, (mixture(), skews()), |(runs, skew)| {
        cross(ctx, ctx, &runs.into_iter().flat_map(run).collect::<Vec<_>>(), skew).map(drop)
    });
    Ok(())
}

fn the_kernels_and_the_reference_read_each_others_output(card: &Context) -> Outcome {
    let cpu = Device::find("cpu")?.create_context()?;
    for_all(150, (mixture(), skews()), |(runs, skew)| {
        let data: Vec<_> = runs.into_iter().flat_map(run).collect();
        assert_eq!(cross(card, &cpu, &data, skew)?, cross(&cpu, card, &data, skew)?);
        Ok(())
    });
    let data = weights(2 * MIB, 1);
    assert!(cross(card, &cpu, &data, [0; 2])?.max(cross(&cpu, card, &data, [0; 2])?) < 3 * MIB / 2);
    Ok(())
}

fn every_value_of_16_bits_comes_back_as_common_and_as_rare(ctx: &Context) -> Outcome {
    // In order, a tile has 16 exponents. Doubled it has 8, and all are named. Among ones, most escape.
    let all = || 0..=u16::MAX;
    let doubled: Vec<u16> = all().flat_map(|value| [value; 2]).collect();
    let scattered =
        all().flat_map(|value| [0x3f80, 0x3f80, 0x3f80, value.wrapping_mul(40_503), 0x3f80]);
    let plain = [all().collect(), vec![0; 1 << 15]].concat();
    for values in [plain, doubled, scattered.collect()] {
        let data = bytemuck::cast_slice(&values);
        assert!(cross(ctx, ctx, data, [0; 2])? < data.len(), "it was not packed");
    }
    Ok(())
}

fn nans_infinities_and_denormals_keep_their_bits(ctx: &Context) -> Outcome {
    let odd = [0x7fc0_0000, 0xffff_ffff, 0x7f80_0001, 0xff80_0000, 0x8000_0000, 1, 0x807f_ffff];
    for every in [1, 3, 50] {
        let mut values = weights_f32(8 * TILE, 1);
        for (value, bits) in values.iter_mut().step_by(every).zip(odd.iter().cycle()) {
            *value = f32::from_bits(*bits);
        }
        let halves: Vec<u16> = values.iter().map(|value| (value.to_bits() >> 16) as u16).collect();
        for data in [bytemuck::cast_slice(&values), bytemuck::cast_slice::<_, u8>(&halves)] {
            assert!(cross(ctx, ctx, data, [0; 2])? < data.len(), "it was not packed");
        }
    }
    Ok(())
}

fn every_length_around_a_tile_comes_back(ctx: &Context) -> Outcome {
    for bytes in (0..3).chain(4 * TILE - 2..4 * TILE + 18).chain(5 * TILE - 17..=5 * TILE) {
        cross(ctx, ctx, &weights(bytes, 2), [0; 2])?;
    }
    Ok(())
}

fn weights_and_zeros_pack_whatever_their_type(ctx: &Context) -> Outcome {
    let floats = bytemuck::cast_slice(&weights_f32(64 * KIB, 1)).to_vec();
    for (data, percent) in [(weights(256 * KIB, 1), 69), (floats, 85), (vec![0; 256 * KIB], 1)] {
        let parked = park(ctx, &data)?;
        assert!(parked.stored_bytes() * 100 <= data.len() * percent, "{parked:?}, not {percent}%");
        assert_same(&restored(ctx, &parked)?, &data, percent);
        let typed = DeviceBuffer::from_slice(ctx, &data)?.cast::<[u64; 2]>()?;
        assert_eq!(Parked::new(ctx, &typed)?.stored_bytes(), parked.stored_bytes());
    }
    Ok(())
}

fn what_does_not_pack_takes_just_its_size(ctx: &Context) -> Outcome {
    let data = noise(256 * KIB + 5, 1);
    assert_eq!(cross(ctx, ctx, &data, [0; 2])?, data.len());
    Ok(())
}
