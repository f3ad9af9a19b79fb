//! The benchmarks, in groups that the command line names.

mod adapter;
mod allocation;
mod blocks;
mod checkpoint;
mod decode;
mod file;
pub(crate) mod first_load;
mod graph;
mod growth;
mod kv_cache;
mod launch;
mod offload;
mod opencl;
mod pinning;
mod pipeline;
mod pool;
mod prefetch;
mod save;
mod slices;
mod slots;
mod strided;
mod working_host;

use anyhow::{Context, Result};

use crate::bench::Bench;

#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) name: &'static str,
    about: &'static str,
    pub(crate) run: fn(&Bench) -> Result<()>,
    /// Whether the staging settings bear on it.
    pub(crate) staged: bool,
    /// Whether it runs only when named.
    pub(crate) opt_in: bool,
}

impl Group {
    const fn new(name: &'static str, run: fn(&Bench) -> Result<()>, about: &'static str) -> Self {
        Self { name, about, run, staged: false, opt_in: false }
    }

    const fn staged(self) -> Self {
        Self { staged: true, ..self }
    }

    const fn opt_in(self) -> Self {
        Self { opt_in: true, ..self }
    }
}

pub(crate) static ALL: &[Group] = &[
    Group::new("upload", slices::upload, "4 MiB to 1 GiB from a Vec").staged(),
    Group::new("download", slices::download, "4 MiB to 1 GiB into a slice").staged(),
    Group::new("small", slices::small, "4 KiB to 1 MiB, each way").staged(),
    Group::new("lone", working_host::lone, "16 KiB to 8 MiB, each call after a pause").staged(),
    Group::new("busy", working_host::busy, "1 MiB to 1 GiB, with all or half the cores busy")
        .staged(),
    Group::new("streams", working_host::streams, "four streams at once, quiet and busy").staged(),
    Group::new("pinned", slots::pinned_slices, "slices of PageLockedMemory").staged(),
    Group::new("burst", slots::after_burst, "1 GiB after 2000 small uploads").staged(),
    Group::new("to_vec", slices::to_vec, "1 GiB into a new Vec").staged(),
    Group::new("file", file::run, "a cached file of 1 GiB").staged(),
    Group::new("pin", pinning::run, "pinning 1 GiB"),
    Group::new("launch", launch::run, "a kernel with three buffers"),
    Group::new("opencl", opencl::run, "1 GiB each way through OpenCL").staged(),
    Group::new("alloc", allocation::run, "allocating and dropping"),
    Group::new("decode", decode::run, "the allocations of a language model's decoding"),
    Group::new("pool", pool::run, "a serving trace near a limit, and drops of gigabytes"),
    Group::new("graph", graph::run, "replaying 200 small kernels"),
    Group::new("grow", growth::run, "growing a buffer of 1 GiB by 2 MiB"),
    Group::new("prefetch", prefetch::run, "a first pass over 32 MiB of managed memory"),
    Group::new("blocks", blocks::run, "copy_blocks, 4096 at a time"),
    Group::new("kv", kv_cache::run, "a KV cache's blocks, and a kernel beside them"),
    Group::new("strided", strided::run, "a device copy of 16-byte rows"),
    Group::new("pipeline", pipeline::run, "up, a kernel and down, overlapped").staged(),
    Group::new("park", offload::park, "restoring 1 GiB of parked weights of each type"),
    Group::new("sleep", offload::sleep, "8 GiB asleep and awake, beside torch_memory_saver"),
    Group::new("layers", offload::layers, "2 GiB of layers through a quarter of that"),
    Group::new("adapter", adapter::run, "cudarc's own slices, through memlane-cudarc"),
    Group::new("checkpoint", checkpoint::cached, "2.2 GB, cached, beside Python's loaders")
        .staged(),
    Group::new("first_load", first_load::run, "a new process's load: experts, a rank, f16, GGUF")
        .staged(),
    Group::new("save", save::run, "2.2 GB to a folder in memory, beside Python's").staged(),
    Group::new("large", checkpoint::large, "a checkpoint of 22 GB, cached").staged().opt_in(),
    Group::new("uncached", checkpoint::uncached, "2.2 GB from the disk").staged().opt_in(),
];

pub(crate) fn find(name: &str) -> Result<&'static Group> {
    ALL.iter().find(|group| group.name == name).with_context(|| {
        let names: Vec<_> = ALL.iter().map(|group| group.name).collect();
        format!("no group is called {name}; the groups are {}", names.join(", "))
    })
}

pub(crate) fn help() -> String {
    ALL.iter().fold("Groups:".to_owned(), |text, group| {
        let staged = if group.staged { " (staged)" } else { "" };
        let opt_in = if group.opt_in { " (opt-in)" } else { "" };
        format!("{text}\n  {:<12} {}{staged}{opt_in}", group.name, group.about)
    })
}
