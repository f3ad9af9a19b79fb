//! A forked child: it may not use what it inherits, and nothing that it does reaches the parent.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use memlane::offload::{Group, Parked};

use crate::harness::*;

tests![
    inherited_objects_are_forked_and_the_parents_data_is_intact.unclean(),
    an_inherited_graph_and_growable_buffer_are_forked.on(&[Cuda, Cpu]).unclean(),
    an_inherited_group_and_parked_copy_are_forked.on(&[Cuda, Cpu]).unclean(),
    a_child_cannot_open_a_driver_that_its_parent_started.on(&[Cuda, OpenCl]).unclean(),
    // Sanitizers do not follow a fork of several threads whose child starts more.
    a_child_can_use_the_cpu_whatever_its_parents_threads_held
        .on(&[Cpu])
        .when(is_unwatched)
        .isolated(),
];

/// Runs `child` in a forked copy of this process. The parent keeps its own copy of `state`.
fn in_fork<S>(state: S, child: impl FnOnce(S) -> Outcome) -> S {
    let mut status = -1;
    // SAFETY: the child only uses memlane and the allocator, which is what is under test, and ends
    // with no exit handlers. The alarm ends it if it hangs.
    unsafe {
        let id = libc::fork();
        if id == 0 {
            libc::alarm(10);
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| child(state).unwrap()));
            libc::_exit(outcome.is_err().into());
        }
        assert!(id > 0 && libc::waitpid(id, &mut status, 0) == id);
    }
    assert_eq!(status, 0, "the wait status of the child; {} means that it hung", libc::SIGALRM);
    state
}

#[track_caller]
fn forked<T>(outcome: memlane::Result<T>) {
    assert_refused(outcome, ErrorKind::Forked, &[]);
}

fn inherited_objects_are_forked_and_the_parents_data_is_intact(ctx: &Context) -> Outcome {
    let ctx = ctx.device().create_context()?;
    let (kernels, stream, data) =
        (Kernels::load(&ctx)?, ctx.create_stream()?, noise::<u32>(300_000, 1));
    let mut all = Vec::new();
    for kind in Kind::ALL {
        all.push(kind.holding(ctx.stream(), &data)?);
    }
    kernels.delay(&stream)?;
    let (first, rest) = all.split_first_mut().unwrap();
    stream.copy(&first.all(), &mut rest[0].all_mut())?;
    let event = stream.record()?;

    let state = (ctx, kernels, stream, event, all);
    let (ctx, _, stream, event, all) = in_fork(state, |(ctx, kernels, stream, event, mut all)| {
        Kind::ALL.into_iter().for_each(|kind| forked(kind.zeros::<u8>(&stream, 1)));
        for memory in &mut all {
            forked(memory.read());
            forked(stream.fill(&mut memory.all_mut(), 0));
            forked(stream.upload(&data, &mut memory.all_mut()));
            assert_eq!(memory.len(), data.len());
        }
        let (first, rest) = all.split_first_mut().unwrap();
        forked(stream.copy(&first.all(), &mut rest[0].all_mut()));
        forked(stream.copy_blocks(&first.all(), &mut rest[0].all_mut(), 1, &[(0, 0)]));
        forked(stream.copy_region(&first.all(), &mut rest[0].all_mut(), Region::new([1; 3])));
        forked(DeviceBuffer::from_file(&ctx, std::env::current_exe()?));
        forked(kernels.delay(&stream));
        forked(stream.synchronize());
        forked(stream.record());
        forked(stream.wait_for(&event));
        forked(event.synchronize());
        forked(event.is_complete());
        forked(ctx.create_stream());
        forked(ctx.flags());
        forked(ctx.trim());
        ctx.set_memory_limit(0);
        ctx.set_cache_limit(0);
        assert!(ctx.stats().live_bytes > 0);
        // A driver may keep the pages of a registered `Vec` from the child, which then cannot free it.
        if let Some(Linear::Registered(_, lender)) = all.last_mut() {
            std::mem::forget(lender.take());
        }
        drop((ctx, kernels, stream, event, all));
        Ok(())
    });

    event.synchronize()?;
    for memory in &all {
        let mut found = vec![0; data.len()];
        stream.download(&memory.all(), &mut found)?;
        assert_same(&found, &data, memory.describe());
        let mut buffer = DeviceBuffer::zeros(&ctx, data.len());
        stream.copy(&memory.all(), &mut buffer)?;
        assert_same(&buffer.to_vec()?, &data, memory.describe());
    }
    Ok(())
}

fn an_inherited_graph_and_growable_buffer_are_forked(ctx: &Context) -> Outcome {
    let (mut buffer, managed) = (GrowableBuffer::new(ctx, 8)?, DeviceMemory::<u8>::zeros(ctx, 1));
    buffer.extend_from_slice(&[1_u8, 2])?;
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut buffer.view_mut(1..), 3)?;

    let (graph, mut buffer) = in_fork((builder.build()?, buffer), |(graph, mut buffer)| {
        forked(ctx.stream().replay(&graph, &mut buffer));
        forked(Graph::builder(ctx).build());
        [0, 8].into_iter().for_each(|len| forked(buffer.resize(len)));
        forked(GrowableBuffer::<u8>::new(ctx, 1));
        forked(managed.advise(.., MemoryAdvise::SetReadMostly, Location::Host));
        forked(managed.advice(..));
        forked(managed.prefetch(ctx, .., Location::Host));
        Ok(())
    });
    ctx.stream().replay(&graph, &mut buffer)?;
    assert_eq!(buffer.to_vec()?, [1, 3]);
    Ok(())
}

fn an_inherited_group_and_parked_copy_are_forked(ctx: &Context) -> Outcome {
    let group = Group::new(ctx)?;
    let buffer = DeviceBuffer::from_slice(&group, &[1_u8, 2])?;
    let parked = Parked::new(ctx, &buffer)?;
    group.sleep()?;
    let (group, buffer, _) = in_fork((group, buffer, parked), |(group, mut buffer, parked)| {
        [group.wake(), group.sleep(), group.discard()].into_iter().for_each(forked);
        forked(buffer.to_vec());
        forked(parked.restore(&group, &mut buffer));
        forked(DeviceBuffer::<u8>::try_zeros(&group, 1));
        group.set_keep_host_copy(false);
        assert!(group.is_asleep());
        Ok(())
    });
    group.wake()?;
    assert_eq!(buffer.to_vec()?, [1, 2]);
    Ok(())
}

fn a_child_cannot_open_a_driver_that_its_parent_started(ctx: &Context) -> Outcome {
    in_fork((), |()| {
        forked(ctx.device().create_context());
        Ok(())
    });
    Ok(())
}

fn a_child_can_use_the_cpu_whatever_its_parents_threads_held(ctx: &Context) -> Outcome {
    // The first search sets itself up, which is not what is under test.
    [0_u8].memory_type();
    let stop = AtomicBool::new(false);
    let churn = |kind: Kind| {
        while !stop.load(Relaxed) {
            let memory = kind.zeros::<u8>(ctx.stream(), 64).unwrap();
            (0..100).for_each(|_| _ = std::hint::black_box([0_u8].memory_type()));
            drop(memory);
        }
    };
    let child = |()| {
        assert_eq!([0_u8].memory_type(), MemoryType::Host);
        assert!(ctx.stats().peak_bytes < usize::MAX);
        let own = ctx.device().create_context()?;
        for kind in Kind::ALL {
            assert_eq!(kind.holding(own.stream(), &[1_u8, 2])?.all().to_vec()?, [1, 2]);
        }
        Ok(())
    };
    thread::scope(|scope| {
        for kind in [Kind::Device, Kind::Managed, Kind::Registered] {
            scope.spawn(move || churn(kind));
        }
        let outcome =
            panic::catch_unwind(AssertUnwindSafe(|| (0..60).for_each(|_| in_fork((), child))));
        stop.store(true, Relaxed);
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    });
    Ok(())
}
