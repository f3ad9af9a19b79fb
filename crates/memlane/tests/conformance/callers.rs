//! The caller's own code, which is safe but need not behave: it may lie, waver or call back in.

use std::cell::Cell;
use std::io::{self, Read};
use std::sync::mpsc;

use memlane::interop::{Loan, borrow_stream, lend, with_memory};

use crate::harness::*;

tests![
    a_stream_that_changes_when_it_is_asked_again_harms_nothing,
    a_slice_that_changes_when_it_is_asked_again_is_refused,
    a_reader_that_claims_too_much_is_an_error,
    a_progress_report_may_transfer_with_no_staging_left,
    a_transfer_that_waits_for_the_next_gets_an_error,
    work_on_visited_memory_outlives_its_context.on(&[Cpu, Cuda]),
];

/// Gives its first value once, and its second from then on.
struct Wavering<T>([T; 2], Cell<usize>);

impl<T> Wavering<T> {
    fn new(first: T, then: T) -> Self {
        Self([first, then], Cell::new(0))
    }
}

impl<T: AsRef<U>, U: ?Sized> AsRef<U> for Wavering<T> {
    fn as_ref(&self) -> &U {
        self.0[self.1.replace(1)].as_ref()
    }
}

fn a_stream_that_changes_when_it_is_asked_again_harms_nothing(ctx: &Context) -> Outcome {
    let other = Device::find("cpu")?.create_context()?;
    let (on, data) = (|| Wavering::new(ctx.stream(), other.stream()), [1_u32, 2, 3]);
    assert_eq!(DeviceBuffer::<u32>::try_zeros(&on(), 3)?.to_vec()?, [0; 3]);
    assert_eq!(DeviceMemory::<u32>::try_zeros(&on(), 3)?[..], [0; 3]);
    assert_eq!(PageLockedMemory::<u32>::try_zeros(&on(), 3)?[..], [0; 3]);
    assert_eq!(Array::<u32, Ix1>::try_zeros(&on(), 3.into())?.to_vec()?, [0; 3]);
    assert_eq!(DeviceBuffer::from_slice(&on(), &data)?.to_vec()?, data);
    assert_eq!(DeviceMemory::from_slice(&on(), &data)?[..], data);
    assert_eq!(PageLockedMemory::from_slice(&on(), &data)?[..], data);
    assert_eq!(Array::<u32, Ix1>::from_slice(&on(), 3.into(), &data)?.to_vec()?, data);
    assert_eq!(testing::count(&other, Call::Enqueue), 0, "the other context was given work");
    Ok(())
}

fn a_slice_that_changes_when_it_is_asked_again_is_refused(ctx: &Context) -> Outcome {
    let (source, target) = (Wavering::new(vec![1_u8; 4], vec![2; 8]), DeviceBuffer::zeros(ctx, 4));
    let failure = ctx.stream().upload_async::<u8, _, _>(source, target).wait().err();
    let failure = failure.expect("the upload took the longer slice");
    assert_eq!(failure.kind(), ErrorKind::LengthMismatch);
    let (_, target) = failure.into_inner().expect("both sides come back");
    assert_eq!(target.to_vec()?, [0; 4]);
    Ok(())
}

fn a_reader_that_claims_too_much_is_an_error(ctx: &Context) -> Outcome {
    struct Boastful(usize);

    impl Read for Boastful {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Ok(self.0)
        }
    }

    for claim in [5, 9, usize::MAX] {
        let source = ChunkSource::<u8>::reader(Boastful(claim));
        let pipeline = Pipeline::new(ctx).chunk_len(8);
        let outcome = pipeline.run(source, ChunkSink::discard(), |_, chunk| Ok(chunk));
        assert_refused(outcome, ErrorKind::InvalidArgument, &[&claim.to_string()]);
    }
    Ok(())
}

fn a_progress_report_may_transfer_with_no_staging_left(ctx: &Context) -> Outcome {
    let (file, data) = (tempfile::NamedTempFile::new()?, noise::<u8>(MIB, 1));
    std::fs::write(&file, &data)?;
    ctx.set_staging_limit(0);
    let mut reports = 0;
    let report = |_, _| {
        let inner = DeviceBuffer::from_slice(ctx, &data[..200 * KIB]).unwrap();
        ctx.trim().unwrap();
        assert_same(&inner.to_vec().unwrap(), &data[..200 * KIB], "the report's transfer");
        reports += 1;
    };
    let loaded = FileLoader::new(ctx).on_progress(report).load(&file)?;
    assert!(reports > 1, "no report came during the load");
    assert_same(&loaded.to_vec()?, &data, "the file");
    Ok(())
}

fn a_transfer_that_waits_for_the_next_gets_an_error(ctx: &Context) -> Outcome {
    let (file, (sender, outcomes)) = (tempfile::NamedTempFile::new()?, mpsc::channel());
    let streams = [ctx.stream().clone(), ctx.create_stream()?];
    let report = move |_, _| {
        for stream in &streams {
            let transfer = stream.upload_async([1_u8], DeviceBuffer::zeros(stream, 1));
            sender.send(transfer.wait().err().map(|failure| failure.kind())).unwrap();
        }
    };
    FileLoader::new(ctx).on_progress(report).load_async(&file).wait()?;
    let outcomes: Vec<_> = outcomes.try_iter().collect();
    assert_eq!(outcomes, [Some(ErrorKind::InvalidArgument), None]);
    Ok(())
}

/// On CUDA this pattern needs a built-in kernel, which belongs to the context that goes.
fn work_on_visited_memory_outlives_its_context(ctx: &Context) -> Outcome {
    let (kernels, mut buffer) = (Kernels::load(ctx)?, DeviceBuffer::<[u8; 3]>::zeros(ctx, 1000));
    lend(ctx, [Loan::write(&mut buffer)], |stream, memory| -> memlane::Result<()> {
        let guest = ctx.device().create_context()?;
        // SAFETY: the stream outlives the guest, and the loan orders the memory's other uses.
        unsafe {
            let stream = borrow_stream(&guest, stream, ())?;
            with_memory(&stream, memory[0], 1000, |mut view| {
                stream.fill(&mut view, [1_u8, 2, 3])?;
                kernels.delay(ctx.stream())?;
                stream.fill(&mut view, [4, 5, 6])
            })?
        }
    })??;
    assert_eq!(buffer.to_vec()?, [[4, 5, 6]; 1000]);
    Ok(())
}
