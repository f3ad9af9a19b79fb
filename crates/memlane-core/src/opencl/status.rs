//! OpenCL's status codes as errors. One code has several meanings, so the call helps to pick the kind.

#![forbid(unsafe_code)]

use memlane_sys::opencl::*;

use crate::{Error, ErrorKind};

macro_rules! names {
    ($($name:ident)*) => {
        fn name(status: cl_int) -> &'static str {
            match status {
                $($name => stringify!($name),)*
                _ => "a vendor's own code",
            }
        }
    };
}

names! {
    CL_DEVICE_NOT_FOUND CL_DEVICE_NOT_AVAILABLE CL_COMPILER_NOT_AVAILABLE
    CL_MEM_OBJECT_ALLOCATION_FAILURE CL_OUT_OF_RESOURCES CL_OUT_OF_HOST_MEMORY
    CL_PROFILING_INFO_NOT_AVAILABLE CL_MEM_COPY_OVERLAP CL_IMAGE_FORMAT_MISMATCH
    CL_IMAGE_FORMAT_NOT_SUPPORTED CL_BUILD_PROGRAM_FAILURE CL_MAP_FAILURE
    CL_MISALIGNED_SUB_BUFFER_OFFSET CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
    CL_COMPILE_PROGRAM_FAILURE CL_LINKER_NOT_AVAILABLE CL_LINK_PROGRAM_FAILURE
    CL_DEVICE_PARTITION_FAILED CL_KERNEL_ARG_INFO_NOT_AVAILABLE CL_INVALID_VALUE
    CL_INVALID_DEVICE_TYPE CL_INVALID_PLATFORM CL_INVALID_DEVICE CL_INVALID_CONTEXT
    CL_INVALID_QUEUE_PROPERTIES CL_INVALID_COMMAND_QUEUE CL_INVALID_HOST_PTR
    CL_INVALID_MEM_OBJECT CL_INVALID_IMAGE_FORMAT_DESCRIPTOR CL_INVALID_IMAGE_SIZE
    CL_INVALID_SAMPLER CL_INVALID_BINARY CL_INVALID_BUILD_OPTIONS CL_INVALID_PROGRAM
    CL_INVALID_PROGRAM_EXECUTABLE CL_INVALID_KERNEL_NAME CL_INVALID_KERNEL_DEFINITION
    CL_INVALID_KERNEL CL_INVALID_ARG_INDEX CL_INVALID_ARG_VALUE CL_INVALID_ARG_SIZE
    CL_INVALID_KERNEL_ARGS CL_INVALID_WORK_DIMENSION CL_INVALID_WORK_GROUP_SIZE
    CL_INVALID_WORK_ITEM_SIZE CL_INVALID_GLOBAL_OFFSET CL_INVALID_EVENT_WAIT_LIST
    CL_INVALID_EVENT CL_INVALID_OPERATION CL_INVALID_GL_OBJECT CL_INVALID_BUFFER_SIZE
    CL_INVALID_MIP_LEVEL CL_INVALID_GLOBAL_WORK_SIZE CL_INVALID_PROPERTY
    CL_INVALID_IMAGE_DESCRIPTOR CL_INVALID_COMPILER_OPTIONS CL_INVALID_LINKER_OPTIONS
    CL_INVALID_DEVICE_PARTITION_COUNT CL_INVALID_PIPE_SIZE CL_INVALID_DEVICE_QUEUE
    CL_INVALID_SPEC_ID CL_MAX_SIZE_RESTRICTION_EXCEEDED CL_PLATFORM_NOT_FOUND_KHR
}

/// What NVIDIA's driver returns after a kernel touched memory that it may not.
const ILLEGAL_ACCESS: cl_int = -9999;

fn kind(call: &str, status: cl_int) -> ErrorKind {
    let waits = matches!(call, "clWaitForEvents" | "clGetEventInfo" | "clFinish");
    let allocates = matches!(
        call,
        "clCreateBuffer"
            | "clCreateSubBuffer"
            | "clCreateImage"
            | "clCreateCommandQueue"
            | "clEnqueueMapBuffer"
            | "clEnqueueMigrateMemObjects"
    );
    match status {
        // OpenCL promises nothing about a context once one of its commands has failed.
        _ if waits => ErrorKind::DeviceLost,
        ILLEGAL_ACCESS | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => ErrorKind::DeviceLost,
        CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => ErrorKind::OutOfMemory,
        CL_OUT_OF_RESOURCES | CL_MAP_FAILURE if allocates => ErrorKind::OutOfMemory,
        CL_DEVICE_NOT_FOUND | CL_PLATFORM_NOT_FOUND_KHR => ErrorKind::NoDevice,
        CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS => ErrorKind::Compile,
        CL_COMPILER_NOT_AVAILABLE
        | CL_IMAGE_FORMAT_NOT_SUPPORTED
        | CL_KERNEL_ARG_INFO_NOT_AVAILABLE => ErrorKind::Unsupported,
        // The `CL_INVALID_*` codes are one run of numbers.
        CL_INVALID_SPEC_ID..=CL_INVALID_VALUE
        | CL_MISALIGNED_SUB_BUFFER_OFFSET
        | CL_MEM_COPY_OVERLAP => ErrorKind::InvalidArgument,
        _ => ErrorKind::Driver,
    }
}

#[cold]
pub(super) fn failure(call: &'static str, status: cl_int) -> Error {
    Error::vendor(kind(call, status), call, status, name(status), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_resources_is_read_by_the_call_that_reported_it() {
        let kind = |call| failure(call, CL_OUT_OF_RESOURCES).kind();
        assert_eq!(kind("clCreateBuffer"), ErrorKind::OutOfMemory);
        assert_eq!(kind("clWaitForEvents"), ErrorKind::DeviceLost);
        assert_eq!(kind("clEnqueueNDRangeKernel"), ErrorKind::Driver);
    }

    #[test]
    fn an_error_names_the_call_and_the_code() {
        let error = failure("clSetKernelArg", CL_INVALID_ARG_SIZE);
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert_eq!(error.to_string(), "clSetKernelArg failed with CL_INVALID_ARG_SIZE (-51)");
    }
}
