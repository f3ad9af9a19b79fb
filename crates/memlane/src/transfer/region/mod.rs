//! Strided copies in two and three dimensions, and buffers whose rows are aligned for them.
//!
//! Only the region's own bytes are written, never the gaps between its rows.

mod shape;

use std::ops::Range;
use std::ptr;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::route::Route;
use crate::backend::host_copy::copy_strided;
use crate::backend::{ALIGNMENT, Op, Pitched, Place, Queue};
use crate::context::Stream;
use crate::memory::{DeviceBuffer, Source, Span, Target};
use crate::staging::Grain;
use crate::staging::Host;
use crate::tracking::Caller;
pub use shape::{Pitch, Region};
use shape::{Shape, Side};

impl Stream {
    /// Copies a strided [`Region`] between two memory objects, and returns without waiting.
    ///
    /// # Errors
    /// `InvalidArgument`, before anything moves, if the region leaves a side or overlaps itself, or
    /// if a side is on another backend.
    #[doc(alias = "cudaMemcpy2D", alias = "cudaMemcpy3D", alias = "clEnqueueCopyBufferRect")]
    pub fn copy_region<T: Pod>(
        &self,
        source: &impl Source<T>,
        target: &mut impl Target<T>,
        region: Region,
    ) -> Result<()> {
        let route = self.route(source.span(), target.span())?;
        let Some(shape) = region.check(size_of::<T>(), source.len(), target.len())? else {
            return Ok(());
        };
        let source = source.span().part(shape.source.range.clone());
        let target = target.span().part(shape.target.range.clone());
        // SAFETY: the region was checked to lie in both spans, and the target is borrowed mutably.
        // `host_ptr` waits for conflicting work, and `run_copies` orders the ops.
        unsafe {
            if route == Route::Host {
                copy_box(
                    (source.host_ptr(false)?, &shape.source),
                    (target.host_ptr(true)?, &shape.target),
                    shape.extent,
                );
            } else {
                self.run_copies(route, [source, target], &mut |queue| {
                    enqueue_box(
                        queue,
                        (source.place(), &shape.source),
                        (target.place(), &shape.target),
                        shape.extent,
                    )
                })?;
            }
        }
        self.shared().count_moved(source.is_on_host(), target.is_on_host(), shape.bytes());
        Ok(())
    }

    /// Copies a strided [`Region`] from a slice, and returns once the slice has been read.
    ///
    /// # Errors
    /// `InvalidArgument`, before anything moves, if the region leaves a side or overlaps itself.
    pub fn upload_region<T: Pod>(
        &self,
        source: &[T],
        target: &mut impl Target<T>,
        region: Region,
    ) -> Result<()> {
        let shape = region.check(size_of::<T>(), source.len(), target.len())?;
        // SAFETY: the region was checked, the slice is only read, and the target is borrowed mutably.
        unsafe {
            self.exchange_region(source.as_ptr().expose_provenance(), target.span(), shape, true)
        }
    }

    /// Copies a strided [`Region`] into a slice, and returns once that is done.
    ///
    /// # Errors
    /// `InvalidArgument`, before anything moves, if the region leaves a side or overlaps itself.
    pub fn download_region<T: Pod>(
        &self,
        source: &impl Source<T>,
        target: &mut [T],
        region: Region,
    ) -> Result<()> {
        let shape = region.check(size_of::<T>(), source.len(), target.len())?;
        // SAFETY: the region was checked, the slice is borrowed mutably, and any bytes are a `T`.
        unsafe {
            self.exchange_region(
                target.as_mut_ptr().expose_provenance(),
                source.span(),
                shape,
                false,
            )
        }
    }

    /// Moves a region between the slice at `address` and `span`. Slots hold it with no gaps.
    ///
    /// # Safety
    /// The region lies in both sides, and its target is borrowed mutably.
    unsafe fn exchange_region(
        &self,
        address: usize,
        span: Span<'_>,
        shape: Option<Shape>,
        upload: bool,
    ) -> Result<()> {
        let stream = self.reaching(span)?;
        span.check_host_access(upload)?;
        let Some(shape) = shape else {
            return Ok(());
        };
        let (sliced, spanned) = oriented(upload, &shape.source, &shape.target);
        let span = span.part(spanned.range.clone());
        let slice_at = |corner| {
            ptr::with_exposed_provenance_mut::<u8>(
                address + sliced.range.start + sliced.offset_of(corner),
            )
        };
        if span.is_on_host() {
            let (source, target) =
                oriented(upload, (slice_at([0; 3]), sliced), (span.host_ptr(upload)?, spanned));
            // SAFETY: the caller's promise, and `host_ptr` has waited for the device.
            unsafe { copy_box(source, target, shape.extent) };
            stream.shared().count_moved(true, true, shape.bytes());
            return Ok(());
        }

        let dense = Side::dense(shape.extent);
        let pack = |range: Range<usize>, slot: *mut u8| {
            for (corner, extent) in shape.boxes(range.clone()) {
                // SAFETY: the box lies in the slice and in the piece, and no other piece has it.
                unsafe {
                    let (packed, side) =
                        (slot.add(dense.offset_of(corner) - range.start), Side::dense(extent));
                    let (source, target) =
                        oriented(upload, (slice_at(corner), sliced), (packed, &side));
                    copy_box(source, target, extent);
                }
            }
            Ok(())
        };
        let copy = |queue: &Queue, slot: Place, range: Range<usize>| {
            shape.boxes(range.clone()).try_for_each(|(corner, extent)| {
                let (packed, side) =
                    (slot.at(dense.offset_of(corner) - range.start), Side::dense(extent));
                let (source, target) = oriented(
                    upload,
                    (packed, &side),
                    (span.place().at(spanned.offset_of(corner)), spanned),
                );
                // SAFETY: the box lies in the span and in the slot, and `stage` lists both uses.
                unsafe { enqueue_box(queue, source, target, extent) }
            })
        };
        let produce = |range, piece: &mut [u8]| pack(range, piece.as_mut_ptr());
        let consume = |range, piece: &[u8]| pack(range, piece.as_ptr().cast_mut());
        let host = if upload { Host::Produces(&produce) } else { Host::Consumes(&consume) };
        stream.stage(span, shape.bytes(), Grain::Fine, host, &copy)?;
        stream.shared().count_moved(upload, !upload, shape.bytes());
        Ok(())
    }
}

/// Turns the host's side and the device's into source and target, or back.
fn oriented<S>(upload: bool, first: S, second: S) -> (S, S) {
    if upload { (first, second) } else { (second, first) }
}

/// # Safety
/// From each pointer on, every row of the box is valid for its part, and nothing else uses the target's.
unsafe fn copy_box(
    (source, from): (*mut u8, &Side),
    (target, to): (*mut u8, &Side),
    extent: [usize; 3],
) {
    // SAFETY: the caller's promise.
    unsafe { copy_strided((source, from.row, from.plane), (target, to.row, to.plane), extent) }
}

/// # Safety
/// As for [`Queue::enqueue`], for every row of the box.
unsafe fn enqueue_box(
    queue: &Queue,
    source: (Place, &Side),
    target: (Place, &Side),
    extent: [usize; 3],
) -> Result<()> {
    let [width, rows, planes] = extent;
    // Drivers count a plane in whole rows. Where a side's is not, each plane is an op of its own.
    let is_regular =
        |side: &Side| side.plane.is_multiple_of(side.row) && side.plane / side.row >= rows;
    let together = is_regular(source.1) && is_regular(target.1);
    (0..if together { 1 } else { planes }).try_for_each(|plane| {
        let [source, target] = [source, target].map(|(start, side)| match (together, rows) {
            (true, _) => Pitched { start, row: side.row, plane: side.plane },
            // Planes of one row are the rows of one plane.
            (false, 1) if planes > 1 => {
                Pitched { start, row: side.plane, plane: side.plane * planes }
            }
            (false, _) => Pitched {
                start: start.at(plane * side.plane),
                row: side.row,
                plane: side.row * rows,
            },
        });
        let extent = match (together, rows) {
            (true, _) => extent,
            (false, 1) if plane > 0 => return Ok(()),
            (false, 1) => [width, planes, 1],
            (false, _) => [width, rows, 1],
        };
        // SAFETY: the caller's promise.
        unsafe { queue.enqueue(&Op::CopyRegion { source, target, extent }) }
    })
}

impl<T: Pod> DeviceBuffer<T> {
    /// Makes zeros for a box of `[width, rows, planes]` in which every row starts at a multiple of
    /// 256 bytes, and returns them with their layout.
    ///
    /// ```
    /// # use memlane::prelude::*;
    /// # let ctx = Context::new()?;
    /// let (mut image, pitch) = DeviceBuffer::<f32>::pitched(&ctx, [100, 2, 1])?;
    /// assert_eq!(pitch.row_len(), 128);
    /// ctx.stream().upload_region(&[1.0; 200], &mut image, Region::new([100, 2, 1]).target(pitch))?;
    /// assert_eq!(image.view(127..129).to_vec()?, [0.0, 1.0]);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// `SizeOverflow`, or `OutOfMemory`.
    #[track_caller]
    #[doc(alias = "cudaMallocPitch", alias = "cudaMalloc3D")]
    pub fn pitched(on: &impl AsRef<Stream>, extent: [usize; 3]) -> Result<(Self, Pitch)> {
        let _caller = Caller::enter();
        let step = ALIGNMENT >> size_of::<T>().trailing_zeros().min(ALIGNMENT.ilog2());
        let layout = extent[0].checked_next_multiple_of(step).and_then(|row| {
            let plane = row.checked_mul(extent[1])?;
            Some((plane.checked_mul(extent[2])?, Pitch::rows(row).planes(plane)))
        });
        let (len, pitch) = layout.ok_or_else(|| {
            Error::new(
                ErrorKind::SizeOverflow,
                format!("a box of {extent:?} is more than an address can count"),
            )
        })?;
        Ok((Self::try_zeros(on, len)?, pitch))
    }
}
