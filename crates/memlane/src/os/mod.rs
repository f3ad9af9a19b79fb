//! Every call to the operating system, each with a portable fallback.

mod affinity;
mod attributes;
mod files;
mod host_memory;
mod libraries;
mod limits;
mod locks;
mod machine;
mod memory_files;
mod pages;
mod process;
mod readahead;
mod saving;
mod shared_pages;
pub(crate) mod virtual_memory;

pub(crate) use affinity::Cores;
#[cfg(feature = "safetensors")]
pub(crate) use attributes::hash_extended_attributes;
pub(crate) use attributes::{copy_attributes, inherit_attributes};
pub(crate) use files::{read_at, reopen, write_all_at};
pub(crate) use host_memory::available_memory;
pub(crate) use libraries::is_library_loaded;
pub(crate) use limits::{max_addresses, max_open_files};
#[cfg(feature = "safetensors")]
pub(crate) use locks::FolderLock;
pub(crate) use locks::exclude_other_savers;
pub(crate) use machine::{numa_node_of_pci_device, total_memory};
pub(crate) use memory_files::{is_in_memory, write_mapped};
pub(crate) use pages::{HUGE_PAGE, PAGE, Pages, prefer_huge_pages};
pub(crate) use process::{Process, on_fork};
pub(crate) use readahead::prefetch;
pub(crate) use saving::{
    create_new, create_unnamed, is_unsupported, link_unnamed, names_a_descriptor, open_log, sync,
};
pub(crate) use shared_pages::{SharedName, SharedPages};
