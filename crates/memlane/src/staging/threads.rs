//! Whether a transfer gets helpers. Waking them has a price, and so has waiting for one that has lost its core.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::context::Stream;

/// Below this, even looking at the clock counts.
const MIN_TIMED: usize = 8 << 10;
/// Below this, waking another thread takes longer than it saves. Half of it is enough in a run of
/// transfers, which wakes the threads only once.
const MIN_SHARED: usize = 512 << 10;
/// Transfers that start closer together than this are a run: helpers stay awake from one to the next.
const MAX_RUN_GAP: Duration = Duration::from_micros(100);
/// A transfer comes alone if none has started for this long.
const MIN_LONE_GAP: Duration = Duration::from_millis(1);
/// After such a pause, cores are slow to wake as well. Below this size helpers then save little, and on
/// a busy host a delay too short to count as a stall makes the transfer several times as long.
const MIN_SHARED_LONE: usize = 2 << 20;
/// On a busy host, the last helper is a time slice late. One thread copies this much in about that time.
const MIN_SHARED_WHEN_BUSY: usize = 24 << 20;
/// The same for work that costs more for each byte than a copy.
const MIN_COARSE_SHARED_WHEN_BUSY: usize = 4 << 20;
/// So many threads copy well above PCIe's speed.
const MANY_THREADS: usize = 12;

thread_local! {
    /// When this thread last started a transfer.
    static LAST_STARTED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// What came shortly before a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// No other.
    Lone,
    /// Only other threads' transfers. They are no run, since none has a next that helpers could stay for.
    BesideOthers,
    /// One of its own thread's.
    Following,
}

/// Who works on a transfer. Make one for each, since the pool counts them.
#[derive(Clone, Copy)]
pub(crate) struct Threads {
    /// The most, the caller's included.
    pub(crate) count: usize,
    /// Whether other work competes for their cores.
    pub(super) expect_stalls: bool,
    pub(super) arrival: Arrival,
}

impl Threads {
    pub(super) const ALONE: Self =
        Self { count: 1, expect_stalls: false, arrival: Arrival::Following };

    #[inline]
    pub(crate) fn for_copy(stream: &Stream, bytes: usize) -> Self {
        Self::new(stream, bytes, MIN_SHARED_LONE, MIN_SHARED_WHEN_BUSY)
    }

    pub(super) fn for_coarse_work(stream: &Stream, bytes: usize) -> Self {
        Self::new(stream, bytes, MIN_SHARED, MIN_COARSE_SHARED_WHEN_BUSY)
    }

    pub(super) fn have_time_to_spare(self) -> bool {
        self.count >= MANY_THREADS && !self.expect_stalls
    }

    #[inline]
    fn new(
        stream: &Stream,
        bytes: usize,
        min_shared_lone: usize,
        min_shared_when_busy: usize,
    ) -> Self {
        let pool = &stream.shared().thread_pool;
        // A forked child may take no lock. Its transfer fails next.
        if bytes < MIN_TIMED || stream.shared().gate.is_forked() {
            return Self::ALONE;
        }
        let now = Instant::now();
        let anyones_gap = pool.time_since_last_asked(now);
        let gap = LAST_STARTED.replace(Some(now)).map_or(Duration::MAX, |last| now - last);
        let (arrival, min_shared) = match gap {
            _ if anyones_gap >= MIN_LONE_GAP => (Arrival::Lone, min_shared_lone),
            _ if gap >= MIN_LONE_GAP => (Arrival::BesideOthers, min_shared_lone),
            _ if gap.max(anyones_gap) < MAX_RUN_GAP => (Arrival::Following, MIN_SHARED / 2),
            _ => (Arrival::Following, MIN_SHARED),
        };
        let alone = Self { arrival, ..Self::ALONE };
        if bytes < min_shared {
            return alone;
        }
        let expect_stalls = pool.expects_stalls(bytes.div_ceil(MIN_SHARED_WHEN_BUSY));
        if expect_stalls && bytes < min_shared_when_busy {
            return alone;
        }
        Self { count: pool.max_threads(), expect_stalls, ..alone }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::context::Device;

    #[test]
    fn a_lone_copy_of_one_mebibyte_asks_for_no_helper() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        std::thread::sleep(2 * MIN_LONE_GAP);
        assert_eq!(Threads::for_copy(ctx.stream(), 1 << 20).count, 1);
    }

    #[test]
    fn nor_does_one_that_only_follows_another_threads() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        let (ask, both) = (|| Threads::for_copy(ctx.stream(), 1 << 20), Barrier::new(2));
        let first_on_its_thread = || {
            both.wait();
            let threads = ask();
            assert!(threads.count == 1 && threads.arrival != Arrival::Following);
        };
        std::thread::scope(|scope| [(); 2].map(|()| _ = scope.spawn(first_on_its_thread)));
    }
}
