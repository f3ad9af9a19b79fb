//! Arrays, and the texture objects that sample them.

use std::ptr;

use memlane_sys::driver::{
    self as sys, CUaddress_mode, CUarray_format, CUfilter_mode, CUresourcetype,
};

use super::{Array, Driver, Texture};
use crate::Result;

/// The type of one channel of an array's element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum ArrayFormat {
    /// `u8`.
    U8 = CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8.0,
    /// `u16`.
    U16 = CUarray_format::CU_AD_FORMAT_UNSIGNED_INT16.0,
    /// `u32`.
    U32 = CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32.0,
    /// `i8`.
    I8 = CUarray_format::CU_AD_FORMAT_SIGNED_INT8.0,
    /// `i16`.
    I16 = CUarray_format::CU_AD_FORMAT_SIGNED_INT16.0,
    /// `i32`.
    I32 = CUarray_format::CU_AD_FORMAT_SIGNED_INT32.0,
    /// A 16-bit float.
    F16 = CUarray_format::CU_AD_FORMAT_HALF.0,
    /// `f32`.
    F32 = CUarray_format::CU_AD_FORMAT_FLOAT.0,
}

/// The shape and element of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ArrayDescriptor {
    /// Width, height and depth in elements, with 0 for a dimension that it lacks.
    pub extent: [usize; 3],
    /// The type of each channel.
    pub format: ArrayFormat,
    /// Channels per element: 1, 2 or 4.
    pub channels: u32,
    /// Whether the depth counts separate layers, between which nothing is filtered.
    pub layered: bool,
}

impl ArrayDescriptor {
    /// An array that is not layered.
    pub const fn new(extent: [usize; 3], format: ArrayFormat, channels: u32) -> Self {
        Self { extent, format, channels, layered: false }
    }
}

/// How a sample between elements is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum FilterMode {
    /// From the nearest element.
    #[default]
    Nearest = CUfilter_mode::CU_TR_FILTER_MODE_POINT.0,
    /// By interpolation, with 8-bit weights. The samples must be floats.
    Linear = CUfilter_mode::CU_TR_FILTER_MODE_LINEAR.0,
}

/// What a sample outside the array gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum AddressMode {
    /// The edge.
    #[default]
    Clamp = CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP.0,
    /// The array repeated. It needs normalized coordinates.
    Wrap = CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP.0,
    /// The array reflected. It needs normalized coordinates.
    Mirror = CUaddress_mode::CU_TR_ADDRESS_MODE_MIRROR.0,
    /// Zero.
    Border = CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER.0,
}

/// How a texture samples its array. Start from the default, and set its fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TextureDescriptor {
    /// What happens between elements.
    pub filter: FilterMode,
    /// What happens outside the array, in every dimension.
    pub address: AddressMode,
    /// Whether coordinates run from 0 to 1, instead of counting elements.
    pub normalized_coordinates: bool,
    /// Whether 8- and 16-bit integers read as themselves, instead of as floats scaled to their range.
    pub read_as_integer: bool,
}

impl Driver {
    /// Allocates an array. It is not zeroed.
    #[doc(alias = "cuArray3DCreate")]
    pub fn array_create(self, descriptor: &ArrayDescriptor) -> Result<Array> {
        let descriptor = sys::CUDA_ARRAY3D_DESCRIPTOR {
            Width: descriptor.extent[0],
            Height: descriptor.extent[1],
            Depth: descriptor.extent[2],
            Format: CUarray_format(descriptor.format as u32),
            NumChannels: descriptor.channels,
            Flags: if descriptor.layered { sys::CUDA_ARRAY3D_LAYERED } else { 0 },
        };
        let mut array = ptr::null_mut();
        // SAFETY: both pointers are to locals of the right type.
        unsafe { call!(self, cuArray3DCreate_v2(&mut array, &descriptor)) }?;
        Ok(Array(array))
    }

    /// Frees an array.
    ///
    /// # Safety
    /// The caller owns the live array, and nothing uses it any more.
    #[doc(alias = "cuArrayDestroy")]
    pub unsafe fn array_destroy(self, array: Array) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuArrayDestroy(array.0)) }
    }

    /// Creates a texture object over a whole array.
    ///
    /// # Safety
    /// The array is live for as long as the texture is used.
    #[doc(alias = "cuTexObjectCreate")]
    pub unsafe fn texture_create(
        self,
        array: Array,
        descriptor: &TextureDescriptor,
    ) -> Result<Texture> {
        let mut resource = sys::CUDA_RESOURCE_DESC {
            resType: CUresourcetype::CU_RESOURCE_TYPE_ARRAY,
            ..Default::default()
        };
        resource.res.array.hArray = array.0;
        let flag = |on, bit| if on { bit } else { 0 };
        let sampling = sys::CUDA_TEXTURE_DESC {
            addressMode: [CUaddress_mode(descriptor.address as u32); 3],
            filterMode: CUfilter_mode(descriptor.filter as u32),
            flags: flag(descriptor.normalized_coordinates, sys::CU_TRSF_NORMALIZED_COORDINATES)
                | flag(descriptor.read_as_integer, sys::CU_TRSF_READ_AS_INTEGER),
            ..Default::default()
        };
        let mut texture = 0;
        // SAFETY: the caller's promise, and the pointers are to locals of the right type.
        unsafe { call!(self, cuTexObjectCreate(&mut texture, &resource, &sampling, ptr::null())) }?;
        Ok(Texture(texture))
    }

    /// Destroys a texture object, and leaves its array.
    ///
    /// # Safety
    /// The caller owns the live texture, and no kernel uses it any more.
    #[doc(alias = "cuTexObjectDestroy")]
    pub unsafe fn texture_destroy(self, texture: Texture) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuTexObjectDestroy(texture.0)) }
    }
}
