//! Buffers that are made as a [`MemConfig`] says: exactly so on OpenCL, and elsewhere from the
//! nearest kind of memory. The access limits sit in the allocation, so views keep them too.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, MemConfig, MemFlags, MemLocation, Result};

use super::allocation::Limits;
use super::linear::{source, target};
use super::registered::{Loan, RawVec, register};
use super::{Allocation, PageLockedMemory, Part};

use crate::backend::Owner;
use crate::backend::{Backend, Call, Space};
use crate::context::Stream;
use crate::tracking::Caller;

/// A buffer with the location and the access limits of a [`MemConfig`], or of a bare [`MemLocation`].
///
/// On OpenCL it has exactly those flags. Other backends use their nearest kind of memory:
///
/// | Location | Data | On CUDA and the CPU |
/// |---|---|---|
/// | `KeepInPlace` | lent or given | your memory, registered |
/// | `AllocOnDevice` | none | pinned host memory |
/// | `CopyToDevice` | copied | device memory |
/// | `ForceCopyToDevice` | copied | pinned host memory |
///
/// Every backend refuses, with `AccessDenied`, what the limits forbid. A kernel reads a `&` argument
/// and writes a `&mut` one. The host's access covers slices, files, and copies with pinned memory or
/// through the host; fills, and other copies, are always allowed.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let config = MemConfig::new(MemLocation::CopyToDevice).with_host_access(HostAccess::ReadOnly);
/// let mut table = ConfiguredBuffer::from_slice(&ctx, config, &[1, 2, 3])?;
/// assert_eq!(table.to_vec()?, [1, 2, 3]);
/// assert!(ctx.stream().upload(&[4, 5, 6], &mut table).is_err());
///
/// let mut data = vec![0_u8; 4];
/// let mut in_place = ConfiguredBuffer::from_mut_slice(&ctx, MemLocation::KeepInPlace, &mut data)?;
/// ctx.stream().fill(&mut in_place, 7)?;
/// drop(in_place);
/// assert_eq!(data, [7; 4]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// Memory that is kept in place cannot go before its buffer, even if that is not used again:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    "let mut data = vec![0_u8; 8];"
    "let buffer = ConfiguredBuffer::from_mut_slice(&ctx, MemLocation::KeepInPlace, &mut data).unwrap();"
    => E0505 "drop(data);";
}]
#[doc(alias("clCreateBuffer", "cl_mem"))]
pub struct ConfiguredBuffer<'a, T> {
    part: Part<T>,
    config: MemConfig,
    /// The `Vec` that is kept in place. The allocation shares it, and frees it last.
    vec: Option<Arc<RawVec<T>>>,
    _loan: Loan<'a>,
}

source!(ConfiguredBuffer<'_, T>, |buffer| buffer.part.span(), buffer.part.len);
target!(ConfiguredBuffer<'_, T>, |buffer| buffer.part.span_mut());

impl<'a, T: Pod> ConfiguredBuffer<'a, T> {
    /// Makes `len` zeros, at the one location that takes no data: `AllocOnDevice`.
    ///
    /// # Errors
    /// `InvalidArgument` for a location that needs data, `OutOfMemory`, or `SizeOverflow`.
    #[track_caller]
    pub fn try_zeros(
        on: &impl AsRef<Stream>,
        config: impl Into<MemConfig>,
        len: usize,
    ) -> Result<Self> {
        let _caller = Caller::enter();
        let (stream, config) = (on.as_ref(), config.into());
        if config.location != MemLocation::AllocOnDevice {
            let message = format!(
                "MemLocation::{:?} needs data, and none was given; use `from_mut_slice` or `from_vec`",
                config.location,
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        if !has_flags(stream) {
            return Ok(Self::of_part(PageLockedMemory::try_zeros(stream, len)?.part, config));
        }
        let bytes = Allocation::size_for::<T>(stream, len)?;
        // SAFETY: the location takes no data.
        let mut part = Part::new(unsafe { with_flags(stream, config, bytes, 0, None) }?, len);
        stream.fill_span(part.span_mut(), &[0])?;
        Ok(Self::of_part(part, config))
    }

    /// What it was made with.
    pub fn config(&self) -> MemConfig {
        self.config
    }

    /// Its flags as the OpenCL driver reports them. With no such driver, or no elements, they are
    /// those of its [`config`](Self::config).
    ///
    /// # Errors
    /// `DeviceLost`, or `Forked` in a forked child.
    #[doc(alias = "clGetMemObjectInfo")]
    pub fn flags(&self) -> Result<MemFlags> {
        let allocation = &self.part.allocation;
        allocation.home.shared().gate.call(Call::Query, |backend| {
            match backend.buffer_flags() {
                // SAFETY: the allocation keeps its block alive.
                Some(flags) if allocation.bytes > 0 => unsafe { flags.flags_of(allocation.place) },
                _ => Ok(self.config.into()),
            }
        })
    }

    /// Lets the driver copy `data`, on a backend that [has flags](has_flags).
    pub(crate) fn copied_by_driver(stream: &Stream, config: MemConfig, data: &[T]) -> Result<Self> {
        assert!(matches!(
            config.location,
            MemLocation::CopyToDevice | MemLocation::ForceCopyToDevice
        ));
        let bytes = Allocation::size_for::<T>(stream, data.len())?;
        // SAFETY: at these locations the data is only read, and only during the call.
        let allocation =
            unsafe { with_flags(stream, config, bytes, data.as_ptr().expose_provenance(), None) }?;
        stream.shared().count_moved(true, false, bytes);
        Ok(Self::of_part(Part::new(allocation, data.len()), config))
    }

    pub(crate) fn keeping_slice(
        stream: &Stream,
        config: MemConfig,
        data: &'a mut [T],
    ) -> Result<Self> {
        let address = data.as_mut_ptr().expose_provenance();
        // SAFETY: the bytes are lent for `'a`, which the result cannot outlive.
        let allocation = unsafe { in_place(stream, config, address, size_of_val(data), None) }?;
        Ok(Self::of_part(Part::new(allocation, data.len()), config))
    }

    pub(crate) fn keeping_vec(stream: &Stream, config: MemConfig, data: Vec<T>) -> Result<Self> {
        let (len, bytes) = (data.len(), size_of_val(data.as_slice()));
        let vec = Arc::new(RawVec::new(data));
        let owner: Owner = Box::new(Arc::clone(&vec));
        // SAFETY: the owner keeps the bytes alive, and nothing else reaches them.
        let allocation = unsafe { in_place(stream, config, vec.address, bytes, Some(owner)) }?;
        Ok(Self { vec: Some(vec), ..Self::of_part(Part::new(allocation, len), config) })
    }

    /// Waits for the work on the `Vec` that is kept in place and gives it back, if there is one.
    pub(crate) fn take_vec(self) -> Result<std::result::Result<Vec<T>, Self>> {
        let Some(vec) = self.vec else {
            return Ok(Err(self));
        };
        let span = self.part.span();
        span.check_host_access(false)?;
        span.allocation.home.shared().gate.check_process()?;
        span.allocation.tracker.wait(span.range(), true)?;
        drop(self.part);
        // SAFETY: all work on the elements has finished, and no more can start.
        Ok(Ok(unsafe { RawVec::reclaim(vec) }))
    }

    /// Puts the limits on a new allocation.
    pub(crate) fn of_part(mut part: Part<T>, config: MemConfig) -> Self {
        let allocation = Arc::get_mut(&mut part.allocation).expect("the allocation is new");
        allocation.limits =
            Limits { kernel: config.kernel_access, host: config.host_access, is_configured: true };
        Self { part, config, vec: None, _loan: Loan(PhantomData) }
    }
}

/// Whether the backend's own buffers have flags.
pub(crate) fn has_flags(stream: &Stream) -> bool {
    stream.shared().gate.backend().buffer_flags().is_some()
}

/// # Safety
/// The bytes are valid and ours alone while `owner` lives, or with none while the result is used.
unsafe fn in_place(
    stream: &Stream,
    config: MemConfig,
    address: usize,
    bytes: usize,
    owner: Option<Owner>,
) -> Result<Allocation> {
    // On OpenCL too, where it keeps two buffers from sharing any host memory.
    // SAFETY: the caller's promise.
    let registered = unsafe { register(stream, address, bytes, owner) }?;
    if !has_flags(stream) {
        return Ok(registered);
    }
    let borrowed = registered.borrowed;
    // SAFETY: the caller's promise; borrowed memory is worked on only within a call.
    let mut allocation =
        unsafe { with_flags(stream, config, bytes, address, Some(Box::new(registered))) }?;
    allocation.borrowed = borrowed;
    Ok(allocation)
}

/// # Safety
/// The backend [has flags](has_flags), and `host` is as `BufferFlags::allocate_configured` needs.
unsafe fn with_flags(
    stream: &Stream,
    config: MemConfig,
    bytes: usize,
    host: usize,
    storage: Option<Owner>,
) -> Result<Allocation> {
    let shared = stream.shared();
    if bytes == 0 {
        return Ok(Allocation::empty(stream, Space::Device));
    }
    // Some drivers accept any size, and fail at the first use.
    if bytes > shared.gate.capabilities.max_block {
        return Err(shared.memory.out_of_memory(bytes));
    }
    // SAFETY: the caller's promise, and `free` frees such a block.
    unsafe {
        Allocation::unpooled(stream, bytes, storage, &|backend: &dyn Backend| {
            backend
                .buffer_flags()
                .expect("the caller has asked")
                .allocate_configured(config, bytes, host)
        })
    }
}
