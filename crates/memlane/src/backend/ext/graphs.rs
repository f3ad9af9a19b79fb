//! Graphs: ops that are given to a backend once, and started many times with one call.

use std::sync::Arc;

use memlane_core::Result;

use crate::backend::{Backend, Call, Gate, Op, Queue, QueueId, unsupported};

/// A list of ops in the backend's own form.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GraphId(pub(crate) usize);

/// What a backend with graphs can do, under the [backend contract](crate::backend).
pub(crate) trait Graphs {
    /// Runs nothing. The ops' memory need only be alive during this call and during each run.
    unsafe fn create_graph(&self, ops: &[Op<'_>]) -> Result<GraphId>;
    /// Does what enqueueing each op in turn would.
    unsafe fn start_graph(&self, queue: QueueId, graph: GraphId) -> Result<()>;
    unsafe fn destroy_graph(&self, graph: GraphId) -> Result<()>;
}

fn graphs(backend: &dyn Backend) -> Result<&dyn Graphs> {
    backend.graphs().ok_or_else(|| unsupported(backend.capabilities().kind, "graphs of its own"))
}

/// Owns a backend's graph. It must outlive every run.
#[derive(Debug)]
pub(crate) struct OwnedGraph {
    gate: Arc<Gate>,
    id: GraphId,
}

impl OwnedGraph {
    /// Gives `Unsupported` where the backend, or its driver, has no graphs.
    ///
    /// # Safety
    /// Each op keeps the backend contract, and its memory and code are alive.
    pub(crate) unsafe fn new(gate: &Arc<Gate>, ops: &[Op<'_>]) -> Result<Self> {
        // SAFETY: the caller's promise.
        let id =
            gate.call(Call::Create, |backend| unsafe { graphs(backend)?.create_graph(ops) })?;
        Ok(Self { gate: Arc::clone(gate), id })
    }

    /// # Safety
    /// The queue is of the same driver, and [`Queue::enqueue`] could be called with each op.
    #[inline]
    pub(crate) unsafe fn start(&self, queue: &Queue) -> Result<()> {
        // SAFETY: both handles are alive, and the caller vouches for the ops.
        self.gate.call(Call::Enqueue, |backend| unsafe {
            graphs(backend)?.start_graph(queue.id(), self.id)
        })
    }
}

impl Drop for OwnedGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and this is its last use. A failure leaks it.
        let _ = self
            .gate
            .call(Call::Release, |backend| unsafe { graphs(backend)?.destroy_graph(self.id) });
    }
}
