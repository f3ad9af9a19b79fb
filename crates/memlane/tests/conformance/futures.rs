//! Awaiting events, and transfers that run in the background.

use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{self, Poll, Wake, Waker};
use std::time::Duration;
use std::{fs, mem, panic, thread};

use memlane::interop;
use pollster::block_on;

use crate::harness::*;

tests![
    an_awaited_event_has_completed,
    a_future_is_woken_once_and_asks_the_driver_nothing_meanwhile.gated(),
    only_the_last_waker_of_each_future_is_kept.gated(),
    an_early_event_is_not_held_up_by_a_later_one_that_was_awaited_first.gated(),
    a_stalled_stream_delays_no_other_streams_futures.gated(),
    a_future_outlives_its_stream.gated(),
    a_waker_may_panic_or_drop_memory_that_is_in_use.on(&[Cpu]),
    a_fatal_error_wakes_every_future.on(&[Cpu, Cuda]).unclean(),
    a_failed_wait_still_wakes_the_future.on(&[Cpu]),
    a_thread_that_cannot_start_is_an_error_and_loses_nothing.on(&[Cpu]),
    transfers_give_both_sides_back,
    a_transfer_runs_unpolled_and_never_blocks_its_caller.gated(),
    a_dropped_or_forgotten_transfer_harms_nothing.unclean(),
    a_transfer_outlives_the_borrowed_stream_that_it_follows,
    unequal_lengths_lose_no_data,
    files_load_in_the_background,
    a_panic_in_a_transfer_reaches_whoever_awaits_it.on(&[Cpu]),
];

/// Long enough to mean a hang.
const WAKE_TIMEOUT: Duration = Duration::from_secs(20);

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn poll<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut task::Context::from_waker(waker))
}

/// Polls a future that must be pending. The channel tells of each wake, and closes with the waker.
#[track_caller]
fn park(future: &mut (impl Future + Unpin)) -> mpsc::Receiver<()> {
    let (sender, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(OnWake(move || _ = sender.send(()))));
    assert!(poll(future, &waker).is_pending(), "the future is ready before its work has run");
    woken
}

fn an_awaited_event_has_completed(ctx: &Context) -> Outcome {
    fn sendable<F: Future + Send>(future: F) -> F {
        future
    }
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
    block_on(sendable(async {
        kernels.delay(stream)?;
        let event = stream.record()?;
        (&event).await?;
        assert!(event.is_complete()?);
        event.await?;
        for _ in 0..100 {
            stream.record()?.await?;
        }
        Ok::<_, memlane::Error>(())
    }))?;
    Ok(())
}

fn a_future_is_woken_once_and_asks_the_driver_nothing_meanwhile(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let gate = kernels.gate(ctx.stream())?;
    let mut future = ctx.stream().record()?.into_future();
    let woken = park(&mut future);
    let polls = testing::count(ctx, Call::Poll);
    assert!(woken.recv_timeout(Duration::from_millis(20)).is_err(), "woken too soon");
    drop(gate);
    woken.recv_timeout(WAKE_TIMEOUT)?;
    assert_eq!(woken.iter().count(), 0);
    assert_eq!(testing::count(ctx, Call::Poll), polls);
    assert!(matches!(poll(&mut future, Waker::noop()), Poll::Ready(Ok(()))));
    Ok(())
}

fn only_the_last_waker_of_each_future_is_kept(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let gate = kernels.gate(ctx.stream())?;
    let event = ctx.stream().record()?;
    let [mut moved, mut other, mut dropped] = [(); 3].map(|()| (&event).into_future());
    let stale = [park(&mut moved), park(&mut dropped)];
    let current = [park(&mut other), park(&mut moved)];
    drop(dropped);
    assert!(stale.iter().all(|woken| woken.try_recv() == Err(mpsc::TryRecvError::Disconnected)));
    gate.assert_shut_and_open();
    current.iter().try_for_each(|woken| woken.recv_timeout(WAKE_TIMEOUT))?;
    Ok(())
}

fn an_early_event_is_not_held_up_by_a_later_one_that_was_awaited_first(ctx: &Context) -> Outcome {
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
    let (first, mut early) = (kernels.gate(stream)?, stream.record()?.into_future());
    let (second, mut late) = (kernels.gate(stream)?, stream.record()?.into_future());
    let late_woken = park(&mut late);
    assert!(late_woken.recv_timeout(Duration::from_millis(10)).is_err(), "woken too soon");
    let early_woken = park(&mut early);
    first.assert_shut_and_open();
    early_woken.recv_timeout(WAKE_TIMEOUT)?;
    second.assert_shut_and_open();
    Ok(late_woken.recv_timeout(WAKE_TIMEOUT)?)
}

fn a_stalled_stream_delays_no_other_streams_futures(ctx: &Context) -> Outcome {
    let (kernels, stalled, free) = (Kernels::load(ctx)?, ctx.create_stream()?, ctx.stream());
    let buffers = [&stalled, free].map(|on| DeviceBuffer::from_slice(on, &[7_u8; KIB]));
    let [held, moving] = buffers;
    let gate = kernels.gate(&stalled)?;
    let mut event = stalled.record()?.into_future();
    let download = stalled.download_async(held?, vec![0; KIB]);
    let woken = park(&mut event);

    kernels.delay(free)?;
    block_on(free.record()?.into_future())?;
    assert_eq!(block_on(free.download_async(moving?, vec![0; KIB]))?.1, [7; KIB]);
    gate.assert_shut_and_open();
    assert_eq!(download.wait()?.1, [7; KIB]);
    Ok(woken.recv_timeout(WAKE_TIMEOUT)?)
}

fn a_future_outlives_its_stream(ctx: &Context) -> Outcome {
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let gate = kernels.gate(&stream)?;
    let mut future = stream.record()?.into_future();
    drop(stream);
    let woken = park(&mut future);
    gate.assert_shut_and_open();
    woken.recv_timeout(WAKE_TIMEOUT)?;
    Ok(block_on(future)?)
}

fn a_waker_may_panic_or_drop_memory_that_is_in_use(ctx: &Context) -> Outcome {
    let other = ctx.create_stream()?;
    let pauses = [testing::pause(ctx.stream()), testing::pause(&other)];
    let mut in_use = RegisteredMemory::from_vec(ctx, vec![0_u8; KIB])?;
    other.fill(&mut in_use, 1)?;
    let _busy = DeviceBuffer::<u8>::zeros(ctx, 1);

    let in_use = Mutex::new(Some(in_use));
    let wakers = [
        Waker::from(Arc::new(OnWake(|| panic::resume_unwind(Box::new("on purpose"))))),
        Waker::from(Arc::new(OnWake(move || drop(in_use.lock().unwrap().take())))),
    ];
    let mut futures = Vec::new();
    for waker in wakers {
        futures.push(ctx.stream().record()?.into_future());
        assert!(poll(futures.last_mut().unwrap(), &waker).is_pending());
    }
    let mut last = ctx.stream().record()?.into_future();
    let woken = park(&mut last);
    let [own, _other] = pauses;
    drop(own);
    Ok(woken.recv_timeout(WAKE_TIMEOUT)?)
}

fn a_fatal_error_wakes_every_future(ctx: &Context) -> Outcome {
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
    let buffer = DeviceBuffer::from_slice(ctx, &[1_u8; KIB])?;
    let gate = kernels.gate(stream)?;
    kernels.crash(stream)?;
    let mut event = stream.record()?.into_future();
    let mut download = stream.download_async(buffer, vec![9; KIB]);
    let woken = [park(&mut event), park(&mut download)];
    drop(gate);
    woken.iter().try_for_each(|woken| woken.recv_timeout(WAKE_TIMEOUT))?;
    assert_refused(block_on(event), ErrorKind::DeviceLost, &[]);
    let failure = block_on(download).unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::DeviceLost);
    assert_eq!(failure.into_inner().unwrap().1, [9; KIB]);
    Ok(())
}

fn a_failed_wait_still_wakes_the_future(ctx: &Context) -> Outcome {
    let pause = testing::pause(ctx.stream());
    let _busy = DeviceBuffer::<u8>::zeros(ctx, 1);
    let mut future = ctx.stream().record()?.into_future();
    testing::fail(ctx, Some(Call::SynchronizeEvent), 0, 1);
    let woken = park(&mut future);
    drop(pause);
    woken.recv_timeout(WAKE_TIMEOUT)?;
    assert!(!testing::clear_fault(ctx), "nothing waited for the event");
    Ok(block_on(future)?)
}

fn a_thread_that_cannot_start_is_an_error_and_loses_nothing(ctx: &Context) -> Outcome {
    let pause = testing::pause(ctx.stream());
    let buffer = DeviceBuffer::<u8>::zeros(ctx, 3);
    let event = ctx.stream().record()?;
    testing::refuse_threads(true);
    assert_refused(block_on((&event).into_future()), ErrorKind::Io, &["cannot start", "thread"]);
    let failure = block_on(ctx.stream().upload_async(vec![1, 2, 3], buffer)).unwrap_err();
    testing::refuse_threads(false);

    let mut again = event.into_future();
    let woken = park(&mut again);
    drop(pause);
    woken.recv_timeout(WAKE_TIMEOUT)?;
    let (data, buffer) = failure.into_inner().unwrap();
    assert_eq!(ctx.stream().upload_async(data, buffer).wait()?.1.to_vec()?, [1, 2, 3]);
    Ok(())
}

fn transfers_give_both_sides_back(ctx: &Context) -> Outcome {
    let stream = ctx.stream();
    for len in [0, 1, scaled(MIB) + 3] {
        let data: Arc<[u32]> = noise(len, 1).into();
        let upload = stream.upload_async(Arc::clone(&data), DeviceBuffer::zeros(ctx, len));
        let (source, buffer) = block_on(upload)?;
        assert!(Arc::ptr_eq(&source, &data));
        let (buffer, back) = block_on(stream.download_async(buffer, vec![0; len]))?;
        assert_same(&back, &data, "the download");
        assert_same(&buffer.to_vec()?, &data, "the buffer");
    }
    let start = |value: u32| stream.upload_async([value; 9], DeviceBuffer::zeros(ctx, 9));
    for transfer in (0..200).map(start).collect::<Vec<_>>().into_iter().rev() {
        let (sent, buffer) = transfer.wait()?;
        assert_eq!(buffer.to_vec()?, sent);
    }
    Ok(())
}

/// A target that sends its contents when it is dropped.
struct Witness(Vec<u8>, mpsc::Sender<Vec<u8>>);

impl AsMut<[u8]> for Witness {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.1.send(mem::take(&mut self.0));
    }
}

fn a_transfer_runs_unpolled_and_never_blocks_its_caller(ctx: &Context) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u8>(MIB, 2));
    let buffer = DeviceBuffer::from_slice(ctx, &data)?;
    let (sender, dropped) = mpsc::channel();
    let gate = kernels.gate(ctx.stream())?;
    drop(ctx.stream().download_async(buffer, Witness(vec![0; MIB], sender)));
    assert!(dropped.try_recv().is_err(), "the target was dropped in mid-transfer");
    gate.assert_shut_and_open();
    assert_same(&dropped.recv_timeout(WAKE_TIMEOUT)?, &data, "the download");
    Ok(())
}

fn a_dropped_or_forgotten_transfer_harms_nothing(ctx: &Context) -> Outcome {
    let (kernels, stream, len) = (Kernels::load(ctx)?, ctx.stream(), scaled(MIB));
    let ones = || DeviceBuffer::from_slice(ctx, &vec![1_u8; len]);
    let (first, second, third, fourth) = (ones()?, ones()?, ones()?, ones()?);
    kernels.delay(stream)?;
    mem::forget(stream.download_async(first, vec![0; len]));
    drop(stream.download_async(second, vec![0; len]));
    mem::forget(stream.upload_async(vec![2; len], third));
    drop(stream.upload_async(vec![2; len], fourth));
    let mut future = stream.record()?.into_future();
    let _ = poll(&mut future, Waker::noop());
    mem::forget(future);

    // These would be given any memory that was freed too soon.
    let (host, device) = (vec![5_u8; len], DeviceBuffer::from_slice(ctx, &vec![5_u8; len])?);
    let (_device, back) = stream.download_async(device, vec![0; len]).wait()?;
    assert!(host.iter().chain(&back).all(|&byte| byte == 5));
    assert_eq!(ctx.stats().live_bytes, 3 * len, "only the forgotten and the last are left");
    Ok(())
}

fn a_transfer_outlives_the_borrowed_stream_that_it_follows(ctx: &Context) -> Outcome {
    let (kernels, theirs) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let buffer = DeviceBuffer::from_slice(ctx, &[4_u8; KIB])?;
    // SAFETY: the stream is live during each call that is given the borrowed one.
    let borrowed = unsafe { interop::borrow_stream(ctx, interop::raw_stream(&theirs), ()) }?;
    kernels.delay(&theirs)?;
    let (earlier, awaited) = (theirs.record()?, borrowed.record()?);
    let download = borrowed.download_async(buffer, vec![0; KIB]);
    drop((borrowed, theirs));
    assert_eq!(download.wait()?.1, [4; KIB]);
    assert!(earlier.is_complete()?, "the transfer overtook the stream's earlier work");
    Ok(block_on(awaited.into_future())?)
}

fn unequal_lengths_lose_no_data(ctx: &Context) -> Outcome {
    let buffer = DeviceBuffer::from_slice(ctx, &[1, 2])?;
    let failure = block_on(ctx.stream().upload_async(vec![7, 8, 9], buffer)).unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::LengthMismatch);
    let (data, buffer) = failure.into_inner().unwrap();
    let failure = ctx.stream().download_async(buffer, data).wait().unwrap_err();
    assert!(failure.to_string().contains("2 elements, but the target has 3"), "{failure}");
    let (buffer, data) = failure.into_inner().unwrap();
    assert_eq!((buffer.to_vec()?, data), (vec![1, 2], vec![7, 8, 9]));
    Ok(())
}

fn files_load_in_the_background(ctx: &Context) -> Outcome {
    let (folder, data) = (tempfile::tempdir()?, noise::<u8>(scaled(3 * MIB) + 1, 3));
    let path = folder.path().join("data");
    fs::write(&path, &data)?;
    let caller = thread::current().id();
    let elsewhere = move |_, _| assert_ne!(thread::current().id(), caller);
    let whole = FileLoader::new(ctx).on_progress(elsewhere).load_async(&path);
    let parts = FileLoader::new(ctx).load_ranges_async(&[FileRange::new(&path, 5..900)]);
    let missing = FileLoader::new(ctx).load_async(folder.path().join("absent"));
    assert_refused(block_on(missing).map_err(Into::into), ErrorKind::Io, &["absent"]);
    assert_same(&block_on(parts)?[0].to_vec()?, &data[5..900], "the range");
    assert_same(&block_on(whole)?.to_vec()?, &data, "the file");
    Ok(())
}

fn a_panic_in_a_transfer_reaches_whoever_awaits_it(ctx: &Context) -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    let failing = FileLoader::new(ctx).on_progress(|_, _| panic::resume_unwind(Box::new("mine")));
    assert_eq!(assert_panics(|| block_on(failing.load_async(&file))), "mine");
    assert!(FileLoader::new(ctx).load_async(&file).wait()?.is_empty());
    Ok(())
}

#[cfg(target_os = "linux")]
mod process {
    use std::time::Instant;

    use super::*;

    tests![
        the_threads_start_on_need_and_end.on(&[Cpu]).isolated(),
        a_forked_child_is_told_so.on(&[Cpu]).isolated(),
    ];

    fn the_threads_start_on_need_and_end(ctx: &Context) -> Outcome {
        let threads = || fs::read_dir("/proc/self/task").unwrap().count();
        let (before, stream) = (threads(), ctx.create_stream()?);
        let pause = testing::pause(&stream);
        let buffer = DeviceBuffer::<u8>::zeros(&stream, 1);
        let mut futures: Vec<_> = (0..50).map(|_| stream.record().unwrap().into_future()).collect();
        assert_eq!(threads(), before + 1, "only the queue has a thread yet");
        futures.iter_mut().rev().for_each(|future| drop(park(future)));
        let download = stream.download_async(buffer, [0]);
        assert_eq!(threads(), before + 3);
        drop(pause);
        download.wait()?;
        drop((futures, stream));
        ctx.trim()?;
        let start = Instant::now();
        while threads() > before {
            assert!(start.elapsed() < WAKE_TIMEOUT, "{} threads are left", threads() - before);
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn a_forked_child_is_told_so(ctx: &Context) -> Outcome {
        let (stream, pause) = (ctx.stream(), testing::pause(ctx.stream()));
        let [first, second] = [(); 2].map(|()| DeviceBuffer::<u8>::zeros(ctx, 1));
        let mut event = stream.record()?.into_future();
        let (_woken, download) = (park(&mut event), stream.download_async(first, [1]));
        // SAFETY: the child touches only memlane's objects, and leaves without unwinding.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let kinds = [
                block_on(event).err().map(|error| error.kind()),
                download.wait().err().map(|error| error.kind()),
                stream.upload_async([1], second).wait().err().map(|error| error.kind()),
            ];
            // SAFETY: this ends the child at once.
            unsafe { libc::_exit(i32::from(kinds != [Some(ErrorKind::Forked); 3])) };
        }
        let mut status = -1;
        // SAFETY: the child is ours, and the status has room.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        drop(pause);
        block_on(event)?;
        assert_eq!(download.wait()?.1, [0]);
        Ok(())
    }
}
