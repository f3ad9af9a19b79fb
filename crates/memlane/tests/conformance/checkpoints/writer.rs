//! From each kind of memory to a file, which the format's own crate then reads.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use memlane::checkpoint::{Checkpoint, Dtype, Writer};
use memlane::offload::Group;
use safetensors::SafeTensors;
use tempfile::tempdir;

use crate::harness::*;

tests![
    tensors_of_any_size_and_kind_of_memory_are_saved,
    tensors_of_several_contexts_are_saved,
    a_save_waits_for_the_work_on_its_tensors,
    a_save_reports_progress_and_stays_within_staging,
    memory_that_the_host_may_not_read_is_refused,
    a_group_is_discarded_only_after_its_save.on(&[Cpu, Cuda]),
];

/// Saves each view under its number, and compares the file with `expected`.
fn assert_saves(stream: &Stream, views: &[View<'_, u8>], expected: &[Vec<u8>]) -> Outcome {
    let folder = tempdir()?;
    let path = folder.path().join("model.safetensors");
    writer_of(views)?.save(stream, &path)?;
    assert_holds(&path, expected)
}

pub(super) fn writer_of<'a>(views: &[View<'a, u8>]) -> Outcome<Writer<'a>> {
    let mut writer = Writer::new();
    for (number, view) in views.iter().enumerate() {
        writer.add(format!("{number:04}"), Dtype::U8, &[view.len()], *view)?;
    }
    Ok(writer)
}

fn assert_holds(path: &Path, expected: &[Vec<u8>]) -> Outcome {
    let bytes = fs::read(path)?;
    let file = SafeTensors::deserialize(&bytes)?;
    assert_eq!(file.len(), expected.len());
    for (number, data) in expected.iter().enumerate() {
        assert_same(file.tensor(&format!("{number:04}"))?.data(), data, number);
    }
    Ok(())
}

fn tensors_of_any_size_and_kind_of_memory_are_saved(ctx: &Context) -> Outcome {
    let mut random = Random(1);
    let mut plans = vec![(Kind::Device, scaled(5 * MIB) + 1), (Kind::Device, 64 * KIB)];
    plans.extend((0..scaled(300)).map(|_| (Kind::Device, random.below(9000))));
    plans.extend(Kind::ALL.into_iter().flat_map(|kind| [0, 1, 700_001].map(|len| (kind, len))));
    let (mut memory, mut expected) = (Vec::new(), Vec::new());
    for (kind, len) in plans {
        let data = noise::<u8>(len + 3, random.next());
        memory.push(kind.holding(ctx.stream(), &data)?);
        expected.push(data[3..].to_vec());
    }
    let views: Vec<_> = memory.iter().map(|memory| memory.view(3..memory.len())).collect();
    assert_saves(ctx.stream(), &views, &expected)
}

fn tensors_of_several_contexts_are_saved(ctx: &Context) -> Outcome {
    let others = [ctx.device().create_context()?, Device::find("cpu")?.create_context()?];
    let expected: Vec<_> = (0..6).map(|seed| noise::<u8>(100_000, seed)).collect();
    let homes = [&others[0], ctx, ctx, &others[1], &others[0], &others[0]];
    let buffers =
        homes.iter().zip(&expected).map(|(home, data)| DeviceBuffer::from_slice(home, data));
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    assert_saves(ctx.stream(), &buffers.iter().map(|it| it.view(..)).collect::<Vec<_>>(), &expected)
}

fn a_save_waits_for_the_work_on_its_tensors(ctx: &Context) -> Outcome {
    let (kernels, other) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let mut buffers = [0; 3].map(|_| DeviceBuffer::<u8>::zeros(ctx, 300_000));
    ctx.stream().synchronize()?;
    kernels.delay(&other)?;
    other.fill(&mut buffers[1], 7)?;
    let expected = [0, 7, 0].map(|byte| vec![byte; 300_000]);
    assert_saves(ctx.stream(), &buffers.each_ref().map(|buffer| buffer.view(..)), &expected)
}

fn a_save_reports_progress_and_stays_within_staging(ctx: &Context) -> Outcome {
    ctx.set_staging_limit(4 * MIB);
    let data = noise::<u8>(scaled(24 * MIB), 2);
    let buffer = DeviceBuffer::from_slice(ctx, &data)?;
    let (folder, total) = (tempdir()?, data.len() as u64);
    let mut writer = writer_of(&buffer.view(..).chunk_views(data.len() / 4))?;
    let mut reports = Vec::new();
    writer.max_shard_bytes(total / 2).save_with_progress(ctx, folder.path(), |done, all| {
        assert!(all == total && ctx.stats().pinned_bytes <= 4 * MIB, "{}", ctx.stats());
        reports.push(done);
    })?;
    assert!(reports.is_sorted() && reports.last() == Some(&total), "{reports:?}");
    assert!(!is_full_size(ctx.device()) || reports.iter().any(|&done| 0 < done && done < total));

    let tensors = Checkpoint::open(folder.path())?.load(ctx)?;
    let back = tensors.iter().map(|tensor| tensor.as_bytes().to_vec());
    assert_same(&back.collect::<Result<Vec<_>, _>>()?.concat(), &data, "the shards");
    Ok(())
}

fn memory_that_the_host_may_not_read_is_refused(ctx: &Context) -> Outcome {
    let mut config = memlane::MemConfig::new(memlane::MemLocation::AllocOnDevice);
    config.host_access = memlane::HostAccess::WriteOnly;
    let buffer = ConfiguredBuffer::<u8>::try_zeros(ctx, config, 4)?;
    let added = Writer::new().add("secret", Dtype::U8, &[4], buffer.view(..));
    assert_refused(added, ErrorKind::AccessDenied, &["secret"]);
    Ok(())
}

fn a_group_is_discarded_only_after_its_save(ctx: &Context) -> Outcome {
    let (group, folder, data) = (Group::new(ctx)?, tempdir()?, noise::<u8>(300_000, 3));
    let buffer = DeviceBuffer::from_slice(&group, &data)?;
    let mut writer = writer_of(&buffer.view(..).chunk_views(100_000))?;
    thread::scope(|scope| {
        let mut discard = None;
        writer.max_shard_bytes(1).save_with_progress(ctx, folder.path(), |_, _| {
            let discard = discard.get_or_insert_with(|| scope.spawn(|| group.discard().unwrap()));
            while !group.is_asleep() && !discard.is_finished() {
                thread::sleep(Duration::from_millis(1));
            }
        })
    })?;
    assert_refused(writer.save(ctx, folder.path()), ErrorKind::Asleep, &["asleep"]);

    let tensors = Checkpoint::open(folder.path())?.load(ctx)?;
    let back = tensors.iter().map(|tensor| tensor.as_bytes().to_vec());
    assert_same(&back.collect::<Result<Vec<_>, _>>()?.concat(), &data, "the shards");
    Ok(())
}
