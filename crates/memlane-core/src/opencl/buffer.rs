//! Buffers, and the commands that move their bytes. All sizes and offsets are in bytes.

use memlane_sys::opencl as sys;

use super::call::number;
use super::{Context, Event, Queue};
use crate::{MemFlags, Result};

const ORIGIN: &[usize; 3] = &[0; 3];

handle!(
    /// A linear memory object.
    Buffer(sys::cl_mem),
    clReleaseMemObject
);

impl Buffer {
    /// Makes a buffer. The driver may put off allocating it until its first use.
    ///
    /// # Safety
    /// The context is live. `host` is null, unless the flags use or copy a host pointer. Then it is
    /// valid for `bytes`: during this call if it is copied, and for the buffer's life if it is used.
    #[doc(alias = "clCreateBuffer")]
    pub unsafe fn create(
        context: Context,
        flags: MemFlags,
        bytes: usize,
        host: *mut u8,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { create!(clCreateBuffer(context.as_raw(), flags.bits(), bytes, host.cast())) }
            .map(Self)
    }

    /// Makes a buffer that is a part of this one and has its flags. `offset` must be a multiple of
    /// [`Device::base_alignment`](super::Device::base_alignment), and parts have no parts.
    ///
    /// # Safety
    /// The buffer is live.
    #[doc(alias = "clCreateSubBuffer")]
    pub unsafe fn part(self, offset: usize, bytes: usize) -> Result<Self> {
        let region = sys::cl_buffer_region { origin: offset, size: bytes };
        let region = (&raw const region).cast();
        // SAFETY: the caller's promise; the description is of the type named.
        unsafe { create!(clCreateSubBuffer(self.0, 0, sys::CL_BUFFER_CREATE_TYPE_REGION, region)) }
            .map(Self)
    }

    /// Its size in bytes.
    ///
    /// # Safety
    /// The buffer is live.
    pub unsafe fn size(self) -> Result<usize> {
        // SAFETY: the caller's promise.
        unsafe { number(query!(clGetMemObjectInfo(self.0, sys::CL_MEM_SIZE))) }
    }

    /// Whether it was made in `context`.
    ///
    /// # Safety
    /// The buffer is live.
    pub unsafe fn belongs_to(self, context: Context) -> Result<bool> {
        // SAFETY: the caller's promise.
        let own: usize =
            unsafe { number(query!(clGetMemObjectInfo(self.0, sys::CL_MEM_CONTEXT))) }?;
        Ok(own == context.as_raw().addr())
    }

    /// The flags that it was made with, as the driver reports them.
    ///
    /// # Safety
    /// The buffer is live.
    #[doc(alias = "clGetMemObjectInfo")]
    pub unsafe fn flags(self) -> Result<MemFlags> {
        // SAFETY: the caller's promise.
        unsafe { number(query!(clGetMemObjectInfo(self.0, sys::CL_MEM_FLAGS))) }
            .map(MemFlags::from_bits_retain)
    }
}

/// What the host will do with a mapped range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MapAccess {
    /// Only read it.
    Read,
    /// Read and write it.
    ReadWrite,
    /// Write all of it, so its contents need not be fetched.
    Overwrite,
}

/// How the rows of one side of a strided copy lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pitch {
    /// The bytes from one row to the next.
    pub row: usize,
    /// The bytes from one plane to the next: a multiple of `row`.
    pub plane: usize,
}

impl Queue {
    /// Copies from the host into a buffer.
    ///
    /// # Safety
    /// The handles are live, and `source` is valid and unchanged until the event completes.
    #[doc(alias = "clEnqueueWriteBuffer")]
    pub unsafe fn write(
        self,
        target: Buffer,
        offset: usize,
        bytes: usize,
        source: *const u8,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueWriteBuffer(
                self.as_raw(),
                target.0,
                sys::CL_FALSE,
                offset,
                bytes,
                source.cast()
            ))
        }
    }

    /// Copies from a buffer to the host.
    ///
    /// # Safety
    /// The handles are live, and `target` is valid and unused until the event completes.
    #[doc(alias = "clEnqueueReadBuffer")]
    pub unsafe fn read(
        self,
        source: Buffer,
        offset: usize,
        bytes: usize,
        target: *mut u8,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueReadBuffer(
                self.as_raw(),
                source.0,
                sys::CL_FALSE,
                offset,
                bytes,
                target.cast()
            ))
        }
    }

    /// Copies between two ranges that do not overlap, each given as a buffer and an offset.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "clEnqueueCopyBuffer")]
    pub unsafe fn copy(
        self,
        source: (Buffer, usize),
        target: (Buffer, usize),
        bytes: usize,
    ) -> Result<Event> {
        let ((source, from), (target, to)) = (source, target);
        // SAFETY: the caller's promise.
        unsafe { enqueue!(clEnqueueCopyBuffer(self.as_raw(), source.0, target.0, from, to, bytes)) }
    }

    /// Repeats `pattern`, whose length is a power of two up to 128 that divides `offset` and `bytes`.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "clEnqueueFillBuffer")]
    pub unsafe fn fill(
        self,
        target: Buffer,
        offset: usize,
        bytes: usize,
        pattern: &[u8],
    ) -> Result<Event> {
        let (pattern, len) = (pattern.as_ptr().cast(), pattern.len());
        // SAFETY: the caller's promise; the pattern is read before the call returns.
        unsafe {
            enqueue!(clEnqueueFillBuffer(self.as_raw(), target.0, pattern, len, offset, bytes))
        }
    }

    /// As [`write`](Self::write), for `extent[2]` planes of `extent[1]` rows of `extent[0]` bytes.
    ///
    /// # Safety
    /// As for `write`.
    #[doc(alias = "clEnqueueWriteBufferRect")]
    pub unsafe fn write_region(
        self,
        target: (Buffer, usize, Pitch),
        extent: [usize; 3],
        source: (*const u8, Pitch),
    ) -> Result<Event> {
        let ((buffer, offset, to), (host, from)) = (target, source);
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueWriteBufferRect(
                self.as_raw(),
                buffer.0,
                sys::CL_FALSE,
                [offset, 0, 0].as_ptr(),
                ORIGIN.as_ptr(),
                extent.as_ptr(),
                to.row,
                to.plane,
                from.row,
                from.plane,
                host.cast()
            ))
        }
    }

    /// As [`read`](Self::read), for `extent[2]` planes of `extent[1]` rows of `extent[0]` bytes.
    ///
    /// # Safety
    /// As for `read`.
    #[doc(alias = "clEnqueueReadBufferRect")]
    pub unsafe fn read_region(
        self,
        source: (Buffer, usize, Pitch),
        extent: [usize; 3],
        target: (*mut u8, Pitch),
    ) -> Result<Event> {
        let ((buffer, offset, from), (host, to)) = (source, target);
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueReadBufferRect(
                self.as_raw(),
                buffer.0,
                sys::CL_FALSE,
                [offset, 0, 0].as_ptr(),
                ORIGIN.as_ptr(),
                extent.as_ptr(),
                from.row,
                from.plane,
                to.row,
                to.plane,
                host.cast()
            ))
        }
    }

    /// As [`copy`](Self::copy), for `extent[2]` planes of `extent[1]` rows of `extent[0]` bytes.
    /// Within one buffer the two pitches must be equal.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "clEnqueueCopyBufferRect")]
    pub unsafe fn copy_region(
        self,
        source: (Buffer, usize, Pitch),
        target: (Buffer, usize, Pitch),
        extent: [usize; 3],
    ) -> Result<Event> {
        let ((source, source_offset, from), (target, target_offset, to)) = (source, target);
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueCopyBufferRect(
                self.as_raw(),
                source.0,
                target.0,
                [source_offset, 0, 0].as_ptr(),
                [target_offset, 0, 0].as_ptr(),
                extent.as_ptr(),
                from.row,
                from.plane,
                to.row,
                to.plane
            ))
        }
    }

    /// Gives a range a host address, which may be used once the event completes.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "clEnqueueMapBuffer")]
    pub unsafe fn map(
        self,
        buffer: Buffer,
        offset: usize,
        bytes: usize,
        access: MapAccess,
    ) -> Result<(*mut u8, Event)> {
        let flags = match access {
            MapAccess::Read => sys::CL_MAP_READ,
            MapAccess::ReadWrite => sys::CL_MAP_READ | sys::CL_MAP_WRITE,
            MapAccess::Overwrite => sys::CL_MAP_WRITE_INVALIDATE_REGION,
        };
        let mut event = std::ptr::null_mut();
        // SAFETY: the caller's promise.
        let host = unsafe {
            create!(clEnqueueMapBuffer(
                self.as_raw(),
                buffer.0,
                sys::CL_FALSE,
                flags.into(),
                offset,
                bytes,
                0,
                std::ptr::null(),
                &mut event
            ))
        }?;
        Ok((host.cast(), Event::from_raw(event)))
    }

    /// Ends a mapping.
    ///
    /// # Safety
    /// The handles are live, and `host` came from mapping this buffer and is not used again.
    #[doc(alias = "clEnqueueUnmapMemObject")]
    pub unsafe fn unmap(self, buffer: Buffer, host: *mut u8) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { enqueue!(clEnqueueUnmapMemObject(self.as_raw(), buffer.0, host.cast())) }
    }
}
