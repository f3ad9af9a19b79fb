//! Safe GPU memory at the speed of the link.
#![allow(dead_code, unused_imports, unreachable_pub)]

mod backend;
mod bytes;
mod lock;
mod os;
mod threads;
