//! The loaded tensors of a checkpoint, found by name and listed in the checkpoint's order.

use std::collections::HashMap;
use std::iter::Flatten;
use std::sync::Arc;
use std::{fmt, slice, vec};

use memlane_core::Result;

use super::Tensor;
use super::origin::Origin;

/// Tensors on a device. Each owns its memory, so one that is taken out outlives the rest.
///
/// A name that is not here gives `InvalidArgument`, with the name in the message.
///
/// ```
/// use memlane::Context;
/// use memlane::safetensors::Checkpoint;
///
/// # let folder = "tests/data/tiny-model";
/// let mut tensors = Checkpoint::open(&folder)?.load(&Context::new()?)?;
/// for tensor in &tensors {
///     println!("{:?}: {} {:?}", tensor.name(), tensor.dtype(), tensor.shape());
/// }
/// let weight = tensors.take("linear.weight")?.into_buffer::<f32>()?;
/// assert_eq!((weight.len(), tensors.len()), (4, 1));
/// # Ok::<(), memlane::Error>(())
/// ```
pub struct Tensors {
    /// A tensor that was taken leaves a hole, so that the others keep their positions.
    slots: Vec<Option<Tensor>>,
    positions: HashMap<Arc<str>, usize>,
    origin: Arc<Origin>,
}

impl Tensors {
    pub(super) fn new(
        tensors: impl Iterator<Item = Tensor>,
        positions: HashMap<Arc<str>, usize>,
        origin: Arc<Origin>,
    ) -> Self {
        Self { slots: tensors.map(Some).collect(), positions, origin }
    }

    /// How many tensors are here.
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    /// The tensor called `name`.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        let found = self.positions.get(name).and_then(|&at| self.slots[at].as_ref());
        found.ok_or_else(|| self.origin.no_such_tensor(name))
    }

    /// The tensor called `name`, for writing.
    pub fn get_mut(&mut self, name: &str) -> Result<&mut Tensor> {
        let found = self.positions.get(name).and_then(|&at| self.slots[at].as_mut());
        found.ok_or_else(|| self.origin.no_such_tensor(name))
    }

    /// Removes the tensor called `name`, and gives it to the caller.
    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        let found = self.positions.remove(name).and_then(|at| self.slots[at].take());
        found.ok_or_else(|| self.origin.no_such_tensor(name))
    }

    /// The tensors, in the order of [`Checkpoint::tensors`](super::Checkpoint::tensors).
    pub fn iter(&self) -> Iter<'_> {
        Iter(self.slots.iter().flatten())
    }
}

impl fmt::Debug for Tensors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

/// The iterator of [`Tensors::iter`].
#[derive(Clone, Debug)]
pub struct Iter<'a>(Flatten<slice::Iter<'a, Option<Tensor>>>);

impl<'a> Iterator for Iter<'a> {
    type Item = &'a Tensor;

    fn next(&mut self) -> Option<&'a Tensor> {
        self.0.next()
    }
}

impl<'a> IntoIterator for &'a Tensors {
    type Item = &'a Tensor;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

/// The iterator that takes every tensor out of [`Tensors`].
#[derive(Debug)]
pub struct IntoIter(Flatten<vec::IntoIter<Option<Tensor>>>);

impl Iterator for IntoIter {
    type Item = Tensor;

    fn next(&mut self) -> Option<Tensor> {
        self.0.next()
    }
}

impl IntoIterator for Tensors {
    type Item = Tensor;
    type IntoIter = IntoIter;

    fn into_iter(self) -> IntoIter {
        IntoIter(self.slots.into_iter().flatten())
    }
}
