//! memlane's memory in cudarc's hands.

use std::panic::{self, AssertUnwindSafe};

use anyhow::{Context as _, Result};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use memlane::offload::Group;
use memlane::prelude::*;
use memlane_cudarc::{borrow_stream, lend, lend_unordered};

use crate::{Card, CardTest, Tests, assert_refused, tests};

pub(crate) const TESTS: Tests<CardTest> = tests![
    a_cudarc_launch_is_ordered_like_our_own,
    work_on_another_cudarc_stream_is_ordered_too,
    work_before_a_panic_is_waited_for_and_nothing_is_freed,
    any_number_of_views_and_kinds_can_be_lent,
    a_capture_survives_and_its_replays_are_ordered,
    a_captured_graph_replays_after_a_wake,
    memory_of_another_device_is_refused,
    a_borrowed_stream_outlives_its_lender,
];

fn a_cudarc_launch_is_ordered_like_our_own(card: &Card) -> Result<()> {
    for (name, stream) in card.streams()? {
        let mut source = DeviceBuffer::from_slice(&card.ours, &[5_u32; 1000])?;
        let mut target = DeviceBuffer::from_slice(&card.ours, &[1_u32; 1000])?;
        lend(&stream, (&source, &mut target), |(source, mut target)| {
            card.late_add(&stream, &source, &mut target)
        })??;
        card.ours.stream().fill(&mut source, 100)?;
        assert_eq!(target.to_vec()?, [6; 1000], "on {name}");
    }
    Ok(())
}

fn work_on_another_cudarc_stream_is_ordered_too(card: &Card) -> Result<()> {
    let [first, second, other] = [(); 3].map(|()| card.theirs.new_stream().unwrap());
    let source = DeviceBuffer::from_slice(&card.ours, &[5_u32; 100])?;
    let [mut middle, mut target] = [(); 2].map(|()| DeviceBuffer::<u32>::zeros(&card.ours, 100));
    lend(&first, (&source, &mut middle), |(source, mut middle)| {
        card.late_add(&first, &source, &mut middle)
    })??;
    lend(&second, (&middle, &mut target), |(middle, mut target)| {
        other.memcpy_dtod(&middle, &mut target)?;
        card.late_add(&other, &middle, &mut target)
    })??;
    assert_eq!(target.to_vec()?, [10; 100]);
    Ok(())
}

fn work_before_a_panic_is_waited_for_and_nothing_is_freed(card: &Card) -> Result<()> {
    let stream = card.theirs.new_stream()?;
    let source = DeviceBuffer::from_slice(&card.ours, &[5_u32; 100])?;
    let mut target = DeviceBuffer::<u32>::zeros(&card.ours, 100);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        lend(&stream, (&source, &mut target), |(source, mut target)| {
            card.late_add(&stream, &source, &mut target).unwrap();
            panic::resume_unwind(Box::new(()));
        })
    }));
    assert!(outcome.is_err());
    assert_eq!((target.to_vec()?, source.to_vec()?), (vec![5; 100], vec![5; 100]));
    Ok(card.theirs.check_err()?)
}

fn any_number_of_views_and_kinds_can_be_lent(card: &Card) -> Result<()> {
    let stream = card.theirs.new_stream()?;
    let pinned = PageLockedMemory::from_slice(&card.ours, &[1_u32, 2])?;
    let empty = DeviceBuffer::<f32>::zeros(&card.ours, 0);
    let mut managed = DeviceMemory::<u32>::zeros(&card.ours, 5);
    let mut parts = managed.chunk_views_mut(2);
    let parts: Vec<_> = parts.iter_mut().collect();
    lend(&stream, (&pinned, &empty, parts), |(pinned, empty, mut parts)| {
        assert!(empty.is_empty());
        parts.iter_mut().try_for_each(|part| card.late_add(&stream, &pinned, part))
    })??;
    assert_eq!(managed.as_slice(), [1, 2, 1, 2, 1]);
    Ok(())
}

fn a_capture_survives_and_its_replays_are_ordered(card: &Card) -> Result<()> {
    let stream = card.theirs.new_stream()?;
    let borrowed = borrow_stream(&card.ours, &stream)?;
    let mut source = DeviceBuffer::<u32>::zeros(&card.ours, 100);
    let mut target = DeviceBuffer::<u32>::zeros(&card.ours, 100);
    // As any program does before a capture, so that the kernel is loaded.
    lend(&stream, (&source, &mut target), |(source, mut target)| {
        card.late_add(&stream, &source, &mut target)
    })??;

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let refusals = [
        lend(&stream, &source, |_| ()),
        borrowed.fill(&mut source, 1),
        borrowed.record().map(drop),
        memlane_cudarc::from_slice(&stream, &[1_u8]).map(drop),
    ];
    // SAFETY: the graph is launched only inside a `lend` of both buffers.
    let captured = unsafe {
        lend_unordered(&stream, (&source, &mut target), |(source, mut target)| {
            card.late_add(&stream, &source, &mut target)
        })
    };
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags).context("the capture was broken")?.context("no graph")?;
    captured??;
    for refusal in refusals {
        assert_refused(refusal, ErrorKind::InvalidArgument, "captured");
    }

    for value in [3, 40] {
        card.ours.stream().fill(&mut source, value)?;
        lend(&stream, (&source, &mut target), |_| graph.launch())??;
    }
    assert_eq!(target.to_vec()?, [43; 100]);
    Ok(())
}

fn a_captured_graph_replays_after_a_wake(card: &Card) -> Result<()> {
    let (stream, group) = (card.theirs.new_stream()?, Group::new(&card.ours)?);
    group.set_keep_host_copy(true);
    let source = DeviceBuffer::from_slice(&group, &[5_u32; 5000])?;
    let mut target = DeviceBuffer::<u32>::zeros(&group, 5000);
    lend(&stream, (&source, &mut target), |(source, mut target)| {
        card.late_add(&stream, &source, &mut target)
    })??;

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    // SAFETY: the graph is launched only inside a `lend` of both buffers.
    let captured = unsafe {
        lend_unordered(&stream, (&source, &mut target), |(source, mut target)| {
            card.late_add(&stream, &source, &mut target)
        })
    };
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.context("no graph")?;
    captured??;

    for _ in 0..3 {
        group.sleep()?;
        let refused = lend(&stream, (&source, &mut target), |_| graph.launch());
        assert_refused(refused.map(drop), ErrorKind::Asleep, "asleep");
        group.wake()?;
        lend(&stream, (&source, &mut target), |_| graph.launch())??;
    }
    assert_eq!(target.to_vec()?, [20; 5000]);
    Ok(())
}

fn memory_of_another_device_is_refused(card: &Card) -> Result<()> {
    let elsewhere = DeviceBuffer::<u8>::zeros(&Device::find("cpu")?.create_context()?, 1);
    let lent = lend(&card.theirs.default_stream(), &elsewhere, |_| ());
    assert_refused(lent, ErrorKind::InvalidArgument, "cpu");
    Ok(())
}

fn a_borrowed_stream_outlives_its_lender(card: &Card) -> Result<()> {
    let stream = borrow_stream(&card.ours, &card.theirs.new_stream()?)?;
    let mut buffer = DeviceBuffer::from_slice(&stream, &[1_u8, 2, 3])?;
    stream.fill(&mut buffer.view_mut(2..), 9)?;
    drop(stream);
    assert_eq!(buffer.to_vec()?, [1, 2, 9]);
    Ok(())
}
