//! Learns a kernel's parameters from the driver.
//!
//! A `local` pointer takes no argument: it gets the grid's shared bytes. An image and the sampler
//! after it take one argument together.

use std::any::{TypeId, type_name};

use memlane_core::opencl::{AddressSpace, Kernel};
use memlane_core::{ErrorKind, Result};

use crate::backend::{ArrayKind, BackendKind, Param, ParamKind, unsupported};

/// Where a parameter's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The launch's next argument.
    Argument,
    /// The sampling of the argument before.
    Sampler,
    Local,
}

/// Returns each parameter's role and, if the driver tells, what each argument must be.
///
/// # Safety
/// The kernel is live.
pub(super) unsafe fn describe(kernel: Kernel) -> Result<(Vec<Role>, Option<Vec<Param>>)> {
    // SAFETY: the caller's promise.
    let count = unsafe { kernel.param_count() }?;
    let (mut roles, mut params) = (Vec::new(), Vec::new());
    for index in 0..count {
        // SAFETY: the caller's promise.
        let (space, name) = match unsafe { kernel.param(index) } {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return Ok((vec![Role::Argument; count as usize], None));
            }
            told => told?,
        };
        let follows_image = roles.last() == Some(&Role::Argument)
            && matches!(params.last(), Some(Param { kind: ParamKind::Texture(_), .. }));
        let lacks = |what: &str| {
            unsupported(BackendKind::OpenCl, &format!("parameter {index} of this kernel: {what}"))
        };
        // Some compilers leave the access qualifier in an image's type.
        let name = name.rsplit_once("_only ").map_or(name.as_str(), |(_, name)| name);
        let param = match (space, name) {
            (AddressSpace::Local, _) => {
                roles.push(Role::Local);
                continue;
            }
            (_, "sampler_t") if follows_image => {
                roles.push(Role::Sampler);
                continue;
            }
            (_, "sampler_t") => return Err(lacks("a sampler that does not follow its image")),
            (_, name) if name.starts_with("image") && name.ends_with("_t") => {
                // SAFETY: the caller's promise.
                if !unsafe { kernel.is_read_only(index) }? {
                    return Err(lacks("an image that is written"));
                }
                let kind = ParamKind::Texture(array_kind(name).ok_or_else(|| lacks(name))?);
                Param { kind, size: None, element: None }
            }
            (AddressSpace::Private, name) => value(name),
            (_, name) => pointer(name),
        };
        roles.push(Role::Argument);
        params.push(param);
    }
    Ok((roles, Some(params)))
}

fn array_kind(name: &str) -> Option<ArrayKind> {
    Some(match name {
        "image1d_t" => ArrayKind::Line,
        "image2d_t" => ArrayKind::Plane,
        "image3d_t" => ArrayKind::Volume,
        "image1d_array_t" => ArrayKind::Lines,
        "image2d_array_t" => ArrayKind::Planes,
        _ => return None,
    })
}

fn pointer(name: &str) -> Param {
    let element = scalar(name.trim_end_matches(['*', ' '])).and_then(|(_, element)| element);
    Param { kind: ParamKind::Buffer, size: Some(8), element }
}

fn value(name: &str) -> Param {
    let base = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let (size, element) = match (scalar(base), &name[base.len()..]) {
        (Some((size, element)), "") => (Some(size), element),
        (Some((size, _)), "2") => (Some(size * 2), None),
        (Some((size, _)), "3" | "4") => (Some(size * 4), None),
        (Some((size, _)), "8") => (Some(size * 8), None),
        (Some((size, _)), "16") => (Some(size * 16), None),
        _ => (None, None),
    };
    Param { kind: ParamKind::Value, size, element }
}

type Element = Option<(TypeId, &'static str)>;

/// The size of a built-in type, and the Rust type that it is, if just one fits.
fn scalar(name: &str) -> Option<(usize, Element)> {
    fn of<T: 'static>() -> (usize, Element) {
        (size_of::<T>(), Some((TypeId::of::<T>(), type_name::<T>())))
    }
    Some(match name {
        // C's way to say "bytes", whatever they mean.
        "char" | "uchar" | "unsigned char" => (1, None),
        "short" => of::<i16>(),
        "ushort" | "unsigned short" => of::<u16>(),
        "int" => of::<i32>(),
        "uint" | "unsigned int" => of::<u32>(),
        "long" => of::<i64>(),
        "ulong" | "unsigned long" => of::<u64>(),
        "half" => (2, None),
        "float" => of::<f32>(),
        "double" => of::<f64>(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_has_the_size_of_its_type_in_opencl_c() {
        let sizes = ["float", "uchar16", "float3", "struct Pair", "vec2"].map(|n| value(n).size);
        assert_eq!(sizes, [Some(4), Some(16), Some(16), None, None]);
    }

    #[test]
    fn only_a_pointer_to_a_plain_number_fixes_the_element() {
        let element = |name| pointer(name).element.map(|(_, name)| name);
        assert_eq!(["uint*", "float *"].map(element), [Some("u32"), Some("f32")]);
        assert_eq!(["float4*", "uchar*", "void*"].map(element), [None; 3]);
    }
}
