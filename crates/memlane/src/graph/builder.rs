//! Recording. Each call is checked as the stream's call of the same name is, and runs nothing.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::Graph;
use super::needs::Needs;
use super::step::{Kept, Piece, Step};
use crate::backend::Space;
use crate::context::Context;
use crate::kernel::{Grid, Kernel, KernelArgs, Passed};
use crate::memory::{Allocation, Operand, Source, Span, Target};
use crate::transfer::check_lengths;

/// Records the steps of a [`Graph`], which will run in the order of these calls.
///
/// Recording runs nothing, and borrows memory only during each call. A call that fails records
/// nothing, and the builder can go on.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let mut buffer = DeviceBuffer::<u8>::zeros(&ctx, 4);
/// let mut builder = Graph::builder(&ctx);
/// builder.fill(&mut buffer.view_mut(2..), 7)?;
/// let graph = builder.build()?;
/// assert_eq!(buffer.to_vec()?, [0, 0, 0, 0]);
///
/// ctx.stream().replay(&graph, &mut buffer)?;
/// assert_eq!(buffer.to_vec()?, [0, 0, 7, 7]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[must_use = "nothing runs until the graph is built and replayed"]
#[doc(alias = "cudaGraph_t", alias = "cudaStreamBeginCapture")]
pub struct GraphBuilder {
    context: Context,
    steps: Vec<Step>,
    allocations: Vec<Weak<Allocation>>,
    /// Each allocation's index, by its identity.
    indices: HashMap<usize, usize>,
    /// Stands in for all empty memory, which need not be lent, or even live.
    nothing: Arc<Allocation>,
}

impl Graph {
    /// Starts to record a graph, for the memory, kernels and streams of `ctx`.
    pub fn builder(ctx: &Context) -> GraphBuilder {
        GraphBuilder {
            context: ctx.clone(),
            steps: Vec::new(),
            allocations: Vec::new(),
            indices: HashMap::new(),
            nothing: Arc::new(Allocation::empty(ctx.stream(), Space::Device)),
        }
    }
}

impl GraphBuilder {
    /// Records a [copy](crate::Stream::copy).
    ///
    /// # Errors
    /// `LengthMismatch`, `AccessDenied`, or `InvalidArgument` for memory of another context.
    #[doc(alias = "cudaGraphAddMemcpyNode")]
    pub fn copy<T: Pod>(
        &mut self,
        source: &impl Source<T>,
        target: &mut impl Target<T>,
    ) -> Result<()> {
        check_lengths(source.len(), target.len())?;
        self.record_copy(source.span(), target.span())
    }

    /// Records a [fill](crate::Stream::fill).
    ///
    /// # Errors
    /// `InvalidArgument` for memory of another context.
    #[doc(alias = "cudaGraphAddMemsetNode")]
    pub fn fill<T: Pod>(&mut self, target: &mut impl Target<T>, value: T) -> Result<()> {
        self.record_fill(target.span(), bytemuck::bytes_of(&value))
    }

    /// Records a [launch](crate::Stream::launch). Values among the arguments are copied now, so put
    /// whatever changes between replays in memory.
    ///
    /// # Errors
    /// As for a launch. A grid that the driver refuses is found by [`Self::build`] on CUDA, and by a
    /// replay on OpenCL.
    ///
    /// # Safety
    /// What a launch demands must hold at every replay, whatever the memory holds by then.
    #[doc(alias = "cudaGraphAddKernelNode")]
    pub unsafe fn launch<Kinds>(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        arguments: impl KernelArgs<Kinds>,
    ) -> Result<()> {
        self.record_launch(kernel, grid, &kernel.spread_slices(arguments.pass_all().as_ref()))
    }

    /// Ends the recording, and readies the graph for replays.
    ///
    /// # Errors
    /// `InvalidArgument` if recorded memory has been dropped, and whatever the driver reports.
    #[doc(alias = "cudaGraphInstantiate")]
    pub fn build(self) -> Result<Graph> {
        let needs = Needs::new(self.allocations, &self.steps);
        // SAFETY: every step was checked when it was recorded.
        unsafe { Graph::new(self.steps, needs, self.nothing) }
    }

    fn record_copy(&mut self, source: Span<'_>, target: Span<'_>) -> Result<()> {
        self.check_context(source, "source")?;
        self.check_context(target, "target")?;
        self.context.stream().route(source, target)?;
        if target.bytes > 0 {
            let (source, target) = (self.piece(source.read()), self.piece(target.write()));
            self.steps.push(Step::Copy { source, target });
        }
        Ok(())
    }

    fn record_fill(&mut self, target: Span<'_>, pattern: &[u8]) -> Result<()> {
        self.check_context(target, "target")?;
        if target.bytes > 0 {
            let target = self.piece(target.write());
            self.steps.push(Step::Fill { target, pattern: pattern.into() });
        }
        Ok(())
    }

    fn record_launch(&mut self, kernel: &Kernel, grid: Grid, passed: &[Passed<'_>]) -> Result<()> {
        self.context.stream().check_launch(kernel, passed)?;
        let Some(geometry) = grid.geometry()? else {
            return Ok(());
        };
        let keep = |passed: &Passed<'_>| Kept {
            argument: passed.argument.map_memory(|operand| self.piece(operand)).into_owned(),
            element: passed.element,
        };
        let arguments = passed.iter().map(keep).collect();
        self.steps.push(Step::Launch { kernel: kernel.clone(), grid, geometry, arguments });
        Ok(())
    }

    fn check_context(&self, span: Span<'_>, role: &str) -> Result<()> {
        let home = &span.allocation.home;
        if self.context.stream().shares_context_with(home) {
            return Ok(());
        }
        let message = format!(
            "the {role} belongs to another context, on {}; a graph uses only its own context's memory",
            home.shared().device,
        );
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    fn piece(&mut self, Operand { span, write }: Operand<'_>) -> Piece {
        let (allocation, range) = match span.bytes {
            0 => (&self.nothing, 0..0),
            _ => (span.allocation, span.range()),
        };
        let index = self.indices.entry(Arc::as_ptr(allocation).addr()).or_insert_with(|| {
            self.allocations.push(Arc::downgrade(allocation));
            self.allocations.len() - 1
        });
        Piece { allocation: *index, range, write }
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphBuilder")
            .field("steps", &self.steps.len())
            .field("device", self.context.device())
            .finish()
    }
}
