//! Whether a transfer gets helpers. Waking them has a price, and so has waiting for one that has lost its core.

#![forbid(unsafe_code)]

use std::time::Duration;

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

/// Who works on a transfer. Make one for each, since the pool counts them.
#[derive(Clone, Copy)]
pub(crate) struct Threads {
    /// The most, the caller's included.
    pub(crate) count: usize,
    /// Whether other work competes for their cores.
    pub(super) expect_stalls: bool,
    pub(super) is_lone: bool,
}

impl Threads {
    pub(super) const ALONE: Self = Self { count: 1, expect_stalls: false, is_lone: false };

    #[inline]
    pub(crate) fn for_copy(stream: &Stream, bytes: usize) -> Self {
        Self::new(stream, bytes, MIN_SHARED_LONE, MIN_SHARED_WHEN_BUSY)
    }

    pub(super) fn for_coarse_work(stream: &Stream, bytes: usize) -> Self {
        Self::new(stream, bytes, MIN_SHARED, MIN_COARSE_SHARED_WHEN_BUSY)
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
        let gap = pool.time_since_last_asked();
        let alone = Self { is_lone: gap >= MIN_LONE_GAP, ..Self::ALONE };
        let min_shared = match gap {
            _ if alone.is_lone => min_shared_lone,
            _ if gap < MAX_RUN_GAP => MIN_SHARED / 2,
            _ => MIN_SHARED,
        };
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
    use super::*;
    use crate::context::Device;

    #[test]
    fn a_lone_copy_of_one_mebibyte_asks_for_no_helper() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        std::thread::sleep(2 * MIN_LONE_GAP);
        assert_eq!(Threads::for_copy(ctx.stream(), 1 << 20).count, 1);
    }
}
