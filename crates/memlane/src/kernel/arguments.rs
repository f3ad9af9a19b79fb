//! What can be passed to a kernel.
//!
//! The traits' type parameter only keeps their impls apart, and is always inferred.

#![forbid(unsafe_code)]

use std::any::{TypeId, type_name};

use bytemuck::Pod;

use crate::backend::{Argument, Extent, OwnedArgument};
use crate::memory::{ArrayElement, Dimension, Operand, Source, Target, Texture};

/// An argument, and what its type was.
#[derive(Clone, Copy)]
#[allow(unreachable_pub, missing_debug_implementations, reason = "sealed traits return it")]
pub struct Passed<'a> {
    pub(crate) argument: Argument<'a, Operand<'a>>,
    /// The type of the value, or of the memory's elements, and its name.
    pub(crate) element: (TypeId, &'static str),
}

impl<'a> Passed<'a> {
    #[inline]
    pub(super) fn new<T: 'static>(argument: Argument<'a, Operand<'a>>) -> Self {
        Self { argument, element: (TypeId::of::<T>(), type_name::<T>()) }
    }

    /// The argument as a backend takes it.
    #[inline]
    pub(crate) fn lower(&self) -> Argument<'a> {
        self.argument
            .map_memory(|Operand { span, .. }| Extent { start: span.place(), bytes: span.bytes })
    }
}

/// A [`Passed`] argument that owns its value, and borrows only its memory.
#[allow(unreachable_pub, missing_debug_implementations, reason = "sealed traits return it")]
pub struct Held<'a> {
    argument: OwnedArgument<Operand<'a>>,
    element: (TypeId, &'static str),
}

impl Held<'_> {
    pub(super) fn pass(&self) -> Passed<'_> {
        Passed { argument: self.argument.borrowed(), element: self.element }
    }
}

impl<'a> From<Passed<'a>> for Held<'a> {
    fn from(Passed { argument, element }: Passed<'a>) -> Self {
        Self { argument: argument.into_owned(), element }
    }
}

#[allow(unreachable_pub, missing_debug_implementations, reason = "named by public traits")]
pub(crate) mod sealed {
    use super::{Held, Passed};

    pub struct Value;
    pub struct Read<T>(T);
    pub struct Write<T>(T);
    pub struct ReadSlice<T>(T);
    pub struct WriteSlice<T>(T);
    pub struct Sampled;
    pub struct List;

    pub trait Argument<Kind> {
        #[doc(hidden)]
        fn pass(&self) -> Passed<'_>;

        /// Like `pass`, but for as long as the argument itself borrows.
        #[doc(hidden)]
        fn hold<'a>(self) -> Held<'a>
        where
            Self: 'a;
    }

    pub trait Arguments<Kinds> {
        #[doc(hidden)]
        fn pass_all(&self) -> impl AsRef<[Passed<'_>]>;
    }
}

/// One argument of a kernel: any `Pod` value, `&memory` that it reads, or `&mut memory` that it
/// may also write. Memory arrives as a pointer to its first element, or as null if it is empty.
/// [`AsSlice`](crate::AsSlice) adds its length. An array is passed as a [`&Texture`](Texture).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel",
    note = "pass a `Pod` value, `&memory` to read it, or `&mut memory` to write it",
    note = "a view is memory too: pass `&view` or `&mut view`"
)]
pub trait KernelArg<Kind>: sealed::Argument<Kind> {}

impl<Kind, A: sealed::Argument<Kind>> KernelArg<Kind> for A {}

/// All the arguments of a kernel: a tuple of up to 24 [`KernelArg`]s. One alone is `(argument,)`.
/// A [`&mut KernelArgList`](crate::KernelArgList) holds any number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of kernel arguments",
    note = "each is a `Pod` value, `&memory` or `&mut memory`; write one alone as `(argument,)`",
    note = "pass a `KernelArgList` as `&mut list`"
)]
pub trait KernelArgs<Kinds>: sealed::Arguments<Kinds> {}

impl<T: Pod> sealed::Argument<sealed::Value> for T {
    #[inline]
    fn pass(&self) -> Passed<'_> {
        Passed::new::<T>(Argument::Value(bytemuck::bytes_of(self)))
    }

    fn hold<'a>(self) -> Held<'a>
    where
        Self: 'a,
    {
        let argument = OwnedArgument::Value(bytemuck::bytes_of(&self).into());
        Held { argument, element: (TypeId::of::<T>(), type_name::<T>()) }
    }
}

impl<T: Pod, S: Source<T>> sealed::Argument<sealed::Read<T>> for &S {
    #[inline]
    fn pass(&self) -> Passed<'_> {
        Passed::new::<T>(Argument::Buffer(self.span().read()))
    }

    fn hold<'a>(self) -> Held<'a>
    where
        Self: 'a,
    {
        Passed::new::<T>(Argument::Buffer(self.span().read())).into()
    }
}

impl<T: Pod, D: Target<T>> sealed::Argument<sealed::Write<T>> for &mut D {
    #[inline]
    fn pass(&self) -> Passed<'_> {
        Passed::new::<T>(Argument::Buffer(self.span().write()))
    }

    fn hold<'a>(self) -> Held<'a>
    where
        Self: 'a,
    {
        let memory: &'a D = self;
        Passed::new::<T>(Argument::Buffer(memory.span().write())).into()
    }
}

impl<T: ArrayElement, D: Dimension> sealed::Argument<sealed::Sampled> for &Texture<'_, T, D> {
    fn pass(&self) -> Passed<'_> {
        Passed::new::<T>(Argument::Texture(self.span().read(), &self.desc))
    }

    fn hold<'a>(self) -> Held<'a>
    where
        Self: 'a,
    {
        Passed::new::<T>(Argument::Texture(self.span().read(), &self.desc)).into()
    }
}

macro_rules! tuples {
    () => {
        tuples!(@one);
    };
    ($first:ident $first_kind:ident $($name:ident $kind:ident)*) => {
        tuples!(@one $first $first_kind $($name $kind)*);
        tuples!($($name $kind)*);
    };
    (@one $($name:ident $kind:ident)*) => {
        #[doc(hidden)]
        impl<$($kind, $name: KernelArg<$kind>),*> KernelArgs<($($kind,)*)> for ($($name,)*) {}

        impl<$($kind, $name: KernelArg<$kind>),*> sealed::Arguments<($($kind,)*)> for ($($name,)*) {
            #[inline]
            #[allow(non_snake_case, reason = "each value is named after its type")]
            fn pass_all(&self) -> impl AsRef<[Passed<'_>]> {
                let ($($name,)*) = self;
                [$($name.pass()),*]
            }
        }
    };
}

tuples!(A KA B KB C KC D KD E KE F KF G KG H KH I KI J KJ K KK L KL M KM N KN O KO P KP Q KQ R KR S KS T KT U KU V KV W KW X KX);
