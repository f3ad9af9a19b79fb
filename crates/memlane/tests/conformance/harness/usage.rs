//! What the process holds, for showing that all of it is given back. Measure in an `isolated` test.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use memlane::Device;
use memlane_core::driver::Driver;

use super::{Cuda, KIB, MIB, Outcome};

static HEAP: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { System.alloc(layout) }, layout)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { System.alloc_zeroed(layout) }, layout)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn counted(block: *mut u8, layout: Layout) -> *mut u8 {
    HEAP.fetch_add(if block.is_null() { 0 } else { layout.size() }, Relaxed);
    block
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    threads: usize,
    descriptors: usize,
    /// Bytes from Rust's allocator.
    heap: usize,
    /// Bytes of host memory, which include pinned memory and the CPU backend's device memory.
    pub(crate) resident: usize,
    /// Bytes in use on a CUDA card, by anyone.
    on_card: usize,
}

impl Usage {
    /// For [`Test::when`](super::Test::when).
    pub(crate) fn can_be_measured(_: &Device) -> bool {
        cfg!(target_os = "linux")
    }

    /// Keeps new threads to one heap, since the C library gives back only that one's free pages.
    pub(crate) fn make_exact() {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: this only changes where later allocations come from.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1)
        };
    }

    pub(crate) fn now(device: &Device) -> Outcome<Self> {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: this only hands free pages back to the system.
        unsafe {
            libc::malloc_trim(0)
        };
        let heap = HEAP.load(Relaxed);
        let status = fs::read_to_string("/proc/self/status")?;
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            line.and_then(|line| line.split_whitespace().next()).unwrap_or(name).parse::<usize>()
        };
        Ok(Self {
            threads: field("Threads:")?,
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            heap,
            resident: field("VmRSS:")? * KIB,
            on_card: if device.backend() == Cuda { used_on_card(device)? } else { 0 },
        })
    }

    /// Checks that no more is held than was, giving threads that are ending time to end.
    #[track_caller]
    pub(crate) fn assert_regained(self, device: &Device) -> Outcome<Self> {
        let deadline = Instant::now() + Duration::from_secs(10);
        loop {
            let now = Self::now(device)?;
            // Tables and the driver's own pools keep the capacity that they once needed.
            if now.threads <= self.threads
                && now.descriptors <= self.descriptors
                && now.heap <= self.heap + 16 * KIB
                && now.on_card <= self.on_card + 16 * MIB
            {
                return Ok(now);
            }
            assert!(Instant::now() < deadline, "began with {self:?}, but ended with {now:?}");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

fn used_on_card(device: &Device) -> Outcome<usize> {
    let driver = Driver::load()?;
    let card = driver.device(device.index() as u32)?;
    let primary = driver.primary_context_retain(card)?;
    // SAFETY: the reference taken above is held until the guard has dropped, and then released.
    let (free, total) = unsafe {
        let told = driver.enter(primary).and_then(|_current| driver.memory_info());
        driver.primary_context_release(card).and(told)?
    };
    Ok(total - free)
}
