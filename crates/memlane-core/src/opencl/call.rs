//! The shapes that OpenCL calls come in. Every status passes through [`check`].

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memlane_sys::opencl::cl_int;

use super::status::failure;
use crate::Result;

/// Calls a function that returns its status.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let _turn = super::call::turn();
        super::call::check(stringify!($name), memlane_sys::opencl::OpenCl::load()?.$name($($argument),*)?)
    }};
}

/// Calls a function that returns an object, and its status through a last argument.
macro_rules! create {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let (_turn, mut status) = (super::call::turn(), 0);
        let object = memlane_sys::opencl::OpenCl::load()?.$name($($argument,)* &mut status)?;
        super::call::check(stringify!($name), status).map(|()| object)
    }};
}

/// Calls a function whose last arguments are a wait list, left empty, and an event to fill in.
macro_rules! enqueue {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let mut event = std::ptr::null_mut();
        call!($name($($argument,)* 0, std::ptr::null(), &mut event)).map(|()| super::Event::from_raw(event))
    }};
}

/// Turns a `clGet*Info` function into a [`Query`].
macro_rules! query {
    ($name:ident($($argument:expr),*)) => {
        &|size, value, written| call!($name($($argument,)* size, value, written))
    };
}

/// Declares a handle type, with its `release` method if it has one.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($raw:ty), $release:ident) => {
        handle!($(#[$doc])* $name($raw));

        impl $name {
            /// Wraps a C handle, without retaining it.
            pub fn from_raw(raw: $raw) -> Self {
                Self(raw)
            }

            /// Gives up one reference. The driver keeps the object until queued work is done with it.
            ///
            /// # Safety
            /// The handle is live, and the caller owns that reference.
            pub unsafe fn release(self) -> crate::Result<()> {
                // SAFETY: the caller's promise.
                unsafe { call!($release(self.0)) }
            }
        }
    };
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name($raw);

        // SAFETY: a handle is only a name, and OpenCL lets any thread use it.
        unsafe impl Send for $name {}
        // SAFETY: as above. The one call that is not thread-safe, `clSetKernelArg`, says so.
        unsafe impl Sync for $name {}

        impl $name {
            /// The C handle.
            pub fn as_raw(self) -> $raw {
                self.0
            }
        }
    };
}

/// Set for a driver that breaks OpenCL's promise to be thread-safe, before any of its objects exist.
pub(super) static ONE_AT_A_TIME: AtomicBool = AtomicBool::new(false);

/// Keeps other threads out of the driver, if it needs that.
#[inline]
pub(super) fn turn() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    let take = || TURN.lock().unwrap_or_else(PoisonError::into_inner);
    ONE_AT_A_TIME.load(Ordering::Relaxed).then(take)
}

#[inline]
pub(super) fn check(call: &'static str, status: cl_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(failure(call, status)),
    }
}

/// Takes the room for a value, where to put it, and where to put its size.
pub(super) type Query<'a> = &'a dyn Fn(usize, *mut c_void, *mut usize) -> Result<()>;

/// Reads a property whose C type is the integer `T`.
pub(super) fn number<T: Default>(query: Query<'_>) -> Result<T> {
    let mut value = T::default();
    query(size_of::<T>(), (&raw mut value).cast(), ptr::null_mut())?;
    Ok(value)
}

/// Reads a property that is a C string.
pub(super) fn text(query: Query<'_>) -> Result<String> {
    let mut size = 0;
    query(0, ptr::null_mut(), &mut size)?;
    let mut bytes = vec![0_u8; size + 1];
    query(bytes.len(), bytes.as_mut_ptr().cast(), ptr::null_mut())?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').trim().to_owned())
}
