//! Tensors in host memory: reading them from files, and building candle's storage from plain words.
//!
//! Nothing is memory-mapped, which is why no call of this crate is unsafe: a file that changes
//! gives an error.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::slice;
use std::sync::OnceLock;

use bytemuck::Pod;
use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, DType, Device, Error, Result, Shape, Storage, Tensor};
use half::vec::HalfBitsVecExt;
use memlane::checkpoint::TensorSlice;
use memlane::{Context, FileLoader, RegisteredMemory};

use crate::dtype::{has_elements, to_candle};
use crate::error::from_memlane;

/// Gives a tensor's data as words of any size that divides it.
pub(crate) trait Words {
    fn into_words<W: Pod>(self) -> Result<Vec<W>>;
}

pub(crate) fn storage(dtype: DType, data: impl Words) -> Result<CpuStorage> {
    Ok(match dtype {
        DType::U8 => CpuStorage::U8(data.into_words()?),
        DType::U32 => CpuStorage::U32(data.into_words()?),
        DType::I16 => CpuStorage::I16(data.into_words()?),
        DType::I32 => CpuStorage::I32(data.into_words()?),
        DType::I64 => CpuStorage::I64(data.into_words()?),
        // Only a `Vec` of a built-in type gets zeroed pages without writing to them.
        DType::BF16 => CpuStorage::BF16(data.into_words::<u16>()?.reinterpret_into()),
        DType::F16 => CpuStorage::F16(data.into_words::<u16>()?.reinterpret_into()),
        DType::F32 => CpuStorage::F32(data.into_words()?),
        DType::F64 => CpuStorage::F64(data.into_words()?),
        // SAFETY: the type wraps a byte, and every byte is one of its values.
        DType::F8E4M3 => CpuStorage::F8E4M3(unsafe { wrap_bytes(data.into_words()?) }),
        DType::F6E2M3 => CpuStorage::F6E2M3(data.into_words()?),
        DType::F6E3M2 => CpuStorage::F6E3M2(data.into_words()?),
        DType::F4 => CpuStorage::F4(data.into_words()?),
        DType::F8E8M0 => CpuStorage::F8E8M0(data.into_words()?),
        other => return Err(Error::UnsupportedDTypeForOp(other, "memlane").bt()),
    })
}

/// # Safety
/// Every byte is a value of `T`.
unsafe fn wrap_bytes<T>(bytes: Vec<u8>) -> Vec<T> {
    const { assert!(size_of::<T>() == 1) };
    let mut bytes = ManuallyDrop::new(bytes);
    // SAFETY: the caller's promise, and `T` has a byte's size and so its alignment.
    unsafe { Vec::from_raw_parts(bytes.as_mut_ptr().cast(), bytes.len(), bytes.capacity()) }
}

/// Evaluates `$body` with the elements of either kind of host storage, and gives their type with it.
macro_rules! with_elements {
    ($kind:ident, $storage:expr, |$data:ident| $body:expr) => {
        with_elements!($kind, $storage, $data, $body; U8 U32 I16 I32 I64 BF16 F16 F32 F64 F8E4M3 F6E2M3 F6E3M2 F4 F8E8M0)
    };
    ($kind:ident, $storage:expr, $data:ident, $body:expr; $($variant:ident)*) => {
        match $storage {
            $($kind::$variant($data) => (DType::$variant, $body),)*
        }
    };
}

/// # Safety
/// `T` has no padding.
unsafe fn as_bytes<T>(elements: &[T]) -> &[u8] {
    // SAFETY: the caller's promise, and the bytes are borrowed as the elements are.
    unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

pub(crate) fn bytes(storage: &CpuStorage) -> &[u8] {
    // SAFETY: no element type has padding.
    with_elements!(CpuStorage, storage, |data| unsafe { as_bytes(data) }).1
}

#[cfg(feature = "cuda")]
pub(crate) fn typed_bytes(storage: candle_core::CpuStorageRef<'_>) -> (DType, &[u8]) {
    use candle_core::CpuStorageRef;
    // SAFETY: no element type has padding.
    with_elements!(CpuStorageRef, storage, |data| unsafe { as_bytes(data) })
}

/// Where the elements are. Any bytes that are written there are values of their type.
pub(crate) fn address(storage: &mut CpuStorage) -> *mut c_void {
    with_elements!(CpuStorage, storage, |data| data.as_mut_ptr().cast()).1
}

/// `storage` holds exactly the elements of `shape`.
pub(crate) fn tensor(storage: Storage, shape: impl Into<Shape>) -> Tensor {
    Tensor::from_storage(storage, shape, BackpropOp::none(), false)
}

/// memlane's CPU backend, started at its first use.
#[derive(Debug, Default)]
pub(crate) struct Host(OnceLock<memlane::Result<Context>>);

impl Host {
    pub(crate) fn context(&self) -> Result<&Context> {
        let context = self.0.get_or_init(|| memlane::Device::find("cpu")?.create_context());
        context.as_ref().map_err(|error| from_memlane(error.clone()))
    }

    /// Reads `slice` into a `Vec` that ends with the word that holds its last byte.
    pub(crate) fn read<W: Pod>(&self, slice: &TensorSlice) -> Result<Vec<W>> {
        let (context, bytes) = (self.context()?, usize::try_from(slice.bytes())?);
        let mut words = vec![W::zeroed(); bytes.div_ceil(size_of::<W>())];
        if bytes > 0 {
            let target = &mut bytemuck::cast_slice_mut(&mut words)[..bytes];
            let mut target = RegisteredMemory::try_new(context, target).map_err(from_memlane)?;
            let pair = (slice.clone(), target.view_mut(..));
            FileLoader::new(context).load_slices_into([pair]).map_err(from_memlane)?;
        }
        Ok(words)
    }

    /// Reads a [loadable](crate::dtype::check_loadable) slice, and lets candle move it to `device`.
    pub(crate) fn load(&self, slice: &TensorSlice, device: &Device) -> Result<Tensor> {
        let storage = match to_candle(slice.dtype()) {
            Some(dtype) if has_elements(dtype) => storage(dtype, (self, slice))?,
            Some(dtype) => {
                return Tensor::from_raw_buffer(&self.read(slice)?, dtype, slice.shape(), device);
            }
            None => CpuStorage::U32(self.read::<u16>(slice)?.into_iter().map(u32::from).collect()),
        };
        tensor(Storage::Cpu(storage), slice.shape()).to_device(device)
    }
}

impl Words for (&Host, &TensorSlice) {
    fn into_words<W: Pod>(self) -> Result<Vec<W>> {
        self.0.read(self.1)
    }
}
