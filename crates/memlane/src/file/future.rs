//! Loads that run in the background.

#![forbid(unsafe_code)]

use std::path::Path;

use memlane_core::Result;

use super::{FileLoader, FileRange};
use crate::context::Activity;
use crate::memory::DeviceBuffer;
use crate::tracking::Site;
use crate::transfer::{Transfer, TransferError};

impl FileLoader<'static> {
    /// Like [`Self::load`], but returns at once. Progress is reported on the loading thread.
    #[track_caller]
    pub fn load_async(self, path: impl AsRef<Path>) -> Transfer<DeviceBuffer<u8>> {
        let path = path.as_ref().to_owned();
        self.start(move |loader| loader.load(path))
    }

    /// Like [`Self::load_ranges`], but returns at once.
    #[track_caller]
    pub fn load_ranges_async(self, ranges: &[FileRange]) -> Transfer<Vec<DeviceBuffer<u8>>> {
        let ranges = ranges.to_vec();
        self.start(move |loader| loader.load_ranges(&ranges))
    }

    #[track_caller]
    fn start<V: Send + 'static>(
        mut self,
        load: impl FnOnce(&mut Self) -> Result<V> + Send + 'static,
    ) -> Transfer<V> {
        let site = Site::current();
        let ticket = self.stream.arena_for_buffers(Activity::Queued).map(|(_, ticket)| ticket);
        self.stream.clone().start(move |stream| {
            let _keeps_its_group_awake = ticket.map_err(TransferError::alone)?;
            self.stream = stream.map_err(TransferError::alone)?;
            site.run(|| load(&mut self)).map_err(TransferError::alone)
        })
    }
}
