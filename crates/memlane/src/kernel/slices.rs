//! Memory that is passed as a pointer and a length, as kernels written in Rust take a slice.
//!
//! Compilers differ in how a slice becomes parameters, so the kernel's own list decides, just before
//! the launch is checked.

#![forbid(unsafe_code)]

use std::borrow::Cow;

use bytemuck::Pod;

use super::Kernel;
use super::arguments::{Held, Passed, sealed};
use crate::backend::{ALIGNMENT, Argument};
use crate::memory::{Source, Target};

/// The pointer and length of an empty slice. Rust requires an address that is aligned and not null.
static EMPTY: [u64; 2] = [ALIGNMENT as u64, 0];

/// Passes `&memory` or `&mut memory` to a kernel as a pointer and a 64-bit count of elements.
///
/// | The kernel takes | As from | It gets |
/// |---|---|---|
/// | one parameter of 16 bytes | rustc's `&[T]` in a `ptx-kernel`, or a C struct | both in that parameter |
/// | anything else, or the driver does not tell | C's `(float *data, size_t len)` | two parameters |
/// | a closure's `&[T]` | the CPU backend | the slice |
///
/// On CUDA the pointer is never null, even for empty memory. OpenCL C gets null for that.
///
/// ```
/// use memlane::AsSlice;
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let count = Kernel::from_fn(&ctx, |items: &[f32], len: &mut [usize]| len[0] = items.len())?;
/// let (items, mut len) = (DeviceBuffer::<f32>::zeros(&ctx, 5), DeviceBuffer::<usize>::zeros(&ctx, 1));
/// // SAFETY: a closure stays inside its slices.
/// unsafe { ctx.stream().launch(&count, Grid::linear(1), (AsSlice(&items), AsSlice(&mut len))) }?;
/// assert_eq!(len.to_vec()?, [5]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct AsSlice<M>(pub M);

impl<T: Pod, S: Source<T>> sealed::Argument<sealed::ReadSlice<T>> for AsSlice<&S> {
    #[inline]
    fn pass(&self) -> Passed<'_> {
        Passed::new::<T>(Argument::Slice(self.0.span().read(), self.0.len() as u64))
    }

    fn hold<'a>(self) -> Held<'a>
    where
        Self: 'a,
    {
        Passed::new::<T>(Argument::Slice(self.0.span().read(), self.0.len() as u64)).into()
    }
}

impl<T: Pod, D: Target<T>> sealed::Argument<sealed::WriteSlice<T>> for AsSlice<&mut D> {
    #[inline]
    fn pass(&self) -> Passed<'_> {
        Passed::new::<T>(Argument::Slice(self.0.span().write(), self.0.len() as u64))
    }

    fn hold<'a>(self) -> Held<'a>
    where
        Self: 'a,
    {
        let memory: &'a D = self.0;
        Passed::new::<T>(Argument::Slice(memory.span().write(), memory.len() as u64)).into()
    }
}

impl Kernel {
    /// Gives one argument for each parameter, and allocates only if there is a slice.
    /// A slice remains only where it has elements, and one parameter takes all of it.
    #[inline]
    pub(crate) fn spread_slices<'a>(&self, passed: &'a [Passed<'a>]) -> Cow<'a, [Passed<'a>]> {
        let is_slice = |passed: &Passed<'_>| matches!(passed.argument, Argument::Slice(..));
        if passed.iter().any(is_slice) { self.spread(passed).into() } else { passed.into() }
    }

    fn spread<'a>(&self, passed: &'a [Passed<'a>]) -> Vec<Passed<'a>> {
        let function = &self.0.function;
        let pointers = self.0.context.shared().gate.capabilities.pointers;
        let mut spread = Vec::with_capacity(2 * passed.len());
        for passed in passed {
            let Argument::Slice(memory, len) = &passed.argument else {
                spread.push(*passed);
                continue;
            };
            let with = |argument| Passed { argument, ..*passed };
            let param = function.params.as_ref().and_then(|params| params.get(spread.len()));
            let takes_both = pointers && param.is_some_and(|p| p.size == Some(size_of_val(&EMPTY)));
            let dangles = pointers && memory.span.bytes == 0;
            let dangling = || Argument::Value(bytemuck::bytes_of(&EMPTY[0]));
            if function.host.is_some() {
                spread.push(with(Argument::Buffer(*memory)));
            } else if takes_both && *len == 0 {
                spread.push(with(Argument::Value(bytemuck::bytes_of(&EMPTY))));
            } else if takes_both {
                spread.push(*passed);
            } else {
                spread.push(with(if dangles { dangling() } else { Argument::Buffer(*memory) }));
                spread.push(Passed::new::<u64>(Argument::Value(bytemuck::bytes_of(len))));
            }
        }
        spread
    }
}
