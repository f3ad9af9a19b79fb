//! Strided copies, compared with plain slice code.

use std::fmt::Debug;

use bytemuck::Pod;
use proptest::prelude::{Strategy, prop_oneof};

use crate::harness::*;

tests![
    any_region_moves_what_slice_code_would,
    regions_larger_than_a_slot_are_cut_anywhere,
    more_rows_and_planes_than_a_grid_has,
    a_region_moves_within_one_buffer,
    a_bad_region_is_refused_and_changes_nothing,
    a_pitched_buffer_has_aligned_rows_of_zeros,
    a_region_copy_is_ordered_like_any_other,
];

/// Where a box lies in one side: what comes before it, after each row, and after each plane.
#[derive(Clone, Copy, Debug)]
struct Gaps {
    start: usize,
    row: usize,
    plane: usize,
}

const DENSE: Gaps = Gaps { start: 0, row: 0, plane: 0 };

impl Gaps {
    fn index(self, [width, rows, _]: [usize; 3], row: usize, plane: usize) -> usize {
        self.start + plane * (rows * (width + self.row) + self.plane) + row * (width + self.row)
    }

    /// The least that holds the box: it ends with the last row's last element.
    fn len(self, extent: [usize; 3]) -> usize {
        self.index(extent, extent[1].saturating_sub(1), extent[2].saturating_sub(1)) + extent[0]
    }

    fn pitch(self, extent: [usize; 3]) -> Pitch {
        let pitch = Pitch::rows(extent[0] + self.row).offset(self.start);
        if self.plane == 0 { pitch } else { pitch.planes(self.index(extent, 0, 1) - self.start) }
    }
}

/// Moves one region by each of the three calls.
fn check<T: Pod + Debug>(
    ctx: &Context,
    kinds: (Kind, Kind),
    extent: [usize; 3],
    [from, to]: [Gaps; 2],
) -> Outcome {
    let (data, before) = (noise::<T>(from.len(extent), 1), noise::<T>(to.len(extent), 2));
    let mut expected = before.clone();
    for (plane, row) in (0..extent[2]).flat_map(|plane| (0..extent[1]).map(move |row| (plane, row)))
    {
        expected[to.index(extent, row, plane)..][..extent[0]]
            .copy_from_slice(&data[from.index(extent, row, plane)..][..extent[0]]);
    }
    let region = Region::new(extent).source(from.pitch(extent)).target(to.pitch(extent));
    let what = |call| format!("{call} of {region:?} of {} bytes, {kinds:?}", size_of::<T>());
    let (stream, source) = (ctx.stream(), kinds.0.holding(ctx.stream(), &data)?);

    let mut target = kinds.1.holding(stream, &before)?;
    stream.copy_region(&source.all(), &mut target.all_mut(), region)?;
    assert_same(&target.read()?, &expected, what("a copy"));

    stream.upload(&before, &mut target.all_mut())?;
    stream.upload_region(&data, &mut target.all_mut(), region)?;
    assert_same(&target.read()?, &expected, what("an upload"));

    let mut slice = before;
    stream.download_region(&source.all(), &mut slice, region)?;
    assert_same(&slice, &expected, what("a download"));
    Ok(())
}

fn any_region_moves_what_slice_code_would(ctx: &Context) -> Outcome {
    let gap = || prop_oneof![0..1_usize, 0..9_usize, 0..300_usize];
    let gaps = || (gap(), gap(), gap()).prop_map(|(start, row, plane)| Gaps { start, row, plane });
    let extent = (prop_oneof![0..9_usize, 0..600_usize], 0..12_usize, 0..6_usize);
    let case = ((any_kind(), any_kind()), extent, [gaps(), gaps()], 0..3);
    for_all(300, case, |(kinds, extent, gaps, element)| match element {
        0 => check::<u8>(ctx, kinds, extent.into(), gaps),
        1 => check::<[u8; 3]>(ctx, kinds, extent.into(), gaps),
        _ => check::<u128>(ctx, kinds, extent.into(), gaps),
    });
    Ok(())
}

fn regions_larger_than_a_slot_are_cut_anywhere(ctx: &Context) -> Outcome {
    let ragged = Gaps { start: 5, row: 3, plane: 7 };
    for extent in [[scaled(300_001), 2, 2], [1001, scaled(700), 2], [333, 7, scaled(500)]] {
        for gaps in [[ragged, DENSE], [DENSE, ragged], [ragged, Gaps { plane: 0, ..ragged }]] {
            check::<u8>(ctx, (Kind::Device, Kind::Device), extent, gaps)?;
        }
    }
    Ok(())
}

fn more_rows_and_planes_than_a_grid_has(ctx: &Context) -> Outcome {
    for extent in [[1, scaled(70_000), 1], [2, 1, scaled(70_000)]] {
        check::<u16>(
            ctx,
            (Kind::PageLocked, Kind::Device),
            extent,
            [Gaps { row: 1, ..DENSE }, DENSE],
        )?;
        check::<u16>(ctx, (Kind::Device, Kind::Device), extent, [DENSE, Gaps { row: 3, ..DENSE }])?;
    }
    Ok(())
}

fn a_region_moves_within_one_buffer(ctx: &Context) -> Outcome {
    for kind in Kind::ALL {
        let mut memory = kind.holding(ctx.stream(), b"ab.cd.ef------------")?;
        let (left, mut right) = memory.split_at_mut(8);
        let region = Region::new([2, 3, 1]).source(Pitch::rows(3)).target(Pitch::rows(4).offset(1));
        ctx.stream().copy_region(&left, &mut right, region)?;
        assert_eq!(memory.read()?, b"ab.cd.ef-ab--cd--ef-", "{kind:?}");
    }
    Ok(())
}

fn a_bad_region_is_refused_and_changes_nothing(ctx: &Context) -> Outcome {
    let (stream, source) = (ctx.stream(), DeviceBuffer::from_slice(ctx, &[1_u32; 24])?);
    let (mut target, mut slice) = (DeviceBuffer::from_slice(ctx, &[2_u32; 24])?, [2; 24]);
    let fits = Region::new([4, 3, 2]);
    for (region, side) in [
        (Region::new([5, 5, 1]), "source"),
        (fits.source(Pitch::rows(4).offset(1)), "source"),
        (fits.target(Pitch::rows(5)), "target"),
        (fits.target(Pitch::rows(3)), "target"),
        (fits.target(Pitch::rows(4).planes(11)), "target"),
        (fits.source(Pitch::rows(1 << 62)), "source"),
        (fits.target(Pitch::rows(4).offset(usize::MAX)), "target"),
        (Region::new([usize::MAX; 3]), "source"),
    ] {
        let refused = |outcome| assert_refused(outcome, ErrorKind::InvalidArgument, &[side]);
        refused(stream.copy_region(&source, &mut target, region));
        refused(stream.upload_region(&[1; 24], &mut target, region));
        refused(stream.download_region(&source, &mut slice, region));
    }
    assert_eq!((target.to_vec()?, slice), (vec![2; 24], [2; 24]));
    Ok(())
}

fn a_pitched_buffer_has_aligned_rows_of_zeros(ctx: &Context) -> Outcome {
    let (buffer, pitch) = DeviceBuffer::<[u8; 3]>::pitched(ctx, [100, 5, 2])?;
    assert!(pitch.row_len() >= 100 && (3 * pitch.row_len()).is_multiple_of(256), "{pitch:?}");
    assert_eq!(pitch.plane_len(), Some(5 * pitch.row_len()));
    assert_same(&buffer.to_vec()?, &vec![[0; 3]; 10 * pitch.row_len()], "the buffer");
    assert!(DeviceBuffer::<u8>::pitched(ctx, [0, 5, 2])?.0.is_empty());
    for extent in [[usize::MAX, 1, 1], [1 << 32, 1 << 32, 1], [1, 1 << 30, 1 << 27]] {
        assert_refused(DeviceBuffer::<u64>::pitched(ctx, extent), ErrorKind::SizeOverflow, &[]);
    }
    Ok(())
}

fn a_region_copy_is_ordered_like_any_other(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let (mut source, mut target) = (DeviceBuffer::zeros(ctx, 100), DeviceBuffer::zeros(ctx, 10));
    // Only the column's last element is written before, and only its first after.
    kernels.delay(ctx.stream())?;
    ctx.stream().fill(&mut source.view_mut(99..), 1_u32)?;
    kernels.delay(&slow)?;
    slow.copy_region(
        &source,
        &mut target,
        Region::new([1, 10, 1]).source(Pitch::rows(10).offset(9)),
    )?;
    ctx.stream().fill(&mut source.view_mut(9..10), 2)?;
    assert_eq!(target.to_vec()?, [0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
    Ok(())
}
