//! Launches. A kernel cannot be given an offset, so part of a block is passed as a sub-buffer.

use std::ptr;

use memlane_core::opencl::{Buffer, Kernel};
use memlane_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::commands::no_device_side;
use super::image::{Stored, stored};
use super::module::Entry;
use super::params::Role;
use super::{Commands, buffer};
use crate::backend::{Argument, Extent, Geometry, Place, Space};

/// The sub-buffers of one launch. The driver keeps them for as long as a queued launch needs them.
#[derive(Default)]
struct Parts(SmallVec<[Buffer; 4]>);

impl Drop for Parts {
    fn drop(&mut self) {
        for part in self.0.drain(..) {
            // SAFETY: the launch made it, and is done with it. A failure leaks it.
            let _ = unsafe { part.release() };
        }
    }
}

impl Commands {
    pub(super) unsafe fn launch(
        self,
        function: usize,
        geometry: Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<()> {
        // SAFETY: the handle points at an entry of a module that is still loaded.
        let entry = unsafe { &*ptr::with_exposed_provenance::<Entry>(function) };
        let refuse = |why: &str| {
            Error::new(ErrorKind::InvalidArgument, format!("kernel `{}` {why}", entry.name))
        };
        let wanted = entry.roles.iter().filter(|role| **role == Role::Argument).count();
        if wanted != arguments.len() {
            return Err(refuse(&format!("takes {wanted} arguments, not {}", arguments.len())));
        }
        let mut parts = Parts::default();
        let kernel = entry.kernel.lock();
        let mut position = 0;
        for (index, role) in (0..).zip(&entry.roles) {
            match (role, geometry.shared_bytes) {
                (Role::Local, 0) => {
                    return Err(refuse("has a `local` pointer, which needs `Grid::shared_bytes`"));
                }
                // SAFETY: the kernel is live and locked.
                (Role::Local, bytes) => unsafe { kernel.set_local(index, bytes as usize) }?,
                (Role::Sampler, _) => {
                    let Argument::Texture(array, desc) = arguments[position - 1] else {
                        return Err(refuse("takes a texture for each image"));
                    };
                    // SAFETY: as above, and the array outlives the launch, as its samplers do.
                    unsafe {
                        kernel.set_sampler(index, image_of(array.start).sampler(desc.sampling)?)
                    }?;
                }
                (Role::Argument, _) => {
                    // SAFETY: as above, and the caller vouches for the arguments.
                    unsafe { parts.pass(*kernel, index, arguments[position], arguments) }.map_err(
                        |error| error.context(format!("parameter {index} of `{}`", entry.name)),
                    )?;
                    position += 1;
                }
            }
        }
        let local = geometry.threads.map(|count| count as usize);
        let global = std::array::from_fn(|axis| geometry.blocks[axis] as usize * local[axis]);
        // SAFETY: every parameter has just been set, and the caller vouches for the launch.
        unsafe { self.0.launch(*kernel, global, local)?.release() }
    }
}

impl Parts {
    /// # Safety
    /// The kernel is live and used by no other thread, and the arguments keep the backend contract.
    unsafe fn pass(
        &mut self,
        kernel: Kernel,
        index: u32,
        argument: Argument<'_>,
        all: &[Argument<'_>],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match argument {
                Argument::Value(bytes) => kernel.set_value(index, bytes),
                Argument::Slice(..) => unreachable!("without pointers, a slice is two arguments"),
                Argument::Texture(array, _) => kernel.set_image(index, image_of(array.start).image),
                Argument::Buffer(Extent { bytes: 0, .. }) => kernel.set_buffer(index, None),
                Argument::Buffer(Extent { start, .. }) if start.space != Space::Device => {
                    Err(no_device_side())
                }
                // OpenCL forbids using a buffer together with a part of it.
                Argument::Buffer(Extent { start, .. }) if !passes_inner_part(all, start) => {
                    kernel.set_buffer(index, Some(buffer(start)))
                }
                Argument::Buffer(Extent { start, bytes }) => {
                    let part = buffer(start).part(start.offset, bytes)?;
                    self.0.push(part);
                    kernel.set_buffer(index, Some(part))
                }
            }
        }
    }
}

/// # Safety
/// The array lives for `'a`.
unsafe fn image_of<'a>(array: Place) -> &'a Stored {
    // SAFETY: the caller's promise.
    unsafe { stored(array) }.expect("only an array has a texture")
}

/// Whether any of the arguments starts inside `block`, past its first byte.
fn passes_inner_part(arguments: &[Argument<'_>], block: Place) -> bool {
    arguments.iter().any(|argument| {
        matches!(argument, Argument::Buffer(Extent { start, bytes: 1.. })
            if start.handle == block.handle && start.offset > 0)
    })
}
