//! Turns an [`Op`] into OpenCL commands. Nothing here waits or flushes.

use memlane_core::opencl::{Pitch, Queue};
use memlane_core::{ErrorKind, Result};

use super::buffer;
use super::image::stored;
use crate::backend::{BackendKind, Op, Piece, Pitched, Place, Space, unsupported};

/// A queue that is live whenever a method is called. Each method needs its work to keep the
/// [backend contract](crate::backend).
#[derive(Clone, Copy)]
pub(super) struct Commands(pub(super) Queue);

impl Commands {
    pub(super) unsafe fn lower(self, op: &Op<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match *op {
                Op::Copy { source, target, bytes } => self.copy(source, target, bytes),
                Op::Fill { target, bytes, pattern } => match stored(target) {
                    Some(image) => self.fill_image(image, target.offset, bytes, pattern),
                    None => self.fill(target, bytes, pattern),
                },
                Op::CopyRegion { source, target, extent } => {
                    self.copy_region(source, target, extent)
                }
                Op::CopyTable { .. } => Err(unsupported(BackendKind::OpenCl, "address tables")),
                Op::Codec { .. } => Err(unsupported(BackendKind::OpenCl, "packing")),
                Op::Launch { function, geometry, arguments } => {
                    self.launch(function.handle, geometry, arguments)
                }
            }
        }
    }

    pub(super) unsafe fn copy(self, source: Place, target: Place, bytes: usize) -> Result<()> {
        let (from, to) = ((buffer(source), source.offset), (buffer(target), target.offset));
        // SAFETY: the caller's promise. Only a device block's handle is used as a buffer.
        unsafe {
            match (source.space, target.space) {
                (Space::Array, _) | (_, Space::Array) => {
                    return self.copy_image(source, target, bytes);
                }
                (Space::Device, Space::Device) => self.0.copy(from, to, bytes),
                (_, Space::Device) => self.0.write(to.0, to.1, bytes, source.host_ptr()),
                (Space::Device, _) => self.0.read(from.0, from.1, bytes, target.host_ptr()),
                _ => Err(no_device_side()),
            }?
            .release()
        }
    }

    unsafe fn copy_region(
        self,
        source: Pitched,
        target: Pitched,
        extent: [usize; 3],
    ) -> Result<()> {
        // Within one buffer OpenCL wants equal pitches, and judges overlap only roughly.
        let within_one =
            source.start.space == target.start.space && source.start.handle == target.start.handle;
        // SAFETY: the caller keeps both blocks alive.
        let array = |side: Pitched| unsafe { stored(side.start) }.map(|it| &it.layout);
        if array(source).or(array(target)).is_some() {
            let sides = [source, target].map(|side| (array(side), side));
            if let Some(piece) = Piece::of_region(sides, extent) {
                // SAFETY: the caller's promise.
                return unsafe { self.copy_piece(source.start, target.start, piece) };
            }
        } else if !within_one {
            // SAFETY: the caller's promise.
            match unsafe { self.copy_rectangle(source, target, extent) } {
                // Drivers have limits on pitches that they do not tell.
                Err(error) if error.kind() == ErrorKind::InvalidArgument => {}
                outcome => return outcome,
            }
        }
        let [width, rows, planes] = extent;
        let mut pairs = source.rows(rows, planes).zip(target.rows(rows, planes));
        // SAFETY: every row of the region is in bounds on both sides.
        pairs.try_for_each(|(source, target)| unsafe { self.copy(source, target, width) })
    }

    unsafe fn copy_rectangle(
        self,
        source: Pitched,
        target: Pitched,
        extent: [usize; 3],
    ) -> Result<()> {
        let pitch = |side: Pitched| Pitch { row: side.row, plane: side.plane };
        let on_device = |side: Pitched| (buffer(side.start), side.start.offset, pitch(side));
        // SAFETY: the caller's promise. Only a device block's handle is used as a buffer.
        unsafe {
            match (source.start.space, target.start.space) {
                (Space::Device, Space::Device) => {
                    self.0.copy_region(on_device(source), on_device(target), extent)
                }
                (_, Space::Device) => {
                    let host = (source.start.host_ptr().cast_const(), pitch(source));
                    self.0.write_region(on_device(target), extent, host)
                }
                (Space::Device, _) => {
                    let host = (target.start.host_ptr(), pitch(target));
                    self.0.read_region(on_device(source), extent, host)
                }
                _ => Err(no_device_side()),
            }?
            .release()
        }
    }
}

pub(super) fn no_device_side() -> memlane_core::Error {
    unsupported(BackendKind::OpenCl, "queued work on host memory alone")
}
