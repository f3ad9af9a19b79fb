//! The element types that devices can sample.

use bytemuck::Pod;

use crate::backend::Channel;

#[allow(unreachable_pub, reason = "the supertrait of a public trait")]
pub(crate) mod sealed {
    pub trait Format {
        #[doc(hidden)]
        const CHANNEL: super::Channel;
        #[doc(hidden)]
        const CHANNELS: usize;
    }
}

/// An element of an [`Array`](crate::Array): `u8`, `u16`, `u32`, `i8`, `i16`, `i32` or `f32`, alone or
/// as an array of 2 or 4 channels. Other crates cannot implement it.
///
/// ```
/// # use memlane::prelude::*;
/// let picture = Array::<[u8; 4], Ix2>::zeros(&Context::new()?, (640, 480).into());
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// No device has three channels:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    => E0599 "let picture = Array::<[u8; 3], Ix2>::zeros(&ctx, (640, 480).into());"
    => but not "let picture = Array::<[u8; 4], Ix2>::zeros(&ctx, (640, 480).into());";
}]
pub trait ArrayElement: Pod + Send + Sync + sealed::Format {}

macro_rules! elements {
    ($($type:ty: $channel:ident),*) => {$(
        elements!($type, $channel, 1);
        elements!([$type; 2], $channel, 2);
        elements!([$type; 4], $channel, 4);
    )*};
    ($type:ty, $channel:ident, $channels:literal) => {
        impl ArrayElement for $type {}

        impl sealed::Format for $type {
            const CHANNEL: Channel = Channel::$channel;
            const CHANNELS: usize = $channels;
        }
    };
}

elements!(u8: U8, u16: U16, u32: U32, i8: I8, i16: I16, i32: I32, f32: F32);
