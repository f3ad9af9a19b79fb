//! What can be borrowed from cudarc, and the views that it becomes.

#![forbid(unsafe_code)]

use std::ffi::c_void;
use std::{ptr, slice};

use bytemuck::Pod;
use cudarc::driver::{DevicePtr, DevicePtrMut, SyncOnDrop};
use memlane::{Result, View, ViewMut};

use crate::call::Call;
pub(crate) use sealed::Taken;
use sealed::{Read, Sealed, Write};

#[allow(unreachable_pub, missing_debug_implementations, reason = "named by a public trait")]
mod sealed {
    use super::{Call, SyncOnDrop, c_void};

    pub trait Sealed<Kind> {}

    pub struct Read<T>(T);
    pub struct Write<T>(T);

    /// The slices that the stream has waited for. Dropping this records their events.
    pub struct Taken<'a> {
        pub(crate) call: &'a Call<'a>,
        /// The address and the size of each.
        pub(crate) memories: Vec<(*mut c_void, usize)>,
        pub(crate) records: Vec<SyncOnDrop<'a>>,
    }
}

impl<'a> Taken<'a> {
    fn add(&mut self, bytes: usize, (address, record): (u64, SyncOnDrop<'a>)) {
        self.memories.push((ptr::with_exposed_provenance_mut(address as usize), bytes));
        self.records.push(record);
    }
}

/// The memory of each slice, in the order in which they were taken.
type Memories<'a, 'm> = slice::IterMut<'a, ViewMut<'m, u8>>;

const ONE_EACH: &str = "there is a view for each slice that was taken";

/// Slices that [`borrow`](crate::borrow) takes. `Kind` only keeps the impls apart, and is inferred.
///
/// | Given | The closure gets |
/// |---|---|
/// | `&slice`, for a `CudaSlice`, `CudaView` or any other `DevicePtr` | a [`View`] |
/// | `&mut slice`, for any `DevicePtrMut` | a [`ViewMut`] |
/// | a tuple of up to 12 of these, or a `Vec` | a tuple, or a `Vec`, of their views |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be borrowed from cudarc",
    note = "pass `&slice` to read it, `&mut slice` to write it, or a tuple or `Vec` of those"
)]
pub trait Borrowable<Kind>: Sealed<Kind> {
    /// What the closure gets.
    type Views<'a>;

    /// How the taken slices were grouped.
    #[doc(hidden)]
    type Grouping;

    #[doc(hidden)]
    fn take<'a>(self, taken: &mut Taken<'a>) -> Result<Self::Grouping>
    where
        Self: 'a;

    #[doc(hidden)]
    fn views<'a>(
        grouping: Self::Grouping,
        memories: &mut Memories<'a, '_>,
    ) -> Result<Self::Views<'a>>;
}

macro_rules! slice {
    ($slice:ty: $bound:ident, $kind:ident, $pointer:ident, $view:ident, $as_view:ident) => {
        impl<T: Pod, S: $bound<T>> Sealed<$kind<T>> for $slice {}

        impl<T: Pod, S: $bound<T>> Borrowable<$kind<T>> for $slice {
            type Views<'a> = $view<'a, T>;
            type Grouping = ();

            fn take<'a>(self, taken: &mut Taken<'a>) -> Result<()>
            where
                Self: 'a,
            {
                taken.call.check_context(&*self)?;
                taken.add(self.num_bytes(), self.$pointer(taken.call.stream));
                Ok(())
            }

            fn views<'a>((): (), memories: &mut Memories<'a, '_>) -> Result<$view<'a, T>> {
                memories.next().expect(ONE_EACH).$as_view(..).cast()
            }
        }
    };
}

slice!(&S: DevicePtr, Read, device_ptr, View, view);
slice!(&mut S: DevicePtrMut, Write, device_ptr_mut, ViewMut, view_mut);

impl<Kind, B: Borrowable<Kind>> Sealed<Vec<Kind>> for Vec<B> {}

impl<Kind, B: Borrowable<Kind>> Borrowable<Vec<Kind>> for Vec<B> {
    type Views<'a> = Vec<B::Views<'a>>;
    type Grouping = Vec<B::Grouping>;

    fn take<'a>(self, taken: &mut Taken<'a>) -> Result<Self::Grouping>
    where
        Self: 'a,
    {
        self.into_iter().map(|slices| slices.take(taken)).collect()
    }

    fn views<'a>(
        grouping: Self::Grouping,
        memories: &mut Memories<'a, '_>,
    ) -> Result<Self::Views<'a>> {
        grouping.into_iter().map(|grouping| B::views(grouping, memories)).collect()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $first_kind:ident $($name:ident $kind:ident)*) => {
        tuples!(@one $first $first_kind $($name $kind)*);
        tuples!($($name $kind)*);
    };
    (@one $($name:ident $kind:ident)*) => {
        impl<$($kind, $name: Borrowable<$kind>),*> Sealed<($($kind,)*)> for ($($name,)*) {}

        #[doc(hidden)]
        #[allow(non_snake_case, reason = "each value is named after its type")]
        impl<$($kind, $name: Borrowable<$kind>),*> Borrowable<($($kind,)*)> for ($($name,)*) {
            type Views<'a> = ($($name::Views<'a>,)*);
            type Grouping = ($($name::Grouping,)*);

            fn take<'a>(self, taken: &mut Taken<'a>) -> Result<Self::Grouping>
            where
                Self: 'a,
            {
                let ($($name,)*) = self;
                Ok(($($name.take(taken)?,)*))
            }

            fn views<'a>(
                ($($name,)*): Self::Grouping,
                memories: &mut Memories<'a, '_>,
            ) -> Result<Self::Views<'a>> {
                Ok(($($name::views($name, memories)?,)*))
            }
        }
    };
}

tuples!(A KA B KB C KC D KD E KE F KF G KG H KH I KI J KJ K KK L KL);
