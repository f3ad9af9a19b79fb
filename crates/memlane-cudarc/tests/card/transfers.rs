//! Transfers of memory that cudarc owns.

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaSlice, sys};
use memlane::prelude::*;
use memlane_cudarc::{FileLoader, download, from_file, from_slice, load_into, to_vec, upload};

use crate::{Card, CardTest, Tests, assert_refused, tests};

pub(crate) const TESTS: Tests<CardTest> = tests![
    cudarc_and_memlane_see_the_same_data_on_every_kind_of_stream,
    a_view_changes_nothing_around_it,
    transfers_obey_cudarcs_events,
    a_short_upload_does_not_wait_for_a_busy_stream,
    pinned_memory_is_done_with_when_a_call_returns,
    a_short_download_into_a_partly_registered_slice_works,
    a_loader_reports_progress_with_direct_io_or_without,
    unequal_lengths_are_refused_and_change_nothing,
    files_of_any_size_load,
    a_context_that_is_not_primary_is_refused,
];

fn cudarc_and_memlane_see_the_same_data_on_every_kind_of_stream(card: &Card) -> Result<()> {
    for (name, stream) in card.streams()? {
        for len in [0, 1, 1000, (64 << 10) + 1, (224 << 10) + 1, (2 << 20) + 3] {
            let data: Vec<u32> = (0..len).map(|at| at ^ len).collect();
            let slice = from_slice(&stream, &data)?;
            assert!(to_vec(&stream, &slice)? == data, "{len} elements on {name}");
            let mut back = vec![7; data.len()];
            download(&stream, &slice, &mut back)?;
            assert!(back == data, "{len} elements on {name}");
            assert!(len == 0 || stream.clone_dtoh(&slice)? == data, "{len} elements on {name}");
        }
    }
    Ok(())
}

fn a_view_changes_nothing_around_it(card: &Card) -> Result<()> {
    let stream = card.theirs.default_stream();
    let mut slice = stream.clone_htod(&[1_u8; 5])?;
    upload(&stream, &[2, 3], &mut slice.slice_mut(1..3))?;
    assert_eq!(stream.clone_dtoh(&slice)?, [1, 2, 3, 1, 1]);
    assert_eq!(to_vec(&stream, &slice.slice(2..4))?, [3, 1]);
    Ok(())
}

fn transfers_obey_cudarcs_events(card: &Card) -> Result<()> {
    let slow = card.theirs.new_stream()?;
    let streams = card.streams()?;
    for ((name, stream), len) in
        streams.iter().flat_map(|it| [(it, 10), (it, 400_000), (it, 1 << 20)])
    {
        let mut source = from_slice(stream, &vec![5_u32; len])?;
        let mut target = slow.alloc_zeros::<u32>(len)?;
        card.late_add(&slow, &source.as_view(), &mut target.as_view_mut())?;
        // It must wait for the kernel's read, and the next kernel for it.
        upload(stream, &vec![6; len], &mut source)?;
        card.late_add(&slow, &source.as_view(), &mut target.as_view_mut())?;
        assert!(to_vec(stream, &target)? == vec![11; len], "to_vec on {name}");

        card.late_add(&slow, &source.as_view(), &mut target.as_view_mut())?;
        let mut back = vec![0; len];
        download(stream, &target, &mut back)?;
        assert!(back == vec![17; len], "download on {name}");
    }
    Ok(())
}

fn a_short_upload_does_not_wait_for_a_busy_stream(card: &Card) -> Result<()> {
    let stream = card.theirs.new_stream()?;
    for len in [4, 64 << 10, 1 << 20, 2 << 20] {
        let (data, mut slice) = (vec![3_u8; len], stream.alloc_zeros(len)?);
        // Whether the call returned while the stream was still busy.
        let mut returns_early = |call: &dyn Fn(&mut CudaSlice<u8>) -> Result<()>| {
            (0..3).try_for_each(|_| card.delay(&stream))?;
            let delayed = stream.record_event(None)?;
            call(&mut slice)?;
            let early = !delayed.is_complete();
            stream.synchronize()?;
            anyhow::Ok(early)
        };
        let theirs = returns_early(&|slice| Ok(stream.memcpy_htod(&data, slice)?))?;
        let ours = returns_early(&|slice| Ok(upload(&stream, &data, slice)?))?;
        assert!(ours || !theirs, "only our upload of {len} bytes waited");
    }
    Ok(())
}

fn pinned_memory_is_done_with_when_a_call_returns(card: &Card) -> Result<()> {
    let stream = card.theirs.new_stream()?;
    for len in [1, 20_000, 200_000, 1 << 20] {
        let mut pinned = PageLockedMemory::from_slice(&card.ours, &vec![1_u32; len])?;
        let mut slice = stream.alloc_zeros::<u32>(len)?;
        card.delay(&stream)?;
        upload(&stream, &pinned[..], &mut slice)?;
        pinned[len - 1] = 2;
        card.delay(&stream)?;
        download(&stream, &slice, &mut pinned[..])?;
        assert_eq!(pinned[len - 1], 1, "{len} elements");
    }
    Ok(())
}

/// The driver refuses such a slice. It would also copy the old pages of a registration that was leaked.
fn a_short_download_into_a_partly_registered_slice_works(card: &Card) -> Result<()> {
    let (stream, data) = (card.theirs.new_stream()?, vec![5_u8; 64 << 10]);
    let (slice, mut back) = (from_slice(&stream, &data)?, vec![0_u8; data.len()]);
    // SAFETY: the registration ends before the `Vec` does.
    unsafe {
        sys::cuMemHostRegister_v2(back.as_mut_ptr().cast(), data.len() / 2, 0).result()?;
        let downloaded = download(&stream, &slice, &mut back);
        sys::cuMemHostUnregister(back.as_mut_ptr().cast()).result()?;
        downloaded?;
    }
    assert!(back == data);
    Ok(())
}

fn a_loader_reports_progress_with_direct_io_or_without(card: &Card) -> Result<()> {
    let (stream, folder) = (card.theirs.new_stream()?, tempfile::tempdir()?);
    let path = folder.path().join("weights.bin");
    for (len, direct) in [(100, false), ((3 << 20) + 1, false), ((3 << 20) + 1, true)] {
        let bytes: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        std::fs::write(&path, &bytes)?;
        let mut last = None;
        let slice = FileLoader::new(&stream)
            .direct_io(direct)
            .on_progress(|done, total| last = Some((done, total)))
            .load(&path)?;
        assert_eq!(last, Some((len, Some(len))));
        assert!(stream.clone_dtoh(&slice)? == bytes, "{len} bytes, direct {direct}");
    }
    Ok(())
}

fn unequal_lengths_are_refused_and_change_nothing(card: &Card) -> Result<()> {
    let stream = card.theirs.default_stream();
    let mut slice = from_slice(&stream, &[1_u16; 4])?;
    assert_refused(upload(&stream, &[2; 8], &mut slice), ErrorKind::LengthMismatch, "8");
    assert_refused(download(&stream, &slice, &mut [0; 3]), ErrorKind::LengthMismatch, "3");
    assert_eq!(to_vec(&stream, &slice)?, [1; 4]);
    Ok(())
}

fn files_of_any_size_load(card: &Card) -> Result<()> {
    let (stream, folder) = (card.theirs.new_stream()?, tempfile::tempdir()?);
    let path = folder.path().join("some weights.bin");
    assert_refused(from_file(&stream, &path), ErrorKind::Io, "some weights.bin");
    assert_refused(from_file(&stream, folder.path()), ErrorKind::Io, "cannot read");
    for len in [0, 100, (3 << 20) + 1] {
        let bytes: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        std::fs::write(&path, &bytes)?;
        assert!(to_vec(&stream, &from_file(&stream, &path)?)? == bytes, "{len} bytes");
    }
    let mut slice = stream.alloc_zeros::<u8>(3)?;
    load_into(&stream, &path, 250, &mut slice)?;
    assert_eq!(stream.clone_dtoh(&slice)?, [250, 0, 1]);
    Ok(())
}

fn a_context_that_is_not_primary_is_refused(card: &Card) -> Result<()> {
    let stream = CudaContext::new_non_primary(0, 0)?.new_stream()?;
    let mut slice = stream.alloc_zeros::<u8>(1)?;
    assert_refused(upload(&stream, &[1], &mut slice), ErrorKind::Unsupported, "primary");
    let primary = card.theirs.default_stream();
    assert_refused(to_vec(&primary, &slice), ErrorKind::InvalidArgument, "different contexts");
    let borrowed = memlane_cudarc::borrow_stream(&card.ours, &stream);
    assert_refused(borrowed, ErrorKind::InvalidArgument, "context");
    Ok(())
}
