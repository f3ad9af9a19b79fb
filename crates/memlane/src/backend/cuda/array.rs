//! CUDA arrays, and the texture objects that sample them.
//!
//! Each method needs the backend's context to be current.

use std::ptr;

use memlane_core::Result;
use memlane_core::driver::{
    AddressMode, Array, ArrayDescriptor, ArrayFormat, DeviceAttribute, DevicePtr, FilterMode,
    Texture, TextureDescriptor,
};

use super::{Cuda, block};
use crate::backend::{ArrayKind, ArrayLayout, BackendKind, Channel, Place, Sampling, Space};
use crate::sync::Mutex;

/// What an array's handle points at.
pub(super) struct Stored {
    pub(super) array: Array,
    pub(super) layout: ArrayLayout,
    /// Where a fill starts from, since an array has no memset. It holds [`SEED_BYTES`], and is
    /// ordered with the array's writes.
    pub(super) seed: Place,
    /// Made on first use, and kept because queued kernels use them.
    textures: Mutex<Vec<(Sampling, Texture)>>,
}

pub(super) const SEED_BYTES: usize = 4096;

/// The array that `place` is in, if it is in one.
///
/// # Safety
/// The block lives for `'a`.
pub(super) unsafe fn stored<'a>(place: Place) -> Option<&'a Stored> {
    // SAFETY: an array's handle is a leaked box of this type.
    (place.space == Space::Array).then(|| unsafe { &*ptr::with_exposed_provenance(place.handle) })
}

impl Cuda {
    pub(super) fn make_array(&self, layout: ArrayLayout) -> Result<Place> {
        layout.check_extent(self.largest_array(layout.kind)?, BackendKind::Cuda)?;
        let array = self.driver.array_create(&describe(layout))?;
        // SAFETY: the array is new, and nobody else knows of it.
        let give_up = |_: &_| drop(unsafe { self.driver.array_destroy(array) });
        let seed = block(Space::Device, self.driver.alloc(SEED_BYTES).inspect_err(give_up)?, 0);
        let stored = Box::new(Stored { array, layout, seed, textures: Mutex::default() });
        let handle = Box::into_raw(stored).expose_provenance();
        Ok(Place { space: Space::Array, handle, host: 0, offset: 0 })
    }

    fn largest_array(&self, kind: ArrayKind) -> Result<[usize; 3]> {
        type Name = DeviceAttribute;
        let most = |name| self.driver.device_attribute(self.device, name).map(|n| n as usize);
        Ok(match kind {
            ArrayKind::Line => [most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH)?, 1, 1],
            ArrayKind::Plane => [
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH)?,
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT)?,
                1,
            ],
            ArrayKind::Volume => [
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH)?,
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT)?,
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH)?,
            ],
            ArrayKind::Lines => [
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH)?,
                1,
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS)?,
            ],
            ArrayKind::Planes => [
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH)?,
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT)?,
                most(Name::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS)?,
            ],
        })
    }

    /// # Safety
    /// [`Self::make_array`] made the block, and nothing uses it any more.
    pub(super) unsafe fn free_array(&self, block: Place) -> Result<()> {
        // SAFETY: the handle is a leaked box of this type, which owns all that is freed.
        unsafe {
            let mut stored =
                Box::from_raw(ptr::with_exposed_provenance_mut::<Stored>(block.handle));
            let textures = stored.textures.get_mut().iter();
            textures
                .map(|&(_, texture)| self.driver.texture_destroy(texture))
                .fold(Ok(()), Result::and)
                .and(self.driver.array_destroy(stored.array))
                .and(self.driver.free(stored.seed.handle as DevicePtr))
        }
    }

    /// The `cudaTextureObject_t` that samples an array in this way.
    ///
    /// # Safety
    /// The array is live.
    pub(super) unsafe fn texture(&self, array: Place, sampling: Sampling) -> Result<u64> {
        // SAFETY: the caller's promise.
        let stored = unsafe { stored(array) }.expect("only an array has a texture");
        let mut textures = stored.textures.lock();
        if let Some((_, texture)) = textures.iter().find(|(made, _)| *made == sampling) {
            return Ok(texture.as_raw());
        }
        let mut descriptor = TextureDescriptor::default();
        descriptor.filter = if sampling.linear { FilterMode::Linear } else { FilterMode::Nearest };
        descriptor.address = if sampling.wrapped { AddressMode::Wrap } else { AddressMode::Clamp };
        descriptor.normalized_coordinates = sampling.normalized;
        descriptor.read_as_integer = stored.layout.channel != Channel::F32;
        // SAFETY: the texture is destroyed before its array.
        let texture = unsafe { self.driver.texture_create(stored.array, &descriptor) }?;
        textures.push((sampling, texture));
        Ok(texture.as_raw())
    }
}

fn describe(layout: ArrayLayout) -> ArrayDescriptor {
    let [width, height, depth] = layout.extent;
    let extent = match layout.kind {
        ArrayKind::Line => [width, 0, 0],
        ArrayKind::Plane => [width, height, 0],
        ArrayKind::Lines => [width, 0, depth],
        ArrayKind::Volume | ArrayKind::Planes => [width, height, depth],
    };
    let format = match layout.channel {
        Channel::U8 => ArrayFormat::U8,
        Channel::U16 => ArrayFormat::U16,
        Channel::U32 => ArrayFormat::U32,
        Channel::I8 => ArrayFormat::I8,
        Channel::I16 => ArrayFormat::I16,
        Channel::I32 => ArrayFormat::I32,
        Channel::F32 => ArrayFormat::F32,
    };
    let mut descriptor = ArrayDescriptor::new(extent, format, layout.channels as u32);
    descriptor.layered = matches!(layout.kind, ArrayKind::Lines | ArrayKind::Planes);
    descriptor
}
