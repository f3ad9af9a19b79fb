//! Counts one pool's live memory by site.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Holder, Site};
use crate::os::Process;
use crate::sync::Mutex;

/// How many holders an error names.
const NAMED: usize = 3;

#[derive(Debug)]
pub(crate) struct Tally {
    is_on: AtomicBool,
    /// A forked child must not take the lock, which a thread that it lacks may hold.
    process: Process,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// The count and the bytes of each site that holds anything.
    sites: HashMap<Site, (usize, usize)>,
    total: usize,
    peak: usize,
    /// `None` while the peak is the present. Listing at each new peak would make growth quadratic.
    at_peak: Option<Vec<Holder>>,
}

impl State {
    /// The largest first.
    fn holders(&self) -> Vec<Holder> {
        let holder =
            |(site, &(count, bytes)): (&Site, _)| Holder { site: site.clone(), count, bytes };
        let mut holders: Vec<Holder> = self.sites.iter().map(holder).collect();
        holders.sort_unstable_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| a.site.cmp(&b.site)));
        holders
    }

    /// Changes the size of one allocation. One of no bytes is not counted.
    fn resize(&mut self, site: &Site, old: usize, new: usize) {
        if new < old && self.at_peak.is_none() {
            self.at_peak = Some(self.holders());
        }
        let (count, bytes) = self.sites.entry(site.clone()).or_default();
        *count = *count + usize::from(new > 0) - usize::from(old > 0);
        *bytes = *bytes - old + new;
        // Labels may be made at run time without end.
        if *count == 0 {
            self.sites.remove(site);
        }
        self.total = self.total - old + new;
        if self.total > self.peak {
            (self.peak, self.at_peak) = (self.total, None);
        }
    }
}

impl Default for Tally {
    fn default() -> Self {
        let is_on = std::env::var_os("MEMLANE_TRACKING").is_some_and(|v| !v.is_empty() && v != "0");
        Self { is_on: is_on.into(), process: Process::current(), state: Arc::default() }
    }
}

impl Tally {
    pub(crate) fn set_on(&self, on: bool) {
        self.is_on.store(on, Relaxed);
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Counts an allocation under the [current](Site::current) site, if tracking is on.
    #[inline]
    #[track_caller]
    pub(crate) fn hold(&self, bytes: usize) -> Option<Box<Holding>> {
        if self.is_on() { Some(self.hold_at(Site::current(), bytes)) } else { None }
    }

    #[cold]
    fn hold_at(&self, site: Site, bytes: usize) -> Box<Holding> {
        let state = Arc::clone(&self.state);
        let mut holding = Box::new(Holding { state, process: self.process, site, bytes: 0 });
        holding.resize(bytes);
        holding
    }

    /// The holders now, and at the peak.
    pub(crate) fn holders(&self) -> [Vec<Holder>; 2] {
        if !self.process.is_current() {
            return Default::default();
        }
        let state = self.state.lock();
        let live = state.holders();
        let at_peak = state.at_peak.clone().unwrap_or_else(|| live.clone());
        [live, at_peak]
    }

    /// A clause for an `OutOfMemory` error, which is empty if nothing is tracked.
    pub(crate) fn largest(&self) -> String {
        let [live, _] = self.holders();
        let named: Vec<String> = live.iter().take(NAMED).map(Holder::to_string).collect();
        match named.is_empty() {
            true => String::new(),
            false => format!("; the largest holders are {}", named.join(", ")),
        }
    }
}

/// One allocation's part in a tally, until it is dropped.
#[derive(Debug)]
pub(crate) struct Holding {
    state: Arc<Mutex<State>>,
    process: Process,
    site: Site,
    bytes: usize,
}

impl Holding {
    pub(crate) fn resize(&mut self, bytes: usize) {
        if self.process.is_current() {
            self.state.lock().resize(&self.site, std::mem::replace(&mut self.bytes, bytes), bytes);
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.resize(0);
    }
}
