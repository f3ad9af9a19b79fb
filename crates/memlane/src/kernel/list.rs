//! Arguments whose number and types are known only at run time.

#![forbid(unsafe_code)]

use std::fmt;

use smallvec::SmallVec;

use super::arguments::{Held, Passed, sealed};
use super::{KernelArg, KernelArgs};

/// A kernel's arguments, collected one by one. A launch takes `&mut list` in place of a tuple.
///
/// Values are copied, and memory stays borrowed for as long as the list is in use. One list can
/// serve many launches. It borrows views too, so collect those that a loop makes in a `Vec` first.
///
/// ```
/// use memlane::KernelArgList;
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let add = Kernel::from_fn(&ctx, |sum: &mut [u32], a: &[u32], b: &[u32]| sum[0] = a[0] + b[0])?;
/// let terms = [DeviceBuffer::from_slice(&ctx, &[2_u32])?, DeviceBuffer::from_slice(&ctx, &[3])?];
/// let mut sum = DeviceBuffer::<u32>::zeros(&ctx, 1);
///
/// let mut list = KernelArgList::new();
/// list.push(&mut sum);
/// for term in &terms {
///     list.push(term);
/// }
/// // SAFETY: a closure stays inside its slices.
/// unsafe { ctx.stream().launch(&add, Grid::linear(1), &mut list) }?;
/// assert_eq!(sum.to_vec()?, [5]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// What the kernel may write cannot be in it twice:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    "let mut buffer = DeviceBuffer::<u8>::zeros(&ctx, 8);"
    "let mut list = memlane::KernelArgList::new();"
    "list.push(&mut buffer);"
    => E0502 "list.push(&buffer);";
    "list.push(1_u32);"
}]
#[derive(Default)]
#[doc(alias = "kernelParams", alias = "LaunchArgs")]
pub struct KernelArgList<'a>(Vec<Held<'a>>);

impl<'a> KernelArgList<'a> {
    /// Makes an empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next argument.
    pub fn push<Kind>(&mut self, argument: impl KernelArg<Kind> + 'a) -> &mut Self {
        self.0.push(argument.hold());
        self
    }
}

impl KernelArgs<sealed::List> for &mut KernelArgList<'_> {}

impl sealed::Arguments<sealed::List> for &mut KernelArgList<'_> {
    fn pass_all(&self) -> impl AsRef<[Passed<'_>]> {
        self.0.iter().map(Held::pass).collect::<SmallVec<[Passed<'_>; 16]>>()
    }
}

/// Shows the type of each value, or of each memory's elements.
impl fmt::Debug for KernelArgList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|held| held.pass().element.1)).finish()
    }
}
