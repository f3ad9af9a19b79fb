//! Launches of the user's kernels.
//!
//! The driver's own work for a launch evicts the processor's nearest caches, so each step around it
//! costs several times what it would in a loop of its own. Hence the parameters are packed on the
//! stack, and the usual launch does not even make the context current.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use memlane_core::driver::{Function, LaunchConfig};
use memlane_core::{ErrorKind, Result};

use super::{Cuda, Sink, parameter};
use crate::backend::cuda::stream::{is_default, stream};
use crate::backend::{ALIGNMENT, Argument, Extent, Geometry, Op, QueueId};

/// A launch with more arguments than this allocates.
const INLINE_ARGUMENTS: usize = 32;

impl Cuda {
    /// Starts `op` if it is a plain launch, and returns whether it did. If not, nothing has happened,
    /// and [`Self::lower`] does the work or reports what is wrong.
    ///
    /// On a stream that was created it makes no context current, since the driver takes the stream's.
    /// A driver that did not would refuse the launch, because the function belongs to that same context.
    ///
    /// # Safety
    /// As for [`Backend::enqueue`](crate::backend::Backend::enqueue).
    #[inline]
    pub(in crate::backend::cuda) unsafe fn launch_directly(
        &self,
        queue: QueueId,
        op: &Op<'_>,
    ) -> bool {
        let Op::Launch { function, geometry, arguments } = *op else {
            return false;
        };
        let Ok(_current) = is_default(queue).then(|| self.make_current()).transpose() else {
            return false;
        };
        let address = |argument: &Argument<'_>| match *argument {
            Argument::Buffer(Extent { start, bytes: 1.. })
            | Argument::Slice(Extent { start, bytes: 1.. }, _) => Ok(start.address() as u64),
            _ => Err(()),
        };
        pack(arguments, address, |parameters| {
            let (function, config) = describe(function.handle, geometry);
            // SAFETY: the caller's promise.
            unsafe { self.driver.launch(function, config, parameters, stream(queue)) }.map_err(drop)
        })
        .is_ok()
    }

    pub(super) unsafe fn launch(
        &self,
        function: usize,
        geometry: Geometry,
        arguments: &[Argument<'_>],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let address = |argument: &Argument<'_>| match *argument {
            Argument::Buffer(Extent { start, bytes: 1.. })
            | Argument::Slice(Extent { start, bytes: 1.. }, _) => Ok(start.address() as u64),
            // Its elements have no size.
            Argument::Slice(..) => Ok(ALIGNMENT as u64),
            // SAFETY: the caller keeps the array alive.
            Argument::Texture(array, desc) => unsafe { self.texture(array.start, desc.sampling) },
            _ => Ok(0),
        };
        let (function, config) = describe(function, geometry);
        // SAFETY: the caller's promise.
        pack(arguments, address, |parameters| unsafe {
            match sink.launch(function, config, parameters) {
                Err(error)
                    if error.kind() == ErrorKind::InvalidArgument
                        && config.shared_bytes > 0
                        && self.allow_all_shared_memory(function) =>
                {
                    sink.launch(function, config, parameters)
                }
                outcome => outcome,
            }
        })
    }
}

#[inline]
fn describe(function: usize, geometry: Geometry) -> (Function, LaunchConfig) {
    let Geometry { blocks, threads, shared_bytes } = geometry;
    (
        Function::from_raw(ptr::with_exposed_provenance_mut(function)),
        LaunchConfig { grid: blocks, block: threads, shared_bytes },
    )
}

/// Calls `launch` with the driver's form of the arguments: a pointer to the value of each.
/// `address` gives the value of one that is memory.
#[inline(always)]
fn pack<E>(
    arguments: &[Argument<'_>],
    address: impl Fn(&Argument<'_>) -> Result<u64, E>,
    launch: impl FnOnce(&[*mut c_void]) -> Result<(), E>,
) -> Result<(), E> {
    let count = arguments.len();
    let mut on_stack =
        ([MaybeUninit::uninit(); INLINE_ARGUMENTS], [MaybeUninit::uninit(); INLINE_ARGUMENTS]);
    let mut on_heap;
    let (addresses, parameters) = if count <= INLINE_ARGUMENTS {
        (&mut on_stack.0[..], &mut on_stack.1[..])
    } else {
        on_heap = (Box::new_uninit_slice(count), Box::new_uninit_slice(count));
        (&mut *on_heap.0, &mut *on_heap.1)
    };
    for ((argument, word), pointer) in arguments.iter().zip(addresses).zip(&mut *parameters) {
        pointer.write(match *argument {
            Argument::Value(bytes) => parameter(bytes),
            Argument::Slice(_, len) => parameter(word.write([address(argument)?, len])),
            _ => parameter(word.write([address(argument)?, 0])),
        });
    }
    // SAFETY: one pointer has been written for each argument.
    launch(unsafe { std::slice::from_raw_parts(parameters.as_ptr().cast(), count) })
}
