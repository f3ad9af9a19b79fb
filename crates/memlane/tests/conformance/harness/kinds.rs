//! Every kind of linear memory as one type, so that a test can loop over them.

use std::ops::Range;

use bytemuck::Pod;
use memlane::prelude::*;
use memlane::{Result, testing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Device,
    Managed,
    /// Managed memory as a host copy and a device copy, whatever the device can do.
    Mirrored,
    PageLocked,
    /// A registration that owns its `Vec`.
    Registered,
    /// A registration of a borrowed slice.
    Borrowed,
}

impl Kind {
    pub(crate) const ALL: [Self; 6] = [
        Self::Device,
        Self::Managed,
        Self::Mirrored,
        Self::PageLocked,
        Self::Registered,
        Self::Borrowed,
    ];

    /// The kinds that are also host slices.
    pub(crate) const HOST: [Self; 5] =
        [Self::Managed, Self::Mirrored, Self::PageLocked, Self::Registered, Self::Borrowed];

    /// Whether a kernel can take it on every backend.
    pub(crate) fn is_on_device(self) -> bool {
        matches!(self, Self::Device | Self::Managed | Self::Mirrored)
    }

    /// Every source with every target.
    pub(crate) fn pairs() -> impl Iterator<Item = (Self, Self)> {
        Self::ALL.into_iter().flat_map(|source| Self::ALL.map(|target| (source, target)))
    }

    pub(crate) fn zeros<T: Pod>(self, stream: &Stream, len: usize) -> Result<Linear<T>> {
        Ok(match self {
            Self::Device => Linear::Device(DeviceBuffer::try_zeros(stream, len)?),
            Self::Managed => Linear::Managed(DeviceMemory::try_zeros(stream, len)?),
            Self::Mirrored => mirrored(stream, || Self::Managed.zeros(stream, len))?,
            Self::PageLocked => Linear::PageLocked(PageLockedMemory::try_zeros(stream, len)?),
            Self::Registered | Self::Borrowed => self.holding(stream, &vec![T::zeroed(); len])?,
        })
    }

    pub(crate) fn holding<T: Pod>(self, stream: &Stream, data: &[T]) -> Result<Linear<T>> {
        let ctx = stream.context();
        Ok(match self {
            Self::Device => Linear::Device(DeviceBuffer::from_slice(stream, data)?),
            Self::Managed => Linear::Managed(DeviceMemory::from_slice(stream, data)?),
            Self::Mirrored => mirrored(stream, || Self::Managed.holding(stream, data))?,
            Self::PageLocked => Linear::PageLocked(PageLockedMemory::from_slice(stream, data)?),
            Self::Registered => {
                Linear::Registered(RegisteredMemory::from_vec(&ctx, data.to_vec())?, None)
            }
            Self::Borrowed => {
                let mut lender = data.to_vec();
                // SAFETY: the elements do not move with the `Vec`, which is left alone until it
                // drops, after the registration.
                let slice =
                    unsafe { std::slice::from_raw_parts_mut(lender.as_mut_ptr(), lender.len()) };
                Linear::Registered(RegisteredMemory::try_new(&ctx, slice)?, Some(lender))
            }
        })
    }
}

fn mirrored<R>(stream: &Stream, make: impl FnOnce() -> R) -> R {
    testing::force_mirrors(&stream.context(), true);
    let made = make();
    testing::force_mirrors(&stream.context(), false);
    made
}

pub(crate) enum Linear<T: Pod> {
    Device(DeviceBuffer<T>),
    Managed(DeviceMemory<T>),
    PageLocked(PageLockedMemory<T>),
    /// With the `Vec` that it borrows, if it does.
    Registered(
        RegisteredMemory<'static, T>,
        #[cfg_attr(not(unix), allow(dead_code))] Option<Vec<T>>,
    ),
    /// These two have no [`Kind`], since their tests differ from backend to backend.
    Growable(GrowableBuffer<T>),
    Configured(ConfiguredBuffer<'static, T>),
}

/// Evaluates `$body` with `$memory` bound to whichever object it is.
macro_rules! each {
    ($linear:expr, $memory:ident => $body:expr) => {
        match $linear {
            Linear::Device($memory) => $body,
            Linear::Managed($memory) => $body,
            Linear::PageLocked($memory) => $body,
            Linear::Registered($memory, _) => $body,
            Linear::Growable($memory) => $body,
            Linear::Configured($memory) => $body,
        }
    };
}

impl<T: Pod> Linear<T> {
    pub(crate) fn len(&self) -> usize {
        each!(self, memory => memory.len())
    }

    pub(crate) fn memory_type(&self) -> MemoryType {
        each!(self, memory => memory.memory_type())
    }

    pub(crate) fn describe(&self) -> String
    where
        T: std::fmt::Debug,
    {
        each!(self, memory => format!("{memory:?}"))
    }

    pub(crate) fn view(&self, range: Range<usize>) -> View<'_, T> {
        each!(self, memory => memory.view(range))
    }

    pub(crate) fn view_mut(&mut self, range: Range<usize>) -> ViewMut<'_, T> {
        each!(self, memory => memory.view_mut(range))
    }

    pub(crate) fn split_at_mut(&mut self, mid: usize) -> (ViewMut<'_, T>, ViewMut<'_, T>) {
        each!(self, memory => memory.split_at_mut(mid))
    }

    pub(crate) fn all(&self) -> View<'_, T> {
        self.view(0..self.len())
    }

    pub(crate) fn all_mut(&mut self) -> ViewMut<'_, T> {
        self.view_mut(0..self.len())
    }

    /// The host's view, unless it is device memory.
    pub(crate) fn host(&self) -> Result<Option<&[T]>> {
        match self {
            Self::Device(_) | Self::Growable(_) | Self::Configured(_) => Ok(None),
            Self::Managed(memory) => memory.try_as_slice().map(Some),
            Self::PageLocked(memory) => memory.try_as_slice().map(Some),
            Self::Registered(memory, _) => memory.try_as_slice().map(Some),
        }
    }

    pub(crate) fn host_mut(&mut self) -> Result<Option<&mut [T]>> {
        match self {
            Self::Device(_) | Self::Growable(_) | Self::Configured(_) => Ok(None),
            Self::Managed(memory) => memory.try_as_mut_slice().map(Some),
            Self::PageLocked(memory) => memory.try_as_mut_slice().map(Some),
            Self::Registered(memory, _) => memory.try_as_mut_slice().map(Some),
        }
    }

    /// The contents, read the way a user of this kind would.
    pub(crate) fn read(&self) -> Result<Vec<T>> {
        self.host()?.map_or_else(|| self.all().to_vec(), |slice| Ok(slice.to_vec()))
    }
}
