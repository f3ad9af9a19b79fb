//! Making a [`ConfiguredBuffer`] from the caller's data, and getting that back.

#![forbid(unsafe_code)]

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, MemConfig, MemLocation, Result};

use crate::context::Stream;
use crate::memory::{
    Allocation, ConfiguredBuffer, DeviceBuffer, PageLockedMemory, Part, has_flags,
};
use crate::tracking::Caller;

impl<'a, T: Pod> ConfiguredBuffer<'a, T> {
    /// Makes a copy of `data`, for `CopyToDevice` or `ForceCopyToDevice`.
    ///
    /// # Errors
    /// `OutOfMemory`, or `InvalidArgument` for the other locations: `AllocOnDevice` takes no data,
    /// and `KeepInPlace` needs data that it may write.
    #[track_caller]
    pub fn from_slice(
        on: &impl AsRef<Stream>,
        config: impl Into<MemConfig>,
        data: &[T],
    ) -> Result<Self> {
        let _caller = Caller::enter();
        let (stream, config) = (on.as_ref(), config.into());
        let refuse = |message: &str| Err(Error::new(ErrorKind::InvalidArgument, message));
        let part = match config.location {
            MemLocation::AllocOnDevice => {
                return refuse(
                    "MemLocation::AllocOnDevice takes no data, and some was given; \
                     use `try_zeros`, or ForceCopyToDevice",
                );
            }
            MemLocation::KeepInPlace => {
                return refuse(
                    "MemLocation::KeepInPlace needs data that it may write; \
                     use `from_mut_slice` or `from_vec`",
                );
            }
            _ if has_flags(stream) => return Self::copied_by_driver(stream, config, data),
            MemLocation::CopyToDevice => {
                // Unlike a new `DeviceBuffer`, this joins no group.
                let bytes = Allocation::size_for::<T>(stream, data.len())?;
                let part = Part::new(Allocation::on_device(stream, bytes)?, data.len());
                let mut buffer = DeviceBuffer { part };
                stream.upload(data, &mut buffer).map(|()| buffer.part)?
            }
            MemLocation::ForceCopyToDevice => PageLockedMemory::from_slice(stream, data)?.part,
        };
        Ok(Self::of_part(part, config))
    }

    /// Borrows `data` as the storage, for `KeepInPlace`. Every operation then finishes before it
    /// returns, with its writes in `data`, unless the host may not read the buffer: then `data`
    /// may keep older values. Other locations are as for [`from_slice`](Self::from_slice).
    ///
    /// # Errors
    /// `AlreadyRegistered` if any of the bytes is pinned or managed already, or as for `from_slice`.
    #[track_caller]
    pub fn from_mut_slice(
        on: &impl AsRef<Stream>,
        config: impl Into<MemConfig>,
        data: &'a mut [T],
    ) -> Result<Self> {
        let _caller = Caller::enter();
        let config = config.into();
        match config.location {
            MemLocation::KeepInPlace => Self::keeping_slice(on.as_ref(), config, data),
            _ => Self::from_slice(on, config, data),
        }
    }

    /// Like [`from_mut_slice`](Self::from_mut_slice), but takes `data`, so that operations are
    /// asynchronous.
    ///
    /// # Errors
    /// As for `from_mut_slice`.
    #[track_caller]
    pub fn from_vec(
        on: &impl AsRef<Stream>,
        config: impl Into<MemConfig>,
        data: Vec<T>,
    ) -> Result<Self> {
        let _caller = Caller::enter();
        let config = config.into();
        match config.location {
            MemLocation::KeepInPlace => Self::keeping_vec(on.as_ref(), config, data),
            _ => Self::from_slice(on, config, &data),
        }
    }

    /// Waits for the work on the buffer, and returns the `Vec` that it kept in place, or else a copy.
    ///
    /// # Errors
    /// `AccessDenied` if the host may not read it, and `DeviceLost` if that work failed.
    pub fn into_vec(self) -> Result<Vec<T>> {
        self.take_vec()?.or_else(|buffer| buffer.to_vec())
    }
}
