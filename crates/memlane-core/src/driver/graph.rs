//! Graphs built node by node. A node runs after those given as `after`, and keeps no memory alive.

use std::ffi::c_void;
use std::ptr;

use memlane_sys::driver::{CUDA_KERNEL_NODE_PARAMS, CUDA_MEMSET_NODE_PARAMS, CUgraphNode};

use super::copy::describe_3d;
use super::module::argument_list;
use super::{
    Context, DevicePtr, Driver, Endpoint, Function, Graph, GraphExec, GraphNode, LaunchConfig,
    Pattern, Stream,
};
use crate::Result;

/// The driver wants null for no dependencies.
fn list(nodes: &[GraphNode]) -> *const CUgraphNode {
    if nodes.is_empty() { ptr::null() } else { nodes.as_ptr().cast() }
}

impl Driver {
    /// Creates an empty graph.
    #[doc(alias = "cuGraphCreate")]
    pub fn graph_create(self) -> Result<Graph> {
        let mut graph = ptr::null_mut();
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuGraphCreate(&mut graph, 0)) }?;
        Ok(Graph(graph))
    }

    /// Destroys a graph. What was instantiated from it stays usable.
    ///
    /// # Safety
    /// The caller owns the live graph, and does not use it again.
    #[doc(alias = "cuGraphDestroy")]
    pub unsafe fn graph_destroy(self, graph: Graph) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuGraphDestroy(graph.0)) }
    }

    /// Adds a launch. The arguments are given as for [`launch`](Self::launch), and are copied now.
    ///
    /// # Safety
    /// The handles are live, and the arguments match the parameters in number and type.
    #[doc(alias = "cuGraphAddKernelNode")]
    pub unsafe fn graph_add_launch(
        self,
        graph: Graph,
        after: &[GraphNode],
        function: Function,
        config: LaunchConfig,
        arguments: &[*mut c_void],
    ) -> Result<GraphNode> {
        let launch = CUDA_KERNEL_NODE_PARAMS {
            func: function.0,
            gridDimX: config.grid[0],
            gridDimY: config.grid[1],
            gridDimZ: config.grid[2],
            blockDimX: config.block[0],
            blockDimY: config.block[1],
            blockDimZ: config.block[2],
            sharedMemBytes: config.shared_bytes,
            kernelParams: argument_list(arguments),
            ..Default::default()
        };
        let mut node = ptr::null_mut();
        // SAFETY: the caller's promise, and the list has the stated length.
        unsafe {
            call!(
                self,
                cuGraphAddKernelNode_v2(&mut node, graph.0, list(after), after.len(), &launch)
            )
        }?;
        Ok(GraphNode(node))
    }

    /// Adds a copy between two unified addresses, to run in `context`.
    ///
    /// # Safety
    /// The handles are live.
    pub unsafe fn graph_add_copy(
        self,
        graph: Graph,
        after: &[GraphNode],
        context: Context,
        target: DevicePtr,
        source: DevicePtr,
        bytes: usize,
    ) -> Result<GraphNode> {
        // One row needs no pitch, and giving none avoids the limit on pitches.
        let (target, source) = (Endpoint::linear(target, 0, 0), Endpoint::linear(source, 0, 0));
        // SAFETY: the caller's promise.
        unsafe { self.graph_add_copy_3d(graph, after, context, target, source, [bytes, 1, 1]) }
    }

    /// Adds a copy as for [`copy_3d_async`](Self::copy_3d_async), to run in `context`.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "cuGraphAddMemcpyNode")]
    pub unsafe fn graph_add_copy_3d(
        self,
        graph: Graph,
        after: &[GraphNode],
        context: Context,
        target: Endpoint,
        source: Endpoint,
        extent: [usize; 3],
    ) -> Result<GraphNode> {
        let copy = describe_3d(target, source, extent);
        let mut node = ptr::null_mut();
        // SAFETY: the caller's promise, and the list has the stated length.
        unsafe {
            call!(
                self,
                cuGraphAddMemcpyNode(
                    &mut node,
                    graph.0,
                    list(after),
                    after.len(),
                    &copy,
                    context.0
                )
            )
        }?;
        Ok(GraphNode(node))
    }

    /// Adds a fill as for [`fill_async`](Self::fill_async), to run in `context`.
    ///
    /// # Safety
    /// The handles are live.
    #[doc(alias = "cuGraphAddMemsetNode")]
    pub unsafe fn graph_add_fill(
        self,
        graph: Graph,
        after: &[GraphNode],
        context: Context,
        target: DevicePtr,
        pattern: Pattern,
        count: usize,
    ) -> Result<GraphNode> {
        let (value, size) = match pattern {
            Pattern::U8(value) => (value.into(), 1),
            Pattern::U16(value) => (value.into(), 2),
            Pattern::U32(value) => (value, 4),
        };
        let fill = CUDA_MEMSET_NODE_PARAMS {
            dst: target,
            pitch: 0,
            value,
            elementSize: size,
            width: count,
            height: 1,
        };
        let mut node = ptr::null_mut();
        // SAFETY: the caller's promise, and the list has the stated length.
        unsafe {
            call!(
                self,
                cuGraphAddMemsetNode(
                    &mut node,
                    graph.0,
                    list(after),
                    after.len(),
                    &fill,
                    context.0
                )
            )
        }?;
        Ok(GraphNode(node))
    }

    /// Makes a launchable copy of the graph as it is now.
    ///
    /// # Safety
    /// The graph, and everything that its nodes name, is live.
    #[doc(alias = "cuGraphInstantiate")]
    pub unsafe fn graph_instantiate(self, graph: Graph) -> Result<GraphExec> {
        let mut exec = ptr::null_mut();
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuGraphInstantiateWithFlags(&mut exec, graph.0, 0)) }?;
        Ok(GraphExec(exec))
    }

    /// Enqueues the whole graph.
    ///
    /// # Safety
    /// The handles are live, and all that the nodes touch stays valid until they are done.
    #[inline]
    #[doc(alias = "cuGraphLaunch")]
    pub unsafe fn graph_launch(self, exec: GraphExec, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuGraphLaunch(exec.0, stream.0)) }
    }

    /// Destroys a launchable graph. Launches in flight still finish.
    ///
    /// # Safety
    /// The caller owns the live handle, and does not use it again.
    #[doc(alias = "cuGraphExecDestroy")]
    pub unsafe fn graph_exec_destroy(self, exec: GraphExec) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuGraphExecDestroy(exec.0)) }
    }
}
