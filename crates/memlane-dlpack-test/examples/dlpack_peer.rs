//! memlane's side of `check_dlpack.py`, as a C library of byte buffers.
//!
//! A call that fails returns null or `false`, and leaves its message for [`peer_error`].

#![allow(clippy::missing_safety_doc, reason = "each pointer is valid, and of the type declared")]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::{ptr, slice};

use memlane::interop::{self, DlpackTensor, DlpackType, Loan, ReadOnlyBuffer};
use memlane::prelude::*;
use memlane::{Error, Result};

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// Memory that we made or imported.
#[derive(Debug)]
pub struct Buffer {
    memory: Bytes,
    /// An imported tensor's type and shape.
    description: CString,
}

#[derive(Debug)]
enum Bytes {
    Writable(DeviceBuffer<u8>),
    ReadOnly(ReadOnlyBuffer<u8>),
}

impl Buffer {
    fn view(&self) -> View<'_, u8> {
        match &self.memory {
            Bytes::Writable(buffer) => buffer.view(..),
            Bytes::ReadOnly(buffer) => buffer.view(..),
        }
    }

    fn writable(&mut self) -> Result<&mut DeviceBuffer<u8>> {
        match &mut self.memory {
            Bytes::Writable(buffer) => Ok(buffer),
            Bytes::ReadOnly(_) => Err(Error::new(ErrorKind::AccessDenied, "it is read-only")),
        }
    }
}

fn attempt<R>(work: impl FnOnce() -> Result<R>) -> Option<R> {
    let note = |error| LAST_ERROR.set(CString::new(format!("{error:?}")).unwrap_or_default());
    work().map_err(note).ok()
}

/// The stream that a DLPack stream number stands for. The host has none, and passes 0.
fn consumer(ctx: &Context, number: usize) -> Result<Stream> {
    match number {
        0 => Ok(ctx.stream().clone()),
        // SAFETY: PyTorch never destroys a stream, and DLPack's 1 and 2 are CUDA's own handles.
        _ => unsafe { interop::borrow_stream(ctx, ptr::with_exposed_provenance_mut(number), ()) },
    }
}

fn dtype(name: &CStr) -> Result<DlpackType> {
    use DlpackType::*;
    let known = [
        Bool, I8, I16, I32, I64, U8, U16, U32, U64, F8E4M3Fn, F8E5M2, F16, Bf16, F32, F64,
        Complex64, Complex128,
    ];
    let found = known.into_iter().find(|known| known.to_string() == name.to_string_lossy());
    found.ok_or_else(|| {
        Error::new(ErrorKind::InvalidArgument, format!("no type is called {name:?}"))
    })
}

/// The message of this thread's last failure.
#[unsafe(no_mangle)]
pub extern "C" fn peer_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

/// Opens a device by name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_open(device: *const c_char) -> Option<Box<Context>> {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(device) }.to_string_lossy();
    attempt(|| Device::find(&name)?.create_context().map(Box::new))
}

/// Drops a context.
#[unsafe(no_mangle)]
pub extern "C" fn peer_close(_ctx: Box<Context>) {}

/// The DLPack number of the context's stream, or 0 if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn peer_stream(ctx: &Context) -> usize {
    DlpackTensor::stream_argument(ctx).unwrap_or(0)
}

/// The bytes of the context's own buffers.
#[unsafe(no_mangle)]
pub extern "C" fn peer_live_bytes(ctx: &Context) -> usize {
    ctx.stats().live_bytes
}

/// Keeps the context's stream busy with `rounds` large fills, so that a missing wait shows.
#[unsafe(no_mangle)]
pub extern "C" fn peer_delay(ctx: &Context, rounds: usize) -> bool {
    let work = || {
        let mut scratch = DeviceBuffer::<u8>::try_zeros(ctx, 64 << 20)?;
        (0..rounds).try_for_each(|_| ctx.stream().fill(&mut scratch, 1))
    };
    attempt(work).is_some()
}

/// Makes a buffer that holds a copy of the bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_upload(
    ctx: &Context,
    bytes: *const u8,
    len: usize,
) -> Option<Box<Buffer>> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { slice::from_raw_parts(bytes, len) };
    let memory = Bytes::Writable(attempt(|| DeviceBuffer::from_slice(ctx, bytes))?);
    Some(Box::new(Buffer { memory, description: CString::default() }))
}

/// Drops a buffer.
#[unsafe(no_mangle)]
pub extern "C" fn peer_free(_buffer: Box<Buffer>) {}

/// The bytes in a buffer.
#[unsafe(no_mangle)]
pub extern "C" fn peer_len(buffer: &Buffer) -> usize {
    buffer.view().len()
}

/// An imported tensor's type and shape, such as `float32 [2, 3]`.
#[unsafe(no_mangle)]
pub extern "C" fn peer_description(buffer: &Buffer) -> *const c_char {
    buffer.description.as_ptr()
}

/// A buffer's address.
#[unsafe(no_mangle)]
pub extern "C" fn peer_address(ctx: &Context, buffer: &Buffer) -> *mut c_void {
    // SAFETY: no work is started.
    let lend =
        || unsafe { interop::lend_unordered(ctx, [Loan::read(&buffer.view())], |_, at| at[0]) };
    attempt(lend).unwrap_or_default()
}

/// Copies a buffer's bytes to `target`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_download(ctx: &Context, buffer: &Buffer, target: *mut u8) -> bool {
    // SAFETY: the caller's promise.
    let target = unsafe { slice::from_raw_parts_mut(target, buffer.view().len()) };
    attempt(|| ctx.stream().download(&buffer.view(), target)).is_some()
}

/// Starts setting each group of four bytes to `value`.
#[unsafe(no_mangle)]
pub extern "C" fn peer_fill(ctx: &Context, buffer: &mut Buffer, value: f32) -> bool {
    attempt(|| ctx.stream().fill(&mut buffer.writable()?.view_mut(..).cast()?, value)).is_some()
}

/// Passes a buffer that both sides hold from one to the other.
#[unsafe(no_mangle)]
pub extern "C" fn peer_hand_over(ctx: &Context, buffer: &mut Buffer, stream: usize) -> bool {
    attempt(|| interop::lend(&consumer(ctx, stream)?, [Loan::write(buffer.writable()?)], |_, _| ()))
        .is_some()
}

/// Makes a tensor of a buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_export(
    ctx: &Context,
    buffer: &mut Buffer,
    type_name: *const c_char,
    shape: *const usize,
    dimensions: usize,
    stream: usize,
) -> *mut c_void {
    // SAFETY: the caller's promise, and the script hands the buffer over between uses.
    let export = || unsafe {
        let (name, shape) = (CStr::from_ptr(type_name), slice::from_raw_parts(shape, dimensions));
        DlpackTensor::export(buffer.writable()?, dtype(name)?, shape, &consumer(ctx, stream)?)
    };
    attempt(export).map_or(ptr::null_mut(), DlpackTensor::into_raw)
}

/// Takes over a tensor that was made for [`peer_stream`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_import(ctx: &Context, managed: *mut c_void) -> Option<Box<Buffer>> {
    attempt(|| {
        // SAFETY: the caller's promise, and the script hands the buffer over between uses.
        let tensor = unsafe { DlpackTensor::from_raw(managed) }?;
        let found = tensor.dtype();
        let description = CString::new(format!("{found} {:?}", tensor.shape())).unwrap_or_default();
        let memory = match tensor.is_read_only() {
            true => Bytes::ReadOnly(tensor.import_read_only(ctx, found)?),
            false => Bytes::Writable(tensor.import(ctx, found)?),
        };
        Ok(Box::new(Buffer { memory, description }))
    })
}
