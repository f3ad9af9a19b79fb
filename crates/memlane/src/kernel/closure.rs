//! Kernels of the CPU backend: closures over slices and values.
//!
//! A closure's signature gives the parameters, so every launch of one is checked in full.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use bytemuck::Pod;
use memlane_core::Result;

use super::arguments::sealed::{Read, Sampled, Value, Write};
use super::{Kernel, Sampler};
use crate::backend::{Argument, Extent, Function, HostFunction, Param, ParamKind, unsupported};
use crate::context::Context;
use crate::memory::{ArrayElement, Dimension};

#[allow(unreachable_pub, missing_debug_implementations, reason = "named by a public trait")]
pub(crate) mod sealed {
    /// What a parameter takes.
    pub struct Declared(pub(crate) super::Param);
    /// An argument that has been checked against its parameter.
    #[derive(Clone, Copy)]
    pub struct Given<'a>(pub(crate) super::Argument<'a>);
    pub struct Body(pub(crate) super::Function);

    pub trait Parameter<Kind> {
        /// The same type, borrowing for `'a`.
        type Item<'a>;

        fn declare() -> Declared;

        /// # Safety
        /// The argument fits [`Self::declare`]. For `'a` its memory is live, and nothing else uses
        /// what may be written.
        unsafe fn receive(argument: Given<'_>) -> Self::Item<'_>;
    }

    pub trait Closure<Signature> {
        #[doc(hidden)]
        fn into_body(self) -> Body;
    }
}

use sealed::{Body, Declared, Given, Parameter};

/// A closure that can be a kernel of the CPU backend. It has up to 16 parameters, each `&[T]`,
/// `&mut [T]`, a [`Sampler`] or a `Pod` value, with their types written out.
///
/// It cannot keep a slice past its call:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    => r#"Kernel::from_fn(&ctx, |data: &'static [u8]| println!("{data:?}")).unwrap();"#
    => but not r#"Kernel::from_fn(&ctx, |data: &[u8]| println!("{data:?}")).unwrap();"#;
}]
#[diagnostic::on_unimplemented(
    message = "this closure cannot be a kernel",
    note = "write out each parameter's type: `&[T]`, `&mut [T]` or a `Pod` value"
)]
pub trait KernelFn<Signature>: sealed::Closure<Signature> {}

impl<Signature, F: sealed::Closure<Signature>> KernelFn<Signature> for F {}

impl Kernel {
    /// Makes a kernel of the CPU backend. Each launch calls `body` once, on the stream's thread.
    ///
    /// A panic in it is a fatal device error. It must not wait for a stream, which is an error.
    ///
    /// # Errors
    /// `Unsupported` on other backends.
    pub fn from_fn<Signature>(ctx: &Context, body: impl KernelFn<Signature>) -> Result<Self> {
        if !ctx.shared().gate.capabilities.host_kernels {
            return Err(unsupported(ctx.device().backend(), "closures as kernels; use a `Module`"));
        }
        Ok(Self::new(ctx.clone(), "closure", body.into_body().0, None))
    }
}

pub(crate) fn declare<T: 'static>(kind: ParamKind, size: usize) -> Declared {
    Declared(Param { kind, size: Some(size), element: Some((TypeId::of::<T>(), type_name::<T>())) })
}

/// The elements of a buffer argument. Those of no size cannot be counted, so there are none.
fn elements<T>(argument: Given<'_>) -> *mut [T] {
    match argument.0 {
        Argument::Buffer(Extent { start, bytes: bytes @ 1.. }) => ptr::slice_from_raw_parts_mut(
            ptr::with_exposed_provenance_mut(start.address()),
            bytes / size_of::<T>(),
        ),
        _ => ptr::slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0),
    }
}

impl<T: Pod> Parameter<Value> for T {
    type Item<'a> = T;

    fn declare() -> Declared {
        declare::<T>(ParamKind::Value, size_of::<T>())
    }

    unsafe fn receive(argument: Given<'_>) -> T {
        match argument.0 {
            Argument::Value(bytes) => bytemuck::pod_read_unaligned(bytes),
            _ => unreachable!("arguments are checked before a launch"),
        }
    }
}

impl<T: Pod> Parameter<Read<T>> for &[T] {
    type Item<'a> = &'a [T];

    fn declare() -> Declared {
        declare::<T>(ParamKind::Buffer, 8)
    }

    unsafe fn receive(argument: Given<'_>) -> &[T] {
        // SAFETY: the caller's promise. Memory of `T` is aligned for it.
        unsafe { &*elements(argument) }
    }
}

impl<T: Pod> Parameter<Write<T>> for &mut [T] {
    type Item<'a> = &'a mut [T];

    fn declare() -> Declared {
        declare::<T>(ParamKind::WrittenBuffer, 8)
    }

    unsafe fn receive(argument: Given<'_>) -> &mut [T] {
        // SAFETY: the caller's promise. Memory of `T` is aligned for it.
        unsafe { &mut *elements(argument) }
    }
}

impl<T: ArrayElement, D: Dimension> Parameter<Sampled> for Sampler<'_, T, D> {
    type Item<'a> = Sampler<'a, T, D>;

    fn declare() -> Declared {
        declare::<T>(ParamKind::Texture(D::KIND), 8)
    }

    unsafe fn receive(argument: Given<'_>) -> Sampler<'_, T, D> {
        let Argument::Texture(array, desc) = argument.0 else {
            unreachable!("arguments are checked before a launch")
        };
        let whole = Given(Argument::Buffer(array));
        // SAFETY: the caller's promise. On this backend an array is its elements in order.
        Sampler::new(
            unsafe { &*elements(whole) },
            D::from_extent(desc.layout.extent),
            desc.sampling,
        )
    }
}

struct Typed<F, Signature>(F, PhantomData<fn() -> Signature>);

macro_rules! closures {
    () => {
        closures!(@one);
    };
    ($first:ident $first_kind:ident $($name:ident $kind:ident)*) => {
        closures!(@one $first $first_kind $($name $kind)*);
        closures!($($name $kind)*);
    };
    (@one $($name:ident $kind:ident)*) => {
        // The first bound finds the parameters' types; the second makes their borrows short.
        impl<Func, $($kind: 'static, $name: Parameter<$kind> + 'static),*> sealed::Closure<($(($name, $kind),)*)> for Func
        where
            Func: Send + Sync + 'static,
            for<'f, 'a> &'f Func: Fn($($name),*) + Fn($($name::Item<'a>),*),
        {
            fn into_body(self) -> Body {
                let host = Arc::new(Typed::<Func, ($(($name, $kind),)*)>(self, PhantomData));
                Body(Function { handle: 0, host: Some(host), params: Some(vec![$($name::declare().0),*]) })
            }
        }

        impl<Func, $($kind, $name: Parameter<$kind>),*> HostFunction for Typed<Func, ($(($name, $kind),)*)>
        where
            Func: Send + Sync,
            for<'f, 'a> &'f Func: Fn($($name::Item<'a>),*),
        {
            #[allow(non_snake_case, unused_unsafe, reason = "each value is named after its type")]
            unsafe fn call(&self, arguments: &[Argument<'_>]) {
                let &[$($name),*] = arguments else { unreachable!("arguments are counted before a launch") };
                #[allow(clippy::too_many_arguments, reason = "as many as the kernel has")]
                fn apply<$($name),*>(body: impl Fn($($name),*), $($name: $name),*) {
                    body($($name),*);
                }
                // SAFETY: the caller's promise.
                unsafe { apply(&self.0, $($name::receive(Given($name))),*) }
            }
        }
    };
}

closures!(A KA B KB C KC D KD E KE F KF G KG H KH I KI J KJ K KK L KL M KM N KN O KO P KP);
