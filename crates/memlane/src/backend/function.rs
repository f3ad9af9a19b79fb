//! Kernels as a backend sees them: code, parameters and arguments.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use super::{ArrayKind, Place, TextureDesc};

/// Device code to load.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Code<'a> {
    /// PTX, with or without a closing NUL, a cubin or a fatbin. It may be any bytes at all.
    Binary(&'a [u8]),
    /// CUDA C or OpenCL C, and options for its compiler.
    Source { text: &'a str, options: &'a [&'a str] },
}

/// A kernel of the CPU backend. Its caller promises that each buffer argument is live memory which
/// fits its parameter, and that nothing else uses what it writes.
pub(crate) trait HostFunction: Send + Sync {
    unsafe fn call(&self, arguments: &[Argument<'_>]);
}

/// A kernel that can be launched.
#[derive(Clone)]
pub(crate) struct Function {
    /// The driver's handle; 0 on the CPU.
    pub(crate) handle: usize,
    /// The body, on the CPU.
    pub(crate) host: Option<Arc<dyn HostFunction>>,
    /// `None` where the driver does not tell.
    pub(crate) params: Option<Vec<Param>>,
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").field("params", &self.params).finish_non_exhaustive()
    }
}

/// As much as is known of one parameter.
#[derive(Clone, Debug)]
pub(crate) struct Param {
    pub(crate) kind: ParamKind,
    /// Its size when passed; a buffer's is 8.
    pub(crate) size: Option<usize>,
    /// The Rust type of the value, or of the buffer's elements, and its name.
    pub(crate) element: Option<(TypeId, &'static str)>,
}

/// What a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ParamKind {
    /// Anything of the right size.
    Unknown,
    Value,
    /// A buffer that the kernel only reads, or might write.
    Buffer,
    /// A buffer that the kernel is sure to write, so it must be passed by `&mut`.
    WrittenBuffer,
    /// An array of this kind, and a way to sample it.
    Texture(ArrayKind),
}

/// One argument of a launch, with its type erased. It is used only through its two aliases.
///
/// `Memory` is what the layer at hand knows memory by: a borrowed span in a launch, an index in a
/// graph, and an [`Extent`] in a backend.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Erased<Bytes, Memory, Desc> {
    Value(Bytes),
    Buffer(Memory),
    /// A buffer's address and this count of elements, in one parameter. A backend gets it only for
    /// device code that takes pointers.
    Slice(Memory, u64),
    /// A whole array, which is not empty.
    Texture(Memory, Desc),
}

pub(crate) type Argument<'a, Memory = Extent> = Erased<&'a [u8], Memory, &'a TextureDesc>;
/// An argument that is kept for a later launch.
pub(crate) type OwnedArgument<Memory = Extent> = Erased<Box<[u8]>, Memory, TextureDesc>;

/// A buffer argument. With no bytes, `start` is no real place and the kernel gets a null pointer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) start: Place,
    pub(crate) bytes: usize,
}

impl<Bytes, Memory, Desc> Erased<Bytes, Memory, Desc> {
    #[inline]
    pub(crate) fn memory(&self) -> Option<&Memory> {
        match self {
            Self::Value(_) => None,
            Self::Buffer(memory) | Self::Slice(memory, _) | Self::Texture(memory, _) => {
                Some(memory)
            }
        }
    }

    #[inline]
    pub(crate) fn map_memory<New>(
        self,
        map: impl FnOnce(Memory) -> New,
    ) -> Erased<Bytes, New, Desc> {
        match self {
            Self::Value(bytes) => Erased::Value(bytes),
            Self::Buffer(memory) => Erased::Buffer(map(memory)),
            Self::Slice(memory, len) => Erased::Slice(map(memory), len),
            Self::Texture(memory, desc) => Erased::Texture(map(memory), desc),
        }
    }
}

impl<Memory> Argument<'_, Memory> {
    pub(crate) fn into_owned(self) -> OwnedArgument<Memory> {
        match self {
            Self::Value(bytes) => Erased::Value(bytes.into()),
            Self::Buffer(memory) => Erased::Buffer(memory),
            Self::Slice(memory, len) => Erased::Slice(memory, len),
            Self::Texture(memory, desc) => Erased::Texture(memory, *desc),
        }
    }
}

impl<Memory: Clone> OwnedArgument<Memory> {
    pub(crate) fn borrowed(&self) -> Argument<'_, Memory> {
        match self {
            Self::Value(bytes) => Erased::Value(bytes),
            Self::Buffer(memory) => Erased::Buffer(memory.clone()),
            Self::Slice(memory, len) => Erased::Slice(memory.clone(), *len),
            Self::Texture(memory, desc) => Erased::Texture(memory.clone(), desc),
        }
    }
}

/// The shape of a launch. No count is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Geometry {
    /// Thread blocks, or work groups, along each axis.
    pub(crate) blocks: [u32; 3],
    /// Threads in each block.
    pub(crate) threads: [u32; 3],
    /// Dynamic shared memory per block, or for each `local` pointer.
    pub(crate) shared_bytes: u32,
}
