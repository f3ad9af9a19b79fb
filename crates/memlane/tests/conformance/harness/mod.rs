//! What every topic needs. `use crate::harness::*` brings all of it, and memlane's prelude.

mod checks;
mod child;
mod data;
mod gate;
mod kernels;
mod kinds;
mod property;
mod runner;
mod settings;
mod test;
mod usage;

pub(crate) use memlane::BackendKind::{Cpu, Cuda, OpenCl};
pub(crate) use memlane::prelude::*;
pub(crate) use memlane::testing::{self, Call};
pub(crate) use memlane_stand_in as stand_in;

pub(crate) use checks::{Failure, Outcome, assert_panics, assert_refused, assert_same, difference};
pub(crate) use child::{is_child, rerun, succeeded};
pub(crate) use data::{KIB, MIB, Random, noise, unwritten};
pub(crate) use kernels::{Kernels, mix};
pub(crate) use kinds::{Kind, Linear};
pub(crate) use property::{any_kind, for_all};
pub(crate) use runner::run;
pub(crate) use settings::{is_full_size, is_unwatched, number, scaled};
pub(crate) use test::{Test, tests};
pub(crate) use usage::Usage;

/// Every kind of backend call.
pub(crate) const CALLS: [Call; 11] = [
    Call::Query,
    Call::Allocate,
    Call::Register,
    Call::Create,
    Call::Release,
    Call::Enqueue,
    Call::Record,
    Call::WaitForEvent,
    Call::Poll,
    Call::SynchronizeEvent,
    Call::SynchronizeQueue,
];
