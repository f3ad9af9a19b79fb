//! Another library captures a stream in global mode. Our calls succeed, and so does its capture.

use std::sync::mpsc;
use std::thread;

use memlane::interop::{
    DlpackTensor, DlpackType, Loan, ShareHandle, borrow_stream, lend, with_memory,
};
use memlane_core::driver::{CaptureMode, Driver, Pattern, Stream as RawStream};

use crate::cuda_driver::as_another_library;
use crate::faults::scenarios::SCENARIOS;
use crate::harness::*;

tests![
    // Under compute-sanitizer, any launch breaks a capture.
    a_capture_on_another_thread_survives_every_call.on(&[Cuda]).when(is_unwatched).isolated(),
    a_capture_survives_the_first_context_of_a_card.on_stand_in(&[]),
    a_threads_own_capture_mode_is_kept_and_reaches_its_closures.on(&[Cuda]),
    a_launch_does_not_touch_the_capture_mode.on_stand_in(&[]),
    a_deleter_waits_for_any_threads_own_stream_during_a_capture.on(&[Cuda]).isolated(),
];

/// Runs `work` while another thread captures a fill, and checks that the graph then does it.
pub(crate) fn during_a_capture(device: &Device, work: impl FnOnce() -> Outcome) -> Outcome {
    let ((begun, has_begun), (worked, has_worked)) = (mpsc::channel(), mpsc::channel::<()>());
    // SAFETY: the thread owns the stream, the graph and the byte, and waits before it frees them.
    let capture = move |driver: Driver| unsafe {
        let (stream, address, mut found) = (driver.stream_create()?, driver.alloc(1)?, 0);
        driver.begin_capture(stream, CaptureMode::Global)?;
        driver.fill_async(address, Pattern::U8(7), 1, stream)?;
        begun.send(())?;
        let _ = has_worked.recv();
        let graph = driver.end_capture(stream)?;
        let exec = driver.graph_instantiate(graph)?;
        driver.graph_launch(exec, stream)?;
        driver.download_async(&raw mut found, address, 1, stream)?;
        driver.stream_synchronize(stream)?;
        assert_eq!(found, 7);
        driver.graph_exec_destroy(exec)?;
        driver.graph_destroy(graph)?;
        driver.stream_destroy(stream)?;
        Ok(driver.free(address)?)
    };
    thread::scope(|scope| {
        let capturer = scope.spawn(move || as_another_library(device, capture));
        let outcome = has_begun.recv().map_err(Failure::from).and_then(|()| work());
        drop(worked);
        outcome.and(capturer.join().unwrap())
    })
}

fn borrow(ctx: &Context, stream: RawStream) -> memlane::Result<Stream> {
    // SAFETY: the callers pass default streams, which always live.
    unsafe { borrow_stream(ctx, stream.as_raw().cast(), ()) }
}

/// Large enough for helper threads, and for pinning in pieces.
fn large_and_background_transfers(ctx: &Context) -> memlane::Result<()> {
    let data = noise::<u8>(MIB, 1).repeat(scaled(24));
    let pinned = PageLockedMemory::from_slice(ctx, &data)?;
    let buffer = DeviceBuffer::from_slice(ctx, &data)?;
    pollster::block_on(ctx.stream().record()?.into_future())?;
    let download = ctx.stream().download_async(buffer, vec![0; data.len()]);
    let (_, back) = pollster::block_on(download).expect("the download works");
    assert!(back == data && pinned[..] == data);
    Ok(())
}

fn hints_and_sharing(ctx: &Context) -> memlane::Result<()> {
    let managed = DeviceMemory::<u8>::try_zeros(ctx, MIB)?;
    managed.advise(.., MemoryAdvise::SetReadMostly, Location::Host)?;
    managed.prefetch(ctx, .., Location::Host)?;
    assert!(managed.advice(..)?.read_mostly);
    assert_eq!([0_u8].memory_type(), MemoryType::Host);
    ctx.device().create_context_with(ctx.flags()?)?;
    ShareHandle::allocate::<u8>(ctx, 1).map(drop)
}

/// Each of these loads code, changes a kernel or makes a texture in the middle of queueing work.
fn first_launches(ctx: &Context) -> memlane::Result<()> {
    let reverse = Kernels::load(ctx)?.module.unwrap().kernel("reverse")?;
    let [mut a, mut b] = [(); 2].map(|()| PageLockedMemory::<[u32; 3]>::zeros(ctx, 5000));
    ctx.stream().fill(&mut a, [1, 2, 3])?;
    ctx.stream().copy(&a, &mut b)?;
    let grid = Grid::new([1; 3], [128, 1, 1]).shared_bytes(60_000);
    // SAFETY: the buffer and the shared memory both hold that many values.
    unsafe { ctx.stream().launch(&reverse, grid, (&mut b, 15_000_u32)) }?;
    assert_eq!(b[0], [3, 2, 1]);

    let line = Module::load(ctx, include_bytes!("arrays/kernels/sample.ptx"))?.kernel("line")?;
    let array = Array::<f32, Ix1>::from_slice(ctx, 1.into(), &[6.0])?;
    let [points, mut found] = [4, 1].map(|len| DeviceBuffer::<f32>::zeros(ctx, len));
    let arguments = (&array.texture(Sampling::new())?, &points, &mut found, 1_u32);
    // SAFETY: the kernel takes one sample, at the one point.
    match unsafe { ctx.stream().launch(&line, Grid::linear(1), arguments) } {
        // The stand-in makes the texture, and then has no twin of the kernel.
        Err(error) if stand_in::is_installed() && error.kind() == ErrorKind::Unsupported => {}
        outcome => assert_eq!(outcome.and_then(|()| found.to_vec())?, [6.0_f32]),
    }
    Ok(())
}

fn foreign_streams_and_memory(ctx: &Context) -> memlane::Result<()> {
    for raw in [RawStream::NULL, RawStream::PER_THREAD] {
        let stream = borrow(ctx, raw)?;
        let mut buffer = DeviceBuffer::<u64>::try_zeros(&stream, 4)?;
        // SAFETY: the loan keeps the memory for the visit, and the tensor is not used.
        unsafe {
            lend(&stream, [Loan::write(&mut buffer)], |_, memory| {
                with_memory(&stream, memory[0], 4, |mut view| stream.fill(&mut view, 5_u64))
            })???;
            DlpackTensor::export(&mut buffer, DlpackType::U64, &[4], &stream)?;
        }
        assert_eq!(buffer.to_vec()?, [5; 4]);
    }
    Ok(())
}

fn a_capture_on_another_thread_survives_every_call(ctx: &Context) -> Outcome {
    type Program = fn(&Context) -> memlane::Result<()>;
    let more: [(&str, Program); 4] = [
        ("large and background transfers", large_and_background_transfers),
        ("hints and sharing", hints_and_sharing),
        ("first launches", first_launches),
        ("foreign streams and memory", foreign_streams_and_memory),
    ];
    let mut failures = Vec::new();
    for (name, run) in SCENARIOS.iter().map(|it| (it.name, it.run)).chain(more) {
        for trims in [false, true] {
            let outcome = during_a_capture(ctx.device(), || {
                let ctx = ctx.device().create_context()?;
                run(&ctx)?;
                if trims {
                    ctx.trim()?;
                }
                Ok(())
            });
            failures.extend(outcome.err().map(|failure| format!("{name}: {failure}")));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

fn a_capture_survives_the_first_context_of_a_card(ctx: &Context) -> Outcome {
    during_a_capture(ctx.device(), || {
        let other = Device::find("cuda:1")?.create_context_with(ContextFlags::SCHED_YIELD)?;
        let mut here = DeviceBuffer::<u8>::try_zeros(ctx, 2)?;
        ctx.stream().copy(&DeviceBuffer::from_slice(&other, &[1, 2])?, &mut here)?;
        assert_eq!(here.to_vec()?, [1, 2]);
        Ok(())
    })
}

fn a_threads_own_capture_mode_is_kept_and_reaches_its_closures(ctx: &Context) -> Outcome {
    let driver = Driver::load()?;
    for mode in [CaptureMode::ThreadLocal, CaptureMode::Relaxed, CaptureMode::Global] {
        driver.exchange_capture_mode(mode)?;
        let buffer = DeviceBuffer::from_slice(ctx, &[1_u8])?;
        assert!(Module::load(ctx, b"no code").is_err());
        assert_eq!(
            lend(ctx, [Loan::read(&buffer)], |_, _| driver.exchange_capture_mode(mode))??,
            mode
        );
        assert_eq!(buffer.to_vec()?, [1]);
        assert_eq!(driver.exchange_capture_mode(mode)?, mode);
    }
    Ok(())
}

fn a_launch_does_not_touch_the_capture_mode(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    for stream in [ctx.create_stream()?, borrow(ctx, RawStream::PER_THREAD)?] {
        let [source, mut target] = [(); 2].map(|()| DeviceBuffer::zeros(&stream, 4));
        // The first launch on a stream may poll the kernel's work on others.
        kernels.mix(&stream, &source, &mut target, 4, 0)?;
        let before = stand_in::calls("cuThreadExchangeStreamCaptureMode");
        kernels.mix(&stream, &source, &mut target, 4, 1)?;
        assert_eq!(stand_in::calls("cuThreadExchangeStreamCaptureMode"), before);
        assert!(before > 0 && target.to_vec()? == [1; 4]);
    }
    Ok(())
}

/// The deleter cannot name the stream of the thread that used the tensor, so it waits for the card.
fn a_deleter_waits_for_any_threads_own_stream_during_a_capture(ctx: &Context) -> Outcome {
    let (kernels, consumer) = (Kernels::load(ctx)?, borrow(ctx, RawStream::PER_THREAD)?);
    let mut buffer = DeviceBuffer::<u8>::zeros(ctx, 1);
    // SAFETY: nothing uses the tensor.
    let tensor = unsafe { DlpackTensor::export(&mut buffer, DlpackType::U8, &[1], &consumer) }?;
    let ((queued, is_queued), (checked, is_checked)) = (mpsc::channel(), mpsc::channel::<()>());
    thread::scope(|scope| {
        // The thread stays, so that it is not the end of its stream that waits.
        scope.spawn(move || {
            let delays = (0..40).try_for_each(|_| kernels.delay(&consumer));
            queued.send(delays.and_then(|()| consumer.record())).unwrap();
            let _ = is_checked.recv();
        });
        let outcome = during_a_capture(ctx.device(), || {
            let event = is_queued.recv()??;
            drop(tensor);
            assert!(event.is_complete()?, "the deleter returned before the consumer's work ended");
            Ok(())
        });
        drop(checked);
        outcome
    })
}
