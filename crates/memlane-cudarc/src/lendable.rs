//! What can be lent, and the views that it becomes.
//!
//! A cudarc view needs a `CudaSlice`, and dropping one of those frees its memory. So the slices
//! stay hidden, where nobody can swap one out, and are always leaked.

use std::ffi::c_void;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtrMut};
use memlane::interop::Loan;
use memlane::{Source, Target};

use sealed::{Read, Sealed, Slice, Write};

#[allow(unreachable_pub, missing_debug_implementations, reason = "named by a public trait")]
mod sealed {
    pub trait Sealed<Kind> {}

    pub struct Read<T>(T);
    pub struct Write<T>(T);

    /// One loan's place among all of them, and later its slice.
    pub struct Slice<T> {
        pub(super) index: usize,
        pub(super) len: usize,
        pub(super) made: Option<cudarc::driver::CudaSlice<T>>,
    }
}

impl<T> Slice<T> {
    fn offer<'a>(loans: &mut Vec<Loan<'a>>, len: usize, loan: Loan<'a>) -> Self {
        loans.push(loan);
        Self { index: loans.len() - 1, len, made: None }
    }

    /// # Safety
    /// As for [`Lendable::views`].
    unsafe fn make(
        &mut self,
        stream: &Arc<CudaStream>,
        addresses: &[*mut c_void],
    ) -> &mut CudaSlice<T> {
        let address = addresses[self.index].addr() as u64;
        // SAFETY: the caller's promise, and the slice never frees the memory.
        let slice = self.made.insert(unsafe { stream.upgrade_device_ptr(address, self.len) });
        // A write on this stream, for cudarc's other streams to wait for: only this one has waited
        // for memlane's work.
        drop(slice.device_ptr_mut(stream));
        slice
    }
}

impl<T> Drop for Slice<T> {
    fn drop(&mut self) {
        // Unlike `mem::forget`, this waits for the slice's events on its stream and destroys them.
        self.made.take().map(CudaSlice::leak);
    }
}

/// Memory that [`lend`](crate::lend) takes. `Kind` only keeps the impls apart, and is inferred.
///
/// | Given | The closure gets |
/// |---|---|
/// | `&memory`, for any memlane [`Source`] | a `CudaView` |
/// | `&mut memory`, for any memlane [`Target`] | a `CudaViewMut` |
/// | a tuple of up to 12 of these, or a `Vec` | a tuple, or a `Vec`, of their views |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be lent to cudarc",
    note = "pass `&memory` to read it, `&mut memory` to write it, or a tuple or `Vec` of those"
)]
pub trait Lendable<Kind>: Sealed<Kind> {
    /// What the closure gets.
    type Views<'a>;

    #[doc(hidden)]
    type Slices;

    #[doc(hidden)]
    fn offer<'a>(self, loans: &mut Vec<Loan<'a>>) -> Self::Slices
    where
        Self: 'a;

    /// # Safety
    /// `addresses` are those of the offered loans, which outlast the views.
    #[doc(hidden)]
    unsafe fn views<'a>(
        slices: &'a mut Self::Slices,
        stream: &Arc<CudaStream>,
        addresses: &[*mut c_void],
    ) -> Self::Views<'a>;
}

macro_rules! memory {
    ($memory:ty: $bound:ident, $kind:ident, $loan:ident, $view:ident, $as_view:ident) => {
        impl<T: Pod, M: $bound<T>> Sealed<$kind<T>> for $memory {}

        impl<T: Pod, M: $bound<T>> Lendable<$kind<T>> for $memory {
            type Views<'a> = $view<'a, T>;
            type Slices = Slice<T>;

            fn offer<'a>(self, loans: &mut Vec<Loan<'a>>) -> Slice<T>
            where
                Self: 'a,
            {
                Slice::offer(loans, self.len(), Loan::$loan(self))
            }

            unsafe fn views<'a>(
                slice: &'a mut Slice<T>,
                stream: &Arc<CudaStream>,
                addresses: &[*mut c_void],
            ) -> $view<'a, T> {
                // SAFETY: the caller's promise.
                unsafe { slice.make(stream, addresses) }.$as_view()
            }
        }
    };
}

memory!(&M: Source, Read, read, CudaView, as_view);
memory!(&mut M: Target, Write, write, CudaViewMut, as_view_mut);

impl<Kind, L: Lendable<Kind>> Sealed<Vec<Kind>> for Vec<L> {}

impl<Kind, L: Lendable<Kind>> Lendable<Vec<Kind>> for Vec<L> {
    type Views<'a> = Vec<L::Views<'a>>;
    type Slices = Vec<L::Slices>;

    fn offer<'a>(self, loans: &mut Vec<Loan<'a>>) -> Self::Slices
    where
        Self: 'a,
    {
        self.into_iter().map(|memory| memory.offer(loans)).collect()
    }

    unsafe fn views<'a>(
        slices: &'a mut Self::Slices,
        stream: &Arc<CudaStream>,
        addresses: &[*mut c_void],
    ) -> Self::Views<'a> {
        // SAFETY: the caller's promise.
        slices.iter_mut().map(|slices| unsafe { L::views(slices, stream, addresses) }).collect()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $first_kind:ident $($name:ident $kind:ident)*) => {
        tuples!(@one $first $first_kind $($name $kind)*);
        tuples!($($name $kind)*);
    };
    (@one $($name:ident $kind:ident)*) => {
        impl<$($kind, $name: Lendable<$kind>),*> Sealed<($($kind,)*)> for ($($name,)*) {}

        #[doc(hidden)]
        #[allow(non_snake_case, reason = "each value is named after its type")]
        impl<$($kind, $name: Lendable<$kind>),*> Lendable<($($kind,)*)> for ($($name,)*) {
            type Views<'a> = ($($name::Views<'a>,)*);
            type Slices = ($($name::Slices,)*);

            fn offer<'a>(self, loans: &mut Vec<Loan<'a>>) -> Self::Slices
            where
                Self: 'a,
            {
                let ($($name,)*) = self;
                ($($name.offer(loans),)*)
            }

            unsafe fn views<'a>(
                ($($name,)*): &'a mut Self::Slices,
                stream: &Arc<CudaStream>,
                addresses: &[*mut c_void],
            ) -> Self::Views<'a> {
                // SAFETY: the caller's promise.
                unsafe { ($($name::views($name, stream, addresses),)*) }
            }
        }
    };
}

tuples!(A KA B KB C KC D KD E KE F KF G KG H KH I KI J KJ K KK L KL);
