//! Arrays as OpenCL images, and the commands on them.

use std::ptr;

use memlane_core::opencl::{
    AddressMode, ChannelOrder, ChannelType, Context, FilterMode, Image, ImageKind, ImageRegion,
    Sampler,
};
use memlane_core::{ErrorKind, Result};

use super::{Commands, Session, buffer};
use crate::backend::{
    ArrayKind, ArrayLayout, BackendKind, Boxes, Channel, Piece, Place, Sampling, Space, unsupported,
};
use crate::sync::Mutex;

/// What an array's handle points at.
pub(super) struct Stored {
    pub(super) image: Image,
    pub(super) layout: ArrayLayout,
    context: Context,
    /// Made on first use, and kept because queued kernels use them.
    samplers: Mutex<Vec<(Sampling, Sampler)>>,
}

/// The array that `place` is in, if it is in one.
///
/// # Safety
/// The block lives for `'a`.
pub(super) unsafe fn stored<'a>(place: Place) -> Option<&'a Stored> {
    // SAFETY: an array's handle is a leaked box of this type.
    (place.space == Space::Array).then(|| unsafe { &*ptr::with_exposed_provenance(place.handle) })
}

/// Turns our axes into an image's, or back: OpenCL counts layers of lines along the second.
fn swap_layers(kind: ArrayKind, [x, y, z]: [usize; 3]) -> [usize; 3] {
    if kind == ArrayKind::Lines { [x, z, y] } else { [x, y, z] }
}

impl Stored {
    fn region(&self, origin: [usize; 3], extent: [usize; 3]) -> ImageRegion {
        let [origin, extent] = [origin, extent].map(|axes| swap_layers(self.layout.kind, axes));
        ImageRegion { image: self.image, origin, extent }
    }

    pub(super) fn sampler(&self, sampling: Sampling) -> Result<Sampler> {
        let mut samplers = self.samplers.lock();
        if let Some(&(_, sampler)) = samplers.iter().find(|(made, _)| *made == sampling) {
            return Ok(sampler);
        }
        let filter = if sampling.linear { FilterMode::Linear } else { FilterMode::Nearest };
        let address = if sampling.wrapped { AddressMode::Wrap } else { AddressMode::Clamp };
        // SAFETY: the image keeps its context alive.
        let sampler =
            unsafe { Sampler::create(self.context, filter, address, sampling.normalized) }?;
        samplers.push((sampling, sampler));
        Ok(sampler)
    }
}

impl Session {
    pub(super) fn make_image(&self, layout: ArrayLayout) -> Result<Place> {
        let (context, (kind, format)) = (self.context, describe(layout));
        let lacks =
            |what: &str| unsupported(BackendKind::OpenCl, &format!("{what} on this device"));
        let most = self.device.max_image_extent(kind)?.ok_or_else(|| lacks("arrays"))?;
        layout.check_extent(swap_layers(layout.kind, most), BackendKind::OpenCl)?;
        // SAFETY: the context is live, and the image is new.
        let image = unsafe {
            if !Image::is_supported(context, kind, format)? {
                let channel = format!("{:?}", layout.channel).to_lowercase();
                return Err(lacks(&format!("arrays of {} {channel} channels", layout.channels)));
            }
            let image =
                Image::create(context, kind, format, swap_layers(layout.kind, layout.extent))?;
            let corner = ImageRegion { image, origin: [0; 3], extent: [1; 3] };
            self.run_chore(|queue| queue.fill_image(&corner, [0; 4]))
                .inspect_err(|_| drop(image.release()))?;
            image
        };
        let stored = Box::new(Stored { image, layout, context, samplers: Mutex::default() });
        let handle = Box::into_raw(stored).expose_provenance();
        Ok(Place { space: Space::Array, handle, host: 0, offset: 0 })
    }
}

/// # Safety
/// [`Session::make_image`] made the block, and nothing uses it any more.
pub(super) unsafe fn free(block: Place) -> Result<()> {
    // SAFETY: the handle is a leaked box of this type, which owns the image and its samplers.
    unsafe {
        let mut stored = Box::from_raw(ptr::with_exposed_provenance_mut::<Stored>(block.handle));
        let samplers = stored.samplers.get_mut().iter().map(|(_, sampler)| sampler.release());
        samplers.fold(Ok(()), Result::and).and(stored.image.release())
    }
}

fn describe(layout: ArrayLayout) -> (ImageKind, (ChannelOrder, ChannelType)) {
    let kind = match layout.kind {
        ArrayKind::Line => ImageKind::Line,
        ArrayKind::Plane => ImageKind::Plane,
        ArrayKind::Volume => ImageKind::Volume,
        ArrayKind::Lines => ImageKind::Lines,
        ArrayKind::Planes => ImageKind::Planes,
    };
    let order = match layout.channels {
        1 => ChannelOrder::R,
        2 => ChannelOrder::Rg,
        _ => ChannelOrder::Rgba,
    };
    let channel = match layout.channel {
        Channel::U8 => ChannelType::U8,
        Channel::U16 => ChannelType::U16,
        Channel::U32 => ChannelType::U32,
        Channel::I8 => ChannelType::I8,
        Channel::I16 => ChannelType::I16,
        Channel::I32 => ChannelType::I32,
        Channel::F32 => ChannelType::F32,
    };
    (kind, (order, channel))
}

impl Commands {
    pub(super) unsafe fn copy_image(
        self,
        source: Place,
        target: Place,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps both blocks alive.
        let [from, to] = [source, target].map(|place| unsafe { stored(place) });
        let boxes = Boxes::new(
            (from.map(|it| &it.layout), source.offset),
            (to.map(|it| &it.layout), target.offset),
            bytes,
        )?;
        for piece in boxes {
            // SAFETY: the caller's promise; the piece lies within the op's range on both sides.
            unsafe { self.copy_piece(source, target, piece) }?;
        }
        Ok(())
    }

    pub(super) unsafe fn copy_piece(
        self,
        source: Place,
        target: Place,
        piece: Piece,
    ) -> Result<()> {
        let Piece { at, origins, extent } = piece;
        let (source, target) = (source.at(at), target.at(at));
        // SAFETY: the caller's promise. Only a device block's handle is used as a buffer.
        unsafe {
            match (stored(source), stored(target)) {
                (Some(from), Some(to)) => {
                    return self.copy_between_images([from, to], origins, extent);
                }
                (Some(from), None) => {
                    let region = from.region(origins[0], extent);
                    match target.space {
                        Space::Device => {
                            return self.copy_with_buffer(
                                from,
                                (origins[0], extent),
                                target,
                                false,
                            );
                        }
                        _ => self.0.read_image(&region, target.host_ptr()),
                    }
                }
                (None, Some(to)) => {
                    let region = to.region(origins[1], extent);
                    match source.space {
                        Space::Device => {
                            return self.copy_with_buffer(to, (origins[1], extent), source, true);
                        }
                        _ => self.0.write_image(&region, source.host_ptr()),
                    }
                }
                (None, None) => unreachable!("a copy with no array has no pieces"),
            }?
            .release()
        }
    }

    /// Copies between a box of an image and the dense bytes at `linear`.
    unsafe fn copy_with_buffer(
        self,
        image: &Stored,
        ([x, y, z], extent): ([usize; 3], [usize; 3]),
        linear: Place,
        to_image: bool,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The spare image is new and holds one plane of the box, and
        // the driver keeps it for as long as queued commands need it.
        unsafe {
            let copy = |region: &ImageRegion, at: usize| match (buffer(linear), linear.offset + at)
            {
                side if to_image => self.0.copy_to_image(side, region)?.release(),
                side => self.0.copy_from_image(region, side)?.release(),
            };
            match copy(&image.region([x, y, z], extent), 0) {
                // NVIDIA's driver refuses this for some kinds of image, but not for a plane.
                Err(error) if error.kind() == ErrorKind::InvalidArgument => {}
                outcome => return outcome,
            }
            let (flat, format) = ([extent[0], extent[1], 1], describe(image.layout).1);
            let spare = Image::create(image.context, ImageKind::Plane, format, flat)?;
            let whole = ImageRegion { image: spare, origin: [0; 3], extent: flat };
            let outcome = (0..extent[2]).try_for_each(|plane| {
                let part = image.region([x, y, z + plane], flat);
                let at = plane * flat[0] * flat[1] * image.layout.element_bytes();
                if to_image {
                    copy(&whole, at)?;
                    self.0.copy_image(&whole, image.image, part.origin)?.release()
                } else {
                    self.0.copy_image(&part, spare, [0; 3])?.release()?;
                    copy(&whole, at)
                }
            });
            outcome.and(spare.release())
        }
    }

    unsafe fn copy_between_images(
        self,
        [from, to]: [&Stored; 2],
        [source, target]: [[usize; 3]; 2],
        [width, rows, planes]: [usize; 3],
    ) -> Result<()> {
        // One extent serves both images, so it can span planes only if they count them alike.
        let together = if from.layout.kind == to.layout.kind { planes } else { 1 };
        (0..planes).step_by(together).try_for_each(|plane| {
            let region = |image: &Stored, [x, y, z]: [usize; 3]| {
                image.region([x, y, z + plane], [width, rows, together])
            };
            let origin = region(to, target).origin;
            // SAFETY: the caller's promise.
            unsafe { self.0.copy_image(&region(from, source), to.image, origin)?.release() }
        })
    }

    /// `pattern` is one element.
    pub(super) unsafe fn fill_image(
        self,
        stored: &Stored,
        offset: usize,
        bytes: usize,
        pattern: &[u8],
    ) -> Result<()> {
        let color = color(&stored.layout, pattern);
        Boxes::new((None, 0), (Some(&stored.layout), offset), bytes)?.try_for_each(|piece| {
            let region = stored.region(piece.origins[1], piece.extent);
            // SAFETY: the caller's promise; the piece lies within the op's range.
            unsafe { self.0.fill_image(&region, color)?.release() }
        })
    }
}

/// Widens each channel of an element to 32 bits. A short `pattern` is repeated.
fn color(layout: &ArrayLayout, pattern: &[u8]) -> [u32; 4] {
    std::array::from_fn(|index| {
        let byte = |at: usize| pattern[(index * layout.channel.bytes() + at) % pattern.len()];
        match layout.channel {
            Channel::U8 => byte(0).into(),
            Channel::I8 => i32::from(byte(0) as i8) as u32,
            Channel::U16 => u16::from_ne_bytes([0, 1].map(byte)).into(),
            Channel::I16 => i32::from(i16::from_ne_bytes([0, 1].map(byte))) as u32,
            Channel::U32 | Channel::I32 | Channel::F32 => {
                u32::from_ne_bytes([0, 1, 2, 3].map(byte))
            }
        }
    })
}
