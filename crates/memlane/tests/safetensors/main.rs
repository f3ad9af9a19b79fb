//! Checkpoints as people bring them: good ones load whole, and bad ones are refused by name.

mod fixture;
mod folders;
mod gguf;
mod heap;
mod layouts;
mod limits;
mod loading;
mod properties;
mod refusals;
mod replacing;
mod saving;
