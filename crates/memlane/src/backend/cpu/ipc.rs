//! Sharing between processes on the CPU: the system's named shared memory.

use std::io;

use memlane_core::{Error, ErrorKind, Result};

use super::{Cpu, block};
use crate::backend::ext::{Ipc, IpcKey};
use crate::backend::{Place, Space};
use crate::os::{SharedName, SharedPages};

fn name(key: &IpcKey) -> SharedName {
    let IpcKey::Pages(name) = key else { unreachable!("the key is of another backend") };
    *name
}

impl Ipc for Cpu {
    fn granularity(&self) -> usize {
        1
    }

    fn create_shared(&self, bytes: usize) -> Result<(Place, IpcKey)> {
        let (pages, name) = SharedPages::create(bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::OutOfMemory => {
                Error::new(ErrorKind::OutOfMemory, format!("shared memory is full: {cause}"))
            }
            io::ErrorKind::Unsupported => Error::new(ErrorKind::Unsupported, cause.to_string()),
            _ => Error::io("cannot make shared memory", cause),
        })?;
        Ok((block(Space::Device, pages.into_raw()), IpcKey::Pages(name)))
    }

    unsafe fn open_shared(&self, key: &IpcKey, bytes: usize) -> Result<Place> {
        let pages = SharedPages::open(&name(key), bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::io("the shared buffer has been dropped", cause),
            _ => Error::io("cannot open the shared buffer", cause),
        })?;
        Ok(block(Space::Device, pages.into_raw()))
    }

    unsafe fn close_shared(
        &self,
        block: Place,
        bytes: usize,
        created: Option<IpcKey>,
    ) -> Result<()> {
        // SAFETY: one of the two calls above made the block, and it is closed once.
        drop(unsafe { SharedPages::from_raw(block.handle, bytes, created.as_ref().map(name)) });
        Ok(())
    }
}
