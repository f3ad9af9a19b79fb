//! Lending our memory to another library's work.
//!
//! Their work cannot go through `submit`, so two empty submissions on the lent memory stand around it.
//! The first makes the stream wait for conflicting uses. The second lists a use whose count comes after
//! whatever the borrower enqueued, so later work waits for that. No lock is held in between.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, mem, ptr};

use bytemuck::Pod;
use memlane_core::Result;
use smallvec::SmallVec;

use super::{invalid, raw_stream};

use crate::backend::{Call, Space, Waiting};
use crate::context::{Activity, Stream};
use crate::memory::{DeviceBuffer, Operand, Source, Span, SpanMut, Target, tickets};

type List<T> = SmallVec<[T; 8]>;

/// Memory to [`lend`], and what the borrower may do with it.
///
/// ```
/// use memlane::interop::{Loan, lend};
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let source = DeviceBuffer::from_slice(&ctx, &[20_u32])?;
/// let mut target = DeviceBuffer::<u32>::zeros(&ctx, 1);
/// lend(&ctx, [Loan::read(&source), Loan::write(&mut target)], |_stream, memory| {
///     // SAFETY: on the CPU backend these are host addresses, of one `u32` each.
///     unsafe { *memory[1].cast::<u32>() = *memory[0].cast::<u32>() + 1 };
/// })?;
/// assert_eq!(target.to_vec()?, [21]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// The borrower cannot start memlane's work on memory that it may write:
///
#[doc = refused! {
    "# use memlane::{interop::{Loan, lend}, prelude::*};"
    "# let ctx = Context::new().unwrap();"
    "let mut buffer = DeviceBuffer::<u8>::zeros(&ctx, 8);"
    => E0502 "lend(&ctx, [Loan::write(&mut buffer)], |_, _| buffer.to_vec());"
    => but not "lend(&ctx, [Loan::write(&mut buffer)], |_, _| ());";
}]
pub struct Loan<'a>(Operand<'a>);

impl<'a> Loan<'a> {
    /// Memory that the borrower only reads.
    pub fn read<T: Pod>(memory: &'a impl Source<T>) -> Self {
        Self(memory.span().read())
    }

    /// Memory that the borrower may read and write.
    pub fn write<T: Pod>(memory: &'a mut impl Target<T>) -> Self {
        Self(memory.span_mut().into_span().write())
    }
}

impl fmt::Debug for Loan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Operand { span, write } = self.0;
        f.debug_struct("Loan").field("bytes", &span.bytes).field("write", &write).finish()
    }
}

/// Calls `borrower` with the [handles](super) of the stream and of each loan, in order, and treats
/// the work that it puts on that stream as memlane's own. See [`Loan`] for an example.
///
/// That work waits for conflicting uses on other streams, and later uses wait for it, even if
/// `borrower` panics. Work that is started later, or on another stream, is not covered. Empty
/// memory arrives as null.
///
/// - On CUDA, the card's context is current during the call.
/// - On OpenCL, a part of a buffer, or host memory, is lent as a temporary buffer, which is copied
///   back if it may be written.
/// - On the CPU backend the stream's work is waited for, so `borrower` uses the memory directly.
///
/// # Errors
/// Before `borrower` is called: `InvalidArgument` for memory of another device, an array, or a
/// stream that is being captured; `AccessDenied` for memory whose limits keep kernels from that use;
/// `Asleep` for a buffer of a sleeping group.
#[doc(alias = "as_ptr", alias = "device_ptr", alias = "record_stream")]
pub fn lend<'a, R>(
    on: &impl AsRef<Stream>,
    loans: impl IntoIterator<Item = Loan<'a>>,
    borrower: impl FnOnce(*mut c_void, &[*mut c_void]) -> R,
) -> Result<R> {
    let stream = on.as_ref();
    let gate = &stream.shared().gate;
    let loans = checked(stream, loans)?;
    let _tickets = tickets(loans.iter().copied(), Activity::Loan)?;
    let mut lending = Lending::begin(stream, loans)?;
    let handles: List<_> = lending.operands().iter().map(|lent| handle(lent.span)).collect();
    let (mut borrower, mut value) = (Some(borrower), None);
    let mut call =
        || value = borrower.take().map(|borrower| borrower(raw_stream(stream), &handles));
    gate.call(Call::Query, |backend| backend.foreign().call_out(&mut call))?;
    lending.end().map(|()| value.expect("the borrower has been called"))
}

/// Like [`lend`], but with no ordering and no call to the driver, so that it does not disturb a
/// stream capture. Replay the captured graph inside a `lend` of the same memory, which orders it.
///
/// # Errors
/// As for `lend`. Memory that `lend` would copy on OpenCL is `InvalidArgument`.
///
/// # Safety
/// Whenever work on the handles runs, the memory is alive, has not moved, and is in no use that
/// conflicts with it. A `lend` around each start of that work ensures this.
#[doc(alias = "cudaStreamBeginCapture")]
pub unsafe fn lend_unordered<'a, R>(
    on: &impl AsRef<Stream>,
    loans: impl IntoIterator<Item = Loan<'a>>,
    borrower: impl FnOnce(*mut c_void, &[*mut c_void]) -> R,
) -> Result<R> {
    let stream = on.as_ref();
    let loans = checked(stream, loans)?;
    let _tickets = tickets(loans.iter().copied(), Activity::Loan)?;
    if let Some(index) = loans.iter().position(|loan| needs_stand_in(stream, loan.span)) {
        return Err(invalid(format!(
            "loan {index} is not a whole device buffer, so has no handle"
        )));
    }
    let handles: List<_> = loans.iter().map(|loan| handle(loan.span)).collect();
    Ok(borrower(raw_stream(stream), &handles))
}

fn checked<'a>(
    stream: &Stream,
    loans: impl IntoIterator<Item = Loan<'a>>,
) -> Result<List<Operand<'a>>> {
    stream.shared().gate.check()?;
    // From here on `raw_stream` cannot fail.
    stream.queue_id()?;
    let check = |(index, Loan(loan)): (usize, Loan<'a>)| {
        check_loan(stream, loan).map_err(|error| error.context(format!("loan {index}")))?;
        Ok(loan)
    };
    loans.into_iter().enumerate().map(check).collect()
}

/// Fails unless foreign work on `stream` can use the memory in that way.
pub(super) fn check_loan(stream: &Stream, Operand { span, write }: Operand<'_>) -> Result<()> {
    let (own, home) = (stream.shared(), span.allocation.home.shared());
    home.gate.check()?;
    if own.device != home.device {
        let (theirs, ours) = (&home.device, &own.device);
        return Err(invalid(format!("the memory is on {theirs}, but the stream is on {ours}")));
    }
    if own.gate.capabilities.domain != home.gate.capabilities.domain {
        return Err(invalid("the memory and the stream are in different OpenCL contexts"));
    }
    if ![Space::Device, Space::Managed, Space::Pinned].contains(&span.place().space) {
        return Err(invalid("an array is not linear memory; copy it into a buffer"));
    }
    span.check_kernel_access(write)
}

fn handle(span: Span<'_>) -> *mut c_void {
    ptr::with_exposed_provenance_mut(if span.bytes == 0 { 0 } else { span.place().address() })
}

/// Without pointers, only a whole buffer has a handle. Its other parts could also be written by
/// another queue in the middle of the loan, which OpenCL does not allow.
fn needs_stand_in(stream: &Stream, span: Span<'_>) -> bool {
    let place = span.place();
    let is_whole = place.host == 0 && place.offset == 0 && span.bytes == span.allocation.bytes;
    !stream.shared().gate.capabilities.pointers && span.bytes > 0 && !is_whole
}

/// Loans that the stream has been made ready for.
struct Lending<'s, 'a> {
    stream: &'s Stream,
    /// Each with the copy that is lent in its place, if any.
    loans: List<(Operand<'a>, Option<DeviceBuffer<u8>>)>,
    open: bool,
}

impl<'s, 'a> Lending<'s, 'a> {
    fn begin(stream: &'s Stream, loans: List<Operand<'a>>) -> Result<Self> {
        let mut lending = Self { stream, loans: List::new(), open: false };
        for loan in loans {
            let stand_in = needs_stand_in(stream, loan.span).then(|| {
                let mut copy = DeviceBuffer::unset(stream, loan.span.bytes)?;
                stream.copy_span(loan.span, copy.part.span_mut()).map(|()| copy)
            });
            lending.loans.push((loan, stand_in.transpose()?));
        }
        stream.run(&lending.operands(), None, &mut |_| Ok(()))?;
        if stream.shared().gate.capabilities.device_memory_on_host {
            stream.synchronize()?;
        }
        lending.open = true;
        Ok(lending)
    }

    /// What the borrower works on.
    fn operands(&self) -> List<Operand<'_>> {
        let loans = self.loans.iter();
        loans
            .map(|(loan, copy)| Operand {
                span: copy.as_ref().map_or(loan.span, |copy| copy.part.span()),
                write: loan.write,
            })
            .collect()
    }

    fn end(&mut self) -> Result<()> {
        if !mem::take(&mut self.open) {
            return Ok(());
        }
        let (stream, operands) = (self.stream, self.operands());
        let gate = &stream.shared().gate;
        let mut stamped = false;
        let outcome = stream.run(&operands, None, &mut |queue| {
            stamped = true;
            if gate.capabilities.lazy_queues {
                queue.record(Waiting::Scheduled)?;
            }
            Ok(())
        });
        // Work that is on no list must be over before anything else touches the memory.
        if !stamped && stream.synchronize().is_err() {
            for Operand { span, .. } in &operands {
                mem::forget((Arc::clone(span.allocation), span.ticket(Activity::Loan)));
            }
        }
        outcome?;
        for (loan, copy) in self.loans.iter().filter(|(loan, _)| loan.write) {
            if let Some(copy) = copy {
                // SAFETY: a loan for writing was made from a mutable span.
                stream.copy_span(copy.part.span(), unsafe { SpanMut::assume_unique(loan.span) })?;
            }
        }
        Ok(())
    }
}

impl Drop for Lending<'_, '_> {
    fn drop(&mut self) {
        // Only a panic or another error leaves it open, and that is what gets reported.
        let _ = self.end();
    }
}
