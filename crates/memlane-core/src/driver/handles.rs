//! Names for the driver's objects. They own nothing, so every call that follows one is `unsafe`.

use std::ptr;

use memlane_sys::driver as sys;

/// An address in CUDA's unified address space, which covers device, managed and page-locked memory.
pub type DevicePtr = sys::CUdeviceptr;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident($raw:ident);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub(super) sys::$raw);

        impl $name {
            /// Wraps the C handle.
            #[inline]
            pub const fn from_raw(raw: sys::$raw) -> Self {
                Self(raw)
            }

            /// The C handle.
            #[inline]
            pub const fn as_raw(self) -> sys::$raw {
                self.0
            }
        }

        // SAFETY: a handle is only a name. What it names is reached through unsafe calls alone.
        unsafe impl Send for $name {}
        // SAFETY: as for `Send`.
        unsafe impl Sync for $name {}
    )*};
}

handles! {
    /// A card. Its C handle is its ordinal.
    Device(CUdevice);
    /// An address space on one device, with everything created in it.
    Context(CUcontext);
    /// A queue of work.
    Stream(CUstream);
    /// A point in a stream.
    Event(CUevent);
    /// Loaded device code.
    Module(CUmodule);
    /// A kernel, live for as long as its module is.
    Function(CUfunction);
    /// Device memory in an opaque layout for sampling.
    Array(CUarray);
    /// An array with a way to sample it. A kernel takes the C handle as a `cudaTextureObject_t`.
    Texture(CUtexObject);
    /// Device memory that has no address until it is mapped.
    PhysicalMemory(CUmemGenericAllocationHandle);
    /// A description of work. Only one thread at a time may use it.
    Graph(CUgraph);
    /// One operation in a graph.
    GraphNode(CUgraphNode);
    /// A graph that is ready to launch. Only one thread at a time may use it.
    GraphExec(CUgraphExec);
}

impl Stream {
    /// The current context's default stream. Non-blocking streams do not wait for it.
    pub const NULL: Self = Self(ptr::null_mut());
    /// Another name for [`NULL`](Self::NULL), which no compiler option can redirect.
    pub const LEGACY: Self = Self(sys::CU_STREAM_LEGACY);
    /// The calling thread's own default stream.
    pub const PER_THREAD: Self = Self(sys::CU_STREAM_PER_THREAD);
}

impl From<Device> for crate::Location {
    fn from(device: Device) -> Self {
        Self::Device(device.0 as u32)
    }
}
