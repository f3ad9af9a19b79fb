//! Arrays hold what is put in them, whatever their shape and whichever memory is on the other side.

mod sampling;

use std::fmt::Debug;

use crate::harness::*;

tests![
    every_shape_starts_as_zeros_and_round_trips,
    every_element_of_one_or_four_channels_fills_and_round_trips,
    every_element_of_two_channels_fills_and_round_trips.when(has_two_channels),
    an_element_that_the_device_lacks_is_unsupported.when(|device| !has_two_channels(device)),
    a_fill_reaches_every_element_of_long_rows_and_many_planes,
    an_array_copies_to_and_from_every_linear_kind_at_any_offset,
    arrays_of_different_shapes_copy_in_order,
    an_array_copies_between_contexts_and_backends,
    blocks_move_in_and_out_of_an_array,
    regions_move_in_and_out_of_an_array,
    a_file_loads_into_an_array_from_any_offset,
    a_staged_transfer_may_end_its_pieces_inside_rows,
    an_empty_array_works_but_cannot_be_sampled,
    an_impossible_array_is_refused_and_the_context_goes_on,
    an_axis_past_the_devices_limit_is_unsupported.on(&[Cuda, OpenCl]),
    statistics_and_the_limit_count_arrays,
    work_on_an_array_is_ordered_across_streams,
];

fn has_two_channels(device: &Device) -> bool {
    let made =
        device.create_context().and_then(|ctx| Array::<[u8; 2], Ix1>::try_zeros(&ctx, 1.into()));
    !made.is_err_and(|error| error.kind() == ErrorKind::Unsupported)
}

/// Calls a generic function for one shape of each kind. All have 60 elements.
macro_rules! each_shape {
    ($check:ident($($argument:expr),*)) => {{
        $check($($argument,)* Ix1::from(60))?;
        $check($($argument,)* Ix2::from((5, 12)))?;
        $check($($argument,)* Ix3::from((5, 4, 3)))?;
        $check($($argument,)* Ix1Layered::from((5, 12)))?;
        $check($($argument,)* Ix2Layered::from((5, 3, 4)))
    }};
}

/// Values that are never NaN, whose bits a driver need not keep.
fn values<T: ArrayElement>(len: usize, seed: u64) -> Vec<T> {
    let mut values = noise::<T>(len, seed);
    for byte in bytemuck::cast_slice_mut::<T, u8>(&mut values) {
        *byte = *byte & 0xbf | 0x01;
    }
    values
}

fn round_trip<T: ArrayElement + Debug, D: Dimension>(ctx: &Context, dim: D) -> Outcome {
    let mut array = Array::<T, D>::try_zeros(ctx, dim)?;
    let (what, len) = (format!("{array:?}"), array.len());
    assert_eq!((array.dim(), array.memory_type()), (dim, MemoryType::Array));
    assert_same(&array.to_vec()?, &vec![T::zeroed(); len], format_args!("new {what}"));
    let data = values::<T>(len, 1);
    ctx.stream().upload(&data, &mut array)?;
    let mut back = vec![T::zeroed(); len];
    ctx.stream().download(&array, &mut back)?;
    assert_same(&back, &data, format_args!("uploaded {what}"));
    for value in values::<T>(2, 2) {
        ctx.stream().fill(&mut array, value)?;
        assert_same(&array.to_vec()?, &vec![value; len], format_args!("filled {what}"));
    }
    Ok(())
}

fn every_shape_starts_as_zeros_and_round_trips(ctx: &Context) -> Outcome {
    fn check<D: Dimension>(ctx: &Context, dim: D) -> Outcome {
        round_trip::<f32, D>(ctx, dim)?;
        round_trip::<[u8; 4], D>(ctx, dim)
    }
    each_shape!(check(ctx))?;
    check(ctx, Ix2::from((1, 1)))?;
    check(ctx, Ix3::from((3, 1, 2)))?;
    check(ctx, Ix2Layered::from((3, 2, 1)))
}

macro_rules! each_channel {
    ($ctx:expr, |$channel:ident| $element:ty) => {
        each_channel!($ctx, $channel, $element, u8, u16, u32, i8, i16, i32, f32)
    };
    ($ctx:expr, $channel:ident, $element:ty, $($type:ty),*) => {$({
        type $channel = $type;
        round_trip::<$element, Ix2>($ctx, (7, 3).into())?;
    })*};
}

fn every_element_of_one_or_four_channels_fills_and_round_trips(ctx: &Context) -> Outcome {
    each_channel!(ctx, |Channel| Channel);
    each_channel!(ctx, |Channel| [Channel; 4]);
    Ok(())
}

fn every_element_of_two_channels_fills_and_round_trips(ctx: &Context) -> Outcome {
    each_channel!(ctx, |Channel| [Channel; 2]);
    Ok(())
}

fn an_element_that_the_device_lacks_is_unsupported(ctx: &Context) -> Outcome {
    let made = Array::<[u8; 2], Ix2>::try_zeros(ctx, (4, 4).into());
    assert_refused(made, ErrorKind::Unsupported, &["opencl", "2 u8 channels"]);
    assert_eq!(ctx.stats().live_bytes, 0);
    Ok(())
}

fn a_fill_reaches_every_element_of_long_rows_and_many_planes(ctx: &Context) -> Outcome {
    round_trip::<u32, _>(ctx, Ix1::from(3001))?;
    round_trip::<u32, _>(ctx, Ix3::from((1501, 3, 5)))?;
    round_trip::<u16, _>(ctx, Ix3::from((33, 7, 41)))?;
    round_trip::<[f32; 4], _>(ctx, Ix2Layered::from((9, 70, 3)))?;
    round_trip::<u8, _>(ctx, Ix1Layered::from((99, 101)))
}

fn an_array_copies_to_and_from_every_linear_kind_at_any_offset(ctx: &Context) -> Outcome {
    fn check<D: Dimension>(ctx: &Context, kind: Kind, dim: D) -> Outcome {
        let (stream, data) = (ctx.stream(), noise::<u16>(64, 3));
        let mut array = Array::<u16, D>::try_zeros(ctx, dim)?;
        stream.copy(&kind.holding(stream, &data)?.view(3..63), &mut array)?;
        assert_same(&array.to_vec()?, &data[3..63], format_args!("{kind:?} into {dim:?}"));
        let mut target = kind.zeros::<u16>(stream, 62)?;
        stream.copy(&array, &mut target.view_mut(1..61))?;
        let expected = [&[0], &data[3..63], &[0]].concat();
        assert_same(&target.read()?, &expected, format_args!("{dim:?} into {kind:?}"));
        Ok(())
    }
    Kind::ALL.into_iter().try_for_each(|kind| each_shape!(check(ctx, kind)))
}

fn arrays_of_different_shapes_copy_in_order(ctx: &Context) -> Outcome {
    fn to<S: Dimension, D: Dimension>(ctx: &Context, source: &Array<u32, S>, dim: D) -> Outcome {
        let mut target = Array::<u32, D>::try_zeros(ctx, dim)?;
        ctx.stream().copy(source, &mut target)?;
        assert_same(&target.to_vec()?, &noise(60, 4), format_args!("{source:?} into {dim:?}"));
        Ok(())
    }
    fn from<D: Dimension>(ctx: &Context, dim: D) -> Outcome {
        let source = Array::from_slice(ctx, dim, &noise::<u32>(60, 4))?;
        to(ctx, &source, Ix2::from((4, 15)))?;
        each_shape!(to(ctx, &source))
    }
    each_shape!(from(ctx))
}

fn an_array_copies_between_contexts_and_backends(ctx: &Context) -> Outcome {
    let data = noise::<u32>(60, 5);
    let here = Array::from_slice(ctx, Ix3::from((5, 4, 3)), &data)?;
    for other in [ctx.device().create_context()?, Device::find("cpu")?.create_context()?] {
        for stream in [ctx.stream(), other.stream()] {
            let what = format!("with {}, on {}", other.device(), stream.context().device());
            let mut there = Array::<u32, Ix2>::try_zeros(&other, (6, 10).into())?;
            let mut buffer = DeviceBuffer::<u32>::try_zeros(ctx, 60)?;
            let mut linear = DeviceBuffer::<u32>::try_zeros(&other, 60)?;
            let mut back = Array::<u32, Ix1>::try_zeros(ctx, 60.into())?;
            stream.copy(&here, &mut there)?;
            stream.copy(&there, &mut buffer)?;
            stream.copy(&buffer, &mut linear)?;
            stream.copy(&linear, &mut back)?;
            assert_same(&back.to_vec()?, &data, what);
        }
    }
    Ok(())
}

fn blocks_move_in_and_out_of_an_array(ctx: &Context) -> Outcome {
    fn check<D: Dimension>(ctx: &Context, kind: Kind, dim: D) -> Outcome {
        let (stream, data) = (ctx.stream(), noise::<u32>(60, 6));
        let pairs = [(0, 9), (1, 2), (2, 3), (7, 0), (9, 5)];
        let moved = |from: &[u32]| {
            let mut to = vec![0; 60];
            pairs.iter().for_each(|&(a, b)| to[b * 6..][..6].copy_from_slice(&from[a * 6..][..6]));
            to
        };
        let [mut first, mut second] = [(); 2].map(|()| Array::<u32, D>::zeros(ctx, dim));
        let mut last = kind.zeros::<u32>(stream, 60)?;
        stream.copy_blocks(&kind.holding(stream, &data)?.all(), &mut first, 6, &pairs)?;
        assert_same(&first.to_vec()?, &moved(&data), format_args!("{kind:?} into {dim:?}"));
        stream.copy_blocks(&first, &mut second, 6, &pairs)?;
        assert_same(&second.to_vec()?, &moved(&moved(&data)), format_args!("within {dim:?}"));
        stream.copy_blocks(&first, &mut last.all_mut(), 6, &pairs)?;
        assert_same(&last.read()?, &moved(&moved(&data)), format_args!("{dim:?} into {kind:?}"));
        Ok(())
    }
    [Kind::Device, Kind::PageLocked].into_iter().try_for_each(|kind| each_shape!(check(ctx, kind)))
}

fn regions_move_in_and_out_of_an_array(ctx: &Context) -> Outcome {
    let (stream, data) = (ctx.stream(), noise::<u32>(6, 7));
    let mut array = Array::<u32, Ix2>::try_zeros(ctx, (5, 4).into())?;
    let (tile, inside) = (Region::new([3, 2, 1]), Pitch::rows(5).offset(6));
    let mut expected = vec![0; 20];
    expected[6..9].copy_from_slice(&data[..3]);
    expected[11..14].copy_from_slice(&data[3..]);

    stream.upload_region(&data, &mut array, tile.target(inside))?;
    assert_same(&array.to_vec()?, &expected, "upload_region");
    let mut back = [0; 6];
    stream.download_region(&array, &mut back, tile.source(inside))?;
    assert_same(&back, &data, "download_region");

    let mut buffer = DeviceBuffer::<u32>::try_zeros(ctx, 6)?;
    stream.copy_region(&array, &mut buffer, tile.source(inside))?;
    stream.fill(&mut array, 0)?;
    stream.copy_region(&buffer, &mut array, tile.target(inside))?;
    assert_same(&array.to_vec()?, &expected, "copy_region");

    // Rows that do not follow the array's own.
    stream.download_region(&array, &mut back, tile.source(Pitch::rows(4).offset(8)))?;
    assert_same(&back, &[&expected[8..11], &expected[12..15]].concat(), "a slanted region");

    let data = noise::<u32>(60, 7);
    let volume = Array::from_slice(ctx, Ix3::from((5, 4, 3)), &data)?;
    let mut cube = Array::<u32, Ix2Layered>::try_zeros(ctx, (2, 2, 2).into())?;
    let inside = Pitch::rows(5).planes(20).offset(27);
    stream.copy_region(&volume, &mut cube, Region::new([2; 3]).source(inside))?;
    assert_same(&cube.to_vec()?, &[27, 28, 32, 33, 47, 48, 52, 53].map(|at| data[at]), "a cube");
    Ok(())
}

fn a_file_loads_into_an_array_from_any_offset(ctx: &Context) -> Outcome {
    let (folder, data) = (tempfile::tempdir()?, noise::<[u32; 4]>(150 * 100, 12));
    let path = folder.path().join("picture");
    std::fs::write(&path, [b"odd", bytemuck::cast_slice::<_, u8>(&data)].concat())?;
    for direct in [false, true] {
        let mut array = Array::<[u32; 4], Ix2>::try_zeros(ctx, (150, 100).into())?;
        FileLoader::new(ctx).direct_io(direct).load_into(&path, 3, &mut array)?;
        assert_same(&array.to_vec()?, &data, format_args!("direct: {direct}"));
    }
    Ok(())
}

fn a_staged_transfer_may_end_its_pieces_inside_rows(ctx: &Context) -> Outcome {
    let dim = Ix3::from((251, 67, scaled(40).max(2)));
    let data = noise::<[u32; 4]>(dim.width * dim.height * dim.depth, 8);
    assert_same(&Array::from_slice(ctx, dim, &data)?.to_vec()?, &data, "a large array");
    Ok(())
}

fn an_empty_array_works_but_cannot_be_sampled(ctx: &Context) -> Outcome {
    let mut array = Array::<f32, Ix3>::try_zeros(ctx, (usize::MAX, usize::MAX, 0).into())?;
    ctx.stream().fill(&mut array, 1.0)?;
    ctx.stream().upload(&[], &mut array)?;
    ctx.stream().copy(&array, &mut DeviceBuffer::try_zeros(ctx, 0)?)?;
    assert!(array.is_empty() && array.to_vec()?.is_empty());
    assert_refused(array.texture(Sampling::new()), ErrorKind::InvalidArgument, &["nothing"]);
    Ok(())
}

fn an_impossible_array_is_refused_and_the_context_goes_on(ctx: &Context) -> Outcome {
    let make = |dim: (usize, usize, usize)| Array::<[f32; 4], Ix3>::try_zeros(ctx, dim.into());
    assert_refused(make((1 << 32, 1 << 32, 2)), ErrorKind::SizeOverflow, &[]);
    assert_refused(make((1 << 30, 1 << 30, 2)), ErrorKind::SizeOverflow, &[]);
    assert_refused(make((1 << 16, 1 << 15, 1 << 15)), ErrorKind::OutOfMemory, &[]);
    let short = Array::from_slice(ctx, Ix2::from((4, 2)), &[0_u8; 7]);
    assert_refused(short, ErrorKind::LengthMismatch, &["8", "7"]);
    assert_eq!(make((2, 2, 2))?.to_vec()?, [[0.0; 4]; 8]);
    Ok(())
}

fn an_axis_past_the_devices_limit_is_unsupported(ctx: &Context) -> Outcome {
    let made = Array::<u8, Ix1Layered>::try_zeros(ctx, (1, 1_000_000).into());
    assert_refused(made, ErrorKind::Unsupported, &["layers", "1000000"]);
    Ok(())
}

fn statistics_and_the_limit_count_arrays(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(3 * MIB);
    drop(DeviceBuffer::<u8>::try_zeros(ctx, 2 * MIB)?);
    let make = || Array::<u32, Ix2>::try_zeros(ctx, (1024, 512).into());
    let array = make()?;
    assert_eq!((ctx.stats().live_bytes, ctx.stats().reserved_bytes), (2 * MIB, 2 * MIB));
    assert_refused(make(), ErrorKind::OutOfMemory, &["limit"]);
    drop(array);
    assert_eq!((ctx.stats().live_bytes, ctx.stats().reserved_bytes), (0, 0));
    Ok(())
}

fn work_on_an_array_is_ordered_across_streams(ctx: &Context) -> Outcome {
    let (slow, quick, kernels) = (ctx.create_stream()?, ctx.create_stream()?, Kernels::load(ctx)?);
    let mut array = Array::<u32, Ix2>::try_zeros(ctx, (16, 16).into())?;
    let [mut first, mut second] = [(); 2].map(|()| DeviceBuffer::<u32>::zeros(ctx, 256));
    kernels.delay(&slow)?;
    slow.fill(&mut array, 1)?;
    quick.copy(&array, &mut first)?;
    kernels.delay(&slow)?;
    slow.copy(&array, &mut second)?;
    quick.fill(&mut array, 2)?;
    drop(array);
    assert_same(&first.to_vec()?, &[1; 256], "a read after a slow write");
    assert_same(&second.to_vec()?, &[1; 256], "a slow read before a write");
    Ok(())
}
