//! Images, and the commands that copy boxes of their elements.
//!
//! An origin or an extent counts elements along the image's own axes, with layers as the last one.
//! The linear side of a copy is dense.

use std::ptr;

use memlane_sys::opencl as sys;

use super::{Buffer, Context, Device, Event, Queue};
use crate::{MemFlags, Result};

/// An image's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum ImageKind {
    /// `image1d_t`: a width.
    Line = sys::CL_MEM_OBJECT_IMAGE1D,
    /// `image2d_t`: a width and a height.
    Plane = sys::CL_MEM_OBJECT_IMAGE2D,
    /// `image3d_t`: a width, a height and a depth.
    Volume = sys::CL_MEM_OBJECT_IMAGE3D,
    /// `image1d_array_t`: a width and layers.
    Lines = sys::CL_MEM_OBJECT_IMAGE1D_ARRAY,
    /// `image2d_array_t`: a width, a height and layers.
    Planes = sys::CL_MEM_OBJECT_IMAGE2D_ARRAY,
}

/// The channels of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum ChannelOrder {
    /// One.
    R = sys::CL_R,
    /// Two.
    Rg = sys::CL_RG,
    /// Four.
    Rgba = sys::CL_RGBA,
}

/// The type of each channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum ChannelType {
    /// `u8`.
    U8 = sys::CL_UNSIGNED_INT8,
    /// `u16`.
    U16 = sys::CL_UNSIGNED_INT16,
    /// `u32`.
    U32 = sys::CL_UNSIGNED_INT32,
    /// `i8`.
    I8 = sys::CL_SIGNED_INT8,
    /// `i16`.
    I16 = sys::CL_SIGNED_INT16,
    /// `i32`.
    I32 = sys::CL_SIGNED_INT32,
    /// `f32`.
    F32 = sys::CL_FLOAT,
}

impl Device {
    /// The largest extent of an image of this kind, or `None` if the device has no images.
    pub fn max_image_extent(self, kind: ImageKind) -> Result<Option<[usize; 3]>> {
        if self.number::<u32>(sys::CL_DEVICE_IMAGE_SUPPORT)? == sys::CL_FALSE {
            return Ok(None);
        }
        let most = |property| self.number::<usize>(property);
        let width = most(sys::CL_DEVICE_IMAGE2D_MAX_WIDTH)?;
        let height = most(sys::CL_DEVICE_IMAGE2D_MAX_HEIGHT)?;
        let layers = most(sys::CL_DEVICE_IMAGE_MAX_ARRAY_SIZE)?;
        Ok(Some(match kind {
            ImageKind::Line => [width, 1, 1],
            ImageKind::Plane => [width, height, 1],
            ImageKind::Lines => [width, layers, 1],
            ImageKind::Planes => [width, height, layers],
            ImageKind::Volume => [
                most(sys::CL_DEVICE_IMAGE3D_MAX_WIDTH)?,
                most(sys::CL_DEVICE_IMAGE3D_MAX_HEIGHT)?,
                most(sys::CL_DEVICE_IMAGE3D_MAX_DEPTH)?,
            ],
        }))
    }
}

handle!(
    /// A memory object that is laid out for sampling.
    Image(sys::cl_mem),
    clReleaseMemObject
);

impl Image {
    /// Whether kernels can read images of this kind and format.
    ///
    /// # Safety
    /// The context is live.
    #[doc(alias = "clGetSupportedImageFormats")]
    pub unsafe fn is_supported(
        context: Context,
        kind: ImageKind,
        format: (ChannelOrder, ChannelType),
    ) -> Result<bool> {
        let (context, flags, kind) = (context.as_raw(), MemFlags::READ_ONLY.bits(), kind as u32);
        let mut count = 0;
        // SAFETY: the caller's promise; only the count is written.
        unsafe {
            call!(clGetSupportedImageFormats(context, flags, kind, 0, ptr::null_mut(), &mut count))
        }?;
        let mut all = vec![sys::cl_image_format::default(); count as usize];
        if count > 0 {
            // SAFETY: there is room for `count` formats.
            unsafe {
                call!(clGetSupportedImageFormats(
                    context,
                    flags,
                    kind,
                    count,
                    all.as_mut_ptr(),
                    ptr::null_mut()
                ))
            }?;
        }
        let wanted = (format.0 as u32, format.1 as u32);
        Ok(all.iter().any(|one| (one.image_channel_order, one.image_channel_data_type) == wanted))
    }

    /// Makes an image that kernels read. Its contents are unspecified.
    ///
    /// # Safety
    /// The context is live.
    #[doc(alias = "clCreateImage")]
    pub unsafe fn create(
        context: Context,
        kind: ImageKind,
        format: (ChannelOrder, ChannelType),
        extent: [usize; 3],
    ) -> Result<Self> {
        let format = sys::cl_image_format {
            image_channel_order: format.0 as u32,
            image_channel_data_type: format.1 as u32,
        };
        let [image_height, image_depth, image_array_size] = match kind {
            ImageKind::Line => [0, 0, 0],
            ImageKind::Plane => [extent[1], 0, 0],
            ImageKind::Volume => [extent[1], extent[2], 0],
            ImageKind::Lines => [0, 0, extent[1]],
            ImageKind::Planes => [extent[1], 0, extent[2]],
        };
        let shape = sys::cl_image_desc {
            image_type: kind as u32,
            image_width: extent[0],
            image_height,
            image_depth,
            image_array_size,
            ..Default::default()
        };
        let flags = MemFlags::READ_ONLY.bits();
        // SAFETY: the caller's promise; the flags take no host pointer.
        unsafe { create!(clCreateImage(context.as_raw(), flags, &format, &shape, ptr::null_mut())) }
            .map(Self)
    }
}

/// A box of an image's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageRegion {
    /// The image.
    pub image: Image,
    /// The first element, with 0 for an axis that the image lacks.
    pub origin: [usize; 3],
    /// The elements along each axis, with 1 for an axis that the image lacks.
    pub extent: [usize; 3],
}

impl Queue {
    /// Copies from the host into an image.
    ///
    /// # Safety
    /// As for [`write`](Self::write).
    #[doc(alias = "clEnqueueWriteImage")]
    pub unsafe fn write_image(self, target: &ImageRegion, source: *const u8) -> Result<Event> {
        let ImageRegion { image, origin, extent } = target;
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueWriteImage(
                self.as_raw(),
                image.0,
                sys::CL_FALSE,
                origin.as_ptr(),
                extent.as_ptr(),
                0,
                0,
                source.cast()
            ))
        }
    }

    /// Copies from an image to the host.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    #[doc(alias = "clEnqueueReadImage")]
    pub unsafe fn read_image(self, source: &ImageRegion, target: *mut u8) -> Result<Event> {
        let ImageRegion { image, origin, extent } = source;
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueReadImage(
                self.as_raw(),
                image.0,
                sys::CL_FALSE,
                origin.as_ptr(),
                extent.as_ptr(),
                0,
                0,
                target.cast()
            ))
        }
    }

    /// Copies a box to the same extent from `origin` of an image of the same format.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "clEnqueueCopyImage")]
    pub unsafe fn copy_image(
        self,
        source: &ImageRegion,
        target: Image,
        origin: [usize; 3],
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueCopyImage(
                self.as_raw(),
                source.image.0,
                target.0,
                source.origin.as_ptr(),
                origin.as_ptr(),
                source.extent.as_ptr()
            ))
        }
    }

    /// Sets every element of a box. `color` holds each channel as the bits of a `u32`, an `i32` or an
    /// `f32`, whichever a kernel reads from the image.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "clEnqueueFillImage")]
    pub unsafe fn fill_image(self, target: &ImageRegion, color: [u32; 4]) -> Result<Event> {
        /// Drivers read it as a vector.
        #[repr(C, align(16))]
        struct Color([u32; 4]);
        let (ImageRegion { image, origin, extent }, color) = (target, Color(color));
        // SAFETY: the caller's promise; the color is read before the call returns.
        unsafe {
            enqueue!(clEnqueueFillImage(
                self.as_raw(),
                image.0,
                color.0.as_ptr().cast(),
                origin.as_ptr(),
                extent.as_ptr()
            ))
        }
    }

    /// Copies from a buffer, at an offset in bytes, into an image.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "clEnqueueCopyBufferToImage")]
    pub unsafe fn copy_to_image(
        self,
        source: (Buffer, usize),
        target: &ImageRegion,
    ) -> Result<Event> {
        let ImageRegion { image, origin, extent } = target;
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueCopyBufferToImage(
                self.as_raw(),
                source.0.as_raw(),
                image.0,
                source.1,
                origin.as_ptr(),
                extent.as_ptr()
            ))
        }
    }

    /// Copies from an image into a buffer, at an offset in bytes.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "clEnqueueCopyImageToBuffer")]
    pub unsafe fn copy_from_image(
        self,
        source: &ImageRegion,
        target: (Buffer, usize),
    ) -> Result<Event> {
        let ImageRegion { image, origin, extent } = source;
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueCopyImageToBuffer(
                self.as_raw(),
                image.0,
                target.0.as_raw(),
                origin.as_ptr(),
                extent.as_ptr(),
                target.1
            ))
        }
    }
}
