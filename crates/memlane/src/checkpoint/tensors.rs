//! The loaded tensors of a checkpoint, found by name and listed in the checkpoint's order.

use std::collections::HashMap;
use std::iter::Flatten;
use std::sync::Arc;
use std::{fmt, slice, vec};

use memlane_core::{Error, ErrorKind, Result};

use super::Tensor;
use super::origin::Origin;

/// Tensors on a device. Each owns its memory, so one that is taken out outlives the rest.
///
/// ```
/// use memlane::Context;
/// use memlane::checkpoint::Checkpoint;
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
    taken: usize,
    origin: Arc<Origin>,
}

impl Tensors {
    pub(super) fn new(
        tensors: impl Iterator<Item = Tensor>,
        positions: HashMap<Arc<str>, usize>,
        origin: Arc<Origin>,
    ) -> Self {
        Self { slots: tensors.map(Some).collect(), positions, taken: 0, origin }
    }

    /// How many tensors are here.
    pub fn len(&self) -> usize {
        self.slots.len() - self.taken
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a tensor called `name` is here.
    pub fn contains(&self, name: &str) -> bool {
        self.positions.get(name).is_some_and(|&at| self.slots[at].is_some())
    }

    /// The tensor called `name`.
    ///
    /// # Errors
    /// `InvalidArgument` if there is none, or it has been taken.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        let at = self.origin.find(&self.positions, name)?;
        self.slots[at].as_ref().ok_or_else(|| taken(name))
    }

    /// The tensor called `name`, for writing.
    ///
    /// # Errors
    /// `InvalidArgument` if there is none, or it has been taken.
    pub fn get_mut(&mut self, name: &str) -> Result<&mut Tensor> {
        let at = self.origin.find(&self.positions, name)?;
        self.slots[at].as_mut().ok_or_else(|| taken(name))
    }

    /// Removes the tensor called `name`, and gives it to the caller.
    ///
    /// # Errors
    /// `InvalidArgument` if there is none, or it has been taken.
    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        let at = self.origin.find(&self.positions, name)?;
        let tensor = self.slots[at].take().ok_or_else(|| taken(name))?;
        self.taken += 1;
        Ok(tensor)
    }

    /// The tensors, in the order of [`Checkpoint::tensors`](super::Checkpoint::tensors).
    pub fn iter(&self) -> Iter<'_> {
        Iter(self.slots.iter().flatten())
    }

    /// As [`iter`](Self::iter), for writing. This gives a running model new weights, in place:
    ///
    /// ```
    /// use memlane::checkpoint::Checkpoint;
    /// use memlane::{Context, FileLoader};
    ///
    /// # let [old, new] = ["tests/data/tiny-model"; 2];
    /// let ctx = Context::new()?;
    /// let mut tensors = Checkpoint::open(old)?.load(&ctx)?;
    ///
    /// let (update, mut pairs) = (Checkpoint::open(new)?, Vec::new());
    /// for tensor in tensors.iter_mut() {
    ///     let slice = update.slice(tensor.name())?.convert(tensor.dtype())?;
    ///     pairs.push((slice, tensor.as_bytes_mut()));
    /// }
    /// FileLoader::new(&ctx).load_slices_into(pairs)?;
    /// # Ok::<(), memlane::Error>(())
    /// ```
    pub fn iter_mut(&mut self) -> IterMut<'_> {
        IterMut(self.slots.iter_mut().flatten())
    }
}

fn taken(name: &str) -> Error {
    let message = format!("there is no tensor named {name:?} any more: it has been taken");
    Error::new(ErrorKind::InvalidArgument, message)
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

/// The iterator of [`Tensors::iter_mut`].
#[derive(Debug)]
pub struct IterMut<'a>(Flatten<slice::IterMut<'a, Option<Tensor>>>);

impl<'a> Iterator for IterMut<'a> {
    type Item = &'a mut Tensor;

    fn next(&mut self) -> Option<&'a mut Tensor> {
        self.0.next()
    }
}

impl<'a> IntoIterator for &'a mut Tensors {
    type Item = &'a mut Tensor;
    type IntoIter = IterMut<'a>;

    fn into_iter(self) -> IterMut<'a> {
        self.iter_mut()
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
