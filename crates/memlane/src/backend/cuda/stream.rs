//! Sends lowered work straight to a stream.

use std::ffi::c_void;
use std::ptr;

use memlane_core::Result;
use memlane_core::driver::{
    Context, DevicePtr, Driver, Endpoint, Function, LaunchConfig, Pattern, Stream,
};
use memlane_sys::driver::CU_STREAM_PER_THREAD;

use super::lower::Sink;
use crate::backend::QueueId;

#[inline]
pub(crate) fn stream(id: QueueId) -> Stream {
    Stream::from_raw(ptr::with_exposed_provenance_mut(id.0))
}

/// The lowest handles stand for streams of whichever context is current.
#[inline]
pub(super) fn is_default(id: QueueId) -> bool {
    id.0 <= CU_STREAM_PER_THREAD.addr()
}

/// The stream must be live whenever a method is called.
pub(super) struct StreamSink {
    pub(super) driver: Driver,
    pub(super) stream: Stream,
    /// The live contexts of the source and the target, if copies pass between cards.
    pub(super) between: Option<[Context; 2]>,
}

impl Sink for StreamSink {
    fn crosses_cards(&self) -> bool {
        self.between.is_some()
    }

    #[inline]
    unsafe fn copy(&mut self, source: DevicePtr, target: DevicePtr, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.between {
                None => self.driver.copy_async(target, source, bytes, self.stream),
                Some([from, to]) => {
                    self.driver.copy_peer_async((to, target), (from, source), bytes, self.stream)
                }
            }
        }
    }

    unsafe fn copy_3d(
        &mut self,
        source: Endpoint,
        target: Endpoint,
        extent: [usize; 3],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.between {
                None => self.driver.copy_3d_async(target, source, extent, self.stream),
                Some([from, to]) => self.driver.copy_3d_peer_async(
                    (to, target),
                    (from, source),
                    extent,
                    self.stream,
                ),
            }
        }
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
