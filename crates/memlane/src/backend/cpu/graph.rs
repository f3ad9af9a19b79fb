//! Graphs on the CPU: a shared list of commands, which a queue runs as one task.

use std::ptr;

use memlane_core::Result;

use super::task::{Commands, Task, command};
use super::{Cpu, leak, queue, reclaim};
use crate::backend::ext::{GraphId, Graphs};
use crate::backend::{Op, QueueId};

impl Graphs for Cpu {
    unsafe fn create_graph(&self, ops: &[Op<'_>]) -> Result<GraphId> {
        // SAFETY: the commands run only through `start_graph`, whose caller vouches for their memory.
        let commands: Commands = ops.iter().map(|op| unsafe { command(op) }).collect();
        Ok(GraphId(leak(commands)))
    }

    unsafe fn start_graph(&self, id: QueueId, graph: GraphId) -> Result<()> {
        // SAFETY: the queue is alive, and the graph's handle is a leaked box of this type.
        let (queue, commands) =
            unsafe { (queue(id), &*ptr::with_exposed_provenance::<Commands>(graph.0)) };
        queue.push(Task::all_of(Commands::clone(commands)))
    }

    unsafe fn destroy_graph(&self, graph: GraphId) -> Result<()> {
        // SAFETY: `create_graph` leaked this, and the caller is done with it.
        drop(unsafe { reclaim::<Commands>(graph.0) });
        Ok(())
    }
}
