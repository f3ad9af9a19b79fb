//! Graphs on the CPU: a shared list of jobs, which a queue runs as one task.

use std::ptr;

use memlane_core::Result;

use super::task::{Jobs, Task, job};
use super::{Cpu, leak, queue, reclaim};
use crate::backend::{GraphId, Graphs, Op, QueueId};

impl Graphs for Cpu {
    unsafe fn create_graph(&self, ops: &[Op<'_>]) -> Result<GraphId> {
        // SAFETY: the jobs run only through `start_graph`, whose caller vouches for their memory.
        let jobs: Jobs = ops.iter().map(|op| unsafe { job(op) }).collect();
        Ok(GraphId(leak(jobs)))
    }

    unsafe fn start_graph(&self, id: QueueId, graph: GraphId) -> Result<()> {
        // SAFETY: the queue is alive, and the graph's handle is a leaked box of this type.
        let (queue, jobs) = unsafe { (queue(id), &*ptr::with_exposed_provenance::<Jobs>(graph.0)) };
        queue.push(Task::all_of(Jobs::clone(jobs)))
    }

    unsafe fn destroy_graph(&self, graph: GraphId) -> Result<()> {
        // SAFETY: `create_graph` leaked this, and the caller is done with it.
        drop(unsafe { reclaim::<Jobs>(graph.0) });
        Ok(())
    }
}
