//! Taking cached memory out of an arena, to move it to another or to free it.
//!
//! Whether work has finished can only be asked outside the arena's lock. So a search first takes what
//! is known to be idle, then asks about the rest of what it wanted, and looks once more.

#![forbid(unsafe_code)]

use super::arena::{Arena, ArenaState};
use super::sizing::Class;
use super::tlsf::{Cached, Extent};
use crate::order::Pending;

/// Which cached memory to take out of an arena.
pub(super) struct Selection<'a> {
    pub(super) classes: &'a dyn Fn(Class) -> bool,
    pub(super) wanted: &'a dyn Fn(&Cached<'_>) -> bool,
    /// `None` takes memory whatever its work. Else all work must have finished but for that on this
    /// timeline, which is none for 0.
    pub(super) idle_except: Option<u64>,
    /// How much is still wanted. Memory goes in whole pages and slabs, so more may be taken.
    pub(super) bytes: usize,
    /// How many free blocks of each class to look at.
    pub(super) depth: usize,
}

impl Selection<'_> {
    pub(super) const ALL: Self = Self {
        classes: &|_| true,
        wanted: &|_| true,
        idle_except: None,
        bytes: usize::MAX,
        depth: usize::MAX,
    };
}

impl Arena {
    /// Takes out cached memory, and subtracts it from what `selection` wants.
    pub(super) fn remove_cached(&self, selection: &mut Selection<'_>) -> Vec<(Class, Extent)> {
        let (mut removed, mut busy) = (Vec::new(), Vec::new());
        if selection.bytes == 0 {
            return removed;
        }
        self.lock().remove_cached(selection, &mut removed, &mut busy);
        let except = selection.idle_except.unwrap_or(0);
        let finished = |pending: &mut Pending| usize::from(pending.poll(except));
        if selection.bytes > 0 && busy.iter_mut().map(finished).sum::<usize>() > 0 {
            self.lock().remove_cached(selection, &mut removed, &mut busy);
        }
        removed
    }
}

impl ArenaState {
    /// Adds the work of what is wanted, but not known to be idle, to `busy`.
    pub(super) fn remove_cached(
        &mut self,
        selection: &mut Selection<'_>,
        removed: &mut Vec<(Class, Extent)>,
        busy: &mut Vec<Pending>,
    ) {
        if self.sleep.is_some() {
            return;
        }
        for class in Class::ALL.into_iter().rev().filter(|&class| (selection.classes)(class)) {
            let tlsf = self.tlsf(class);
            for index in (0..tlsf.cached_count()).rev().take(selection.depth) {
                if selection.bytes == 0 {
                    break;
                }
                let cached = tlsf.cached(index);
                if !(selection.wanted)(&cached) {
                    continue;
                }
                if selection.idle_except.is_some_and(|except| !cached.pending.is_only_on(except)) {
                    busy.push(cached.pending.unfinished());
                    continue;
                }
                let extent = tlsf.remove(cached.node, selection.bytes);
                selection.bytes = selection.bytes.saturating_sub(extent.bytes());
                removed.push((class, extent));
            }
            self.note_low(class);
        }
    }
}
