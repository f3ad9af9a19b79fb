//! Arenas whose pages can all be unmapped, and later mapped again at the same addresses.
//!
//! Such an arena is *exclusive*: it has only pages, and shares none with another arena's blocks. While
//! it sleeps its blocks keep their places and can be released, but nothing may be allocated from it, and
//! the rest of the pool leaves it alone. One thread at a time puts it to sleep or wakes it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::Result;

use super::pages::AddressSpace;
use super::selection::Selection;
use super::sizing::{Class, LARGE_PAGE};
use super::tlsf::Memory;
use super::{Arena, Pool, Reservation, virtual_memory};
use crate::backend::unsupported;

/// The state of an arena that is asleep, or not yet fully awake.
#[derive(Debug, Default)]
pub(super) struct Sleep {
    /// The end of each page that has no memory, by its start.
    unmapped: BTreeMap<usize, usize>,
    /// Whether no page is mapped, and no thread is about to map or unmap one.
    deep: bool,
}

impl Sleep {
    /// The parts of a run that have memory.
    fn mapped_in(&self, run: Range<usize>) -> Vec<Range<usize>> {
        let (mut mapped, mut at) = (Vec::new(), run.start);
        for (&start, &end) in self.unmapped.range(run.clone()).chain([(&run.end, &run.end)]) {
            mapped.extend((at < start).then_some(at..start));
            at = end;
        }
        mapped
    }
}

impl Pool {
    fn space_for_sleep(&self) -> Result<&AddressSpace> {
        let feature = "giving memory back while keeping its addresses";
        self.address_space
            .as_ref()
            .ok_or_else(|| unsupported(self.upstream.gate.capabilities.kind, feature))
    }

    /// An exclusive arena for the timeline `home`. It is `Unsupported` without virtual memory.
    pub(crate) fn create_group_arena(&self, home: u64) -> Result<Arc<Arena>> {
        self.space_for_sleep()?;
        self.arenas().iter().for_each(|arena| self.forget_dropped(arena));
        Ok(self.add_arena(home, true))
    }

    /// Unmaps every page of an exclusive arena, also after a wake that failed halfway. After an error
    /// some may still be mapped, and [`Self::map_arena`] restores the others.
    ///
    /// # Safety
    /// All work on its live blocks has finished, and none starts on a block until that is mapped again.
    pub(crate) unsafe fn unmap_arena(&self, arena: &Arena) -> Result<()> {
        let _transit = self.accounting.transits.begin_move();
        arena.lock().unpark_all();
        self.free_all(arena.remove_cached(&mut { Selection::ALL }).into_iter().map(|it| it.1))?;

        let mut state = arena.lock();
        // Even if it sleeps already, or another thread could give away the addresses that are read below.
        state.sleep.get_or_insert_default().deep = false;
        state.unpark_all();
        let dropped_work = Class::ALL.map(|class| state.tlsf(class).unfinished_work());
        drop(state);
        dropped_work.iter().try_for_each(|pending| pending.wait())?;

        for class in Class::ALL {
            // The pages that come back are filled at once, so they are large, as a batch's are.
            let page = if class == Class::Small { 0 } else { class.largest_page().max(LARGE_PAGE) };
            let runs = arena.lock().tlsf(class).runs();
            for run in runs {
                let parts = arena.lock().sleep.get_or_insert_default().mapped_in(run);
                for part in parts {
                    // SAFETY: these are whole pages. The caller has waited for the live blocks, and we
                    // for the others.
                    unsafe { virtual_memory::unmap(&self.upstream.gate, part.clone()) }?;
                    self.accounting.unreserve(part.len());
                    let mut state = arena.lock();
                    let pages = state.tlsf(class).redraw_pages(part, page);
                    let sleep = state.sleep.get_or_insert_default();
                    sleep.unmapped.extend(pages.into_iter().map(|page| (page.start, page.end)));
                }
            }
        }
        arena.lock().sleep.get_or_insert_default().deep = true;
        Ok(())
    }

    /// Begins a wake, by taking room under the limit for all the pages that a sleeping arena lacks. Taken
    /// page by page, it would be kept from other threads by a wake that then fails.
    pub(crate) fn reserve_for_wake(&self, arena: &Arena) -> Result<Reservation> {
        self.forget_dropped(arena);
        let bytes = arena.lock().sleep.as_mut().map_or(0, |sleep| {
            sleep.deep = false;
            sleep.unmapped.iter().map(|(start, end)| end - start).sum()
        });
        let accounting = &self.accounting;
        if bytes > accounting.limit.load(Relaxed).saturating_sub(accounting.live()) {
            return Err(self.out_of_memory(bytes));
        }
        self.evict_until_made(bytes, bytes, &mut || Ok(()))?;
        Ok(Reservation::new(accounting, bytes))
    }

    /// Maps the pages that a sleeping arena lacks at `addresses`. They hold unspecified bytes. `room` is
    /// from [`Self::reserve_for_wake`].
    pub(crate) fn map_missing(
        &self,
        arena: &Arena,
        addresses: Range<usize>,
        room: &mut Reservation,
    ) -> Result<()> {
        let state = arena.lock();
        let Some(sleep) = &state.sleep else { return Ok(()) };
        let below_end =
            sleep.unmapped.range(..addresses.end).rev().map(|(&start, &end)| start..end);
        let pages: Vec<_> = below_end.take_while(|page| page.end > addresses.start).collect();
        drop(state);
        for page in pages.into_iter().rev() {
            // SAFETY: the page lies in the arena's addresses, and is listed as unmapped.
            let map = &mut || unsafe {
                virtual_memory::map(&self.upstream.gate, page.start, &[page.len()])
            };
            self.evict_until_made(page.len(), 0, map)?;
            self.accounting.driver_allocations.fetch_add(1, Relaxed);
            room.spend(page.len());
            arena.lock().sleep.get_or_insert_default().unmapped.remove(&page.start);
        }
        Ok(())
    }

    /// Maps all the pages that are still missing, which ends the arena's sleep.
    pub(crate) fn map_arena(&self, arena: &Arena, mut room: Reservation) -> Result<()> {
        self.map_missing(arena, 0..usize::MAX, &mut room)?;
        let mut state = arena.lock();
        state.sleep = None;
        state.publish(&self.accounting);
        Ok(())
    }

    /// Gives up the addresses of the blocks that were dropped while an arena slept.
    pub(super) fn forget_dropped(&self, arena: &Arena) {
        let mut state = arena.lock();
        let Some(mut sleep) = state.sleep.take_if(|sleep| sleep.deep) else { return };
        let mut removed = Vec::new();
        state.unpark_all();
        state.remove_cached(&mut { Selection::ALL }, &mut removed, &mut Vec::new());
        let mut holes = Vec::new();
        for (_, extent) in &removed {
            if let Memory::Pages(run) = &extent.memory {
                while let Some((&start, _)) = sleep.unmapped.range(run.addresses.clone()).next() {
                    sleep.unmapped.remove(&start);
                }
                holes.push(run.addresses.clone());
            }
        }
        state.sleep = Some(sleep);
        drop(state);
        if let Ok(space) = self.space_for_sleep() {
            holes.into_iter().for_each(|hole| space.add_hole(hole));
        }
    }
}
