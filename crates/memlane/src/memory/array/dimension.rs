//! The shapes of arrays. The width is always the axis along which neighbours lie side by side.

use std::fmt::Debug;

use crate::backend::ArrayKind;

#[allow(unreachable_pub, reason = "the supertrait of a public trait")]
pub(crate) mod sealed {
    pub trait Axes {
        #[doc(hidden)]
        const KIND: super::ArrayKind;
        /// Width, height, and depth or layers, with 1 for an axis that it lacks.
        #[doc(hidden)]
        fn extent(&self) -> [usize; 3];
        #[doc(hidden)]
        fn from_extent(extent: [usize; 3]) -> Self;
    }
}

/// The shape of an [`Array`](crate::Array): [`Ix1`], [`Ix2`], [`Ix3`], [`Ix1Layered`] or
/// [`Ix2Layered`]. Other crates cannot implement it.
///
/// ```
/// use memlane::prelude::*;
///
/// fn blank<D: Dimension>(ctx: &Context, shape: D) -> Array<f32, D> {
///     Array::zeros(ctx, shape)
/// }
///
/// assert_eq!(blank(&Context::new()?, Ix3::from((4, 3, 2))).len(), 24);
/// # Ok::<(), memlane::Error>(())
/// ```
pub trait Dimension: sealed::Axes + Copy + Debug + Eq + Send + Sync + 'static {}

macro_rules! dimension {
    (
        $(#[$doc:meta])*
        $name:ident: $kind:ident, from $counts:ty = $pattern:pat => $example:literal,
        { $($(#[$field_doc:meta])* $field:ident: $axis:literal,)* }
    ) => {
        $(#[$doc])*
        ///
        /// ```
        /// # use memlane::prelude::*;
        #[doc = concat!("let array = Array::<f32, ", stringify!($name), ">::zeros(&Context::new()?, ", $example, ".into());")]
        /// assert_eq!(array.dim().width, 8);
        /// # Ok::<(), memlane::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: usize,)*
        }

        impl From<$counts> for $name {
            fn from($pattern: $counts) -> Self {
                Self { $($field),* }
            }
        }

        impl Dimension for $name {}

        impl sealed::Axes for $name {
            const KIND: ArrayKind = ArrayKind::$kind;

            fn extent(&self) -> [usize; 3] {
                let mut extent = [1; 3];
                $(extent[$axis] = self.$field;)*
                extent
            }

            fn from_extent(extent: [usize; 3]) -> Self {
                Self { $($field: extent[$axis]),* }
            }
        }
    };
}

dimension! {
    /// A line of elements.
    Ix1: Line, from usize = width => "8", {
        /// The elements in the line.
        width: 0,
    }
}

dimension! {
    /// Rows of elements.
    Ix2: Plane, from (usize, usize) = (width, height) => "(8, 4)", {
        /// The elements in a row.
        width: 0,
        /// The rows.
        height: 1,
    }
}

dimension! {
    /// Planes of rows of elements.
    Ix3: Volume, from (usize, usize, usize) = (width, height, depth) => "(8, 4, 2)", {
        /// The elements in a row.
        width: 0,
        /// The rows in a plane.
        height: 1,
        /// The planes.
        depth: 2,
    }
}

dimension! {
    /// Lines of elements that are sampled apart.
    Ix1Layered: Lines, from (usize, usize) = (width, layers) => "(8, 2)", {
        /// The elements in a line.
        width: 0,
        /// The lines.
        layers: 2,
    }
}

dimension! {
    /// Planes of elements that are sampled apart.
    Ix2Layered: Planes, from (usize, usize, usize) = (width, height, layers) => "(8, 4, 2)", {
        /// The elements in a row.
        width: 0,
        /// The rows in a plane.
        height: 1,
        /// The planes.
        layers: 2,
    }
}
