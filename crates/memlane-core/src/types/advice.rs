//! Hints about managed memory, numbered as in CUDA. A hint changes speed and never contents.

use std::ffi::c_int;
use std::fmt;

use memlane_sys::driver::{CU_DEVICE_CPU, CU_DEVICE_INVALID, CUmem_range_attribute};
use memlane_sys::runtime::cudaMemoryAdvise;
use num_enum::{IntoPrimitive, TryFromPrimitive, TryFromPrimitiveError};

use crate::Result;

/// How a range of managed memory is going to be used.
///
/// ```
/// use memlane_core::MemoryAdvise;
/// use memlane_sys::runtime::cudaMemoryAdvise;
///
/// let raw = cudaMemoryAdvise::from(MemoryAdvise::SetReadMostly);
/// assert_eq!(raw, cudaMemoryAdvise::cudaMemAdviseSetReadMostly);
/// assert!(MemoryAdvise::try_from(cudaMemoryAdvise(0)).is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoPrimitive, TryFromPrimitive)]
#[non_exhaustive]
#[repr(u32)]
#[doc(alias = "cudaMemoryAdvise")]
pub enum MemoryAdvise {
    /// Writes are rare, so each reader may keep its own copy. The location is ignored.
    SetReadMostly = 1,
    /// Withdraws [`SetReadMostly`](Self::SetReadMostly).
    UnsetReadMostly = 2,
    /// Pages should stay at the location, and be reached remotely from elsewhere.
    SetPreferredLocation = 3,
    /// Withdraws [`SetPreferredLocation`](Self::SetPreferredLocation).
    UnsetPreferredLocation = 4,
    /// The location keeps the pages mapped wherever they are, so that it does not fault on them.
    SetAccessedBy = 5,
    /// Withdraws [`SetAccessedBy`](Self::SetAccessedBy) for the location.
    UnsetAccessedBy = 6,
}

/// Shows the C name.
impl fmt::Display for MemoryAdvise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SetReadMostly => "cudaMemAdviseSetReadMostly",
            Self::UnsetReadMostly => "cudaMemAdviseUnsetReadMostly",
            Self::SetPreferredLocation => "cudaMemAdviseSetPreferredLocation",
            Self::UnsetPreferredLocation => "cudaMemAdviseUnsetPreferredLocation",
            Self::SetAccessedBy => "cudaMemAdviseSetAccessedBy",
            Self::UnsetAccessedBy => "cudaMemAdviseUnsetAccessedBy",
        })
    }
}

impl From<MemoryAdvise> for cudaMemoryAdvise {
    fn from(advice: MemoryAdvise) -> Self {
        Self(advice.into())
    }
}

impl TryFrom<cudaMemoryAdvise> for MemoryAdvise {
    type Error = TryFromPrimitiveError<Self>;

    fn try_from(advice: cudaMemoryAdvise) -> Result<Self, Self::Error> {
        Self::try_from(advice.0)
    }
}

/// A processor that CUDA's managed memory can be moved to, or advised about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Location {
    /// The CPU.
    Host,
    /// The CUDA device with this ordinal.
    Device(u32),
}

impl Location {
    pub(crate) fn id(self) -> c_int {
        match self {
            Self::Host => CU_DEVICE_CPU,
            // Saturating keeps a huge ordinal from wrapping round to the host's number.
            Self::Device(ordinal) => c_int::try_from(ordinal).unwrap_or(c_int::MAX),
        }
    }

    fn from_id(id: c_int) -> Option<Self> {
        match id {
            CU_DEVICE_CPU => Some(Self::Host),
            _ => u32::try_from(id).ok().map(Self::Device),
        }
    }
}

/// What CUDA has recorded for a range of managed memory. A field is set only if every page agrees.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RangeAdvice {
    /// Whether [`MemoryAdvise::SetReadMostly`] is in force.
    pub read_mostly: bool,
    /// The location given with [`MemoryAdvise::SetPreferredLocation`].
    pub preferred_location: Option<Location>,
    /// Each location given with [`MemoryAdvise::SetAccessedBy`].
    pub accessed_by: Vec<Location>,
    /// Where the last prefetch was asked to go, whether or not it has finished.
    pub last_prefetch: Option<Location>,
}

impl RangeAdvice {
    /// Gathers the fields with `query`, which fills in one attribute, on a system of `devices` cards.
    pub(crate) fn read(
        devices: u32,
        query: &mut dyn FnMut(CUmem_range_attribute, &mut [c_int]) -> Result<()>,
    ) -> Result<Self> {
        let mut accessed_by = vec![CU_DEVICE_INVALID; devices as usize + 1];
        query(CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, &mut accessed_by)?;
        let mut single = |attribute| {
            let mut value = [0];
            query(attribute, &mut value).map(|()| value[0])
        };
        Ok(Self {
            read_mostly: single(CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY)? != 0,
            preferred_location: Location::from_id(single(
                CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION,
            )?),
            accessed_by: accessed_by.into_iter().filter_map(Location::from_id).collect(),
            last_prefetch: Location::from_id(single(
                CUmem_range_attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION,
            )?),
        })
    }
}
