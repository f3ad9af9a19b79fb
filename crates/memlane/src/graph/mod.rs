//! Graphs: work that is recorded once and replayed with one call.
//!
//! A graph keeps no memory alive, since that would not stop a replay from writing under a live
//! slice. Each replay borrows the memory again, and nothing starts unless every recorded byte is
//! lent with the access that it needs, from the very allocation that was recorded.

mod builder;
mod needs;
mod operands;
mod replay;
mod step;

pub use builder::GraphBuilder;
pub use operands::GraphOperands;
pub use replay::Graph;
