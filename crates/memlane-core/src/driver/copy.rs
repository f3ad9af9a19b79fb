//! Copies and fills. All are enqueued on a stream, and take the target first, as C does.
//!
//! With pageable host memory a copy may block, or may not.

use memlane_sys::driver::{
    CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUmemcpyAttributes, CUmemcpySrcAccessOrder,
    CUmemorytype,
};

use super::{Array, Context, DevicePtr, Driver, Stream};
use crate::{Error, ErrorKind, Result};

/// One end of a 2D or 3D copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    memory_type: CUmemorytype,
    address: DevicePtr,
    array: Array,
    origin: [usize; 3],
    pitch: usize,
    rows: usize,
}

impl Endpoint {
    /// Memory at a unified address, with `pitch` bytes from row to row and `rows` from slice to slice.
    pub const fn linear(address: DevicePtr, pitch: usize, rows: usize) -> Self {
        let array = Array(std::ptr::null_mut());
        Self {
            memory_type: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            address,
            array,
            origin: [0; 3],
            pitch,
            rows,
        }
    }

    /// An array, from `origin`: bytes into a row, then the row, then the slice or layer.
    pub const fn array(array: Array, origin: [usize; 3]) -> Self {
        Self {
            memory_type: CUmemorytype::CU_MEMORYTYPE_ARRAY,
            address: 0,
            array,
            origin,
            pitch: 0,
            rows: 0,
        }
    }
}

/// The value that a fill repeats. The address must be aligned to its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pattern {
    /// One byte.
    U8(u8),
    /// Two bytes.
    U16(u16),
    /// Four bytes.
    U32(u32),
}

pub(super) fn describe_3d(target: Endpoint, source: Endpoint, extent: [usize; 3]) -> CUDA_MEMCPY3D {
    CUDA_MEMCPY3D {
        srcXInBytes: source.origin[0],
        srcY: source.origin[1],
        srcZ: source.origin[2],
        srcMemoryType: source.memory_type,
        srcDevice: source.address,
        srcArray: source.array.0,
        srcPitch: source.pitch,
        srcHeight: source.rows,
        dstXInBytes: target.origin[0],
        dstY: target.origin[1],
        dstZ: target.origin[2],
        dstMemoryType: target.memory_type,
        dstDevice: target.address,
        dstArray: target.array.0,
        dstPitch: target.pitch,
        dstHeight: target.rows,
        WidthInBytes: extent[0],
        Height: extent[1],
        Depth: extent[2],
        ..Default::default()
    }
}

impl Driver {
    /// Copies between any two unified addresses.
    ///
    /// # Safety
    /// The stream is live. The ranges do not overlap, and stay valid until the copy is done.
    #[inline]
    #[doc(alias = "cuMemcpyAsync")]
    pub unsafe fn copy_async(
        self,
        target: DevicePtr,
        source: DevicePtr,
        bytes: usize,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemcpyAsync(target, source, bytes, stream.0)) }
    }

    /// Copies from the host to the device.
    ///
    /// # Safety
    /// As for [`copy_async`](Self::copy_async).
    #[inline]
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub unsafe fn upload_async(
        self,
        target: DevicePtr,
        source: *const u8,
        bytes: usize,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemcpyHtoDAsync_v2(target, source.cast(), bytes, stream.0)) }
    }

    /// Copies from the device to the host.
    ///
    /// # Safety
    /// As for [`copy_async`](Self::copy_async).
    #[inline]
    #[doc(alias = "cuMemcpyDtoHAsync")]
    pub unsafe fn download_async(
        self,
        target: *mut u8,
        source: DevicePtr,
        bytes: usize,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemcpyDtoHAsync_v2(target.cast(), source, bytes, stream.0)) }
    }

    /// Copies between two contexts: directly if peer access is on, else through the host.
    ///
    /// # Safety
    /// As for [`copy_async`](Self::copy_async), and both contexts are live.
    #[inline]
    #[doc(alias = "cuMemcpyPeerAsync")]
    pub unsafe fn copy_peer_async(
        self,
        target: (Context, DevicePtr),
        source: (Context, DevicePtr),
        bytes: usize,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self,
                cuMemcpyPeerAsync(
                    target.1,
                    target.0.as_raw(),
                    source.1,
                    source.0.as_raw(),
                    bytes,
                    stream.0
                )
            )
        }
    }

    /// Copies a rectangle whose `extent` is bytes per row, then rows.
    ///
    /// Pitches are bounded by the card's `MAX_PITCH` attribute.
    ///
    /// # Safety
    /// As for [`copy_async`](Self::copy_async), and any array is live.
    #[doc(alias = "cuMemcpy2DAsync")]
    pub unsafe fn copy_2d_async(
        self,
        target: Endpoint,
        source: Endpoint,
        extent: [usize; 2],
        stream: Stream,
    ) -> Result<()> {
        if source.origin[2] != 0 || target.origin[2] != 0 {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "a 2D copy cannot start past the first slice",
            ));
        }
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: source.origin[0],
            srcY: source.origin[1],
            srcMemoryType: source.memory_type,
            srcDevice: source.address,
            srcArray: source.array.0,
            srcPitch: source.pitch,
            dstXInBytes: target.origin[0],
            dstY: target.origin[1],
            dstMemoryType: target.memory_type,
            dstDevice: target.address,
            dstArray: target.array.0,
            dstPitch: target.pitch,
            WidthInBytes: extent[0],
            Height: extent[1],
            ..Default::default()
        };
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemcpy2DAsync_v2(&copy, stream.0)) }
    }

    /// Copies a box whose `extent` is bytes per row, then rows, then slices or layers.
    ///
    /// A dimension that an array lacks counts as 1 here.
    ///
    /// # Safety
    /// As for [`copy_async`](Self::copy_async), and any array is live.
    #[doc(alias = "cuMemcpy3DAsync")]
    pub unsafe fn copy_3d_async(
        self,
        target: Endpoint,
        source: Endpoint,
        extent: [usize; 3],
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemcpy3DAsync_v2(&describe_3d(target, source, extent), stream.0)) }
    }

    /// As [`copy_3d_async`](Self::copy_3d_async), between device memory or arrays of two contexts.
    ///
    /// # Safety
    /// As for that, and both contexts are live.
    #[doc(alias = "cuMemcpy3DPeerAsync")]
    pub unsafe fn copy_3d_peer_async(
        self,
        (to, target): (Context, Endpoint),
        (from, source): (Context, Endpoint),
        extent: [usize; 3],
        stream: Stream,
    ) -> Result<()> {
        let on_device = |mut end: Endpoint| {
            if end.memory_type == CUmemorytype::CU_MEMORYTYPE_UNIFIED {
                end.memory_type = CUmemorytype::CU_MEMORYTYPE_DEVICE;
            }
            end
        };
        let copy = describe_3d(on_device(target), on_device(source), extent);
        // SAFETY: the two structures have the same fields, but that this one has the contexts where
        // the other has reserved pointers.
        let copy = unsafe { std::mem::transmute::<CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER>(copy) };
        let copy =
            CUDA_MEMCPY3D_PEER { srcContext: from.as_raw(), dstContext: to.as_raw(), ..copy };
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemcpy3DPeerAsync(&copy, stream.0)) }
    }

    /// Enqueues many copies, which may run in any order among themselves.
    ///
    /// Drivers before 12.8, and the null stream, have no batches, and get the copies one by one.
    ///
    /// # Safety
    /// As for [`copy_async`](Self::copy_async), and no target overlaps any other range.
    #[doc(alias = "cuMemcpyBatchAsync")]
    pub unsafe fn copy_batch_async(
        self,
        targets: &[DevicePtr],
        sources: &[DevicePtr],
        sizes: &[usize],
        stream: Stream,
    ) -> Result<()> {
        let count = sizes.len();
        if targets.len() != count || sources.len() != count {
            let message = format!(
                "a batch has {} targets, {} sources and {count} sizes",
                targets.len(),
                sources.len()
            );
            return Err(Error::new(ErrorKind::LengthMismatch, message));
        }
        if count > 1 && stream != Stream::NULL && stream != Stream::LEGACY {
            let mut attributes = CUmemcpyAttributes {
                srcAccessOrder: CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                ..Default::default()
            };
            let (to, from, sizes) = (
                targets.as_ptr().cast_mut(),
                sources.as_ptr().cast_mut(),
                sizes.as_ptr().cast_mut(),
            );
            let (mut first, mut failed) = (0, 0);
            // SAFETY: the caller's promise. The driver only reads the three lists, of `count` each.
            unsafe {
                if let Ok(status) = self.table.cuMemcpyBatchAsync_v2(
                    to,
                    from,
                    sizes,
                    count,
                    &mut attributes,
                    &mut first,
                    1,
                    stream.0,
                ) {
                    return self.check("cuMemcpyBatchAsync_v2", Ok(status));
                }
                if let Ok(status) = self.table.cuMemcpyBatchAsync(
                    to,
                    from,
                    sizes,
                    count,
                    &mut attributes,
                    &mut first,
                    1,
                    &mut failed,
                    stream.0,
                ) {
                    return self.check("cuMemcpyBatchAsync", Ok(status));
                }
            }
        }
        for ((&target, &source), &bytes) in targets.iter().zip(sources).zip(sizes) {
            // SAFETY: the caller's promise.
            unsafe { self.copy_async(target, source, bytes, stream) }?;
        }
        Ok(())
    }

    /// Writes `pattern` to `target`, `count` times in a row.
    ///
    /// # Safety
    /// The stream is live, and the range stays valid until the fill is done.
    #[inline]
    #[doc(alias("cuMemsetD8Async", "cuMemsetD16Async", "cuMemsetD32Async"))]
    pub unsafe fn fill_async(
        self,
        target: DevicePtr,
        pattern: Pattern,
        count: usize,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match pattern {
                Pattern::U8(value) => call!(self, cuMemsetD8Async(target, value, count, stream.0)),
                Pattern::U16(value) => {
                    call!(self, cuMemsetD16Async(target, value, count, stream.0))
                }
                Pattern::U32(value) => {
                    call!(self, cuMemsetD32Async(target, value, count, stream.0))
                }
            }
        }
    }

    /// Fills rows that start `pitch` bytes apart. `extent` is patterns per row, then rows.
    ///
    /// # Safety
    /// As for [`fill_async`](Self::fill_async).
    #[doc(alias("cuMemsetD2D8Async", "cuMemsetD2D16Async", "cuMemsetD2D32Async"))]
    pub unsafe fn fill_2d_async(
        self,
        target: DevicePtr,
        pitch: usize,
        pattern: Pattern,
        extent: [usize; 2],
        stream: Stream,
    ) -> Result<()> {
        let [count, rows] = extent;
        // SAFETY: the caller's promise.
        unsafe {
            match pattern {
                Pattern::U8(value) => {
                    call!(self, cuMemsetD2D8Async(target, pitch, value, count, rows, stream.0))
                }
                Pattern::U16(value) => {
                    call!(self, cuMemsetD2D16Async(target, pitch, value, count, rows, stream.0))
                }
                Pattern::U32(value) => {
                    call!(self, cuMemsetD2D32Async(target, pitch, value, count, rows, stream.0))
                }
            }
        }
    }
}
