//! Buffers that give their device memory back together, and keep their addresses.

#![forbid(unsafe_code)]

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};

use memlane_core::{Error, ErrorKind, Result};

use super::sleep::{self, Contents};
use crate::context::{Context, Residency, Stream};
use crate::sync::{Mutex, threads};
use crate::tracking::Caller;
use crate::transfer::is_background_thread;

/// A stream whose buffers can sleep: they move to the host and give their device memory back, and
/// later return to the same addresses. So a model's own structs, and its graphs, stay as they are.
///
/// Every [`DeviceBuffer`](crate::DeviceBuffer) that is made `on` the group belongs to it, loaded tensors
/// too. A buffer that is shared with other processes, one that wraps another library's memory, and any
/// other kind of memory, is ordinary even so, and does not sleep.
///
/// While the group sleeps, work on its buffers, on any stream, fails with [`ErrorKind::Asleep`], and so
/// does making a buffer on it. Dropping one is fine. Buffers outlive a dropped group, and if it slept
/// they stay asleep.
///
/// ```
/// use memlane::offload::Group;
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let group = Group::new(&ctx)?;
/// let weights = DeviceBuffer::from_slice(&group, &[1.0_f32, 2.0, 3.0])?;
///
/// group.sleep()?;
/// assert_eq!(ctx.stats().reserved_bytes, 0);
/// assert_eq!(weights.to_vec().unwrap_err().kind(), ErrorKind::Asleep);
///
/// group.wake()?;
/// assert_eq!(weights.to_vec()?, [1.0, 2.0, 3.0]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[doc(alias = "sleep_mode", alias = "pause", alias = "resume")]
pub struct Group {
    stream: Stream,
    residency: Arc<Residency>,
    /// Whether the host's copy outlasts a wake.
    keeps_copy: AtomicBool,
    /// Makes sleeps and wakes take turns. It is held while they wait, but no use of the buffers takes it.
    turn: Mutex<()>,
}

impl Group {
    /// Makes an empty group that is awake.
    ///
    /// # Errors
    /// `Unsupported` on OpenCL, and on a card without virtual memory management.
    pub fn new(ctx: &Context) -> Result<Self> {
        let (stream, residency) = Stream::for_group(ctx)?;
        Ok(Self { stream, residency, keeps_copy: false.into(), turn: Mutex::default() })
    }

    /// The group as a stream, for work such as [`Stream::fill`]. A buffer that is made on it joins.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Parks the buffers on the host, and gives their device memory back to the driver.
    ///
    /// It first waits for the calls and the work that use them, on whatever thread and stream. It takes no
    /// device memory. A group that sleeps already stays as it is.
    ///
    /// # Errors
    /// `OutOfMemory` if the copy would pass the pinned limit, or what the host or the process's cgroup has
    /// to spare. `InvalidArgument` during a [`lend`](crate::interop::lend) of its memory, or while an
    /// export of it lives. The group is then still awake. If only giving the memory back fails, it is
    /// asleep, and loses nothing.
    #[track_caller]
    pub fn sleep(&self) -> Result<()> {
        let _caller = Caller::enter();
        let _turn = self.turn()?;
        sleep::sleep(&self.stream, &self.residency, Contents::Parked)
    }

    /// Like [`Self::sleep`], but keeps no copy: the buffers wake as zeros. That suits a KV cache, or
    /// weights that are about to be replaced. A group that sleeps already loses its copy.
    ///
    /// # Errors
    /// As for [`Self::sleep`], except that it needs no memory.
    pub fn discard(&self) -> Result<()> {
        let _turn = self.turn()?;
        sleep::sleep(&self.stream, &self.residency, Contents::Discarded)
    }

    /// Brings all the buffers back to their addresses, and returns once they are there. A group that is
    /// awake stays as it is.
    ///
    /// Unless the host's copy is [kept](Self::set_keep_host_copy), it is freed in the background, and
    /// [`Context::trim`] waits for that.
    ///
    /// # Errors
    /// `OutOfMemory` if the device, or the context's limit, has no room for all of them. After any error
    /// the group is still asleep, and has lost nothing.
    pub fn wake(&self) -> Result<()> {
        let _turn = self.turn()?;
        if self.is_asleep() {
            sleep::wake(&self.stream, &self.residency)?;
            if !self.keeps_copy.load(Relaxed) {
                sleep::drop_copies(&self.residency);
            }
        }
        Ok(())
    }

    /// Whether its buffers are out of use: from the start of a sleep until the end of a wake. This never waits.
    pub fn is_asleep(&self) -> bool {
        self.residency.is_closed()
    }

    /// Sets whether the host's copy is kept after a wake. By default it is not.
    ///
    /// With a kept copy, the next sleep copies only what may have been written since, in chunks of 32 MiB.
    /// For weights that is nothing. Turning it off frees the copy of a group that is awake.
    pub fn set_keep_host_copy(&self, keep: bool) {
        self.keeps_copy.store(keep, Relaxed);
        // Where it cannot wait for its turn, the copy goes with the next wake.
        if !keep
            && let Ok(_turn) = self.turn()
            && !self.is_asleep()
        {
            sleep::drop_copies(&self.residency);
        }
    }

    fn turn(&self) -> Result<MutexGuard<'_, ()>> {
        self.stream.shared().gate.check()?;
        if !threads::may_wait() || is_background_thread() {
            let message = "a CPU kernel, a waker or a background transfer may not put a group to sleep or \
                           wake it, since the group's work may be queued behind it";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        if self.residency.is_inside_call() {
            let message = "a group cannot sleep or wake from a callback of a call on its own memory, \
                           since it would wait for that call";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(self.turn.lock())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Nothing can wake the buffers, or put them to sleep, any more.
        if !self.stream.shared().gate.is_forked() {
            sleep::drop_copies(&self.residency);
        }
    }
}

// No user code runs while a group is half changed.
impl UnwindSafe for Group {}
impl RefUnwindSafe for Group {}

impl AsRef<Stream> for Group {
    fn as_ref(&self) -> &Stream {
        &self.stream
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("device", &self.stream.shared().device)
            .field("is_asleep", &self.is_asleep())
            .finish_non_exhaustive()
    }
}
