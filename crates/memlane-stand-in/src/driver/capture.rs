//! Capturing a stream, the calls that a capture bars, and graphs.

use std::cell::Cell;
use std::ptr;

use memlane_sys::driver::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUstreamCaptureMode as Mode,
};

use super::memory::Agent;
use super::{INVALID_HANDLE, Object, Result, State, Status, Work, require};

const GLOBAL: Mode = Mode::CU_STREAM_CAPTURE_MODE_GLOBAL;
const RELAXED: Mode = Mode::CU_STREAM_CAPTURE_MODE_RELAXED;

thread_local!(static MODE: Cell<Mode> = const { Cell::new(GLOBAL) });

pub(super) struct Capture {
    mode: Mode,
    thread: usize,
    /// Whether using the legacy stream would join it.
    pub(super) blocking: bool,
    pub(super) is_broken: bool,
    pub(super) work: Vec<Work>,
}

fn this_thread() -> usize {
    MODE.with(|mode| ptr::from_ref(mode).addr())
}

impl State {
    /// Breaks each capture that `is_hit`, given its card, and fails if there was one.
    pub(super) fn break_captures(
        &mut self,
        culprit: &str,
        is_hit: impl Fn(usize, &Capture) -> bool,
    ) -> Result {
        let mut outcome = Ok(());
        for stream in self.streams.values_mut() {
            if let Some(capture) = stream.capture.as_mut().filter(|it| is_hit(stream.card, it)) {
                // The call may be in a `Drop`, which reports nothing.
                eprintln!("stand-in driver: {culprit} broke a capture");
                capture.is_broken = true;
                outcome = Err(Status::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            }
        }
        outcome
    }

    /// A thread that is not relaxed is barred by its own strict captures and, in global mode, by
    /// other threads' global ones.
    pub(super) fn check_capture_mode(&mut self, call: &str) -> Result {
        if MODE.get() == RELAXED {
            return Ok(());
        }
        self.break_captures(call, |_, capture| match capture.thread == this_thread() {
            true => capture.mode != RELAXED,
            false => capture.mode == GLOBAL && MODE.get() == GLOBAL,
        })
    }

    /// The same for a call that a capture of its own stream takes into the graph.
    pub(super) fn check_capture_mode_unless_captured(&mut self, call: &str, key: usize) -> Result {
        if self.streams[&key].capture.is_some() { Ok(()) } else { self.check_capture_mode(call) }
    }

    fn graph(&mut self, handle: usize) -> Result<(usize, &mut Vec<Work>)> {
        match self.objects.get_mut(&handle) {
            Some((card, Object::Graph(nodes))) => Ok((*card, nodes)),
            _ => Err(INVALID_HANDLE),
        }
    }

    fn add_node(
        &mut self,
        graph: usize,
        make: impl FnOnce(&Self, usize) -> Result<Work>,
    ) -> Result<usize> {
        let card = self.graph(graph)?.0;
        let work = make(self, card)?;
        self.graph(graph)?.1.push(work);
        Ok(self.new_handle())
    }
}

export! {
    state;
    Always cuThreadExchangeStreamCaptureMode(mode: &mut Mode) { *mode = MODE.replace(*mode) }
    Safe cuStreamBeginCapture_v2(stream: usize, mode: Mode) {
        let key = state.stream(stream)?;
        let stream = state.stream_mut(key);
        require(!stream.is_legacy(), Status::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)?;
        require(stream.capture.is_none(), Status::CUDA_ERROR_ILLEGAL_STATE)?;
        let (thread, blocking) = (this_thread(), stream.blocking);
        stream.capture = Some(Capture { mode, thread, blocking, is_broken: false, work: Vec::new() });
    }
    Safe cuStreamIsCapturing(stream: usize, status: &mut u32) {
        let key = state.stream(stream)?;
        *status = state.streams[&key].capture.as_ref().map_or(0, |it| 1 + u32::from(it.is_broken));
    }
    Safe cuStreamEndCapture(stream: usize, graph: &mut usize) {
        let key = state.stream(stream)?;
        let capture = state.stream_mut(key).capture.take().ok_or(Status::CUDA_ERROR_ILLEGAL_STATE)?;
        require(!capture.is_broken, Status::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)?;
        *graph = state.create(Object::Graph(capture.work))?;
    }

    Barred cuGraphCreate(graph: &mut usize, _: u32) { *graph = state.create(Object::Graph(Vec::new()))? }
    Barred cuGraphDestroy(graph: usize) { state.destroy(graph)? }
    Barred cuGraphAddMemcpyNode(node: &mut usize, graph: usize, _: usize, _: usize, copy: &CUDA_MEMCPY3D, _: usize) {
        *node = state.add_node(graph, |state, card| state.copy_3d(Agent::Copy(card), copy))?;
    }
    Barred cuGraphAddMemsetNode(node: &mut usize, graph: usize, _: usize, _: usize, fill: &CUDA_MEMSET_NODE_PARAMS, _: usize) {
        let pattern = &fill.value.to_le_bytes()[..fill.elementSize as usize];
        *node = state.add_node(graph, |state, card| state.memset(card, fill.dst as usize, pattern, fill.width))?;
    }
    Barred cuGraphAddKernelNode_v2(node: &mut usize, graph: usize, _: usize, _: usize, launch: &CUDA_KERNEL_NODE_PARAMS) {
        // SAFETY: the caller gives the kernel's parameters.
        *node = state.add_node(graph, |state, card| unsafe { state.launch(card, launch) })?;
    }
    Barred cuGraphInstantiateWithFlags(exec: &mut usize, graph: usize, _: u64) {
        let nodes = state.graph(graph)?.1.clone();
        *exec = state.create(Object::Graph(nodes))?;
    }
    Safe cuGraphLaunch(exec: usize, stream: usize) {
        for work in state.graph(exec)?.1.clone() {
            state.submit(stream, |_, _| Ok(work))?;
        }
    }
    Barred cuGraphExecDestroy(exec: usize) { state.destroy(exec)? }
}
