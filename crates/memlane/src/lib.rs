//! Safe GPU memory at the speed of the link.
#![allow(dead_code, unused_imports, unreachable_pub)]

mod addresses;
mod backend;
mod bytes;
mod lock;
mod order;
mod os;
mod pool;
mod size;
mod threads;
mod trace;
