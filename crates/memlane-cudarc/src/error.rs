//! cudarc's errors as memlane's, with the kinds that memlane gives the same codes.

#![forbid(unsafe_code)]

use cudarc::driver::DriverError;
use memlane::{Error, ErrorKind};
use memlane_core::driver::Driver;
use memlane_sys::driver::CUresult;

pub(crate) fn from_cudarc(error: DriverError) -> Error {
    let status = CUresult(error.0 as u32);
    let described = Driver::load().and_then(|driver| driver.check("cudarc", Ok(status)));
    described.err().unwrap_or_else(|| Error::new(ErrorKind::Driver, error.to_string()))
}
