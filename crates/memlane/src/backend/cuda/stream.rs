//! Sends lowered work straight to a stream.

use std::ffi::c_void;
use std::ptr;

use memlane_core::Result;
use memlane_core::driver::{DevicePtr, Driver, Endpoint, Function, LaunchConfig, Pattern, Stream};

use super::lower::Sink;
use crate::backend::QueueId;

#[inline]
pub(crate) fn stream(id: QueueId) -> Stream {
    Stream::from_raw(ptr::with_exposed_provenance_mut(id.0))
}

/// The stream must be live whenever a method is called.
pub(super) struct StreamSink {
    pub(super) driver: Driver,
    pub(super) stream: Stream,
}

impl Sink for StreamSink {
    #[inline]
    unsafe fn copy(&mut self, source: DevicePtr, target: DevicePtr, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.driver.copy_async(target, source, bytes, self.stream) }
    }

    unsafe fn copy_3d(
        &mut self,
        source: Endpoint,
        target: Endpoint,
        extent: [usize; 3],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.driver.copy_3d_async(target, source, extent, self.stream) }
    }

    #[inline]
    unsafe fn memset(&mut self, target: DevicePtr, pattern: Pattern, count: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.driver.fill_async(target, pattern, count, self.stream) }
    }

    #[inline]
    unsafe fn launch(
        &mut self,
        function: Function,
        config: LaunchConfig,
        parameters: &[*mut c_void],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.driver.launch(function, config, parameters, self.stream) }
    }
}
