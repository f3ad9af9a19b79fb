//! Whatever meets a sleep, and whenever, either finishes first or is an error. Nothing faults.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc;
use std::thread;

use memlane::Result;
use memlane::interop::{DlpackTensor, DlpackType, Loan, lend, lend_unordered};
use memlane::offload::{Group, Parked};

use super::{PAGED, TILE};
use crate::harness::*;

tests![
    every_use_of_a_sleeping_buffer_is_refused.on(PAGED),
    a_batch_with_one_sleeping_buffer_changes_none.on(PAGED),
    a_sleep_waits_for_work_on_any_stream_even_on_a_dropped_buffer.on(PAGED),
    a_sleep_waits_for_a_transfer_that_has_yet_to_start.on(PAGED),
    a_sleep_does_not_wait_for_other_memorys_work.on(PAGED).gated(),
    a_group_stays_awake_while_it_is_lent_or_exported.on(PAGED),
    a_group_stays_awake_if_the_work_of_an_export_cannot_be_followed.on(&[Cuda]).unclean(),
    a_kernel_may_not_put_a_group_to_sleep.on(&[Cpu]),
    a_background_transfer_may_not_put_any_group_to_sleep.on(PAGED),
    a_loads_callback_may_not_put_its_own_group_to_sleep.on(PAGED),
    buffers_outlive_a_group_that_was_awake.on(PAGED),
    threads_use_make_and_drop_buffers_while_others_sleep_and_wake.on(PAGED),
];

const LEN: usize = 2 * TILE;

fn every_use_of_a_sleeping_buffer_is_refused(ctx: &Context) -> Outcome {
    let (group, kernels, stream) = (Group::new(ctx)?, Kernels::load(ctx)?, ctx.stream());
    let (data, folder) = (noise::<u32>(LEN, 1), tempfile::tempdir()?);
    let mut asleep = DeviceBuffer::from_slice(&group, &data)?;
    let mut awake = DeviceBuffer::<u32>::zeros(ctx, LEN);
    let cpu = Device::find("cpu")?.create_context()?;
    let mut elsewhere = DeviceBuffer::<u32>::zeros(&cpu, LEN);
    let parked = Parked::new(ctx, &awake)?;
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut asleep, 1)?;
    group.sleep()?;

    let outcomes = [
        DeviceBuffer::<u8>::try_zeros(&group, 1).map(drop),
        DeviceBuffer::<u8>::try_zeros(&group, 0).map(drop),
        DeviceBuffer::from_slice(asleep.stream(), &[1]).map(drop),
        asleep.to_vec().map(drop),
        stream.upload(&[1], &mut asleep.view_mut(..1)),
        stream.download(&asleep.view(..1), &mut [0]),
        stream.fill(&mut asleep, 1),
        stream.copy(&asleep, &mut awake),
        stream.copy(&awake, &mut asleep),
        stream.copy(&asleep, &mut elsewhere),
        cpu.stream().copy(&elsewhere, &mut asleep),
        stream.copy_blocks(&awake, &mut asleep, 4, &[(0, 1), (5, 3)]),
        stream.copy_blocks(
            &asleep,
            &mut awake,
            4,
            &(0..500).map(|n| (2 * n, n)).collect::<Vec<_>>(),
        ),
        kernels.mix(stream, &asleep, &mut awake, LEN, 1),
        kernels.mix(stream, &awake, &mut asleep, LEN, 1),
        stream.save(&asleep, folder.path().join("saved")),
        builder.build().map(drop),
        Parked::new(ctx, &asleep).map(drop),
        parked.restore(ctx, &mut asleep),
        lend(ctx, [Loan::read(&asleep)], |_, _| panic!("it was lent")),
        // SAFETY: no work is started on the handles.
        unsafe { lend_unordered(ctx, [Loan::read(&asleep)], |_, _| panic!("it was lent")) },
        // SAFETY: nobody uses the tensor.
        unsafe { DlpackTensor::export(&mut asleep, DlpackType::U32, &[LEN], ctx) }.map(drop),
    ];
    for (index, outcome) in outcomes.into_iter().enumerate() {
        assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::Asleep), "use {index}");
    }
    let failure = stream.download_async(asleep, vec![0; LEN]).wait().unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::Asleep);

    group.wake()?;
    assert_same(&failure.into_inner().unwrap().0.to_vec()?, &data, "after the refusals");
    assert_same(&awake.to_vec()?, &vec![0; LEN], "the other side");
    Ok(())
}

fn a_sleep_waits_for_work_on_any_stream_even_on_a_dropped_buffer(ctx: &Context) -> Outcome {
    let (group, kernels, data) = (Group::new(ctx)?, Kernels::load(ctx)?, noise::<u32>(LEN, 1));
    for sleep in [Group::sleep, Group::discard] {
        let (writer, reader) = (ctx.create_stream()?, ctx.create_stream()?);
        let (mut kept, dropped) =
            (DeviceBuffer::zeros(&group, LEN), DeviceBuffer::from_slice(&group, &data)?);
        let (source, mut read) =
            (DeviceBuffer::from_slice(ctx, &data)?, DeviceBuffer::zeros(ctx, LEN));
        kernels.delay(&writer)?;
        writer.copy(&source, &mut kept)?;
        (0..3).try_for_each(|_| kernels.delay(&reader))?;
        reader.copy(&dropped, &mut read)?;
        drop((dropped, writer, reader));
        sleep(&group)?;
        let is_kept = ctx.stats().pinned_live_bytes > 0;
        assert_same(&read.to_vec()?, &data, "the read of the dropped buffer");
        group.wake()?;
        assert_same(
            &kept.to_vec()?,
            &if is_kept { data.clone() } else { vec![0; LEN] },
            "the write",
        );
    }
    Ok(())
}

fn a_sleep_waits_for_a_transfer_that_has_yet_to_start(ctx: &Context) -> Outcome {
    /// Holds the stream's transfer thread up. The first look at it is the caller's, for its length.
    struct Late(mpsc::Receiver<()>, AtomicBool);
    impl AsRef<[u8]> for Late {
        fn as_ref(&self) -> &[u8] {
            if self.1.swap(true, Relaxed) {
                let _ = self.0.recv();
            }
            &[1]
        }
    }
    let (group, data, (release, held)) =
        (Group::new(ctx)?, noise::<u8>(scaled(MIB), 1), mpsc::channel());
    let earlier = ctx.stream().upload_async(Late(held, false.into()), DeviceBuffer::zeros(ctx, 1));
    let upload = ctx.stream().upload_async(data.clone(), DeviceBuffer::zeros(&group, data.len()));
    let ((release_load, held), file) = (mpsc::channel(), tempfile::NamedTempFile::new()?);
    std::fs::write(&file, &data)?;
    let _earlier =
        group.stream().upload_async(Late(held, false.into()), DeviceBuffer::zeros(ctx, 1));
    let load = FileLoader::new(&group).load_async(&file);
    thread::scope(|scope| {
        let sleep = scope.spawn(|| group.sleep());
        while !group.is_asleep() && !sleep.is_finished() {
            thread::yield_now();
        }
        drop((release, release_load));
        sleep.join().unwrap()
    })?;
    let (_, (_, buffer), loaded) = (earlier.wait()?, upload.wait()?, load.wait()?);
    group.wake()?;
    assert_same(&buffer.to_vec()?, &data, "the upload");
    assert_same(&loaded.to_vec()?, &data, "the load");
    Ok(())
}

fn a_sleep_does_not_wait_for_other_memorys_work(ctx: &Context) -> Outcome {
    let (group, kernels, other) = (Group::new(ctx)?, Kernels::load(ctx)?, ctx.create_stream()?);
    let data = super::weights(8 * TILE, 1);
    let buffer = DeviceBuffer::from_slice(&group, &data)?;
    // The driver may wait for the card when it first loads a kernel.
    group.sleep().and_then(|()| group.wake())?;
    let gate = kernels.gate(&other)?;
    group.sleep().and_then(|()| group.wake())?;
    gate.assert_shut_and_open();
    assert_same(&buffer.to_vec()?, &data, "after the cycles");
    Ok(())
}

fn a_group_stays_awake_while_it_is_lent_or_exported(ctx: &Context) -> Outcome {
    let group = Group::new(ctx)?;
    let mut buffer = DeviceBuffer::from_slice(&group, &[1_u32, 2])?;
    let refuses = || {
        assert_refused(group.sleep(), ErrorKind::InvalidArgument, &["lent", "export"]);
        assert_refused(group.discard(), ErrorKind::InvalidArgument, &[]);
        assert!(!group.is_asleep());
    };
    lend(ctx, [Loan::read(&buffer)], |_, _| refuses())?;
    // SAFETY: no work is started on the handles.
    unsafe { lend_unordered(ctx, [Loan::read(&buffer)], |_, _| refuses()) }?;
    assert_panics(|| lend(ctx, [Loan::read(&buffer)], |_, _| panic!("on purpose")));
    // SAFETY: nobody uses the tensor.
    let tensor = unsafe { DlpackTensor::export(&mut buffer, DlpackType::U32, &[2], ctx) }?;
    refuses();
    assert_eq!(buffer.to_vec()?, [1, 2]);
    drop(buffer);
    refuses();
    drop(tensor);
    Ok(group.sleep()?)
}

fn a_group_stays_awake_if_the_work_of_an_export_cannot_be_followed(ctx: &Context) -> Outcome {
    let group = Group::new(ctx)?;
    let mut buffer = DeviceBuffer::from_slice(&group, &[1_u32, 2])?;
    // SAFETY: nobody uses the tensor.
    let tensor = unsafe { DlpackTensor::export(&mut buffer, DlpackType::U32, &[2], ctx) }?;
    testing::fail(ctx, None, 0, u64::MAX);
    drop(tensor);
    testing::clear_fault(ctx);
    assert_refused(group.discard(), ErrorKind::InvalidArgument, &["export"]);
    Ok(())
}

/// A transfer to the group may be queued behind it.
fn a_background_transfer_may_not_put_any_group_to_sleep(ctx: &Context) -> Outcome {
    let (group, file) = (Group::new(ctx)?, tempfile::NamedTempFile::new()?);
    std::fs::write(&file, [1])?;
    let (sender, outcome) = mpsc::channel();
    let report = move |_, _| _ = sender.send(group.sleep());
    FileLoader::new(ctx).on_progress(report).load_async(&file).wait()?;
    assert_refused(outcome.recv()?, ErrorKind::InvalidArgument, &["background"]);
    Ok(())
}

fn a_kernel_may_not_put_a_group_to_sleep(ctx: &Context) -> Outcome {
    let (group, (sender, outcome)) = (Group::new(ctx)?, mpsc::channel());
    let mut buffer = DeviceBuffer::<u8>::zeros(&group, 1);
    let kernel = Kernel::from_fn(ctx, move |_: &mut [u8]| _ = sender.send(group.sleep()))?;
    // SAFETY: the kernel touches no memory.
    unsafe { ctx.stream().launch(&kernel, Grid::linear(1), (&mut buffer,)) }?;
    assert_refused(outcome.recv()?, ErrorKind::InvalidArgument, &["kernel"]);
    Ok(())
}

fn a_loads_callback_may_not_put_its_own_group_to_sleep(ctx: &Context) -> Outcome {
    let (group, folder, data) =
        (Group::new(ctx)?, tempfile::tempdir()?, noise::<u8>(scaled(8 * MIB), 1));
    let (path, mut refused) = (folder.path().join("data"), 0);
    std::fs::write(&path, &data)?;
    // A report may also come before the load has begun, or after it has ended.
    let report = |_, _| match group.sleep().and_then(|()| group.wake()) {
        Ok(()) => {}
        outcome => {
            assert_refused(outcome, ErrorKind::InvalidArgument, &["callback"]);
            group.set_keep_host_copy(false);
            refused += 1;
        }
    };
    let mut loader = FileLoader::new(&group).on_progress(report);
    let mut buffer = loader.load(&path)?;
    loader.load_into(&path, 0, &mut buffer)?;
    drop(loader);
    assert!(refused > 0);
    assert_same(&buffer.to_vec()?, &data, "the file");
    Ok(group.discard()?)
}

fn buffers_outlive_a_group_that_was_awake(ctx: &Context) -> Outcome {
    let group = Group::new(ctx)?;
    let mut buffer = DeviceBuffer::from_slice(&group, &[1_u8, 2])?;
    group.sleep().and_then(|()| group.wake())?;
    drop(group);
    ctx.stream().fill(&mut buffer.view_mut(1..), 9)?;
    let later = DeviceBuffer::from_slice(buffer.stream(), &[3_u8])?;
    assert_eq!((buffer.to_vec()?, later.to_vec()?), (vec![1, 9], vec![3]));
    drop((buffer, later));
    ctx.trim()?;
    assert_eq!(ctx.stats().reserved_bytes, 0);
    Ok(())
}

/// `None` for a call that met a sleep.
fn if_awake<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Asleep => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Makes calls until so many have gone through. One that is refused must have changed nothing.
fn use_a_buffer(group: &Group, kernels: &Kernels, seed: u64, calls: usize) -> Outcome {
    let (stream, mut random, mut done) =
        (group.as_ref().context().create_stream()?, Random(seed), 0);
    let (data, mut object) = (noise::<u32>(LEN, seed), None::<(DeviceBuffer<u32>, Vec<u32>)>);
    let source = DeviceBuffer::from_slice(&stream, &data)?;
    while done < calls {
        let outcome = match (&mut object, random.below(12)) {
            (Some((buffer, expected)), 0..3) => {
                kernels.mix(&stream, &source, buffer, LEN, 1).map(|()| mix(&data, expected, 1))
            }
            (Some((buffer, expected)), 3..5) => {
                stream.upload(&data, buffer).map(|()| expected.clone_from(&data))
            }
            (Some((buffer, expected)), 5..10) => {
                buffer.to_vec().map(|found| assert_same(&found, expected, seed))
            }
            _ => {
                object = None;
                DeviceBuffer::try_zeros(group, LEN)
                    .map(|buffer| object = Some((buffer, vec![0; LEN])))
            }
        };
        match if_awake(outcome)? {
            Some(()) => done += 1,
            None => thread::yield_now(),
        }
    }
    Ok(())
}

fn threads_use_make_and_drop_buffers_while_others_sleep_and_wake(ctx: &Context) -> Outcome {
    let (group, kernels, finished) = (Group::new(ctx)?, Kernels::load(ctx)?, AtomicUsize::new(0));
    let (group, kernels, finished) = (&group, &kernels, &finished);
    if ctx.device().backend() == Cpu {
        testing::schedule_adversarially(ctx, 1);
    }
    thread::scope(|scope| {
        let users = [1, 2, 3].map(|seed| {
            scope.spawn(move || {
                let outcome = std::panic::catch_unwind(|| {
                    use_a_buffer(group, kernels, seed, scaled(150).max(20))
                });
                finished.fetch_add(1, Relaxed);
                outcome.unwrap_or_else(|_| Err(Failure("a thread found wrong bytes".to_owned())))
            })
        });
        let sleepers = [1, 2].map(|seed| {
            scope.spawn(move || -> Outcome {
                let mut random = Random(seed);
                while finished.load(Relaxed) < 3 {
                    group.set_keep_host_copy(random.below(3) > 0);
                    group.sleep().and(group.wake())?;
                    thread::sleep(std::time::Duration::from_micros(random.below(4000) as u64));
                }
                Ok(())
            })
        });
        users.into_iter().chain(sleepers).try_for_each(|thread| thread.join().unwrap())
    })?;
    ctx.trim()?;
    let stats = ctx.stats();
    assert_eq!([stats.live_bytes, stats.reserved_bytes, stats.pinned_bytes], [0; 3]);
    Ok(())
}

fn a_batch_with_one_sleeping_buffer_changes_none(ctx: &Context) -> Outcome {
    let group = Group::new(ctx)?;
    let mut buffers =
        [DeviceBuffer::from_slice(ctx, &[1, 2])?, DeviceBuffer::from_slice(&group, &[3, 4])?];
    group.sleep()?;
    let uploaded = ctx.stream().upload_batch([&[9, 9][..]; 2].into_iter().zip(&mut buffers));
    assert_refused(uploaded, ErrorKind::Asleep, &[]);
    let copied = ctx.stream().copy_blocks_within(&mut buffers, 1, &[(0, 1)]);
    assert_refused(copied, ErrorKind::Asleep, &[]);
    assert_eq!(buffers[0].to_vec()?, [1, 2]);
    Ok(())
}
