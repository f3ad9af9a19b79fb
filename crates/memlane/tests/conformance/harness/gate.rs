//! Holding a stream up until the test says so.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use memlane::Result;
use memlane::prelude::*;

use super::{Cpu, Kernels, settings};

/// Dropping it lets the stream go on.
pub(crate) struct Gate {
    latch: Latch,
    passed: Event,
}

enum Latch {
    /// The kernel waits for the sender to go.
    Channel(#[expect(dead_code, reason = "it acts by dropping")] mpsc::Sender<()>),
    /// The kernel watches this pinned word, whose address is taken before the launch since host
    /// access would wait.
    Word(#[expect(dead_code, reason = "it owns the word")] PageLockedMemory<u32>, *mut u32),
    Delay,
}

impl Kernels {
    /// Holds `stream` up until the gate is dropped. On OpenCL, and under a device checker, it is only
    /// a [`delay`](Self::delay): mark a test `gated` if it needs more.
    ///
    /// While a CUDA gate is shut, free nothing and load no code, since both wait for the whole card.
    /// A gate gives way by itself after some seconds.
    pub(crate) fn gate(&self, stream: &Stream) -> Result<Gate> {
        let one_thread = Grid::new([1; 3], [1; 3]);
        let latch = if self.backend == Cpu {
            let (sender, receiver) = mpsc::channel::<()>();
            let receiver = Mutex::new(receiver);
            let wait = move || _ = receiver.lock().unwrap().recv_timeout(Duration::from_secs(30));
            // SAFETY: the kernel touches no memory.
            unsafe { stream.launch(&Kernel::from_fn(&stream.context(), wait)?, one_thread, ()) }?;
            Latch::Channel(sender)
        } else if let Some(kernel) = self.gate.as_ref().filter(|_| !settings::under_sanitizer()) {
            let mut word = PageLockedMemory::from_slice(stream, &[0_u32])?;
            let address = word.as_mut_slice().as_mut_ptr();
            // SAFETY: the kernel reads the one word.
            unsafe { stream.launch(kernel, one_thread, (&word, 3_000_000_u32)) }?;
            Latch::Word(word, address)
        } else {
            self.delay(stream)?;
            Latch::Delay
        };
        Ok(Gate { latch, passed: stream.record()? })
    }
}

impl Gate {
    /// Checks that the stream is still held up, so that nothing so far has waited for it, and lets
    /// it go on.
    #[track_caller]
    pub(crate) fn assert_shut_and_open(self) {
        assert!(!matches!(self.latch, Latch::Delay), "mark this test `gated`");
        let passed = self.passed.is_complete().expect("the gate's event can be asked");
        assert!(!passed, "something waited for a stream that was held up, until the gate gave way");
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if let Latch::Word(_, address) = self.latch {
            // SAFETY: the latch still owns the word, and the host has no reference to it.
            unsafe { AtomicU32::from_ptr(address) }.store(1, SeqCst);
        }
    }
}
