//! What memlane is measured against. Nothing here goes through the `memlane` crate.

mod cuda;
mod opencl;
mod pool;

pub(crate) use cuda::{Block, Cuda, Direction};
pub(crate) use opencl::OpenCl;
pub(crate) use pool::{DriverPool, PoolBlock};
