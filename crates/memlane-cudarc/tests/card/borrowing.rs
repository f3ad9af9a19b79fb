//! cudarc's slices in memlane's hands.

use std::panic::{self, AssertUnwindSafe};

use anyhow::Result;
use cudarc::driver::CudaContext;
use memlane::prelude::*;
use memlane_cudarc::borrow;

use crate::{Card, CardTest, Tests, assert_refused, tests};

pub(crate) const TESTS: Tests<CardTest> = tests![
    blocks_move_between_slices_and_memlanes_memory,
    a_region_is_copied_and_a_view_is_saved,
    borrowed_slices_obey_cudarcs_events_on_any_memlane_stream,
    work_before_a_panic_is_ordered_and_a_kept_stream_stays_alive,
    a_slice_of_another_context_is_refused,
];

fn blocks_move_between_slices_and_memlanes_memory(card: &Card) -> Result<()> {
    const BLOCKS: usize = 64;
    let table: Vec<_> = (0..BLOCKS).map(|block| (block, BLOCKS - 1 - block)).collect();
    let data: Vec<u32> = (0..4 * BLOCKS as u32).collect();
    let reversed: Vec<u32> = data.chunks(4).rev().flatten().copied().collect();
    for (name, stream) in card.streams()? {
        let cache = stream.clone_htod(&data)?;
        let mut layers = vec![stream.alloc_zeros::<u32>(data.len())?; 3];
        let mut host = PageLockedMemory::<u32>::zeros(&card.ours, data.len());
        let slices = (&cache, layers.iter_mut().collect::<Vec<_>>());
        borrow(&stream, slices, |ours, (cache, mut layers)| {
            ours.copy_blocks(&cache, &mut host, 4, &table)?;
            ours.copy_blocks_batch(layers.iter_mut().map(|layer| (&host, layer)), 4, &table)
        })??;
        assert_eq!(host[..], reversed, "on {name}");
        for layer in &layers {
            assert_eq!(stream.clone_dtoh(layer)?, data, "on {name}");
        }
    }
    Ok(())
}

fn a_region_is_copied_and_a_view_is_saved(card: &Card) -> Result<()> {
    let (stream, folder) = (card.theirs.new_stream()?, tempfile::tempdir()?);
    let path = folder.path().join("column.bin");
    let matrix = stream.clone_htod(&[1_u8, 2, 3, 4, 5, 6])?;
    let mut column = stream.clone_htod(&[9_u8; 4])?;
    borrow(&stream, (&matrix.slice(1..), &mut column.slice_mut(1..3)), |ours, (from, mut to)| {
        ours.copy_region(&from, &mut to, Region::new([1, 2, 1]).source(Pitch::rows(3)))
    })??;
    borrow(&stream, &column, |ours, column| ours.save(&column, &path))??;
    assert_eq!(std::fs::read(&path)?, [9, 2, 5, 9]);
    Ok(())
}

fn borrowed_slices_obey_cudarcs_events_on_any_memlane_stream(card: &Card) -> Result<()> {
    let slow = card.theirs.new_stream()?;
    for (name, stream) in card.streams()? {
        let mut source = slow.clone_htod(&[5_u32; 100])?;
        let mut target = slow.alloc_zeros::<u32>(100)?;
        card.late_add(&slow, &source.as_view(), &mut target.as_view_mut())?;
        // Each must wait for the kernel, and the next kernel for them.
        borrow(&stream, (&target, &mut source), |_, (target, mut source)| {
            card.ours.stream().copy(&target, &mut source)?;
            card.ours.stream().fill(&mut source.view_mut(..1), 1)
        })??;
        card.late_add(&slow, &source.as_view(), &mut target.as_view_mut())?;
        assert_eq!(slow.clone_dtoh(&target)?[..3], [6, 10, 10], "on {name}");
    }
    Ok(())
}

fn work_before_a_panic_is_ordered_and_a_kept_stream_stays_alive(card: &Card) -> Result<()> {
    let (stream, slow) = (card.theirs.new_stream()?, card.theirs.new_stream()?);
    let mut slice = stream.alloc_zeros::<u32>(4)?;
    let mut kept = None;
    card.delay(&slow)?;
    let late = memlane_cudarc::borrow_stream(&memlane_cudarc::context(&card.theirs)?, &slow)?;
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        borrow(&stream, &mut slice, |ours, mut view| {
            kept = Some(ours.clone());
            late.fill(&mut view, 7).unwrap();
            panic::resume_unwind(Box::new(()));
        })
    }));
    assert!(outcome.is_err());
    assert_eq!(stream.clone_dtoh(&slice)?, [7; 4]);
    drop((slice, stream));
    assert_eq!(DeviceBuffer::from_slice(&kept.unwrap(), &[1_u8])?.to_vec()?, [1]);
    Ok(())
}

fn a_slice_of_another_context_is_refused(card: &Card) -> Result<()> {
    let slice = CudaContext::new_non_primary(0, 0)?.new_stream()?.alloc_zeros::<u8>(1)?;
    let borrowed = borrow(&card.theirs.default_stream(), &slice, |_, _| ());
    assert_refused(borrowed, ErrorKind::InvalidArgument, "different contexts");
    Ok(())
}
