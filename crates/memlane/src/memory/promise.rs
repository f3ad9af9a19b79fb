//! Keeping managed memory within what a device holds.
//!
//! The driver accepts more managed memory than fits, and can then hang. So every managed byte of the
//! process is promised room on its device, wherever its page lies now.
//!
//! The driver's count of bytes in use includes the managed pages that are on the device, and does
//! not say how many those are. The rest, the *unmanaged* bytes, are what a promise cannot have. They
//! are known exactly while nothing is promised. From then on they are followed through the asking
//! context's own allocations, and kept between the bounds that the driver's count sets: all of the
//! promised bytes are in it, or none are.

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::{Error, ErrorKind, Result};

use crate::backend::Call;
use crate::context::{Device, Stream};
use crate::diagnostics::Bytes;
use crate::sync::PerProcess;

/// One for each context that has managed memory.
static ACCOUNTS: PerProcess<Vec<Account>> = PerProcess::new(Vec::new());

struct Account {
    /// The address of the context's gate, which its managed memory keeps alive.
    context: usize,
    device: Device,
    promised: usize,
    /// The device's unmanaged bytes at the context's last promise, and its own part of them.
    unmanaged: usize,
    own: usize,
}

/// Managed bytes that have room on their device, until this is dropped.
pub(super) struct Promise {
    context: usize,
    bytes: usize,
}

impl Promise {
    /// The context counts `bytes` as reserved already.
    pub(super) fn new(stream: &Stream, bytes: usize) -> Result<Self> {
        let shared = stream.shared();
        let (context, total) =
            (Arc::as_ptr(&shared.gate).addr(), shared.gate.capabilities.total_memory);
        let free = shared.gate.call(Call::Query, |backend| backend.free_memory())?.unwrap_or(total);
        let (used, reserved) =
            (total.saturating_sub(free), shared.memory.accounting.reserved.load(Relaxed));

        let mut accounts = ACCOUNTS.lock();
        let position = accounts.iter().position(|account| account.context == context);
        let promised_here = position.map_or(0, |at| accounts[at].promised) + bytes;
        let own = reserved.saturating_sub(promised_here);
        let on_device = || accounts.iter().filter(|account| account.device == shared.device);
        let promised: usize = on_device().map(|account| account.promised).sum();
        let estimate = match position.map(|at| &accounts[at]) {
            Some(last) => (last.unmanaged + own).saturating_sub(last.own),
            None => on_device().map(|account| account.unmanaged).fold(own, usize::max),
        };
        let unmanaged = estimate.clamp(used.saturating_sub(promised), used);
        if bytes > (total - unmanaged).saturating_sub(promised) {
            let message = format!(
                "managed memory would oversubscribe {}, which has room for {}, with {} promised",
                shared.device,
                Bytes(total - unmanaged),
                Bytes(promised),
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let device = shared.device.clone();
        let account = Account { context, device, promised: promised_here, unmanaged, own };
        match position {
            Some(at) => accounts[at] = account,
            None => accounts.push(account),
        }
        Ok(Self { context, bytes })
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        ACCOUNTS.lock().retain_mut(|account| {
            if account.context == self.context {
                account.promised -= self.bytes;
            }
            account.promised > 0
        });
    }
}
