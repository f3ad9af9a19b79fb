//! Sorts CUDA's status codes into error kinds. The driver and the runtime share one numbering.

use std::ffi::{CStr, c_char};

use memlane_sys::driver::CUresult;
use memlane_sys::runtime::cudaError;

use crate::ErrorKind;

/// The runtime's answer when no driver is installed, or only an older one than it needs.
const INSUFFICIENT_DRIVER: CUresult = CUresult(cudaError::cudaErrorInsufficientDriver.0);
const INVALID_PITCH: CUresult = CUresult(cudaError::cudaErrorInvalidPitchValue.0);
const INVALID_DIRECTION: CUresult = CUresult(cudaError::cudaErrorInvalidMemcpyDirection.0);

pub(crate) fn kind(code: u32) -> ErrorKind {
    match CUresult(code) {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED => ErrorKind::AlreadyRegistered,
        CUresult::CUDA_ERROR_NO_DEVICE => ErrorKind::NoDevice,
        CUresult::CUDA_ERROR_NOT_PERMITTED => ErrorKind::AccessDenied,
        CUresult::CUDA_ERROR_STUB_LIBRARY | INSUFFICIENT_DRIVER => ErrorKind::DriverMissing,

        CUresult::CUDA_ERROR_INVALID_VALUE
        | CUresult::CUDA_ERROR_INVALID_DEVICE
        | CUresult::CUDA_ERROR_INVALID_HANDLE
        | CUresult::CUDA_ERROR_NOT_FOUND
        | CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
        | CUresult::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED
        | INVALID_PITCH
        | INVALID_DIRECTION => ErrorKind::InvalidArgument,

        CUresult::CUDA_ERROR_NOT_SUPPORTED
        | CUresult::CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER
        | CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
        | CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT => ErrorKind::Unsupported,

        CUresult::CUDA_ERROR_INVALID_IMAGE
        | CUresult::CUDA_ERROR_INVALID_PTX
        | CUresult::CUDA_ERROR_INVALID_SOURCE
        | CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU
        | CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => ErrorKind::Compile,

        // After any of these, every later call on the context fails too.
        CUresult::CUDA_ERROR_ECC_UNCORRECTABLE
        | CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE
        | CUresult::CUDA_ERROR_CONTAINED
        | CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
        | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
        | CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED
        | CUresult::CUDA_ERROR_ASSERT
        | CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
        | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUresult::CUDA_ERROR_INVALID_PC
        | CUresult::CUDA_ERROR_LAUNCH_FAILED
        | CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK
        | CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED
        | CUresult::CUDA_ERROR_EXTERNAL_DEVICE => ErrorKind::DeviceLost,

        _ => ErrorKind::Driver,
    }
}

/// Copies a library's name or description of a status, if it gave one.
///
/// # Safety
/// `text` is null or points to a terminated string.
pub(crate) unsafe fn text(text: *const c_char) -> Option<String> {
    if text.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(text) };
    Some(text.to_string_lossy().into_owned())
}
