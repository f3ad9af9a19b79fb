//! Which elements a slice holds, and which slices there are none of.

use memlane::checkpoint::{Checkpoint, Dtype, bf16};
use proptest::collection::vec;

use super::fixture::{checkpoint_of, gguf_of, part_of};
use crate::harness::*;

tests![
    any_slice_holds_its_elements_in_row_major_order,
    the_ranks_shards_are_the_tensor_and_each_moves_only_its_own_bytes,
    columns_load_however_long_and_far_apart_their_runs_are,
    slices_come_back_in_the_order_given_from_any_files,
    a_loaded_slice_has_its_own_shape_and_the_whole_tensors_info,
    a_slice_that_does_not_exist_is_refused_with_the_reason.on(&[Cpu]),
    packed_elements_are_sliced_only_between_bytes,
    quantized_tensors_are_sliced_only_between_blocks,
];

fn any_slice_holds_its_elements_in_row_major_order(ctx: &Context) -> Outcome {
    let types = [("U8", 1), ("BF16", 2), ("I32", 4), ("F64", 8)];
    let case = (vec(1..9_usize, 0..5), 0..types.len(), 0..u64::MAX, proptest::bool::ANY);
    for_all(40, case, |(shape, dtype, seed, direct)| {
        let ((dtype, size), mut random) = (types[dtype], Random(seed));
        let data = noise::<u8>(shape.iter().product::<usize>() * size, seed);
        let (_folder, checkpoint) = checkpoint_of(&[("w", dtype, &shape, &data)])?;
        let (mut slices, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..10 {
            let mut slice = checkpoint.slice("w")?;
            let mut ranges: Vec<_> = shape.iter().map(|&extent| 0..extent).collect();
            // A dimension may be narrowed again, or not at all.
            for _ in 0..random.below(shape.len() + 1) {
                let dim = random.below(shape.len());
                let range = random.range(ranges[dim].len());
                ranges[dim] = ranges[dim].start + range.start..ranges[dim].start + range.end;
                slice = slice.narrow(dim, range)?;
            }
            assert!(slice.shape().iter().copied().eq(ranges.iter().map(|range| range.len())));
            ranges.push(0..size);
            expected.push(part_of(&data, &[&shape[..], &[size]].concat(), &ranges));
            slices.push(slice);
        }
        let tensors = FileLoader::new(ctx).direct_io(direct).load_slices(&slices)?;
        for ((tensor, slice), expected) in tensors.iter().zip(&slices).zip(&expected) {
            assert_eq!(slice.bytes(), expected.len() as u64);
            assert_same(&tensor.as_bytes().to_vec()?, expected, format_args!("{slice:?}"));
        }
        Ok(())
    });
    Ok(())
}

fn the_ranks_shards_are_the_tensor_and_each_moves_only_its_own_bytes(ctx: &Context) -> Outcome {
    let shape = [4 * scaled(256), 1500];
    let data = noise::<u32>(shape[0] * shape[1], 1);
    let (_folder, checkpoint) =
        checkpoint_of(&[("w", "U32", &shape, bytemuck::cast_slice(&data))])?;
    for (dim, rank) in (0..2).flat_map(|dim| (0..4).map(move |rank| (dim, rank))) {
        let slice = checkpoint.slice("w")?.shard(dim, rank, 4)?;
        let uploaded = || ctx.stats().bytes_moved(MemoryCopyKind::HostToDevice);
        let (before, mut reports) = (uploaded(), Vec::new());
        let tensors = FileLoader::new(ctx)
            .on_progress(|done, total| reports.push((done, total)))
            .load_slices(&[slice])?;
        let bytes = data.len() as u64;
        assert_eq!((uploaded() - before, ctx.stats().peak_bytes as u64), (bytes, bytes));
        assert!(reports.is_sorted() && reports.ends_with(&[(bytes, Some(bytes))]), "{reports:?}");

        let mut ranges = shape.map(|extent| 0..extent);
        ranges[dim] = rank * shape[dim] / 4..(rank + 1) * shape[dim] / 4;
        let what = format!("dimension {dim}, rank {rank}");
        assert_same(&tensors[0].view()?.to_vec()?, &part_of(&data, &shape, &ranges), what);
    }
    Ok(())
}

fn columns_load_however_long_and_far_apart_their_runs_are(ctx: &Context) -> Outcome {
    let data = noise::<u8>(scaled(9 * MIB).max(MIB), 2);
    for rows in [3, 40, 1000, 20_000] {
        let shape = [rows, data.len() / rows];
        let data = &data[..rows * shape[1]];
        let (_folder, checkpoint) = checkpoint_of(&[("w", "U8", &shape, data)])?;
        let width = shape[1];
        for columns in [width - 1..width, 1..width / 3, 1..width] {
            let slice = checkpoint.slice("w")?.narrow(1, columns.clone())?;
            let expected = part_of(data, &shape, &[0..rows, columns]);
            for direct in [false, true] {
                let mut loader = FileLoader::new(ctx).direct_io(direct);
                let tensors = loader.load_slices(std::slice::from_ref(&slice))?;
                let what = format!("{slice:?}, direct: {direct}");
                assert_same(&tensors[0].as_bytes().to_vec()?, &expected, what);
            }
        }
    }
    Ok(())
}

fn slices_come_back_in_the_order_given_from_any_files(ctx: &Context) -> Outcome {
    let (_one, first) = checkpoint_of(&[("a", "U8", &[2], b"aA"), ("b", "U8", &[1], b"b")])?;
    let (_two, second) = checkpoint_of(&[("a", "U8", &[1], b"x")])?;
    let slices = [first.slice("b")?, second.slice("a")?, first.slice("a")?, first.slice("b")?];
    drop((first, second));
    let tensors = FileLoader::new(ctx).load_slices(&slices)?;
    let loaded = tensors.iter().map(|tensor| tensor.as_bytes().to_vec());
    assert_eq!(loaded.collect::<Result<Vec<_>, _>>()?, [&b"b"[..], b"x", b"aA", b"b"]);
    assert!(FileLoader::new(ctx).load_slices(&[])?.is_empty());
    Ok(())
}

fn a_loaded_slice_has_its_own_shape_and_the_whole_tensors_info(ctx: &Context) -> Outcome {
    let values = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(bf16::from_f32);
    let (_folder, checkpoint) =
        checkpoint_of(&[("w", "BF16", &[2, 3], bytemuck::cast_slice(&values))])?;
    let slice = checkpoint.slice("w")?.convert(Dtype::F32)?.narrow(1, 1..3)?;
    let tensor = FileLoader::new(ctx).load_slices(&[slice])?.remove(0);
    assert_eq!((tensor.name(), tensor.dtype(), tensor.shape()), ("w", Dtype::F32, &[2, 2][..]));
    assert_eq!((tensor.info().dtype(), tensor.info().shape()), (Dtype::Bf16, &[2, 3][..]));
    assert_refused(tensor.view::<bf16>(), ErrorKind::InvalidArgument, &["holds F32"]);
    assert_eq!(tensor.into_buffer::<f32>()?.to_vec()?, [2.0, 3.0, 5.0, 6.0]);
    Ok(())
}

#[expect(clippy::reversed_empty_ranges, reason = "that is the mistake under test")]
fn a_slice_that_does_not_exist_is_refused_with_the_reason(_: &Context) -> Outcome {
    let (_folder, checkpoint) = checkpoint_of(&[
        ("w", "I8", &[4, 6], &[0; 24]),
        ("scalar", "F32", &[], &[0; 4]),
        ("empty", "F32", &[0, 1 << 40, 1 << 40], &[]),
    ])?;
    let (w, scalar) = (checkpoint.slice("w")?, checkpoint.slice("scalar")?);
    for (outcome, words) in [
        (checkpoint.slice("typo"), &["typo"][..]),
        (w.narrow(2, 0..1), &["\"w\"", "[4, 6]", "no dimension 2"]),
        (scalar.shard(0, 0, 1), &["scalar", "no dimension 0"]),
        (w.narrow(0, 2..5), &["2..5"]),
        (w.narrow(0, 3..2), &["3..2"]),
        (w.narrow(1, 0..usize::MAX), &["dimension 1"]),
        (w.narrow(1, 2..4)?.narrow(1, 0..3), &["[4, 2]", "0..3"]),
        (w.shard(1, 0, 4), &["6 elements", "4 ranks"]),
        (w.shard(0, 2, 2), &["no rank 2"]),
        (w.shard(0, 0, 0), &["no rank 0"]),
        (w.convert(Dtype::F32), &["I8", "F32"]),
        (scalar.convert(Dtype::F64), &["F32", "F64"]),
    ] {
        assert_refused(outcome, ErrorKind::InvalidArgument, words);
    }
    assert_eq!(w.convert(Dtype::I8)?.bytes(), 24);
    assert_eq!(checkpoint.slice("empty")?.shard(1, 1, 2)?.shard(0, 2, 3)?.bytes(), 0);
    Ok(())
}

fn packed_elements_are_sliced_only_between_bytes(ctx: &Context) -> Outcome {
    let (_folder, checkpoint) =
        checkpoint_of(&[("even", "F4", &[2, 4], b"abcd"), ("odd", "F4", &[4, 3], b"uvwxyz")])?;
    let (even, odd) = (checkpoint.slice("even")?, checkpoint.slice("odd")?);
    for outcome in
        [even.narrow(1, 1..3), even.narrow(1, 0..3), odd.narrow(0, 1..3), odd.narrow(1, 0..2)]
    {
        assert_refused(outcome, ErrorKind::InvalidArgument, &["cut a block", "F4"]);
    }
    let tensors = FileLoader::new(ctx).load_slices(&[even.shard(1, 1, 2)?, odd.shard(0, 1, 2)?])?;
    assert_eq!(tensors[0].as_bytes().to_vec()?, b"bd");
    assert_eq!(tensors[1].as_bytes().to_vec()?, b"xyz");
    Ok(())
}

fn quantized_tensors_are_sliced_only_between_blocks(ctx: &Context) -> Outcome {
    // ggml's number for each type, and the elements and bytes in its block.
    for (dtype, number, len, bytes) in
        [(Dtype::Q8_0, 8, 32, 34), (Dtype::Q4_K, 12, 256, 144), (Dtype::MXFP4, 39, 32, 17)]
    {
        let (folder, data) = (tempfile::tempdir()?, noise::<u8>(2 * 5 * 6 * bytes, 3));
        std::fs::write(folder.path().join("model.gguf"), gguf_of(number, &[2, 5, 6 * len], &data))?;
        let whole = Checkpoint::open(&folder)?.slice("w")?;
        for outcome in [whole.shard(2, 0, 4), whole.narrow(2, 1..len + 1), whole.narrow(2, 0..1)] {
            assert_refused(outcome, ErrorKind::InvalidArgument, &["cut a block", dtype.name()]);
        }
        assert_refused(whole.convert(Dtype::F16), ErrorKind::InvalidArgument, &[dtype.name()]);

        let slice = whole.narrow(1, 1..4)?.shard(2, 1, 3)?;
        let tensor = FileLoader::new(ctx).load_slices(&[slice])?.remove(0);
        assert_eq!((tensor.dtype(), tensor.shape()), (dtype, &[2, 3, 2 * len][..]));
        let expected = part_of(&data, &[2, 5, 6, bytes], &[0..2, 1..4, 2..4, 0..bytes]);
        assert_same(&tensor.as_bytes().to_vec()?, &expected, dtype);
    }
    Ok(())
}
