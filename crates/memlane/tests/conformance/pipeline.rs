//! Streaming chunks through the device.

use std::io::{self, Read};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, panic};

use bytemuck::cast_slice;
use memlane::{Error, Result};

use crate::harness::*;

tests![
    every_source_reaches_every_sink_in_order,
    every_kind_of_memory_is_a_source_and_a_sink,
    results_may_differ_in_type_and_length,
    order_holds_however_the_queues_put_their_work_off.on(&[Cpu]),
    repeated_runs_leave_no_streams_behind,
    work_may_keep_its_result_on_the_device,
    data_larger_than_the_limit_passes_within_it,
    pinned_memory_is_neither_staged_nor_copied_by_the_host,
    uploads_and_downloads_go_on_while_compute_is_held_up.gated(),
    a_slow_sink_holds_the_source_back,
    the_earliest_error_stops_it_and_all_before_it_arrive,
    a_panic_in_any_stage_reaches_the_caller.on(&[Cpu]),
    a_failure_of_any_call_gives_an_error_or_the_right_data.on(&[Cpu]).unclean(),
    a_fatal_error_lets_no_wrong_data_out.on(&[Cpu, Cuda]).unclean(),
    it_runs_on_one_thread_if_no_other_starts,
    a_file_is_replaced_whole_or_not_at_all,
    a_file_that_changes_its_size_is_an_error.on(&[Cpu]),
    bad_input_is_refused_with_its_cause,
    with_no_room_it_fails_at_once_or_takes_few_chunks,
    results_of_any_alignment_reach_a_function.on(&[Cpu]),
];

type Chunk = DeviceBuffer<u32>;

fn unchanged<T, E>(_: &Stream, chunk: DeviceBuffer<T>) -> Result<DeviceBuffer<T>, E> {
    Ok(chunk)
}

/// Adds 7 to each element, into a new buffer.
fn add_seven(kernels: &Kernels) -> impl Fn(&Stream, Chunk) -> Result<Chunk> {
    |stream, chunk| {
        let mut result = DeviceBuffer::try_zeros(stream, chunk.len())?;
        kernels.mix(stream, &chunk, &mut result, chunk.len(), 7).map(|()| result)
    }
}

fn with_seven_added(data: &[u32]) -> Vec<u32> {
    data.iter().map(|value| value.wrapping_add(7)).collect()
}

fn collect(all: &mut Vec<u32>) -> ChunkSink<'_, u32> {
    ChunkSink::from_fn(|chunk| {
        all.extend_from_slice(chunk);
        Ok(())
    })
}

/// Gives an odd number of bytes at a time, and is interrupted in between.
struct Trickle<'a>(&'a [u8], bool);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 = !self.1;
        let most = buffer.len().min(1001);
        if self.1 {
            Err(io::ErrorKind::Interrupted.into())
        } else {
            self.0.read(&mut buffer[..most])
        }
    }
}

fn every_source_reaches_every_sink_in_order(ctx: &Context) -> Outcome {
    let (kernels, folder) = (Kernels::load(ctx)?, tempfile::tempdir()?);
    let (input, output) = (folder.path().join("in"), folder.path().join("out"));
    let large = scaled(200 * KIB);
    for (len, chunk_len) in [(0, 4), (1, 4), (12, 4), (large + 5, large / 5)] {
        let data = noise::<u32>(len, len as u64);
        fs::write(&input, cast_slice(&data))?;
        for (from, to) in (0..4).flat_map(|from| (0..4).map(move |to| (from, to))) {
            let mut rest = &data[..];
            let source = match from {
                0 => ChunkSource::slice(&data),
                1 => ChunkSource::file(&input),
                2 => ChunkSource::reader(Trickle(cast_slice(&data), false)),
                _ => ChunkSource::from_fn(|chunk| {
                    let next = rest.split_off(..rest.len().min(chunk.len() - 1)).unwrap();
                    chunk[..next.len()].copy_from_slice(next);
                    Ok(next.len())
                }),
            };
            let mut back = vec![0; if to == 3 { 0 } else { len }];
            let sink = match to {
                0 => ChunkSink::slice(&mut back),
                1 => ChunkSink::file(&output),
                2 => ChunkSink::writer(io::BufWriter::new(bytemuck::cast_slice_mut(&mut back))),
                _ => collect(&mut back),
            };
            let count =
                Pipeline::new(ctx).chunk_len(chunk_len).run(source, sink, add_seven(&kernels))?;
            if to == 1 {
                bytemuck::cast_slice_mut(&mut back).copy_from_slice(&fs::read(&output)?);
            }
            assert_eq!(count, len as u64);
            assert_same(&back, &with_seven_added(&data), format!("source {from} to sink {to}"));
        }
    }
    assert_eq!((ctx.stats().live_bytes, ctx.stats().pinned_live_bytes), (0, 0));
    Ok(())
}

fn every_kind_of_memory_is_a_source_and_a_sink(ctx: &Context) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u32>(1000, 1));
    for (from, to) in Kind::ALL.into_iter().zip(Kind::ALL.into_iter().rev()) {
        let (input, mut output) =
            (from.holding(ctx.stream(), &data)?, to.zeros(ctx.stream(), 1000)?);
        let (input_view, mut output_view) = (input.all(), output.all_mut());
        let (source, sink) =
            (ChunkSource::memory(&input_view), ChunkSink::memory(&mut output_view));
        Pipeline::new(ctx).chunk_len(130).run(source, sink, add_seven(&kernels))?;
        assert_same(&output.read()?, &with_seven_added(&data), format!("{from:?} to {to:?}"));
    }
    Ok(())
}

fn results_may_differ_in_type_and_length(ctx: &Context) -> Outcome {
    let data = noise::<u64>(100, 2);
    let (mut turn, mut back) = (0, Vec::new());
    let pipeline = Pipeline::new(ctx).chunk_len(10);
    let count = pipeline.run(ChunkSource::slice(&data), collect(&mut back), |_, chunk| {
        turn += 1;
        Ok(chunk.cast::<u32>()?.split_off(2 * turn))
    })?;
    let chunks = cast_slice::<u64, u32>(&data).chunks(20).zip(1..);
    let expected: Vec<u32> = chunks.flat_map(|(chunk, turn)| chunk[2 * turn..].to_vec()).collect();
    assert_same(&back, &expected, "the results");
    assert_eq!(count, expected.len() as u64);
    Ok(())
}

fn order_holds_however_the_queues_put_their_work_off(ctx: &Context) -> Outcome {
    for seed in 0..20 {
        let (ctx, data) = (ctx.device().create_context()?, noise::<u32>(2000, seed));
        testing::schedule_adversarially(&ctx, seed);
        ctx.set_memory_limit(16 * KIB);
        let (kernels, mut output) = (Kernels::load(&ctx)?, PageLockedMemory::zeros(&ctx, 2000));
        let source = ChunkSource::reader(cast_slice::<u32, u8>(&data));
        let pipeline = Pipeline::new(&ctx).chunk_len(64);
        pipeline.run(source, ChunkSink::memory(&mut output), add_seven(&kernels))?;
        assert_same(&output, &with_seven_added(&data), format!("seed {seed}"));
    }
    Ok(())
}

fn repeated_runs_leave_no_streams_behind(ctx: &Context) -> Outcome {
    let (kernels, input) = (Kernels::load(ctx)?, PageLockedMemory::from_slice(ctx, &[1; 64])?);
    let pipeline = Pipeline::new(ctx).chunk_len(8);
    for _ in 0..30 {
        pipeline.run(ChunkSource::memory(&input), ChunkSink::discard(), add_seven(&kernels))?;
    }
    assert!(testing::open_queues(ctx) <= 4, "{} queues are open", testing::open_queues(ctx));
    Ok(())
}

fn work_may_keep_its_result_on_the_device(ctx: &Context) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u32>(64 * 20, 3));
    let (mut state, mut expected) = (DeviceBuffer::zeros(ctx, 64), [0; 64]);
    let fold =
        |stream: &Stream, chunk| kernels.mix(stream, &chunk, &mut state, 64, 1).map(|()| chunk);
    Pipeline::new(ctx).chunk_len(64).run(ChunkSource::slice(&data), ChunkSink::discard(), fold)?;
    assert_eq!(ctx.stats().bytes_moved(MemoryCopyKind::DeviceToHost), 0);
    data.chunks(64).for_each(|chunk| mix(chunk, &mut expected, 1));
    assert_same(&state.to_vec()?, &expected, "the folded chunks");
    Ok(())
}

fn data_larger_than_the_limit_passes_within_it(ctx: &Context) -> Outcome {
    let (kernels, limit) = (Kernels::load(ctx)?, scaled(4 * MIB));
    let data = noise::<u32>(limit, 4);
    let (expected, work) = (with_seven_added(&data), add_seven(&kernels));
    ctx.set_memory_limit(limit);
    ctx.set_pinned_limit(limit);
    // The largest of these chunks and its result take all that there is.
    let given = [limit / 32, limit / 8].map(|len| Pipeline::new(ctx).chunk_len(len));
    for pipeline in [Pipeline::new(ctx)].into_iter().chain(given) {
        let mut back = Vec::new();
        pipeline.run(ChunkSource::slice(&data), collect(&mut back), |stream, chunk| {
            work(stream, chunk).inspect(|_| assert!(ctx.stats().reserved_bytes <= limit))
        })?;
        assert_same(&back, &expected, format!("{pipeline:?}"));
    }
    let source = ChunkSource::reader(cast_slice::<u32, u8>(&data[..limit / 4]));
    let count =
        Pipeline::new(ctx).run(source, ChunkSink::writer(io::sink()), |on, chunk: Chunk| {
            DeviceBuffer::<u32>::try_zeros(on, 6 * chunk.len())
        })?;
    assert_eq!(count, 6 * limit as u64 / 4);
    Ok(())
}

fn pinned_memory_is_neither_staged_nor_copied_by_the_host(ctx: &Context) -> Outcome {
    let data = noise::<u32>(scaled(2 * MIB), 5);
    let input = PageLockedMemory::from_slice(ctx, &data)?;
    let mut output = PageLockedMemory::zeros(ctx, data.len());
    let before = ctx.stats();
    let (source, sink) = (ChunkSource::memory(&input), ChunkSink::memory(&mut output));
    Pipeline::new(ctx).run(source, sink, unchanged::<_, Error>)?;
    let moved = |kind| ctx.stats().bytes_moved(kind) - before.bytes_moved(kind);
    assert_eq!(moved(MemoryCopyKind::HostToHost), 0);
    assert_eq!(moved(MemoryCopyKind::HostToDevice), 4 * data.len() as u64);
    assert_eq!(ctx.stats().pinned_bytes, before.pinned_bytes);
    assert_same(&output, &data, "the output");
    Ok(())
}

/// The second chunk's work is held up until the first has reached the sink and the fifth is being
/// read, which is into the pinned memory that the third was uploaded from.
fn uploads_and_downloads_go_on_while_compute_is_held_up(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let (read, taken) = (mpsc::channel(), mpsc::channel());
    let (mut reads, mut turn) = (0, 0);
    let source = ChunkSource::from_fn(|_: &mut [u32]| {
        reads += 1;
        read.0.send(reads).unwrap();
        Ok(usize::from(reads <= 6))
    });
    let (held, is_held) = mpsc::channel();
    let sink = ChunkSink::from_fn(move |_: &[u32]| {
        let _ = is_held.recv();
        let _ = taken.0.send(());
        Ok(())
    });
    let (mut held, mut gate) = (Some(held), None);
    Pipeline::new(ctx).chunk_len(1).run(source, sink, |stream, chunk| {
        turn += 1;
        if turn == 2 {
            gate = Some(kernels.gate(stream)?);
        } else if turn == 3 {
            held.take().unwrap().send(()).unwrap();
            taken.1.recv().unwrap();
            assert!(read.1.iter().any(|reads| reads == 5));
            gate.take().unwrap().assert_shut_and_open();
        }
        Ok::<_, Error>(chunk)
    })?;
    Ok(())
}

fn a_slow_sink_holds_the_source_back(ctx: &Context) -> Outcome {
    for depth in [1, 3] {
        let (read, mut taken) = (AtomicUsize::new(0), 0);
        let source =
            ChunkSource::from_fn(|_: &mut [u8]| Ok(usize::from(read.fetch_add(1, SeqCst) < 8)));
        let sink = ChunkSink::from_fn(|_: &[u8]| {
            std::thread::sleep(Duration::from_millis(2));
            assert!(read.load(SeqCst) <= taken + depth, "more than {depth} chunks are under way");
            taken += 1;
            Ok(())
        });
        let pipeline = Pipeline::new(ctx).chunk_len(1).depth(depth);
        assert_eq!(pipeline.run(source, sink, unchanged::<_, Error>)?, 8);
    }
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Mine {
    Stage(usize),
    Memlane(ErrorKind),
}

impl From<Error> for Mine {
    fn from(error: Error) -> Self {
        Self::Memlane(error.kind())
    }
}

/// Runs an endless count, with `check` called before each stage of each chunk.
fn count_until(
    ctx: &Context,
    check: impl Fn(usize, u32) -> Result<(), Mine> + Sync,
) -> (Result<u64, Mine>, Vec<u32>) {
    let (mut reads, mut turns, mut arrived) = (0.., 0.., Vec::new());
    let source = ChunkSource::from_fn(|chunk: &mut [u32]| {
        chunk[0] = reads.next().unwrap();
        check(0, chunk[0]).map(|()| 1)
    });
    let sink =
        ChunkSink::from_fn(|chunk: &[u32]| check(2, chunk[0]).map(|()| arrived.push(chunk[0])));
    let work = |_: &Stream, chunk| check(1, turns.next().unwrap()).map(|()| chunk);
    (Pipeline::new(ctx).chunk_len(1).run(source, sink, work), arrived)
}

fn the_earliest_error_stops_it_and_all_before_it_arrive(ctx: &Context) -> Outcome {
    for (failing, at) in [(0, 0), (0, 9), (1, 0), (1, 9), (2, 0), (2, 9)] {
        // Every stage also fails on the chunk after, which an earlier stage may well reach first.
        let fails = |stage, chunk| chunk > at || (stage, chunk) == (failing, at);
        let check =
            |stage, chunk| if fails(stage, chunk) { Err(Mine::Stage(stage)) } else { Ok(()) };
        assert_eq!(count_until(ctx, check), (Err(Mine::Stage(failing)), (0..at).collect()));
        assert_eq!((ctx.stats().live_bytes, ctx.stats().pinned_live_bytes), (0, 0));
    }
    Ok(())
}

fn a_panic_in_any_stage_reaches_the_caller(ctx: &Context) -> Outcome {
    for failing in 0..3 {
        let check = |stage, chunk| match (stage, chunk) == (failing, 5) {
            true => panic::resume_unwind(Box::new("mine")),
            false => Ok(()),
        };
        assert_eq!(assert_panics(|| count_until(ctx, check)), "mine");
        assert_eq!((ctx.stats().live_bytes, ctx.stats().pinned_live_bytes), (0, 0));
    }
    Ok(())
}

fn a_failure_of_any_call_gives_an_error_or_the_right_data(ctx: &Context) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u32>(40, 6));
    let expected = with_seven_added(&data);
    for skip in 0.. {
        let mut back = Vec::new();
        testing::fail(ctx, None, skip, 1);
        let source = ChunkSource::reader(cast_slice::<u32, u8>(&data));
        let outcome =
            Pipeline::new(ctx).chunk_len(8).run(source, collect(&mut back), add_seven(&kernels));
        let spared = testing::clear_fault(ctx);
        let arrived = if outcome.is_ok() { data.len() } else { back.len() };
        assert_same(&back, &expected[..arrived], format!("with call {skip} failing"));
        if spared {
            return Ok(outcome.map(drop)?);
        }
    }
    unreachable!("a run makes only so many calls")
}

fn a_fatal_error_lets_no_wrong_data_out(ctx: &Context) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u32>(80, 7));
    let (work, mut turns, mut back) = (add_seven(&kernels), 0.., Vec::new());
    let pipeline = Pipeline::new(ctx).chunk_len(8);
    let outcome = pipeline.run(ChunkSource::slice(&data), collect(&mut back), |stream, chunk| {
        if turns.next() == Some(5) {
            kernels.crash(stream)?;
        }
        work(stream, chunk)
    });
    assert_refused(outcome, ErrorKind::DeviceLost, &[]);
    assert!(with_seven_added(&data[..40]).starts_with(&back));
    Ok(())
}

fn it_runs_on_one_thread_if_no_other_starts(ctx: &Context) -> Outcome {
    let (data, mut back, caller) = (noise::<u32>(50, 8), Vec::new(), std::thread::current().id());
    testing::refuse_threads(true);
    let sink = ChunkSink::from_fn(|chunk: &[u32]| {
        assert_eq!(std::thread::current().id(), caller);
        back.extend_from_slice(chunk);
        Ok(())
    });
    let outcome = Pipeline::new(ctx).chunk_len(8).run(ChunkSource::slice(&data), sink, unchanged);
    testing::refuse_threads(false);
    match ctx.device().backend() {
        // Its streams are threads themselves.
        Cpu => assert_refused(outcome, ErrorKind::Io, &["cannot start"]),
        _ => assert_eq!((outcome?, back), (50, data)),
    }
    Ok(())
}

fn a_file_is_replaced_whole_or_not_at_all(ctx: &Context) -> Outcome {
    let (kernels, folder, data) =
        (Kernels::load(ctx)?, tempfile::tempdir()?, noise::<u32>(20_000, 9));
    let (path, pipeline) = (folder.path().join("data"), Pipeline::new(ctx).chunk_len(4096));
    fs::write(&path, cast_slice(&data))?;
    let (work, mut turns) = (add_seven(&kernels), 0..3);
    let outcome =
        pipeline.run(ChunkSource::file(&path), ChunkSink::file(&path), |stream, chunk| {
            turns.next().ok_or_else(|| Error::new(ErrorKind::InvalidData, "mine"))?;
            work(stream, chunk)
        });
    assert_refused(outcome, ErrorKind::InvalidData, &["mine"]);
    assert_same(&fs::read(&path)?, cast_slice(&data), "the file after a failure");
    assert_eq!(fs::read_dir(&folder)?.count(), 1);

    pipeline.run(ChunkSource::file(&path), ChunkSink::file(&path), work)?;
    assert_same(&fs::read(&path)?, cast_slice(&with_seven_added(&data)), "the file");
    Ok(())
}

fn a_file_that_changes_its_size_is_an_error(ctx: &Context) -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    for (len, word) in [(100_000, "shrank"), (300_000, "grew")] {
        file.as_file().set_len(200_000)?;
        let resize = |_: &Stream, chunk: Chunk| Ok(file.as_file().set_len(len).map(|()| chunk)?);
        let pipeline = Pipeline::new(ctx).chunk_len(1000);
        let outcome = pipeline.run(ChunkSource::file(&file), ChunkSink::discard(), resize);
        assert_refused(outcome, ErrorKind::Io, &[word]);
    }
    Ok(())
}

fn bad_input_is_refused_with_its_cause(ctx: &Context) -> Outcome {
    let (folder, pipeline) = (tempfile::tempdir()?, Pipeline::new(ctx).chunk_len(2));
    let drain = |pipeline: &Pipeline, source: ChunkSource<'_, u32>| {
        pipeline.run(source, ChunkSink::discard(), unchanged)
    };
    let ragged = folder.path().join("ragged");
    for len in [7, 100_001] {
        fs::write(&ragged, vec![0; len])?;
        let outcome = drain(&pipeline, ChunkSource::file(&ragged));
        assert_refused(outcome, ErrorKind::InvalidData, &["ragged", &len.to_string()]);
    }
    let absent = folder.path().join("absent/file");
    assert_refused(drain(&pipeline, ChunkSource::file(&absent)), ErrorKind::Io, &["absent"]);
    assert_refused(drain(&pipeline, ChunkSource::file(&folder)), ErrorKind::Io, &["folder"]);
    let boastful = ChunkSource::from_fn(|_| Ok(3));
    assert_refused(drain(&pipeline, boastful), ErrorKind::InvalidArgument, &["3", "2"]);
    for zero in [Pipeline::new(ctx).chunk_len(0), Pipeline::new(ctx).depth(0)] {
        assert_refused(drain(&zero, ChunkSource::slice(&[1])), ErrorKind::InvalidArgument, &["0"]);
    }
    assert_eq!(drain(&Pipeline::new(ctx).chunk_len(usize::MAX), ChunkSource::slice(&[1]))?, 1);

    let fill =
        |sink: ChunkSink<'_, u32>| pipeline.run(ChunkSource::slice(&[1, 2, 3, 4]), sink, unchanged);
    assert_refused(fill(ChunkSink::file(&absent)), ErrorKind::Io, &["absent"]);
    assert_refused(fill(ChunkSink::writer(&mut [0; 9][..])), ErrorKind::Io, &["sink"]);
    let (mut slice, mut pinned) = ([0; 3], PageLockedMemory::zeros(ctx, 3));
    for sink in [ChunkSink::slice(&mut slice), ChunkSink::memory(&mut pinned)] {
        assert_refused(fill(sink), ErrorKind::LengthMismatch, &["3", "4"]);
    }
    assert_eq!([&slice[..], &pinned[..]], [[1, 2, 0]; 2]);
    Ok(())
}

fn with_no_room_it_fails_at_once_or_takes_few_chunks(ctx: &Context) -> Outcome {
    let _live = (DeviceBuffer::<u8>::zeros(ctx, KIB), PageLockedMemory::<u8>::zeros(ctx, KIB));
    let (long, pipeline) = (vec![1_u8; MIB], Pipeline::new(ctx));
    let never = |_: &Stream, _| -> Result<DeviceBuffer<u8>> { panic!("a chunk was made") };
    ctx.set_pinned_limit(KIB);
    let outcome = pipeline.run(ChunkSource::reader(io::repeat(1)), ChunkSink::discard(), never);
    assert_refused(outcome, ErrorKind::OutOfMemory, &["limit", "chunk_len"]);
    // Only reading tells whether a source of unknown size is short enough.
    ctx.set_pinned_limit(5 * KIB);
    let read = |bytes: &[u8]| {
        pipeline.run(ChunkSource::reader(bytes), ChunkSink::discard(), unchanged::<u8, Error>)
    };
    assert_eq!(read(b"hello")?, 5);
    assert_refused(read(&long), ErrorKind::OutOfMemory, &["limit", "chunk_len"]);
    ctx.set_pinned_limit(KIB);
    for limit in [0, KIB, 5 * KIB] {
        ctx.set_memory_limit(limit);
        let outcome = pipeline.run(ChunkSource::slice(&long), ChunkSink::discard(), never);
        assert_refused(outcome, ErrorKind::OutOfMemory, &["limit", "chunk_len"]);
    }
    let mut chunks = 0;
    let count =
        |stream: &Stream, chunk| unchanged::<u8, Error>(stream, chunk).inspect(|_| chunks += 1);
    ctx.set_memory_limit(3 * KIB);
    match pipeline.run(ChunkSource::slice(&long[..1000]), ChunkSink::discard(), count) {
        Ok(len) => assert_eq!((len, chunks), (1000, 4)),
        refused => assert_refused(refused, ErrorKind::OutOfMemory, &[]),
    }
    Ok(())
}

fn results_of_any_alignment_reach_a_function(ctx: &Context) -> Outcome {
    #[derive(Clone, Copy)]
    #[repr(C, align(4096))]
    struct Page([u8; 4096]);
    // SAFETY: it is bytes, with no padding.
    unsafe impl bytemuck::Zeroable for Page {}
    // SAFETY: as above.
    unsafe impl bytemuck::Pod for Page {}

    // This moves the pinned memory that results pass through off the start of a page.
    let _first = PageLockedMemory::<u8>::zeros(ctx, 1);
    let (data, mut all) = (noise::<u8>(5 * 4096, 1), Vec::new());
    let sink = ChunkSink::from_fn(|pages: &[Page]| {
        all.extend(pages.iter().flat_map(|page| page.0));
        Ok(())
    });
    let pages = |stream: &Stream, chunk: DeviceBuffer<u8>| {
        let mut room = DeviceBuffer::<u8>::try_zeros(stream, 2 * 4096)?;
        let start = (0..4096).find(|&at| room.view(at..at + 4096).cast::<Page>().is_ok());
        let mut page = room.split_off(start.expect("one of these starts is aligned"));
        drop(page.split_off(4096));
        stream.copy(&chunk, &mut page).and_then(|()| page.cast::<Page>())
    };
    Pipeline::new(ctx).chunk_len(4096).run(ChunkSource::slice(&data), sink, pages)?;
    assert_same(&all, &data, "the pages");
    Ok(())
}
