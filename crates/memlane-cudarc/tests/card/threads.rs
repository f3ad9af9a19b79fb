//! Slices that pass between threads, and threads that work side by side.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::{hint, thread};

use anyhow::{Context as _, Result};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, result};
use memlane_cudarc::{borrow, download, from_file, from_slice, load_into, to_vec, upload};

use crate::{Card, CardTest, Tests, tests};

pub(crate) const TESTS: Tests<CardTest> = tests![
    no_read_is_stale_in_a_thousand_hand_overs_on_each_kind_of_stream,
    what_is_written_behind_slow_work_has_arrived_when_the_call_returns,
    a_global_capture_survives_every_call_on_another_thread,
];

/// A stream of each kind with event tracking on, and of each with it off.
fn all_streams() -> Result<Vec<(String, Arc<CudaStream>)>> {
    let mut streams = Vec::new();
    for tracking in [true, false] {
        for kind in ["null", "per-thread", "new"] {
            // A context each, since a new stream changes how cudarc treats the context's others.
            let context = CudaContext::new(0)?;
            if !tracking {
                // SAFETY: the tests order the slices' uses, or fail.
                unsafe { context.disable_event_tracking() };
            }
            let stream = match kind {
                "null" => context.default_stream(),
                "per-thread" => context.per_thread_stream(),
                _ => context.new_stream()?,
            };
            streams.push((format!("the {kind} stream, tracking {tracking}"), stream));
        }
    }
    Ok(streams)
}

fn last_address(slice: &impl DevicePtr<u32>, stream: &CudaStream) -> u64 {
    slice.device_ptr(stream).0 + slice.num_bytes() as u64 - 4
}

/// Reads with no ordering at all: `reader` waits for no event and for no other stream.
fn peek(reader: &CudaStream, address: u64) -> Result<u32> {
    let mut value = [0];
    reader.context().bind_to_thread()?;
    // SAFETY: the callers keep the memory alive, and `value` outlasts the wait.
    unsafe { result::memcpy_dtoh_async(&mut value, address, reader.cu_stream()) }?;
    reader.synchronize()?;
    Ok(value[0])
}

fn no_read_is_stale_in_a_thousand_hand_overs_on_each_kind_of_stream(card: &Card) -> Result<()> {
    const ROUNDS: u32 = 1000;
    // Shorter uploads are cudarc's own call.
    let len = |round: u32| match round {
        1 => 16 << 20,
        _ if round.is_multiple_of(20) => 1 << 20,
        _ => (225 << 10) + round as usize * 61,
    };
    let mut data = vec![0_u32; 16 << 20];
    let reader = card.theirs.new_stream()?;
    for (name, stream) in all_streams()? {
        let mut slice = stream.alloc_zeros::<u32>(data.len())?;
        let start = slice.device_ptr(&stream).0;
        // The reader spins, since waking a thread takes longer than the end of a copy.
        let (written, address) = (AtomicU32::new(0), AtomicU64::new(0));
        let stale = thread::scope(|scope| {
            let (report, reports) = mpsc::channel();
            let (written, address, reader) = (&written, &address, &reader);
            scope.spawn(move || {
                for round in 1..=ROUNDS {
                    while written.load(SeqCst) < round {
                        hint::spin_loop();
                    }
                    if written.load(SeqCst) > ROUNDS {
                        return;
                    }
                    let _ = report.send(peek(reader, address.load(SeqCst)));
                }
            });
            let stale = (1..=ROUNDS).try_fold(0, |stale, round| {
                let len = len(round);
                data[len - 1] = round;
                address.store(start + 4 * (len as u64 - 1), SeqCst);
                stream.synchronize()?;
                upload(&stream, &data[..len], &mut slice.slice_mut(..len))?;
                written.store(round, SeqCst);
                anyhow::Ok(stale + u32::from(reports.recv()?? != round))
            });
            written.store(u32::MAX, SeqCst);
            stale
        })?;
        assert_eq!(stale, 0, "stale reads on {name}");
    }
    Ok(())
}

fn what_is_written_behind_slow_work_has_arrived_when_the_call_returns(card: &Card) -> Result<()> {
    const LEN: usize = 2 << 20;
    let (reader, folder) = (card.theirs.new_stream()?, tempfile::tempdir()?);
    let path = folder.path().join("data.bin");
    for ((name, stream), value) in all_streams()?.into_iter().zip((1_u32..).step_by(2)) {
        let data = vec![value; LEN];
        std::fs::write(&path, bytemuck::cast_slice(&vec![value + 1; LEN]))?;
        let mut slice = stream.alloc_zeros::<u32>(LEN)?;
        let check = |call: &str, slice: &CudaSlice<u32>, expected| {
            assert_eq!(peek(&reader, last_address(slice, &stream))?, expected, "{call} on {name}");
            card.delay(&stream)
        };
        card.delay(&stream)?;
        check("from_slice", &from_slice(&stream, &data)?, value)?;
        upload(&stream, &data, &mut slice)?;
        check("upload", &slice, value)?;
        load_into(&stream, &path, 0, &mut slice)?;
        check("load_into", &slice, value + 1)?;
        let bytes = from_file(&stream, &path)?;
        let last = bytes.device_ptr(&stream).0 + bytes.len() as u64 - 4;
        assert_eq!(peek(&reader, last)?, value + 1, "from_file on {name}");
    }
    Ok(())
}

fn a_global_capture_survives_every_call_on_another_thread(card: &Card) -> Result<()> {
    let (captured, stream) = (card.theirs.new_stream()?, card.theirs.new_stream()?);
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("data.bin");
    let calls = |kept: &mut Vec<CudaSlice<u8>>| {
        for len in [4, 1 << 20, 5 << 20] {
            let mut data = vec![5_u8; len];
            let mut slice = from_slice(&stream, &data)?;
            upload(&stream, &data, &mut slice)?;
            download(&stream, &slice, &mut data)?;
            borrow(&stream, &slice, |ours, view| ours.save(&view, &path))??;
            load_into(&stream, &path, 0, &mut slice)?;
            let loaded = from_file(&stream, &path)?;
            assert!(to_vec(&stream, &loaded)? == data);
            // Dropping a slice is cudarc's call.
            kept.extend([slice, loaded]);
        }
        memlane_cudarc::release();
        anyhow::Ok(())
    };
    memlane_cudarc::release();
    let mut kept = Vec::new();
    captured.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let outcome = thread::scope(|scope| scope.spawn(|| calls(&mut kept)).join());
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = captured.end_capture(flags);
    outcome.expect("the thread panicked")?;
    graph.map(drop).context("the capture was broken")
}
