//! The report of who holds memory.

use memlane::tracking::{Holder, with_label};
use memlane::{ChunkSink, ChunkSource, FileLoader, Pipeline};

use crate::harness::*;

tests![
    every_kind_is_counted_under_the_line_that_made_it,
    a_load_is_counted_under_its_caller_on_any_thread,
    a_pipeline_and_its_closure_are_counted_apart,
    a_growable_buffer_is_counted_at_its_present_size.on(&[Cpu, Cuda]),
    the_innermost_label_counts_and_ends_with_its_closure,
    a_sleeping_buffer_holds_only_its_copy.on(&[Cpu, Cuda]),
    a_large_parked_copy_is_counted,
    the_peak_keeps_its_holders,
    running_out_names_the_largest_holders,
    only_memory_made_while_it_is_on_is_tracked,
    the_environment_turns_it_on,
];

/// Each holder's line, count and bytes. All must be in this file.
#[track_caller]
fn lines(holders: &[Holder]) -> Vec<(u32, usize, usize)> {
    assert!(holders.iter().all(|holder| holder.location().file() == file!()), "{holders:?}");
    holders.iter().map(|it| (it.location().line(), it.count(), it.bytes())).collect()
}

fn labels(holders: &[Holder]) -> Vec<(Option<&str>, usize)> {
    holders.iter().map(|holder| (holder.label(), holder.bytes())).collect()
}

fn every_kind_is_counted_under_the_line_that_made_it(ctx: &Context) -> Outcome {
    ctx.set_tracking(true);
    let config = MemConfig::new(MemLocation::CopyToDevice);
    let first = line!() + 1;
    let mut buffers = Vec::from([0, 1].map(|_| DeviceBuffer::<u8>::zeros(ctx, 4000)));
    let copied = DeviceBuffer::from_slice(ctx, &[1_u32; 1000])?;
    let array = Array::<f32, Ix1>::zeros(ctx, 500.into());
    let configured = ConfiguredBuffer::from_slice(ctx, config, &[1_u8; 1000])?;
    let pinned = PageLockedMemory::from_slice(ctx, &[1_u8; 700])?;
    let managed = DeviceMemory::<u8>::zeros(ctx, 300);
    let rest = [(1, 1, 4000), (2, 1, 2000), (3, 1, 1000), (5, 1, 300)];
    let rest = rest.map(|(line, count, bytes)| (first + line, count, bytes));

    let report = ctx.memory_report();
    assert_eq!(lines(report.live()), [&[(first, 2, 8000)], &rest[..]].concat());
    assert_eq!(lines(report.pinned())[0], (first + 4, 1, 700));
    assert_eq!(report.live().iter().map(Holder::bytes).sum::<usize>(), ctx.stats().live_bytes);
    buffers.clear();
    assert_eq!(lines(ctx.memory_report().live()), rest);
    drop((copied, array, configured, pinned, managed));
    let report = ctx.memory_report();
    assert_eq!((report.live(), report.pinned()), (&[][..], &[][..]));
    Ok(())
}

fn a_load_is_counted_under_its_caller_on_any_thread(ctx: &Context) -> Outcome {
    ctx.set_tracking(true);
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, [7; 900])?;
    let ranges = [0..100, 100..300].map(|range| memlane::FileRange::new(&file, range));
    let first = line!() + 1;
    let _whole = DeviceBuffer::from_file(ctx, &file)?;
    let later = with_label("later", || FileLoader::new(ctx).load_ranges_async(&ranges));
    let _parts = later.wait()?;
    let report = ctx.memory_report();
    assert_eq!(lines(report.live()), [(first, 1, 900), (first + 1, 2, 300)]);
    assert_eq!(labels(report.live()), [(None, 900), (Some("later"), 300)]);
    Ok(())
}

fn a_pipeline_and_its_closure_are_counted_apart(ctx: &Context) -> Outcome {
    ctx.set_tracking(true);
    let (input, mut output, pipeline) = ([1_u32; 100], [0_u8; 100], Pipeline::new(ctx));
    let (source, sink) = (ChunkSource::slice(&input), ChunkSink::slice(&mut output));
    let first = line!() + 1;
    let work = |on: &Stream, chunk: DeviceBuffer<u32>| DeviceBuffer::try_zeros(on, chunk.len());
    pipeline.run(source, sink, work)?;
    assert_eq!(lines(ctx.memory_report().at_peak()), [(first + 1, 1, 400), (first, 1, 100)]);
    Ok(())
}

fn a_growable_buffer_is_counted_at_its_present_size(ctx: &Context) -> Outcome {
    ctx.set_tracking(true);
    let (mut buffer, line) = (GrowableBuffer::<u16>::new(ctx, 8 * MIB)?, line!());
    assert_eq!(ctx.memory_report().live(), []);
    for len in [10, 2 * MIB, 3] {
        buffer.resize(len)?;
        assert_eq!(lines(ctx.memory_report().live()), [(line, 1, 2 * len)]);
    }
    assert_eq!(lines(ctx.memory_report().at_peak()), [(line, 1, 4 * MIB)]);
    Ok(())
}

fn the_innermost_label_counts_and_ends_with_its_closure(ctx: &Context) -> Outcome {
    ctx.set_tracking(true);
    let make = |bytes| DeviceBuffer::<u8>::zeros(ctx, bytes);
    let _labelled = with_label("model", || [make(40), with_label("cache", || make(30)), make(20)]);
    let unwound = || with_label("lost", || std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind::<_, ()>(unwound).is_err());
    let _plain = make(10);
    let expected = [(Some("model"), 60), (Some("cache"), 30), (None, 10)];
    assert_eq!(labels(ctx.memory_report().live()), expected);
    Ok(())
}

fn a_sleeping_buffer_holds_only_its_copy(ctx: &Context) -> Outcome {
    ctx.set_tracking(true);
    let group = memlane::offload::Group::new(ctx)?;
    let (_buffer, line) = (DeviceBuffer::from_slice(&group, &noise::<u8>(5000, 1))?, line!());
    group.sleep()?;
    let report = ctx.memory_report();
    assert_eq!((report.live(), lines(report.pinned())[0].0), (&[][..], line + 1));
    group.wake()?;
    assert_eq!(lines(ctx.memory_report().live()), [(line, 1, 5000)]);
    Ok(())
}

fn a_large_parked_copy_is_counted(ctx: &Context) -> Outcome {
    ctx.set_tracking(true);
    let buffer = DeviceBuffer::from_slice(ctx, &noise::<u8>(64 * KIB, 1).repeat(64))?;
    let (parked, line) = (memlane::offload::Parked::new(ctx, &buffer)?, line!());
    let [(found, _, bytes)] = lines(ctx.memory_report().pinned())[..] else { panic!("not one") };
    assert_eq!((found, bytes), (line, ctx.stats().pinned_live_bytes));
    assert!(bytes >= parked.stored_bytes() && parked.stored_bytes() >= 4 * MIB);
    Ok(())
}

fn the_peak_keeps_its_holders(ctx: &Context) -> Outcome {
    ctx.set_tracking(true);
    let make = |label, bytes| with_label(label, || DeviceBuffer::<u8>::zeros(ctx, bytes));
    let _weights = make("weights", 500);
    drop(make("prefill", 900));
    let _decode = make("decode", 100);
    let report = ctx.memory_report();
    assert_eq!(labels(report.live()), [(Some("weights"), 500), (Some("decode"), 100)]);
    assert_eq!(labels(report.at_peak()), [(Some("prefill"), 900), (Some("weights"), 500)]);

    let _higher = make("batch", 801);
    let report = ctx.memory_report();
    assert_eq!(report.at_peak(), report.live());
    Ok(())
}

fn running_out_names_the_largest_holders(ctx: &Context) -> Outcome {
    ctx.set_tracking(true);
    ctx.set_memory_limit(16 * MIB);
    let (_cache, line) = (with_label("kv", || DeviceBuffer::<u8>::zeros(ctx, 12 * MIB)), line!());
    let named = format!("(12.0 MiB) in 1 allocation at {}:{line} (kv)", file!());
    let outcome = DeviceBuffer::<u8>::try_zeros(ctx, 8 * MIB).map(drop);
    assert_refused(outcome, ErrorKind::OutOfMemory, &[&named]);
    assert!(ctx.memory_report().to_string().contains(&named));
    Ok(())
}

fn only_memory_made_while_it_is_on_is_tracked(ctx: &Context) -> Outcome {
    let buffers = [(false, 1000), (true, 200), (false, 30)].map(|(on, bytes)| {
        ctx.set_tracking(on);
        DeviceBuffer::<u8>::zeros(ctx, bytes)
    });
    let report = ctx.memory_report();
    assert_eq!(labels(report.live()), [(None, 200)]);
    assert!(report.to_string().contains("1030 bytes (1.0 KiB) made while tracking was off"));
    drop(buffers);
    assert_eq!(ctx.memory_report().live(), []);
    Ok(())
}

fn the_environment_turns_it_on(ctx: &Context) -> Outcome {
    if is_child() {
        let _buffer = DeviceBuffer::<u8>::zeros(ctx, 8);
        println!("{} holders", ctx.memory_report().live().len());
        return Ok(());
    }
    for (value, expected) in [("1", "1 holders"), ("0", "0 holders")] {
        assert!(succeeded(rerun().env("MEMLANE_TRACKING", value))?.contains(expected));
    }
    Ok(())
}
