//! Slabs that hold one block, and are never cached.

#![forbid(unsafe_code)]

use std::sync::Arc;

use memlane_core::Result;

use super::Pool;
use super::sizing::Class;
use super::tlsf::{Extent, Memory};
use super::upstream::Slab;
use crate::backend::Place;
use crate::tracking::Holding;

/// Dropping it gives it back to the driver: on the reclaimer's thread, where that would wait.
pub(crate) struct LoneSlab {
    pool: Arc<Pool>,
    slab: Slab,
    _holding: Option<Box<Holding>>,
}

impl Pool {
    /// A slab of just `bytes`, within the limit. Its owner drops it only once all work on it has finished.
    pub(crate) fn allocate_alone(&self, bytes: usize) -> Result<LoneSlab> {
        let pool = self.this.upgrade().expect("a pool that is in use has an owner");
        let slab = self.with_room(bytes, &mut || self.upstream.allocate(bytes))?;
        self.accounting.add_live(bytes);
        Ok(LoneSlab { pool, slab, _holding: self.accounting.tally.hold(bytes) })
    }
}

impl LoneSlab {
    pub(crate) fn place(&self) -> Place {
        self.slab.place
    }
}

impl Drop for LoneSlab {
    fn drop(&mut self) {
        self.pool.accounting.remove_live(self.slab.bytes);
        let _transit = self.pool.accounting.transits.begin_move();
        self.pool.send_back(vec![(Class::Small, Extent::new(Memory::Slab(self.slab)))]);
    }
}
