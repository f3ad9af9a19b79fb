//! Our memory as a tensor, which keeps the allocation alive.
//!
//! Consumers call the deleter while their work is still queued, so the deleter accounts for it.

use std::mem;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::layout::{Layout, MAX_DIMENSIONS};
use super::{DlpackTensor, DlpackType, Held, abi};

use crate::backend::{BackendKind, Call, Space, unsupported};
use crate::context::{Activity, Stream, Ticket};
use crate::interop::invalid;
use crate::interop::lending::check_loan;
use crate::memory::{Allocation, Span, Target};

#[repr(C)]
struct Export {
    /// First, so that a pointer to it is one to the whole.
    managed: abi::Managed,
    _shape: Vec<i64>,
    _strides: Vec<i64>,
    allocation: Arc<Allocation>,
    range: Range<usize>,
    consumer: Stream,
    /// Keeps the memory's group, if it has one, from sleeping.
    ticket: Option<Ticket>,
}

impl DlpackTensor {
    /// Describes `memory` as a contiguous tensor, with no copy. The tensor keeps the bytes alive, so
    /// either may be dropped first.
    ///
    /// `consumer` is the stream that the other library will use, such as the one that `__dlpack__`
    /// was given, by way of [`borrow_stream`](crate::interop::borrow_stream). It is put behind
    /// memlane's work on the memory; where the host can read the memory, this call waits too. What
    /// is on that stream when the deleter is called finishes before the bytes are used again.
    ///
    /// # Errors
    /// `LengthMismatch` unless the shape holds just the memory's bytes. `InvalidArgument` for a
    /// stream of another device. `Unsupported` on OpenCL, for borrowed host memory, and for managed
    /// memory that is kept as two copies.
    ///
    /// # Safety
    /// Until the deleter is called, `consumer` stays usable, the memory is not resized or turned
    /// back into a `Vec`, and the caller orders the two sides' uses. An empty
    /// [`lend`](crate::interop::lend) of the memory for writing, on `consumer`, does that: call it
    /// whenever the memory passes from one side to the other. A view that
    /// [`with_memory`](crate::interop::with_memory) gave has no owner for the tensor to keep, so
    /// the caller keeps its bytes alive.
    #[doc(alias = "to_dlpack")]
    pub unsafe fn export<T: Pod>(
        memory: &mut impl Target<T>,
        dtype: DlpackType,
        shape: &[usize],
        consumer: &impl AsRef<Stream>,
    ) -> Result<Self> {
        let (consumer, span) = (consumer.as_ref(), memory.span());
        let layout = layout_of(span, dtype, shape)?;
        check_loan(consumer, span.write())?;
        let ticket = span.ticket(Activity::Loan)?;
        let (device, address) = locate(span)?;
        consumer.run(&[span.write()], None, &mut |_| Ok(()))?;
        if device.kind != abi::CUDA {
            span.allocation.tracker.wait(span.range(), true)?;
        }

        let (lens, strides): (Vec<i64>, _) =
            (shape.iter().map(|&len| len as i64).collect(), layout.strides());
        let tensor = abi::Tensor {
            data: ptr::with_exposed_provenance_mut(address),
            device,
            dimensions: lens.len() as i32,
            element: dtype.element(),
            shape: lens.as_ptr(),
            strides: strides.as_ptr(),
            // Some consumers ignore it.
            byte_offset: 0,
        };
        let (version, manager) = (abi::VERSION, ptr::null_mut());
        let export = Box::leak(Box::new(Export {
            managed: abi::Managed { version, manager, deleter: Some(delete), flags: 0, tensor },
            _shape: lens,
            _strides: strides,
            allocation: Arc::clone(span.allocation),
            range: span.range(),
            consumer: consumer.clone(),
            ticket,
        }));
        let held = Held(NonNull::from(export).cast());
        Ok(Self { held, layout, address, device, read_only: false })
    }
}

fn layout_of(span: Span<'_>, dtype: DlpackType, shape: &[usize]) -> Result<Layout> {
    if shape.len() > MAX_DIMENSIONS {
        let count = shape.len();
        return Err(invalid(format!(
            "a tensor has at most {MAX_DIMENSIONS} dimensions, not {count}"
        )));
    }
    let layout = Layout::new(dtype, shape.to_vec())?;
    if layout.bytes != span.bytes {
        let message = format!(
            "a tensor of {dtype} with the shape {shape:?} has {} bytes, but the memory has {}",
            layout.bytes, span.bytes,
        );
        return Err(Error::new(ErrorKind::LengthMismatch, message));
    }
    Ok(layout)
}

/// The device and the address by which a consumer knows the span.
fn locate(span: Span<'_>) -> Result<(abi::Device, usize)> {
    let (allocation, place) = (span.allocation, span.place());
    let home = &allocation.home.shared().device;
    let refuse = |what| Err(unsupported(home.backend(), what));
    let (kind, index, address) = match (home.backend(), place.space) {
        (BackendKind::OpenCl, _) => return refuse("DLPack"),
        _ if allocation.borrowed => return refuse("exporting borrowed host memory"),
        _ if allocation.is_mirrored() => return refuse("exporting managed memory on this device"),
        (BackendKind::Cpu, _) => (abi::CPU, 0, place.address()),
        (_, Space::Pinned) => (abi::CUDA_HOST, 0, place.host + place.offset),
        (_, Space::Managed) => (abi::CUDA_MANAGED, 0, place.address()),
        _ => (abi::CUDA, home.index() as i32, place.address()),
    };
    Ok((abi::Device { kind, index }, if span.bytes == 0 { 0 } else { address }))
}

unsafe extern "C" fn delete(managed: *mut abi::Managed) {
    // SAFETY: the pointer is to the start of a leaked `Export`, and a deleter is called once.
    let export = unsafe { Box::from_raw(managed.cast::<Export>()) };
    if export.follow_consumer().is_err() {
        mem::forget((export.allocation, export.ticket));
    }
}

impl Export {
    /// Keeps the memory from being used again before the consumer's queued work has finished.
    fn follow_consumer(&self) -> Result<()> {
        let (consumer, gate) = (&self.consumer, &self.consumer.shared().gate);
        // On the CPU backend, a consumer's work is over when its call returns.
        if gate.capabilities.device_memory_on_host {
            return Ok(());
        }
        gate.check()?;
        if consumer.is_per_thread() {
            // This need not be the thread that the consumer worked on.
            gate.call(Call::SynchronizeQueue, |backend| {
                backend.foreign().synchronize_thread_queues()
            })
        } else if Arc::strong_count(&self.allocation) == 1 {
            let (offset, bytes) = (self.range.start, self.range.len());
            let span = Span { allocation: &self.allocation, offset, bytes };
            consumer.run(&[span.write()], None, &mut |_| Ok(()))
        } else {
            // A write can be listed only under a mutable borrow, and the memory has another owner.
            let timeline = consumer.timeline();
            timeline.queue.check_not_captured().and_then(|()| timeline.synchronize())
        }
    }
}
