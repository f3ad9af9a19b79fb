//! Sharing device memory between processes. A handle always exposes a whole allocation.

use std::ffi::c_char;

use memlane_sys::driver::{CUipcMem_flags, CUipcMemHandle};

use super::{DevicePtr, Driver};
use crate::Result;

/// The bytes by which another process opens an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IpcHandle(pub [u8; 64]);

impl Driver {
    /// A handle to the allocation from [`alloc`](Self::alloc) that holds `address`.
    ///
    /// Whoever opens it gets the allocation's **start**, whatever address was given here.
    ///
    /// # Safety
    /// The caller owns the whole allocation, and keeps it until the other side has closed it.
    #[doc(alias = "cuIpcGetMemHandle")]
    pub unsafe fn ipc_export(self, address: DevicePtr) -> Result<IpcHandle> {
        let mut handle = CUipcMemHandle::default();
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuIpcGetMemHandle(&mut handle, address)) }?;
        Ok(IpcHandle(handle.reserved.map(|byte| byte.to_ne_bytes()[0])))
    }

    /// Maps an allocation that another process exported.
    ///
    /// # Safety
    /// The handle came from [`ipc_export`](Self::ipc_export), and its allocation still exists.
    #[doc(alias = "cuIpcOpenMemHandle")]
    pub unsafe fn ipc_open(self, handle: &IpcHandle) -> Result<DevicePtr> {
        let handle =
            CUipcMemHandle { reserved: handle.0.map(|byte| c_char::from_ne_bytes([byte])) };
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0;
        let mut address = 0;
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuIpcOpenMemHandle_v2(&mut address, handle, flags)) }?;
        Ok(address)
    }

    /// Undoes an [`ipc_open`](Self::ipc_open).
    ///
    /// # Safety
    /// The caller owns the mapping, and nothing uses it any more.
    #[doc(alias = "cuIpcCloseMemHandle")]
    pub unsafe fn ipc_close(self, address: DevicePtr) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuIpcCloseMemHandle(address)) }
    }
}
