//! A finished graph, and replaying it.
//!
//! Where the backend has graphs, a replay is one piece of work on all the operands. Elsewhere it
//! makes each recorded call again, since some of them need the host or a temporary copy.

use std::fmt;
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, Result};

use super::GraphOperands;
use super::needs::Needs;
use super::operands::sealed::Lent;
use super::step::Step;
use crate::backend::ext::OwnedGraph;
use crate::backend::{Place, Space};
use crate::context::{Activity, Stream};
use crate::kernel::Kernel;
use crate::memory::{Allocation, Backing, Operand};

/// Copies, fills and launches that were recorded once, for a stream to [replay](Stream::replay).
///
/// On CUDA it is a CUDA graph, which starts many small kernels far faster than single launches do.
/// Other backends loop over the steps. It keeps its kernels alive but not its memory, which each
/// replay borrows again. Dropping it may wait for its replays.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let add = Kernel::from_fn(&ctx, |x: &[u32], sum: &mut [u32]| sum[0] += x[0])?;
/// let mut x = PageLockedMemory::<u32>::zeros(&ctx, 1);
/// let mut sum = DeviceBuffer::<u32>::zeros(&ctx, 1);
///
/// let mut builder = Graph::builder(&ctx);
/// builder.fill(&mut sum, 0)?;
/// for _ in 0..200 {
///     // SAFETY: the kernel stays inside its buffers, and writes only `sum`.
///     unsafe { builder.launch(&add, Grid::linear(1), (&x, &mut sum)) }?;
/// }
/// let graph = builder.build()?;
///
/// for input in 1..=3 {
///     x[0] = input;
///     ctx.stream().replay(&graph, (&x, &mut sum))?;
///     assert_eq!(sum.to_vec()?, [200 * input]);
/// }
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// A replay cannot write under a live slice:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    "let mut pinned = PageLockedMemory::<u8>::zeros(&ctx, 8);"
    "let mut builder = Graph::builder(&ctx);"
    "builder.fill(&mut pinned, 1).unwrap();"
    "let graph = builder.build().unwrap();"
    ""
    "let slice = pinned.as_slice();"
    => E0502 "ctx.stream().replay(&graph, &mut pinned).unwrap();";
    "assert_eq!(slice[0], 0);"
}]
#[doc(alias = "cudaGraphExec_t", alias = "CUgraphExec", alias = "CudaGraph")]
pub struct Graph {
    steps: Vec<Step>,
    needs: Needs,
    /// Stands in for all empty memory, and names the context.
    nothing: Arc<Allocation>,
    native: Option<Native>,
}

/// The steps in the backend's own form.
struct Native {
    owned: Arc<OwnedGraph>,
    /// Has no bytes. Replays are listed as its uses, so the backend's graph and the kernels outlive them.
    code: Allocation,
    /// The bytes that a replay copies, by whether they come from the host and go to it.
    moved: [[usize; 2]; 2],
}

impl Graph {
    /// # Safety
    /// Each step has passed the checks of its call on a stream, and `needs` was made from them.
    pub(super) unsafe fn new(
        steps: Vec<Step>,
        needs: Needs,
        nothing: Arc<Allocation>,
    ) -> Result<Self> {
        let home = &nothing.home;
        let gate = &home.shared().gate;
        gate.check()?;
        let held = needs.hold(&steps)?;
        // The driver checks the addresses, which a sleeping group's memory would fail.
        let tickets = held.iter().map(|allocation| allocation.ticket(Activity::Submit));
        let _tickets = tickets.collect::<Result<Vec<_>>>()?;
        let held: Vec<_> = held.iter().collect();
        let mut native = None;
        if gate.backend().graphs().is_some() && !steps.is_empty() {
            // SAFETY: the caller's promise.
            native = match unsafe { Native::new(home, &steps, &held) } {
                Err(error) if error.kind() == ErrorKind::Unsupported => None,
                outcome => Some(outcome.map_err(|error| error.context("building a graph"))?),
            };
        }
        Ok(Self { steps, needs, nothing, native })
    }
}

impl Native {
    /// # Safety
    /// The steps have been checked, `held` are their allocations, and the backend has graphs.
    unsafe fn new(home: &Stream, steps: &[Step], held: &[&Arc<Allocation>]) -> Result<Self> {
        let arguments: Vec<_> = steps.iter().map(|step| step.arguments(held)).collect();
        let ops: Vec<_> = steps
            .iter()
            .zip(&arguments)
            .map(|(step, arguments)| step.op(held, arguments))
            .collect();
        // SAFETY: the caller's promise, and the steps keep their kernels alive.
        let owned = Arc::new(unsafe { OwnedGraph::new(&home.shared().gate, &ops) }?);

        let (mut kernels, mut moved) = (Vec::<Kernel>::new(), [[0; 2]; 2]);
        let on_host = |index: usize| usize::from(held[index].place.space == Space::Pinned);
        for step in steps {
            match step {
                Step::Copy { source, target } => {
                    moved[on_host(source.allocation)][on_host(target.allocation)] +=
                        target.range.len();
                }
                Step::Fill { .. } => {}
                Step::Launch { kernel, .. } => kernels.push(kernel.clone()),
            }
        }
        let owner = Backing::Owned(Box::new((Arc::clone(&owned), kernels)));
        let code = Allocation::new(home, Place::nowhere(Space::Device), 0, owner);
        Ok(Self { owned, code, moved })
    }
}

impl Stream {
    /// Starts a graph's steps, and returns without waiting. See [`Graph`] for an example.
    ///
    /// Lend it all the memory that it was recorded with, by `&mut` where it writes. The order does
    /// not matter, a buffer stands for any view of it, and memory that the graph does not use is
    /// left alone. Lending only proves the right of access: it never points a step at other memory.
    ///
    /// The replay is ordered with other streams' work as its steps would be. If it uses borrowed
    /// host memory, it has finished when this returns.
    ///
    /// # Errors
    /// `InvalidArgument`, before anything starts, for a stream of another context, or naming the
    /// first step whose memory was dropped, not lent, or lent by `&` and is written. After any other
    /// error, some steps may have run.
    #[doc(alias = "cudaGraphLaunch", alias = "cuGraphLaunch")]
    #[inline]
    pub fn replay<'a, Kind>(
        &self,
        graph: &Graph,
        operands: impl GraphOperands<'a, Kind>,
    ) -> Result<()> {
        let mut lent = Lent::default();
        operands.lend(&mut lent);
        // SAFETY: each operand is borrowed as it says for `'a`, which outlives this call.
        unsafe { self.replay_on(graph, &mut lent.0) }
    }

    /// # Safety
    /// Each of `lent` is borrowed, and mutably if it says that it may be written.
    unsafe fn replay_on(&self, graph: &Graph, lent: &mut [Operand<'_>]) -> Result<()> {
        let home = &graph.nothing.home;
        if !self.shares_context_with(home) {
            let message =
                format!("the graph belongs to another context, on {}", home.shared().device);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        self.shared().gate.check()?;
        let operands = graph.needs.operands(&graph.steps, lent)?;
        let Some(Native { owned, code, moved }) = &graph.native else {
            let allocations = graph.needs.locate(&operands, &graph.nothing);
            // SAFETY: the operands cover every piece, with its access.
            return graph.steps.iter().try_for_each(|step| unsafe { step.run(self, &allocations) });
        };
        // SAFETY: as above, and `run` orders the work and keeps its memory and code alive.
        self.run(&operands, Some(&code.tracker), &mut |queue| unsafe { owned.start(queue) })?;
        for (from_host, moved) in [false, true].into_iter().zip(moved) {
            for (to_host, &bytes) in [false, true].into_iter().zip(moved) {
                if bytes > 0 {
                    self.shared().count_moved(from_host, to_host, bytes);
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("steps", &self.steps.len())
            .field("device", &self.nothing.home.shared().device)
            .finish()
    }
}
