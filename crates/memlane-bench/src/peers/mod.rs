//! What memlane is measured against. Nothing here goes through the `memlane` crate.

mod cuda;
mod disk;
mod opencl;
mod pool;
mod python;

pub(crate) use cuda::{Block, Cuda, Direction};
pub(crate) use disk::read_from_disk;
pub(crate) use opencl::OpenCl;
pub(crate) use pool::{DriverPool, PoolBlock};
pub(crate) use python::Python;
