//! Thin calls into the CUDA driver, 12.0 or later.
//!
//! Each is a method of [`Driver`] that passes its arguments on and turns the status into a
//! [`Result`]. Handles are plain copyable values that own nothing, and nothing orders work for you.
//! Unless a call takes a [`Device`] or a [`Context`], it acts on the thread's current context: see
//! [`Driver::enter`].
//!
//! # Safety
//! The driver trusts the handles and addresses that it is given. Every `unsafe` method requires
//! that its handles are *live*, meaning made by this driver and not yet destroyed. Memory that a
//! call enqueues work on must stay valid, and free of conflicting access, until that work is done.

/// Calls the driver's function of this name, and checks its status.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $driver.check(stringify!($name), $driver.table.$name($($argument),*))
    };
}

mod array;
mod context;
mod copy;
mod device;
mod event;
mod graph;
mod handles;
mod host;
mod ipc;
mod managed;
mod memory;
mod module;
mod stream;
mod virtual_memory;

use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use memlane_sys::MissingSymbol;
use memlane_sys::driver::{self as sys, CUresult};

use crate::{Error, ErrorKind, Result, cuda_status};

pub use array::{AddressMode, ArrayDescriptor, ArrayFormat, FilterMode, TextureDescriptor};
pub use context::CurrentContext;
pub use copy::{Endpoint, Pattern};
pub use event::EventFlags;
pub use handles::{
    Array, Context, Device, DevicePtr, Event, Function, Graph, GraphExec, GraphNode, Module,
    PhysicalMemory, Stream, Texture,
};
pub use host::{HostAllocFlags, HostRegisterFlags};
pub use ipc::IpcHandle;
pub use memlane_sys::driver::{
    CUdevice_attribute as DeviceAttribute, CUfunction_attribute as FunctionAttribute,
};
pub use module::{LaunchConfig, Parameter};
pub use stream::{CaptureMode, CaptureStatus};
pub use virtual_memory::PhysicalSharing;

/// The process that first started the driver, or 0.
static STARTED_IN: AtomicU32 = AtomicU32::new(0);

/// A started CUDA driver. It is one pointer, and is passed by value.
#[derive(Clone, Copy, Debug)]
pub struct Driver {
    table: &'static sys::Driver,
}

impl Driver {
    /// Loads and starts the system's driver.
    ///
    /// Fails with [`ErrorKind::DriverMissing`] or [`ErrorKind::NoDevice`] on a machine that has no
    /// CUDA. Any other kind means that it has, but something is wrong.
    #[doc(alias = "cuInit")]
    pub fn load() -> Result<Self> {
        Self::from_table(sys::Driver::load()?)
    }

    /// Starts a driver that is loaded already.
    pub fn from_table(table: &'static sys::Driver) -> Result<Self> {
        let driver = Self { table };
        // SAFETY: the call takes no pointer, and may be repeated.
        unsafe { call!(driver, cuInit(0)) }?;
        let _ = STARTED_IN.compare_exchange(
            0,
            std::process::id(),
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
        Ok(driver)
    }

    /// The raw functions, for whatever is not wrapped here.
    pub fn table(self) -> &'static sys::Driver {
        self.table
    }

    /// The newest CUDA version that the driver supports, as major and minor.
    #[doc(alias = "cuDriverGetVersion")]
    pub fn version(self) -> Result<(u32, u32)> {
        let mut version = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuDriverGetVersion(&mut version)) }?;
        Ok((version as u32 / 1000, version as u32 % 1000 / 10))
    }

    /// Turns what the raw function named `call` returned into a `Result`.
    #[inline]
    pub fn check(self, call: &'static str, outcome: Result<CUresult, MissingSymbol>) -> Result<()> {
        match outcome? {
            CUresult::CUDA_SUCCESS => Ok(()),
            status => Err(self.error(call, status, "")),
        }
    }

    /// As [`check`](Self::check), for a query that may answer "not yet".
    #[inline]
    fn check_ready(
        self,
        call: &'static str,
        outcome: Result<CUresult, MissingSymbol>,
    ) -> Result<bool> {
        match outcome {
            Ok(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
            _ => self.check(call, outcome).map(|()| true),
        }
    }

    /// The error for `status`, described by `log` or else by the driver.
    #[cold]
    #[inline(never)]
    fn error(self, call: &'static str, status: CUresult, log: &str) -> Error {
        let (mut name, mut description) = (ptr::null(), ptr::null());
        // SAFETY: each pointer is left null or is set to a static string.
        let (name, description) = unsafe {
            let _ = self.table.cuGetErrorName(status, &mut name);
            let _ = self.table.cuGetErrorString(status, &mut description);
            (cuda_status::text(name), cuda_status::text(description))
        };
        let started_in = STARTED_IN.load(Ordering::Relaxed);
        let forked = started_in != 0 && started_in != std::process::id();
        let (kind, detail) = if forked && status == CUresult::CUDA_ERROR_NOT_INITIALIZED {
            (ErrorKind::Forked, "CUDA was started before this process was forked")
        } else if log.is_empty() {
            (cuda_status::kind(status.0), description.as_deref().unwrap_or_default())
        } else {
            (cuda_status::kind(status.0), log)
        };
        let name = name.as_deref().unwrap_or("an unknown status");
        Error::vendor(kind, call, status.0 as i32, name, detail)
    }
}

/// The text in a buffer that the driver has written a terminated string to.
fn until_nul(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim_end().to_owned()
}
