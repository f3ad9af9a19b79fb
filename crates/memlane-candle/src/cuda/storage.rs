//! candle's typed storage on a card, made from bytes and seen as bytes.

use candle_core::cuda::cudarc::driver::{CudaSlice, CudaView, CudaViewMut};
use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::{CudaDevice, CudaStorage, DType, Error, Result};

/// Evaluates `$slice` once for the element type of `$dtype`, and wraps it in that variant.
macro_rules! typed {
    ($dtype:expr, $slice:expr) => {
        typed!($dtype, $slice; U8 U32 I16 I32 I64 BF16 F16 F32 F64 F8E4M3 F6E2M3 F6E3M2 F4 F8E8M0)
    };
    ($dtype:expr, $slice:expr; $($variant:ident)*) => {
        match $dtype {
            $(DType::$variant => CudaStorageSlice::$variant($slice),)*
            other => return Err(Error::UnsupportedDTypeForOp(other, "memlane").bt()),
        }
    };
}

/// Evaluates `$body` with `$slice` bound to the typed slice inside `$storage`.
macro_rules! with_slice {
    ($storage:expr, |$slice:ident| $body:expr) => {
        with_slice!($storage, $slice, $body; U8 U32 I16 I32 I64 BF16 F16 F32 F64 F8E4M3 F6E2M3 F6E3M2 F4 F8E8M0)
    };
    ($storage:expr, $slice:ident, $body:expr; $($variant:ident)*) => {
        match $storage {
            $(CudaStorageSlice::$variant($slice) => $body,)*
        }
    };
}

const SAME_SIZE: &str = "a slice holds its own bytes";

pub(super) fn bytes(storage: &CudaStorage) -> CudaView<'_, u8> {
    // SAFETY: no element type has padding.
    with_slice!(&storage.slice, |slice| unsafe { slice.transmute(slice.num_bytes()) })
        .expect(SAME_SIZE)
}

pub(super) fn bytes_mut(storage: &mut CudaStorage) -> CudaViewMut<'_, u8> {
    // SAFETY: any bytes are a value of each element type.
    with_slice!(&mut storage.slice, |slice| unsafe { slice.transmute_mut(slice.num_bytes()) })
        .expect(SAME_SIZE)
}

/// The types that candle holds only as bytes have one to an element.
fn len_of(dtype: DType, bytes: usize) -> usize {
    bytes / dtype.size_in_bytes().max(1)
}

/// # Safety
/// No byte is read before it is written.
pub(super) unsafe fn allocate(
    dtype: DType,
    bytes: usize,
    card: &CudaDevice,
) -> Result<CudaStorage> {
    // SAFETY: the caller's promise.
    let slice = typed!(dtype, unsafe { card.alloc(len_of(dtype, bytes)) }?);
    Ok(CudaStorage { slice, device: card.clone() })
}

/// Makes a storage of `memory`. It passes to candle's stream, so that it is freed behind the model's last
/// use of it. Nothing orders that stream behind the memory's own, so the caller waits for any work there.
pub(super) fn adopt(memory: CudaSlice<u8>, dtype: DType, card: &CudaDevice) -> Result<CudaStorage> {
    let (stream, len) = (card.cuda_stream(), len_of(dtype, memory.len()));
    // This also takes an earlier error, on which cudarc would panic while it makes the slice.
    stream.context().bind_to_thread().w()?;
    // SAFETY: cudarc allocated the memory on this card, aligned for any type, and it has one owner.
    let slice = typed!(dtype, unsafe { stream.upgrade_device_ptr(memory.leak(), len) });
    Ok(CudaStorage { slice, device: card.clone() })
}
