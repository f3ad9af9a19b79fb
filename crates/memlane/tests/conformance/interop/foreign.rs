//! Another library's streams and memory, used by us.

use std::ffi::c_void;
use std::{ptr, thread};

use memlane::interop::{
    Loan, borrow_opencl_context, borrow_stream, lend, raw_context, raw_stream, with_memories,
    with_memory, wrap_memory,
};
use memlane_core::{MemFlags, driver, opencl};

use super::Drops;
use crate::harness::*;

tests![
    a_borrowed_stream_is_ordered_and_never_destroyed,
    work_on_a_borrowed_stream_outlives_the_stream,
    the_null_and_per_thread_streams_can_be_borrowed.on(&[Cuda]),
    only_cuda_has_a_null_stream.on(&[Cpu, OpenCl]),
    wrapped_memory_follows_its_stream_and_its_owner_goes_last,
    visited_memory_is_handed_back_in_order_even_on_a_panic,
    each_of_several_visited_memories_is_handed_back_in_order,
    memory_that_cannot_be_wrapped_is_refused_by_name,
    another_librarys_opencl_context_can_be_borrowed.on(&[OpenCl]),
];

/// Memory that `ctx` knows nothing of, and its handle.
fn their_memory(ctx: &Context, data: &[u32]) -> Outcome<(DeviceBuffer<u32>, *mut c_void)> {
    let theirs = ctx.device().create_context()?;
    let buffer = DeviceBuffer::from_slice(&theirs, data)?;
    theirs.stream().synchronize()?;
    let handle = lend(&theirs, [Loan::read(&buffer)], |_, memory| memory[0])?;
    Ok((buffer, handle))
}

/// Writes on `stream` behind slow work, and reads on the context's stream.
fn check_order(ctx: &Context, kernels: &Kernels, stream: &Stream) -> Outcome {
    for len in [100, scaled(MIB)] {
        let data = noise::<u32>(len, 1);
        let mut buffer = DeviceBuffer::<u32>::zeros(ctx, len);
        kernels.delay(stream)?;
        stream.upload(&data, &mut buffer)?;
        assert_same(&buffer.to_vec()?, &data, "an upload on the borrowed stream");
        kernels.delay(ctx.stream())?;
        ctx.stream().fill(&mut buffer, 3)?;
        let mut back = vec![0; len];
        stream.download(&buffer, &mut back)?;
        assert_same(&back, &vec![3; len], "a download on the borrowed stream");
    }
    Ok(())
}

fn a_borrowed_stream_is_ordered_and_never_destroyed(ctx: &Context) -> Outcome {
    let (theirs, drops) = (ctx.device().create_context()?, Drops::default());
    // SAFETY: `theirs` outlives the result.
    let stream = unsafe { borrow_stream(ctx, raw_stream(theirs.stream()), drops.owner(())) }?;
    assert_eq!(raw_stream(&stream), raw_stream(theirs.stream()));
    check_order(ctx, &Kernels::load(ctx)?, &stream)?;
    assert_eq!(drops.count(), 0);
    drop(stream);
    assert_eq!(drops.count(), 1);
    assert_eq!(DeviceBuffer::from_slice(&theirs, &[1, 2])?.to_vec()?, [1, 2]);
    Ok(())
}

fn work_on_a_borrowed_stream_outlives_the_stream(ctx: &Context) -> Outcome {
    let (kernels, theirs) = (Kernels::load(ctx)?, ctx.create_stream()?);
    // SAFETY: the result is given to no call once `theirs` has gone.
    let stream = unsafe { borrow_stream(ctx, raw_stream(&theirs), ()) }?;
    let mut buffer = DeviceBuffer::<u32>::zeros(&stream, 100);
    kernels.delay(&stream)?;
    stream.fill(&mut buffer, 8)?;
    drop(theirs);
    assert_eq!(buffer.to_vec()?, [8; 100]);
    drop(buffer);
    Ok(ctx.trim()?)
}

fn the_null_and_per_thread_streams_can_be_borrowed(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    for handle in [driver::Stream::NULL, driver::Stream::LEGACY, driver::Stream::PER_THREAD] {
        // SAFETY: these streams always exist.
        let stream = unsafe { borrow_stream(ctx, handle.as_raw().cast(), ()) }?;
        check_order(ctx, &kernels, &stream)?;

        let (mut buffer, mut back) = (DeviceBuffer::<u32>::zeros(ctx, 4), [0; 4]);
        let write = || kernels.delay(&stream).and_then(|()| stream.fill(&mut buffer, 2));
        thread::scope(|scope| scope.spawn(write).join().unwrap())?;
        stream.download(&buffer, &mut back)?;
        assert_eq!(back, [2; 4], "after another thread's work on {handle:?}");
    }
    Ok(())
}

fn only_cuda_has_a_null_stream(ctx: &Context) -> Outcome {
    // SAFETY: the handle is refused.
    let borrowed = unsafe { borrow_stream(ctx, ptr::null_mut(), ()) };
    assert_refused(borrowed, ErrorKind::InvalidArgument, &["null stream"]);
    Ok(())
}

fn wrapped_memory_follows_its_stream_and_its_owner_goes_last(ctx: &Context) -> Outcome {
    let (kernels, drops) = (Kernels::load(ctx)?, Drops::default());
    let (stream, other) = (ctx.create_stream()?, ctx.create_stream()?);
    let (mut theirs, handle) = their_memory(ctx, &[1; 100])?;
    let fives = DeviceBuffer::from_slice(ctx, &[5_u32; 100])?;
    kernels.delay(&stream)?;
    stream.copy(&fives, &mut theirs)?;

    // SAFETY: `theirs` outlives the result, and is left alone meanwhile.
    let mut wrapped = unsafe { wrap_memory::<u32>(&stream, handle, 100, drops.owner(())) }?;
    let mut back = [0; 100];
    other.download(&wrapped, &mut back)?;
    assert_eq!((back, ctx.stats().live_bytes), ([5; 100], 400));

    let mut tail = wrapped.split_off(98);
    drop(wrapped);
    kernels.delay(&other)?;
    other.fill(&mut tail, 6)?;
    assert_eq!(drops.count(), 0);
    drop(tail);
    assert_eq!(drops.count(), 1);
    assert_eq!(theirs.view(97..).to_vec()?, [5, 6, 6]);
    Ok(())
}

fn visited_memory_is_handed_back_in_order_even_on_a_panic(ctx: &Context) -> Outcome {
    let (kernels, other) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let (theirs, handle) = their_memory(ctx, &[1; 10])?;
    for (value, panics) in [(2_u32, false), (3, true)] {
        // SAFETY: `theirs` is left alone until the stream has been synchronized.
        let visit = || unsafe {
            with_memory(ctx, handle, 10, |mut view| {
                kernels.delay(&other).and_then(|()| other.fill(&mut view, value)).unwrap();
                assert!(!panics, "in the visit");
            })
        };
        match panics {
            true => assert_eq!(assert_panics(visit), "in the visit"),
            false => visit()?,
        }
        ctx.stream().synchronize()?;
        assert_eq!(theirs.to_vec()?, [value; 10]);
    }
    Ok(())
}

fn each_of_several_visited_memories_is_handed_back_in_order(ctx: &Context) -> Outcome {
    let (kernels, other) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let ((first, from), (second, to)) = (their_memory(ctx, &[1; 4])?, their_memory(ctx, &[2; 4])?);
    // SAFETY: both are left alone until the stream has been synchronized.
    unsafe {
        with_memories(ctx, &[(from, 16), (ptr::null_mut(), 0), (to, 16)], |mut views| {
            let mut target = views.remove(2);
            assert!(views[1].is_empty());
            kernels.delay(&other).and_then(|()| other.copy(&views[0], &mut target))
        })
    }??;
    ctx.stream().synchronize()?;
    assert_eq!((first.to_vec()?, second.to_vec()?), (vec![1; 4], vec![1; 4]));
    Ok(())
}

fn memory_that_cannot_be_wrapped_is_refused_by_name(ctx: &Context) -> Outcome {
    let ((_theirs, handle), drops) = (their_memory(ctx, &[1; 10])?, Drops::default());
    // SAFETY: each is refused, or is empty.
    let wrap = |handle, len| unsafe { wrap_memory::<u32>(ctx, handle, len, drops.owner(())) };
    let refused = |outcome, word| assert_refused(outcome, ErrorKind::InvalidArgument, &[word]);
    refused(wrap(ptr::null_mut(), 1), "null");
    assert_refused(wrap(handle, usize::MAX), ErrorKind::SizeOverflow, &[]);
    match ctx.device().backend() {
        OpenCl => refused(wrap(handle, 1 << 30), "4294967296 were asked"),
        _ => refused(wrap(handle.wrapping_byte_add(1), 1), "aligned"),
    }
    assert!(wrap(ptr::null_mut(), 0)?.to_vec()?.is_empty());
    assert_eq!(drops.count(), 4);
    if ctx.device().backend() == Cuda {
        refused(wrap([0_u32].as_mut_ptr().cast(), 1), "Host memory");
    }
    Ok(())
}

fn another_librarys_opencl_context_can_be_borrowed(ctx: &Context) -> Outcome {
    let mut devices = opencl::Platform::all()?.into_iter().flat_map(|platform| platform.devices());
    let is_ours =
        |device: &opencl::Device| device.name().is_ok_and(|name| name == ctx.device().name());
    let device =
        devices.find_map(|devices| devices.into_iter().find(is_ours)).expect("it is listed");
    let context = opencl::Context::create(device)?;
    // SAFETY: each handle is live until its release, and the buffer is written before it is read.
    unsafe {
        let queue = opencl::Queue::create(context, device)?;
        let memory = opencl::Buffer::create(context, MemFlags::READ_WRITE, 16, ptr::null_mut())?;
        let (raw_queue, raw_memory) = (queue.as_raw().cast(), memory.as_raw().cast());
        let words = ["another OpenCL context", "borrow_opencl_context"];
        assert_refused(borrow_stream(ctx, raw_queue, ()), ErrorKind::InvalidArgument, &words);
        assert_refused(
            wrap_memory::<u8>(ctx, raw_memory, 1, ()),
            ErrorKind::InvalidArgument,
            &words,
        );

        let inside = borrow_opencl_context(context.as_raw().cast(), device.as_raw().cast())?;
        assert_eq!(
            (inside.device(), raw_context(&inside)),
            (ctx.device(), context.as_raw().cast())
        );
        let stream = borrow_stream(&inside, raw_queue, ())?;
        check_order(&inside, &Kernels::load(&inside)?, &stream)?;
        let mut wrapped = wrap_memory::<u32>(&stream, raw_memory, 4, ())?;
        stream.copy(&DeviceBuffer::from_slice(ctx, &[1, 2, 3, 4])?, &mut wrapped)?;
        assert_eq!(wrapped.to_vec()?, [1, 2, 3, 4]);
        drop((wrapped, stream, inside));

        assert!(memory.belongs_to(context)? && queue.belongs_to(context, device)?);
        Ok(memory.release().and(queue.release()).and(context.release())?)
    }
}
