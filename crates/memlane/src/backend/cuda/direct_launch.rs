//! The usual launch, by the shortest path.
//!
//! The driver's own work for a launch empties the processor's nearest caches, so each step here
//! costs several times what it would in a loop of its own.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use memlane_core::driver::{Function, LaunchConfig};
use memlane_sys::driver::CU_STREAM_PER_THREAD;

use super::{Cuda, stream};
use crate::backend::{Argument, Op, QueueId};

const MOST_ARGUMENTS: usize = 24;

impl Cuda {
    /// Starts `op` if it is a plain launch, and returns whether it did. If not, nothing has happened,
    /// and the general path does the work or reports what is wrong.
    ///
    /// It makes no context current: the driver takes the stream's. One that did not would refuse the
    /// launch, since the function belongs to that same context.
    ///
    /// # Safety
    /// As for [`Backend::enqueue`](crate::backend::Backend::enqueue).
    #[inline]
    pub(super) unsafe fn launch_directly(&self, queue: QueueId, op: &Op<'_>) -> bool {
        let Op::Launch { function, geometry, arguments } = *op else {
            return false;
        };
        // The lowest handles stand for streams of whichever context is current.
        if queue.0 <= CU_STREAM_PER_THREAD.addr()
            || arguments.len() > MOST_ARGUMENTS
            || self.peers.has_distant()
        {
            return false;
        }
        let mut addresses = [MaybeUninit::<u64>::uninit(); MOST_ARGUMENTS];
        let mut parameters = [MaybeUninit::<*mut c_void>::uninit(); MOST_ARGUMENTS];
        for ((argument, address), parameter) in
            arguments.iter().zip(&mut addresses).zip(&mut parameters)
        {
            parameter.write(match *argument {
                Argument::Value(bytes) => bytes.as_ptr().cast_mut().cast(),
                Argument::Buffer { start, bytes: 1.. } => {
                    ptr::from_mut(address.write(start.address() as u64)).cast()
                }
                _ => return false,
            });
        }
        let function = Function::from_raw(ptr::with_exposed_provenance_mut(function.handle));
        let config = LaunchConfig {
            grid: geometry.blocks,
            block: geometry.threads,
            shared_bytes: geometry.shared_bytes,
        };
        // SAFETY: the caller's promise. One parameter was written for each argument, and each points
        // at a value that outlives the call.
        unsafe {
            let parameters =
                std::slice::from_raw_parts(parameters.as_ptr().cast(), arguments.len());
            self.driver.launch(function, config, parameters, stream(queue)).is_ok()
        }
    }
}
