//! One suite for every backend. A test is called `backend::topic::promise`, and one that cannot run
//! here is listed as ignored.
//!
//! A topic is a module. Add its line below, and list its tests in it with [`harness::tests`].
//!
//! | Variable | Effect |
//! |---|---|
//! | `MEMLANE_TEST_REQUIRE=cuda,opencl` | These backends' tests fail if the backend is absent. Naming `cuda` asks for a real driver. |
//! | `MEMLANE_TEST_STAND_IN=0` | Where there is no CUDA driver, does not use the stand-in for one. |
//! | `MEMLANE_TEST_SCALE=64` | Divides the large sizes and counts, for slow tools. |
//! | `MEMLANE_TEST_SANITIZER=1` | A sanitizer is watching: no races on purpose, and on a real device no traps, leaks or gates. |
//! | `MEMLANE_TEST_TIMEOUT=120` | The seconds after which a test counts as hung. |
//! | `MEMLANE_TEST_OPERATIONS=1000000` | Turns the model's long run on, with this many operations. |
//! | `MEMLANE_TEST_THREADS=16` | The long run's threads; 4 by default. |
//! | `MEMLANE_TEST_SEED=1` | The long run's seed. |

#![allow(unexpected_cfgs, reason = "`inventory::submit` names systems that rustc does not know")]

mod harness;

mod advice;
mod arguments;
mod arrays;
mod blocks;
mod caching;
mod callers;
mod calls;
mod captures;
mod checkpoints;
mod configured;
mod copies;
mod cuda_cards;
mod cuda_driver;
mod cuda_facts;
mod cuda_peers;
mod devices;
mod faults;
#[cfg(unix)]
mod files;
mod fills;
#[cfg(unix)]
mod fork;
mod futures;
mod graphs;
mod growable;
mod helpers;
mod interop;
mod kernels;
mod life;
mod limits;
mod linear;
mod long_lives;
mod memory_types;
mod model;
mod offload;
mod opencl_driver;
mod ordering;
mod pages;
mod pipeline;
mod pools;
mod preemption;
mod reclaiming;
mod regions;
mod registration;
#[cfg(target_os = "linux")]
mod saving;
mod slabs;
mod slots;
mod staging;
mod timing;
mod tracking;

fn main() -> std::process::ExitCode {
    harness::run()
}
