//! Objects at the edges of a process's life: after a fatal error, at exit, and on odd threads.

use std::cell::RefCell;
use std::sync::{Mutex, mpsc};
use std::{process, thread};

use crate::harness::*;

tests![
    a_fatal_error_reaches_every_call_and_every_waiter.on(&[Cpu, Cuda]).unclean(),
    a_fatal_error_in_one_context_gives_no_stale_data_to_another.on(&[Cpu]).unclean(),
    a_process_may_exit_with_work_in_flight.unclean(),
    objects_may_live_in_statics_and_drop_at_exit.unclean(),
    objects_may_drop_with_their_thread,
    objects_may_drop_on_other_threads_in_any_order,
    objects_may_drop_while_their_thread_unwinds,
    a_kernel_may_hold_the_last_reference_to_everything
        .on(&[Cpu])
        .when(Usage::can_be_measured)
        .isolated(),
    a_kernel_that_waits_for_its_own_stream_gets_an_error.on(&[Cpu]),
];

type Objects = Vec<Box<dyn Send>>;

/// A new context and one of everything, with unfinished work on two streams.
fn busy_objects(device: &Device) -> Outcome<Objects> {
    let ctx = device.create_context()?;
    let (kernels, stream) = (Kernels::load(&ctx)?, ctx.create_stream()?);
    let mut all = Vec::new();
    // The first is borrowed, and work on it would wait for all that came before.
    for kind in Kind::ALL.into_iter().rev() {
        all.push(kind.zeros::<u32>(ctx.stream(), 100)?);
    }
    let source = DeviceBuffer::from_slice(&ctx, &noise::<u32>(scaled(200_000), 1))?;
    kernels.delay(&stream)?;
    let mut objects = Objects::new();
    for (turn, mut memory) in all.into_iter().enumerate() {
        if turn > 0 {
            stream.upload(&[1; 100], &mut DeviceBuffer::zeros(&ctx, 100))?;
            stream.copy(&source.view(..100), &mut memory.all_mut())?;
        }
        objects.push(Box::new(memory));
    }
    let mut array = Array::<u32, Ix1>::try_zeros(&ctx, 100.into())?;
    stream.copy(&source.view(..100), &mut array)?;
    let (mut builder, mut filled) = (Graph::builder(&ctx), DeviceBuffer::zeros(&ctx, 100));
    builder.fill(&mut filled, 1_u8)?;
    let graph = builder.build()?;
    stream.replay(&graph, &mut filled)?;
    objects.extend::<[Box<dyn Send>; 3]>([Box::new(array), Box::new(graph), Box::new(filled)]);
    if device.backend() != OpenCl {
        let mut growable = GrowableBuffer::<u8>::new(&stream, MIB)?;
        growable.resize(100)?;
        objects.push(Box::new(growable));
    }
    let event = stream.record()?;
    objects.extend::<[Box<dyn Send>; 5]>([
        Box::new(source),
        Box::new(event),
        Box::new(kernels),
        Box::new(stream),
        Box::new(ctx),
    ]);
    Ok(objects)
}

fn assert_works(ctx: &Context) -> Outcome {
    assert_eq!(DeviceBuffer::from_slice(ctx, &[1_u8, 2, 3])?.to_vec()?, [1, 2, 3]);
    Ok(())
}

fn a_fatal_error_reaches_every_call_and_every_waiter(ctx: &Context) -> Outcome {
    #[track_caller]
    fn lost<T>(outcome: memlane::Result<T>) {
        assert_refused(outcome, ErrorKind::DeviceLost, &[]);
    }
    let (kernels, stream, other) = (Kernels::load(ctx)?, ctx.stream(), ctx.create_stream()?);
    let kinds = [Kind::Device, Kind::Managed, Kind::Mirrored, Kind::PageLocked, Kind::Registered];
    let mut all: Vec<_> =
        kinds.iter().map(|kind| kind.holding(stream, &[1_u32; 8])).collect::<Result<_, _>>()?;
    let (source, mut spare) =
        (DeviceBuffer::from_slice(ctx, &[2; 8])?, DeviceBuffer::<u8>::zeros(ctx, MIB));
    let mut lent = Kind::Borrowed.zeros::<u32>(stream, 8)?;
    // It is done once beforehand, so that no memory or code is needed behind the gate.
    let mut write_all = || {
        all.iter_mut()
            .try_for_each(|memory| kernels.mix(stream, &source, &mut memory.all_mut(), 8, 0))
    };
    write_all()?;

    let gate = kernels.gate(stream)?;
    kernels.crash(stream)?;
    write_all()?;
    let event = stream.record()?;
    thread::scope(|scope| {
        scope.spawn(|| lost(event.synchronize()));
        scope.spawn(|| lost(stream.synchronize()));
        scope.spawn(|| lost(stream.download(&spare, &mut vec![0; MIB])));
        scope.spawn(|| lost(other.download(&all[0].all(), &mut [0; 8])));
        drop(gate);
    });

    for memory in &mut all {
        lost(memory.read());
        lost(stream.fill(&mut memory.all_mut(), 3));
        lost(stream.upload(&[3; 8], &mut memory.all_mut()));
        assert_eq!(memory.len(), 8);
    }
    assert_panics(|| {
        all.iter().find_map(|memory| {
            if let Linear::PageLocked(pinned) = memory { Some(pinned[0]) } else { None }
        })
    });
    Kind::ALL.into_iter().for_each(|kind| lost(kind.zeros::<u8>(&other, 1)));
    lost(stream.copy(&source, &mut lent.all_mut()));
    lost(other.upload(&vec![0; MIB], &mut spare));
    lost(kernels.delay(&other));
    lost(other.synchronize());
    lost(other.record());
    lost(other.wait_for(&event));
    lost(event.is_complete());
    lost(ctx.create_stream());
    lost(ctx.flags());
    lost(ctx.trim());
    ctx.set_memory_limit(0);
    assert!(ctx.stats().live_bytes > 0);
    drop((all, lent, spare, event, other, kernels));
    assert_works(&Device::find("cpu")?.create_context()?)
}

/// On CUDA the whole card is lost. On the CPU, contexts fail alone, and still share memory.
fn a_fatal_error_in_one_context_gives_no_stale_data_to_another(ctx: &Context) -> Outcome {
    for kind in [Kind::Device, Kind::Mirrored, Kind::PageLocked] {
        let (doomed, healthy) = (ctx.device().create_context()?, ctx.device().create_context()?);
        let source = DeviceBuffer::from_slice(&doomed, &[2_u32; 8])?;
        let mut target = kind.holding(healthy.stream(), &[1; 8])?;
        let pause = testing::pause(doomed.stream());
        Kernels::load(&doomed)?.crash(doomed.stream())?;
        doomed.stream().copy(&source, &mut target.all_mut())?;
        drop(pause);
        assert_refused(target.read(), ErrorKind::DeviceLost, &[]);
    }
    Ok(())
}

fn a_process_may_exit_with_work_in_flight(ctx: &Context) -> Outcome {
    let _objects = busy_objects(ctx.device())?;
    let (kernels, mut buffer) = (Kernels::load(ctx)?, DeviceBuffer::<u8>::zeros(ctx, 2 * MIB));
    ctx.stream().upload(&noise(2 * MIB, 2), &mut buffer)?;
    (0..10).try_for_each(|_| kernels.delay(ctx.stream()))?;
    ctx.stream().fill(&mut buffer, 1)?;
    process::exit(0);
}

thread_local!(static OF_THREAD: RefCell<Objects> = RefCell::default());

fn objects_may_live_in_statics_and_drop_at_exit(ctx: &Context) -> Outcome {
    static NEVER_DROPPED: Mutex<Objects> = Mutex::new(Vec::new());
    static DROPPED_AT_EXIT: Mutex<Objects> = Mutex::new(Vec::new());
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    extern "C" fn at_exit() {
        DROPPED_AT_EXIT.lock().unwrap().clear();
    }
    assert_eq!(atexit(at_exit), 0);
    *NEVER_DROPPED.lock().unwrap() = busy_objects(ctx.device())?;
    *DROPPED_AT_EXIT.lock().unwrap() = busy_objects(ctx.device())?;
    OF_THREAD.set(busy_objects(ctx.device())?);
    Ok(())
}

fn objects_may_drop_with_their_thread(ctx: &Context) -> Outcome {
    /// Uses memlane from a thread-local's destructor.
    struct Farewell(Context, mpsc::Sender<Outcome>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            let _ = self.1.send(assert_works(&self.0));
        }
    }
    let (sender, receiver) = mpsc::channel();
    let farewell = Farewell(ctx.clone(), sender);
    let work = move || -> Outcome {
        // Made before memlane's own thread-locals are, so that it ends after them.
        OF_THREAD.set(Vec::new());
        let mut objects = busy_objects(farewell.0.device())?;
        objects.push(Box::new(farewell));
        OF_THREAD.set(objects);
        Ok(())
    };
    thread::spawn(work).join().unwrap()?;
    receiver.recv()?
}

fn objects_may_drop_on_other_threads_in_any_order(ctx: &Context) -> Outcome {
    let mut random = Random(3);
    for _ in 0..scaled(8) {
        let mut objects = busy_objects(ctx.device())?;
        let mut threads = Vec::new();
        while !objects.is_empty() {
            let object = objects.swap_remove(random.below(objects.len()));
            threads.push(thread::spawn(move || drop(object)));
        }
        assert!(threads.into_iter().all(|thread| thread.join().is_ok()));
    }
    assert_works(ctx)
}

fn objects_may_drop_while_their_thread_unwinds(ctx: &Context) -> Outcome {
    let objects = busy_objects(ctx.device())?;
    let message = assert_panics(move || {
        let _held = objects;
        panic!("on purpose");
    });
    assert_eq!(message, "on purpose");
    assert_works(ctx)
}

fn a_kernel_may_hold_the_last_reference_to_everything(ctx: &Context) -> Outcome {
    let before = Usage::now(ctx.device())?;
    let brief = ctx.device().create_context()?;
    let pause = testing::pause(brief.stream());
    let mut held = busy_objects(ctx.device())?;
    let mut own = Kind::Registered.zeros::<u8>(brief.stream(), 10)?;
    let (sender, receiver) = mpsc::channel::<Linear<u8>>();
    held.extend::<[Box<dyn Send>; 2]>([Box::new(receiver), Box::new(brief.clone())]);
    let held = Mutex::new(held);
    let kernel = Kernel::from_fn(&brief, move || assert!(!held.is_poisoned()))?;
    // SAFETY: the kernel touches no memory.
    unsafe { brief.stream().launch(&kernel, Grid::linear(1), ()) }?;
    // This work comes after the kernel, whose end drops the memory that it is on.
    brief.stream().fill(&mut own.all_mut(), 1)?;
    sender.send(own).map_err(|_| Failure("the kernel has gone".to_owned()))?;
    let done = brief.stream().record()?;
    drop((sender, kernel, brief));
    drop(pause);
    done.synchronize()?;
    drop(done);
    before.assert_regained(ctx.device()).map(drop)
}

fn a_kernel_that_waits_for_its_own_stream_gets_an_error(ctx: &Context) -> Outcome {
    let ((sender, receiver), inner) = (mpsc::channel(), ctx.clone());
    let kernel = Kernel::from_fn(ctx, move || {
        let downloaded = DeviceBuffer::<u8>::zeros(&inner, 4).to_vec().map(drop);
        sender.send([inner.stream().synchronize(), downloaded]).unwrap();
    })?;
    // SAFETY: the kernel has no arguments.
    unsafe { ctx.stream().launch(&kernel, Grid::linear(1), ()) }?;
    for outcome in receiver.recv()? {
        assert_refused(outcome, ErrorKind::InvalidArgument, &["may not wait"]);
    }
    assert_works(ctx)
}
