//! What can be lent to a replay.
//!
//! The traits' `Kind` only keeps their impls apart, and is always inferred. Every borrow lasts for
//! `'a`, which outlives the replay, so an iterator cannot take back what it has given.

#![forbid(unsafe_code)]

use bytemuck::Pod;

use crate::memory::{Source, Target};

#[allow(unreachable_pub, missing_debug_implementations, reason = "named by a public trait")]
pub(super) mod sealed {
    use smallvec::SmallVec;

    use crate::memory::Operand;

    pub struct Read<T>(T);
    pub struct Write<T>(T);
    pub struct Each<Kind>(Kind);

    #[derive(Default)]
    pub struct Lent<'a>(pub(crate) SmallVec<[Operand<'a>; 16]>);

    pub trait Lend<'a, Kind> {
        #[doc(hidden)]
        fn lend(self, lent: &mut Lent<'a>);
    }
}

use sealed::{Each, Lend, Lent, Read, Write};

/// The memory that is lent to a [replay](crate::Stream::replay), in any order:
///
/// - `&memory`, to be read, or `&mut memory`, to be read or written;
/// - a tuple of up to 16 of these;
/// - anything that iterates over these, such as `&mut Vec<DeviceBuffer<T>>`.
///
/// They nest, so the amount of memory need not be known until run time:
///
/// ```
/// use memlane::prelude::*;
///
/// struct Layer {
///     initial: DeviceBuffer<f32>,
///     state: DeviceBuffer<f32>,
/// }
///
/// let ctx = Context::new()?;
/// let mut builder = Graph::builder(&ctx);
/// let mut layers = Vec::new();
/// for index in 0..3 {
///     let initial = DeviceBuffer::from_slice(&ctx, &[index as f32; 2])?;
///     let mut state = DeviceBuffer::zeros(&ctx, 2);
///     builder.copy(&initial, &mut state)?;
///     layers.push(Layer { initial, state });
/// }
/// let reset = builder.build()?;
///
/// let lent = layers.iter_mut().map(|layer| (&layer.initial, &mut layer.state));
/// ctx.stream().replay(&reset, lent)?;
/// assert_eq!(layers[2].state.to_vec()?, [2.0, 2.0]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be lent to a graph",
    note = "lend `&memory`, `&mut memory`, or tuples, collections and iterators of those"
)]
pub trait GraphOperands<'a, Kind>: Lend<'a, Kind> {}

impl<'a, Kind, L: Lend<'a, Kind>> GraphOperands<'a, Kind> for L {}

impl<'a, 'b: 'a, T: Pod, S: Source<T>> Lend<'a, Read<T>> for &'b S {
    #[inline]
    fn lend(self, lent: &mut Lent<'a>) {
        lent.0.push(self.span().read());
    }
}

impl<'a, 'b: 'a, T: Pod, D: Target<T>> Lend<'a, Write<T>> for &'b mut D {
    #[inline]
    fn lend(self, lent: &mut Lent<'a>) {
        lent.0.push(D::span(self).write());
    }
}

impl<'a, Kind, I: IntoIterator<Item: Lend<'a, Kind>>> Lend<'a, Each<Kind>> for I {
    #[inline]
    fn lend(self, lent: &mut Lent<'a>) {
        self.into_iter().for_each(|item| item.lend(lent));
    }
}

impl<'a> Lend<'a, ()> for () {
    fn lend(self, _: &mut Lent<'a>) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident $first_kind:ident $($name:ident $kind:ident)*) => {
        impl<'a, $first_kind, $first: Lend<'a, $first_kind>, $($kind, $name: Lend<'a, $kind>),*>
            Lend<'a, ($first_kind, $($kind),*)> for ($first, $($name),*)
        {
            #[inline]
            #[allow(non_snake_case, reason = "each value is named after its type")]
            fn lend(self, lent: &mut Lent<'a>) {
                let ($first, $($name),*) = self;
                $first.lend(lent);
                $($name.lend(lent);)*
            }
        }

        tuples!($($name $kind)*);
    };
}

tuples!(A KA B KB C KC D KD E KE F KF G KG H KH I KI J KJ K KK L KL M KM N KN O KO P KP);
