//! What piles up in a program that runs for long, or does a thing very many times.

use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::task::{self, Wake, Waker};
use std::time::Duration;
use std::{ptr, thread};

use memlane::interop;
use memlane_core::opencl;

use crate::harness::*;

tests![
    a_dropped_stream_is_gone_though_memory_that_it_used_is_kept,
    a_dropped_stream_leaves_no_thread.on(&[Cpu]).when(Usage::can_be_measured).isolated(),
    a_dropped_stream_keeps_no_event_that_has_passed,
    dropping_a_busy_stream_does_not_wait_and_its_work_goes_on.when(can_stall),
    memory_of_a_dropped_stream_waits_for_no_other.when(can_stall),
    memory_of_a_dropped_stream_may_be_used_by_many_threads,
    a_handle_taken_from_memorys_stream_stays_valid,
    a_dropped_stream_that_cannot_be_reopened_loses_nothing,
    making_a_stream_polls_only_a_few_busy_ones.on(&[Cpu]),
    fills_behind_a_stall_are_held_back_late.on(&[Cpu, OpenCl]).when(can_pile_up),
    events_behind_a_stall_are_held_back_late.on(&[Cpu]).when(can_pile_up),
    waits_behind_a_stall_are_held_back_late.on(&[Cpu]).when(can_pile_up),
    a_stream_that_is_synchronized_now_and_then_records_no_event.on(&[Cpu]),
    a_reader_that_fails_leaves_the_owners_context_working.on(&[Cpu]).unclean(),
    a_writer_that_fails_does_not_spoil_the_blocks_next_owner.on(&[Cpu]).unclean(),
    many_futures_on_one_event_share_one_wait.when(can_stall),
];

/// Holds a stream up until the result is dropped. Unlike a gate it also works on OpenCL.
fn stall(stream: &Stream) -> Outcome<Box<dyn Send>> {
    struct UserEvent(opencl::Event);
    impl Drop for UserEvent {
        fn drop(&mut self) {
            let api = memlane_sys::opencl::OpenCl::load().unwrap();
            // SAFETY: the event is ours, and its status is set once.
            unsafe { api.clSetUserEventStatus(self.0.as_raw(), 0).map(|_| self.0.release()) }
                .unwrap()
                .unwrap();
        }
    }
    struct Shut<T>(T);
    // SAFETY: a gate's one pointer is to memory that it owns.
    unsafe impl<T> Send for Shut<T> {}

    let ctx = stream.context();
    Ok(match ctx.device().backend() {
        Cpu => {
            // An event on a paused stream completes at once, unless there is something before it.
            let pause = testing::pause(stream);
            stream.wait_for(&stream.record()?)?;
            Box::new(pause)
        }
        Cuda => {
            let kernels = Kernels::load(&ctx)?;
            Box::new(Shut((kernels.gate(stream)?, kernels)))
        }
        // SAFETY: the context and the queue are live, and each event is released once.
        _ => unsafe {
            let api = memlane_sys::opencl::OpenCl::load()?;
            let event =
                api.clCreateUserEvent(interop::raw_context(&ctx).cast(), ptr::null_mut())?;
            let event = UserEvent(opencl::Event::from_raw(event));
            opencl::Queue::from_raw(interop::raw_stream(stream).cast())
                .wait_for(event.0)?
                .release()?;
            Box::new(event)
        },
    })
}

/// Oclgrind runs a queue inside the calls that wait for it, one at a time.
fn can_stall(device: &Device) -> bool {
    !device.name().contains("Oclgrind") && (device.backend() == Cpu || is_unwatched(device))
}

fn can_pile_up(device: &Device) -> bool {
    can_stall(device) && is_full_size(device)
}

/// Fills buffers, each on a stream that is then dropped. Every other one is made on its stream too.
fn filled_on_streams_of_their_own(ctx: &Context, count: usize) -> Outcome<Vec<Linear<u32>>> {
    let kinds = [Kind::Device, Kind::PageLocked, Kind::Mirrored];
    let fill = |index: usize| {
        let stream = ctx.create_stream()?;
        let mut memory = kinds[index % 3].zeros([ctx.stream(), &stream][index % 2], 4)?;
        stream.fill(&mut memory.all_mut(), index as u32)?;
        if !index.is_multiple_of(5) {
            stream.synchronize()?;
        }
        Ok(memory)
    };
    (0..count).map(fill).collect()
}

fn a_dropped_stream_is_gone_though_memory_that_it_used_is_kept(ctx: &Context) -> Outcome {
    let mut kept = filled_on_streams_of_their_own(ctx, scaled(300))?;
    assert_eq!(testing::open_queues(ctx), 1);
    for (index, memory) in kept.iter_mut().enumerate() {
        assert_eq!(memory.read()?, [index as u32; 4]);
    }
    assert_eq!(testing::open_queues(ctx), 1);
    Ok(())
}

fn a_dropped_stream_leaves_no_thread(ctx: &Context) -> Outcome {
    let threads = || std::fs::read_dir("/proc/self/task").map(Iterator::count);
    ctx.set_staging_threads(1);
    let before = threads()?;
    let _kept = filled_on_streams_of_their_own(ctx, scaled(1000))?;
    // The threads of streams that were dropped while busy end by themselves.
    while threads()? > before {
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn a_dropped_stream_keeps_no_event_that_has_passed(ctx: &Context) -> Outcome {
    // Before counting starts, the pool takes what it keeps.
    let _first = DeviceBuffer::<u8>::zeros(ctx, 4);
    let count = |call| testing::count(ctx, call);
    count(Call::Record);
    let made = (0..20).map(|_| DeviceBuffer::<u8>::try_zeros(&ctx.create_stream()?, 4));
    let kept = made.collect::<Result<Vec<_>, _>>()?;
    kept.iter().try_for_each(|buffer| buffer.to_vec().map(drop))?;
    let (made, released) = (count(Call::Record) + count(Call::Create), count(Call::Release));
    assert!(made <= released, "{made} events and queues were made, and {released} released");
    Ok(())
}

fn dropping_a_busy_stream_does_not_wait_and_its_work_goes_on(ctx: &Context) -> Outcome {
    let stream = ctx.create_stream()?;
    let [mut own, mut other] = [&stream, ctx.stream()].map(|on| DeviceBuffer::<u32>::zeros(on, 4));
    stream.fill(&mut other, 1)?;
    let stalled = stall(&stream)?;
    stream.fill(&mut own, 2)?;
    stream.fill(&mut other, 3)?;
    drop(stream);
    assert_eq!(testing::open_queues(ctx), 1);

    // Only the order of the stream itself puts this after the first fill.
    let home = own.stream().clone();
    home.fill(&mut own.view_mut(2..), 4)?;
    let done = home.record()?;
    assert!(!done.is_complete()?);
    drop(stalled);
    home.synchronize()?;
    assert!(done.is_complete()?);
    assert_eq!((own.to_vec()?, other.to_vec()?), (vec![2, 2, 4, 4], vec![3; 4]));
    Ok(())
}

fn memory_of_a_dropped_stream_waits_for_no_other(ctx: &Context) -> Outcome {
    let buffer = DeviceBuffer::from_slice(&ctx.create_stream()?, &[7_u8; 4])?;
    // Once beforehand, so that no memory is needed behind the stall.
    buffer.to_vec()?;
    let stalled = stall(ctx.stream())?;
    let behind = ctx.stream().record()?;
    assert_eq!(buffer.to_vec()?, [7; 4]);
    assert!(!behind.is_complete()?);
    drop(stalled);
    Ok(())
}

fn memory_of_a_dropped_stream_may_be_used_by_many_threads(ctx: &Context) -> Outcome {
    let stream = ctx.create_stream()?;
    let mut buffers = [(); 4].map(|()| DeviceBuffer::<usize>::zeros(&stream, 64));
    thread::scope(|scope| {
        for buffer in &mut buffers {
            scope.spawn(|| {
                let home = buffer.stream().clone();
                for round in 0..scaled(200) {
                    home.fill(buffer, round).unwrap();
                    assert_eq!(buffer.to_vec().unwrap(), [round; 64]);
                }
            });
        }
        drop(stream);
    });
    assert_eq!(testing::open_queues(ctx), 1);
    Ok(())
}

fn a_handle_taken_from_memorys_stream_stays_valid(ctx: &Context) -> Outcome {
    let mut buffer = DeviceBuffer::<u8>::zeros(&ctx.create_stream()?, 4);
    let home = buffer.stream().clone();
    // SAFETY: the owner keeps the stream alive.
    let borrowed = unsafe { interop::borrow_stream(ctx, interop::raw_stream(&home), home) }?;
    assert_eq!((buffer.to_vec()?, testing::open_queues(ctx)), (vec![0; 4], 2));
    borrowed.fill(&mut buffer, 1)?;
    assert_eq!(buffer.to_vec()?, [1; 4]);
    Ok(())
}

fn a_dropped_stream_that_cannot_be_reopened_loses_nothing(ctx: &Context) -> Outcome {
    let buffer = DeviceBuffer::from_slice(&ctx.create_stream()?, &[7_u8; 4])?;
    testing::fail(ctx, Some(Call::Create), 0, u64::MAX);
    assert_refused(buffer.to_vec(), ErrorKind::Driver, &["injected"]);
    testing::clear_fault(ctx);
    assert_eq!(buffer.to_vec()?, [7; 4]);
    Ok(())
}

fn making_a_stream_polls_only_a_few_busy_ones(ctx: &Context) -> Outcome {
    const STREAMS: usize = 100;
    let mut kept = Vec::from_iter((0..STREAMS).map(|_| DeviceBuffer::<u8>::zeros(ctx, 1)));
    let _stalled = stall(ctx.stream())?;
    let (behind, before) = (ctx.stream().record()?, testing::count(ctx, Call::Poll));
    for buffer in &mut kept {
        let stream = ctx.create_stream()?;
        stream.wait_for(&behind)?;
        stream.fill(buffer, 1)?;
    }
    let polls = testing::count(ctx, Call::Poll) - before;
    assert!(polls <= 10 * STREAMS as u64, "{polls} polls");
    Ok(())
}

/// Repeats `submit` behind a stall until the caller waits, and checks how far it got.
fn assert_held_back_late(
    ctx: &Context,
    mut submit: impl FnMut(&Stream) -> memlane::Result<()> + Send,
) -> Outcome {
    let (stream, other, done) = (ctx.create_stream()?, ctx.create_stream()?, AtomicUsize::new(0));
    let mut spare = DeviceBuffer::<u8>::zeros(&other, 8);
    let (stalled, waits) = (stall(&stream)?, || testing::count(ctx, Call::SynchronizeEvent));
    let before = waits();
    thread::scope(|scope| {
        let mut step = || submit(&stream).map(|()| _ = done.fetch_add(1, SeqCst));
        let caller = scope.spawn(move || (0..85_000).try_for_each(|_| step()));
        while waits() == before && !caller.is_finished() {
            thread::sleep(Duration::from_millis(5));
        }
        let queued = done.load(SeqCst);
        // The caller holds no lock that another stream needs.
        other.fill(&mut spare.view_mut(1..), 1).and_then(|()| other.synchronize())?;
        drop(stalled);
        assert!((65_536..82_000).contains(&queued), "{queued} were queued");
        Ok(caller.join().unwrap().and_then(|()| stream.synchronize())?)
    })
}

fn fills_behind_a_stall_are_held_back_late(ctx: &Context) -> Outcome {
    let (mut buffer, mut last) = (DeviceBuffer::<u32>::zeros(ctx, 2), 0);
    assert_held_back_late(ctx, |stream| {
        last += 1;
        stream.fill(&mut buffer.view_mut(1..), last)
    })?;
    assert_eq!(buffer.to_vec()?, [0, last]);
    Ok(())
}

fn events_behind_a_stall_are_held_back_late(ctx: &Context) -> Outcome {
    assert_held_back_late(ctx, |stream| stream.record().map(drop))
}

fn waits_behind_a_stall_are_held_back_late(ctx: &Context) -> Outcome {
    let event = ctx.stream().record()?;
    assert_held_back_late(ctx, |stream| stream.wait_for(&event))
}

fn a_stream_that_is_synchronized_now_and_then_records_no_event(ctx: &Context) -> Outcome {
    let (mut buffer, before) = (DeviceBuffer::zeros(ctx, 1), testing::count(ctx, Call::Record));
    for _ in 0..3 {
        (0..scaled(10_000)).try_for_each(|value| ctx.stream().fill(&mut buffer, value))?;
        ctx.stream().synchronize()?;
    }
    assert_eq!(testing::count(ctx, Call::Record), before);
    Ok(())
}

const LEN: usize = 512 * KIB;

/// When a context fails, as seen from the next use of memory that it had used.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Failing {
    Later,
    Unnoticed,
    Noticed,
}

/// Lets another context `touch` each kind of memory and fail, and then gives `go_on` that memory.
fn after_a_neighbour_fails(
    device: &Device,
    touch: fn(&Stream, &mut Linear<u32>) -> memlane::Result<()>,
    go_on: fn(&Stream, Kind, Linear<u32>) -> Outcome<Linear<u32>>,
) -> Outcome {
    let moments = [Failing::Later, Failing::Unnoticed, Failing::Noticed];
    for (kind, failing) in moments.map(|it| [(Kind::Device, it), (Kind::PageLocked, it)]).concat() {
        let (doomed, owner) = (device.create_context()?, device.create_context()?);
        // There is room for one block, so new memory must be the same one.
        owner.set_memory_limit(4 * LEN);
        owner.set_pinned_limit(4 * LEN);
        let mut memory = kind.zeros(owner.stream(), LEN)?;
        let (pause, (alive, ended)) = (testing::pause(doomed.stream()), mpsc::channel::<()>());
        touch(doomed.stream(), &mut memory)?;
        Kernels::load(&doomed)?.crash(doomed.stream())?;
        let witness = Kernel::from_fn(&doomed, move || _ = &alive)?;
        // SAFETY: the kernel touches no memory.
        unsafe { doomed.stream().launch(&witness, Grid::linear(1), ()) }?;
        drop(witness);
        // Pinned memory is used by the host, which would wait for the pause.
        let pause = Some(pause).filter(|_| failing == Failing::Later && kind == Kind::Device);
        if pause.is_none() {
            assert!(ended.recv().is_err());
        }
        if failing == Failing::Noticed {
            assert_refused(doomed.stream().synchronize(), ErrorKind::DeviceLost, &[]);
        }
        let mut memory = go_on(owner.stream(), kind, memory)?;
        owner.stream().fill(&mut memory.all_mut(), 5)?;
        drop(pause);
        assert_same(&memory.read()?, &vec![5; LEN], format_args!("{kind:?}, {failing:?}"));
        drop(memory);
        owner.trim()?;
        assert_eq!((owner.stats().reserved_bytes, owner.stats().pinned_bytes), (0, 0));
    }
    Ok(())
}

fn recycle(stream: &Stream, kind: Kind, memory: Linear<u32>) -> Outcome<Linear<u32>> {
    drop(memory);
    Ok(kind.zeros(stream, LEN)?)
}

fn a_reader_that_fails_leaves_the_owners_context_working(ctx: &Context) -> Outcome {
    let read = |stream: &Stream, memory: &mut Linear<u32>| {
        stream.copy(&memory.all(), &mut DeviceBuffer::try_zeros(stream, LEN)?)
    };
    after_a_neighbour_fails(ctx.device(), read, recycle)?;
    after_a_neighbour_fails(ctx.device(), read, |_, _, memory| Ok(memory))
}

fn a_writer_that_fails_does_not_spoil_the_blocks_next_owner(ctx: &Context) -> Outcome {
    let write = |stream: &Stream, memory: &mut Linear<u32>| {
        stream.copy(&DeviceBuffer::try_zeros(stream, LEN)?, &mut memory.all_mut())
    };
    after_a_neighbour_fails(ctx.device(), write, recycle)
}

fn many_futures_on_one_event_share_one_wait(ctx: &Context) -> Outcome {
    struct Woken(mpsc::Sender<()>);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let (mut buffer, (sender, wakes)) = (DeviceBuffer::<u8>::zeros(ctx, 1), mpsc::channel());
    let stalled = stall(ctx.stream())?;
    ctx.stream().fill(&mut buffer, 1)?;
    let (event, before) = (ctx.stream().record()?, testing::count(ctx, Call::SynchronizeEvent));
    let mut futures = Vec::from_iter((0..scaled(40_000)).map(|_| (&event).into_future()));
    let waker = Waker::from(Arc::new(Woken(sender)));
    for future in &mut futures {
        assert!(Pin::new(future).poll(&mut task::Context::from_waker(&waker)).is_pending());
    }
    futures.drain(..futures.len() / 2);
    drop((waker, stalled));
    assert_eq!(wakes.iter().count(), futures.len());
    assert!(testing::count(ctx, Call::SynchronizeEvent) - before <= 3);
    Ok(())
}
