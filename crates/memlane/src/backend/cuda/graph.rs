//! CUDA graphs, built node by node. Capturing a stream would put limits on other threads' calls.
//!
//! The nodes form one chain, which keeps a stream's order and is the shape that launches fastest.
//!
//! Each graph runs on a stream of its own, joined to the caller's by events. Launching a graph on a
//! stream while another thread enqueues there makes the driver (580) lose that other work's place
//! in the order, so that events and waits no longer cover it.

use std::ffi::c_void;
use std::ptr;

use memlane_core::Result;
use memlane_core::driver::{
    Context, DevicePtr, Driver, Endpoint, Function, Graph, GraphExec, GraphNode, LaunchConfig,
    Pattern,
};

use super::lower::Sink;
use super::{Cuda, stream};
use crate::backend::ext::{GraphId, Graphs};
use crate::backend::{Backend, Op, QueueId, Waiting};
use crate::sync::Mutex;

/// What a [`GraphId`] points at. The driver lets only one thread at a time use a graph.
type Instance = Mutex<(GraphExec, QueueId)>;

impl Graphs for Cuda {
    unsafe fn create_graph(&self, ops: &[Op<'_>]) -> Result<GraphId> {
        let _current = self.enter()?;
        let (driver, context) = (self.driver, self.context);
        let mut chain = Chain { driver, context, graph: driver.graph_create()?, last: None };
        // SAFETY: the context is current, the graph is live, and the caller vouches for the ops.
        let exec = unsafe {
            ops.iter().try_for_each(|op| self.lower(op, &mut chain))?;
            driver.graph_instantiate(chain.graph)?
        };
        // SAFETY: the instance is new, and has never run.
        let own = self
            .create_queue(crate::backend::StreamPriority::Normal)
            .inspect_err(|_| drop(unsafe { driver.graph_exec_destroy(exec) }))?;
        Ok(GraphId(Box::into_raw(Box::new(Instance::new((exec, own)))).expose_provenance()))
    }

    unsafe fn start_graph(&self, queue: QueueId, graph: GraphId) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the handle is a leaked box of this type.
        let instance = unsafe { &*ptr::with_exposed_provenance::<Instance>(graph.0) }.lock();
        let (exec, own) = *instance;
        // SAFETY: the handles are live, and the caller vouches for all that the nodes touch.
        unsafe {
            self.join(own, queue)?;
            let launched = self.driver.graph_launch(exec, stream(own));
            // If the caller's stream cannot wait for the run, then nothing else would.
            launched.and(self.join(queue, own).inspect_err(|_| drop(self.synchronize_queue(own))))
        }
    }

    unsafe fn destroy_graph(&self, graph: GraphId) -> Result<()> {
        // SAFETY: the handle is a leaked box of this type, and the caller is done with it.
        let mut instance =
            unsafe { Box::from_raw(ptr::with_exposed_provenance_mut::<Instance>(graph.0)) };
        let (exec, own) = *instance.get_mut();
        let _current = self.enter()?;
        // SAFETY: the box owned both live handles.
        unsafe { self.driver.graph_exec_destroy(exec).and(self.destroy_queue(own)) }
    }
}

impl Cuda {
    /// Holds the later work of `waiting` back until all that is on `awaited` now has finished.
    ///
    /// # Safety
    /// Both streams are live.
    unsafe fn join(&self, waiting: QueueId, awaited: QueueId) -> Result<()> {
        // SAFETY: the caller's promise, and the event is ours until it is destroyed.
        unsafe {
            let event = self.record(awaited, Waiting::Scheduled)?;
            self.wait_for_event(waiting, event).and(self.destroy_event(event, Waiting::Scheduled))
        }
    }
}

/// Owns a graph, and puts each new node after the last.
struct Chain {
    driver: Driver,
    context: Context,
    graph: Graph,
    last: Option<GraphNode>,
}

impl Sink for Chain {
    unsafe fn copy(&mut self, source: DevicePtr, target: DevicePtr, bytes: usize) -> Result<()> {
        let Self { driver, context, graph, last } = *self;
        // SAFETY: the handles are live.
        let node = unsafe {
            driver.graph_add_copy(graph, last.as_slice(), context, target, source, bytes)
        };
        self.last = Some(node?);
        Ok(())
    }

    unsafe fn copy_3d(
        &mut self,
        source: Endpoint,
        target: Endpoint,
        extent: [usize; 3],
    ) -> Result<()> {
        let Self { driver, context, graph, last } = *self;
        // SAFETY: the handles are live.
        let node = unsafe {
            driver.graph_add_copy_3d(graph, last.as_slice(), context, target, source, extent)
        };
        self.last = Some(node?);
        Ok(())
    }

    unsafe fn memset(&mut self, target: DevicePtr, pattern: Pattern, count: usize) -> Result<()> {
        let Self { driver, context, graph, last } = *self;
        // SAFETY: the handles are live.
        let node = unsafe {
            driver.graph_add_fill(graph, last.as_slice(), context, target, pattern, count)
        };
        self.last = Some(node?);
        Ok(())
    }

    unsafe fn launch(
        &mut self,
        function: Function,
        config: LaunchConfig,
        parameters: &[*mut c_void],
    ) -> Result<()> {
        let Self { driver, graph, last, .. } = *self;
        // SAFETY: the handles are live, and the caller vouches for the parameters.
        let node = unsafe {
            driver.graph_add_launch(graph, last.as_slice(), function, config, parameters)
        };
        self.last = Some(node?);
        Ok(())
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and what was instantiated does not need it. A failure leaks it.
        let _ = unsafe { self.driver.graph_destroy(self.graph) };
    }
}
