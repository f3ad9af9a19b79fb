//! Ends the program with one line when the host refuses memory, as it does under `ulimit -v`.
//!
//! Rust would abort, with a core dump. Allocations are everywhere, those of other crates included,
//! so this is done once, in the allocator, and not at each of them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_int;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, panic, thread};

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: every call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        granted(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn granted(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        give_up(format_args!("the system refused {bytes} bytes"));
    }
    block
}

/// A thread's stacks do not come from the allocator, and the standard library panics for want of one.
pub(crate) fn catch_failing_threads() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    share_one_heap_if_limited();
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let text = panic.payload().downcast_ref::<String>().map_or("", String::as_str);
        if text.starts_with("failed to spawn thread") || text.contains("alternative stack") {
            give_up(format_args!("the system refused another thread"));
        }
        report(panic);
    }));
}

/// A thread that finds no addresses for a heap of its own maps a page for each small allocation. Some of
/// those are glibc's, which aborts if one fails. The main heap keeps room in hand for them.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn share_one_heap_if_limited() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the first call writes only `limit`, and there is no other thread yet.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_AS, &mut limit) == 0
            && limit.rlim_cur != libc::RLIM_INFINITY
        {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}

/// Allocates nothing, and runs no exit handler, since a driver's might.
#[cold]
fn give_up(cause: fmt::Arguments<'_>) -> ! {
    unsafe extern "C" {
        safe fn _exit(status: c_int) -> !;
    }
    static ENDING: AtomicBool = AtomicBool::new(false);
    while ENDING.swap(true, Relaxed) {
        thread::sleep(std::time::Duration::MAX);
    }
    let _ = writeln!(io::stderr(), "error: out of host memory: {cause}; see `ulimit -a`");
    _exit(1)
}
