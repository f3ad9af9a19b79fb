//! Every call to the operating system, each with a portable fallback.

mod files;
mod libraries;
mod machine;
mod pages;
mod process;
mod shared_pages;
pub(crate) mod virtual_memory;

pub(crate) use files::{read_at, reopen_direct, write_all_at};
pub(crate) use libraries::is_library_loaded;
pub(crate) use machine::{cores, numa_node_of_pci_device, total_memory};
pub(crate) use pages::{HUGE_PAGE, PAGE, Pages, prefer_huge_pages};
pub(crate) use process::{Process, on_fork};
pub(crate) use shared_pages::{SharedName, SharedPages};
