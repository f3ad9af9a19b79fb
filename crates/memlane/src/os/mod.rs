//! Every call to the operating system, each with a portable fallback.

mod machine;
mod pages;
mod process;

pub(crate) use machine::{cores, numa_node_of_pci_device, total_memory};
pub(crate) use pages::{HUGE_PAGE, PAGE, Pages, prefer_huge_pages};
pub(crate) use process::Process;
