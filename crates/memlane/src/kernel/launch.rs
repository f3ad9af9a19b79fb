//! Checking a launch's arguments, and starting it.

use memlane_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::arguments::Passed;
use super::{Grid, Kernel, KernelArgs};
use crate::backend::{Argument, Geometry, Op, Param, ParamKind};
use crate::context::Stream;
use crate::memory::{DeviceBuffer, Operand, Span, SpanMut};

/// The size of a pointer on every device.
const POINTER: usize = 8;

impl Stream {
    /// Starts a kernel, and returns without waiting. See [`Kernel`] for an example.
    ///
    /// `&memory` among the arguments is a read and `&mut memory` a write, and the launch is ordered
    /// with other streams' work accordingly.
    ///
    /// # Errors
    /// Before the launch: `InvalidArgument` for the wrong number of arguments, one of the wrong size
    /// or (where the driver tells) type, or a kernel or memory of another context; `AccessDenied`
    /// for memory whose limits forbid the use.
    ///
    /// # Safety
    /// The kernel reads and writes only inside its memory arguments, writes only those passed by
    /// `&mut`, and takes each argument as the type that it is. A CPU closure always does.
    #[doc(alias = "cuLaunchKernel", alias = "cudaLaunchKernel", alias = "clEnqueueNDRangeKernel")]
    #[inline]
    pub unsafe fn launch<Kinds>(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: impl KernelArgs<Kinds>,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the arguments hold their borrows until this returns.
        unsafe {
            self.launch_passed(kernel, grid, &kernel.spread_slices(arguments.pass_all().as_ref()))
        }
    }

    /// # Safety
    /// As for [`Self::launch`], and memory that is passed to be written is borrowed mutably.
    #[inline]
    pub(crate) unsafe fn launch_passed(
        &self,
        kernel: &Kernel,
        grid: Grid,
        passed: &[Passed<'_>],
    ) -> Result<()> {
        self.check_launch(kernel, passed)?;
        let Some(geometry) = grid.geometry()? else {
            return self.shared().gate.check();
        };
        let needs_copy = |passed: &Passed<'_>| {
            passed.argument.memory().is_some_and(|operand| self.is_out_of_reach(operand.span))
        };
        // SAFETY: the caller's promise, and the arguments have been checked.
        unsafe {
            if !self.shared().gate.capabilities.pointers && passed.iter().any(needs_copy) {
                self.launch_on_copies(kernel, geometry, passed)
            } else {
                self.launch_checked(kernel, geometry, passed)
            }
        }
    }

    /// Checks all that can be known of a launch on this stream.
    #[inline]
    pub(crate) fn check_launch(&self, kernel: &Kernel, passed: &[Passed<'_>]) -> Result<()> {
        let kernel = &*kernel.0;
        let refuse = |kind, problem: String| {
            Err(Error::new(kind, format!("kernel {:?}: {problem}", kernel.name)))
        };
        let elsewhere =
            |home: &Self| format!("belongs to another context, on {}", home.shared().device);
        if !self.shares_context_with(kernel.context.stream()) {
            return refuse(
                ErrorKind::InvalidArgument,
                format!("it {}", elsewhere(kernel.context.stream())),
            );
        }
        let params = kernel.function.params.as_deref();
        if let Some(count) = params.map(<[Param]>::len).filter(|&count| count != passed.len()) {
            return refuse(
                ErrorKind::InvalidArgument,
                format!("it takes {count} arguments, but was given {}", passed.len()),
            );
        }
        for (index, passed) in passed.iter().enumerate() {
            if let Some(problem) = params.and_then(|params| mismatch(&params[index], passed)) {
                return refuse(ErrorKind::InvalidArgument, format!("argument {index} {problem}"));
            }
            if let Some(&Operand { span, write }) = passed.argument.memory() {
                if !self.shares_context_with(&span.allocation.home) {
                    let problem = format!(
                        "argument {index} {}; copy it first",
                        elsewhere(&span.allocation.home)
                    );
                    return refuse(ErrorKind::InvalidArgument, problem);
                }
                if span.is_array() && !matches!(passed.argument, Argument::Texture(..)) {
                    let problem = format!("argument {index} is an array; pass `Array::texture`");
                    return refuse(ErrorKind::InvalidArgument, problem);
                }
                if let Err(denied) = span.check_kernel_access(write) {
                    return refuse(denied.kind(), format!("argument {index}: {denied}"));
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::launch_passed`], and the arguments have been checked.
    #[inline]
    unsafe fn launch_checked(
        &self,
        kernel: &Kernel,
        geometry: Geometry,
        passed: &[Passed<'_>],
    ) -> Result<()> {
        let mut operands = SmallVec::<[Operand<'_>; 8]>::new();
        let mut arguments = SmallVec::<[Argument<'_>; 16]>::new();
        for passed in passed {
            arguments.push(passed.lower());
            if let Some(&operand) = passed.argument.memory() {
                operands.push(operand);
            }
        }
        let op = Op::Launch { function: &kernel.0.function, geometry, arguments: &arguments };
        let module = kernel.0.module.as_ref().map(|module| &module.code.tracker);
        // SAFETY: the caller's promise, and `run` orders the op and keeps its memory and code alive.
        self.run(&operands, module, &mut |queue| unsafe { queue.enqueue(&op) })
    }

    /// On a backend without pointers, whether a kernel cannot be given the span as it is.
    fn is_out_of_reach(&self, span: Span<'_>) -> bool {
        let alignment = self.shared().gate.capabilities.argument_alignment;
        span.bytes > 0 && (span.is_on_host() || !span.place().offset.is_multiple_of(alignment))
    }

    /// Gives the kernel a copy of each span that it cannot reach, and copies back those it writes.
    ///
    /// # Safety
    /// As for [`Self::launch_checked`].
    #[cold]
    unsafe fn launch_on_copies(
        &self,
        kernel: &Kernel,
        geometry: Geometry,
        passed: &[Passed<'_>],
    ) -> Result<()> {
        let mut copies = Vec::new();
        for (index, passed) in passed.iter().enumerate() {
            if let Some(&operand) = passed.argument.memory()
                && self.is_out_of_reach(operand.span)
            {
                let mut copy = DeviceBuffer::<u8>::unset(self, operand.span.bytes)?;
                self.copy_span(operand.span, copy.part.span_mut())?;
                copies.push((index, operand, copy));
            }
        }
        let mut replaced = passed.to_vec();
        for (index, operand, copy) in &copies {
            replaced[*index].argument =
                Argument::Buffer(Operand { span: copy.part.span(), write: operand.write });
        }
        // SAFETY: the caller's promise, by which memory that is written is borrowed mutably.
        unsafe {
            self.launch_checked(kernel, geometry, &replaced)?;
            copies.iter().filter(|(_, operand, _)| operand.write).try_for_each(
                |(_, operand, copy)| {
                    self.copy_span(copy.part.span(), SpanMut::assume_unique(operand.span))
                },
            )
        }
    }
}

/// What is wrong with an argument, if anything, as the rest of a sentence.
#[inline]
fn mismatch(param: &Param, passed: &Passed<'_>) -> Option<String> {
    let (id, name) = passed.element;
    let texture = match passed.argument {
        Argument::Texture(_, desc) => Some(desc.layout.kind),
        _ => None,
    };
    match (texture, param.kind) {
        (Some(given), ParamKind::Texture(wanted)) if given != wanted => {
            return Some(format!("is a texture of {given}, but the kernel takes one of {wanted}"));
        }
        (None, ParamKind::Texture(wanted)) => {
            return Some(format!("is no texture, but the kernel takes one of {wanted}"));
        }
        (Some(_), ParamKind::Value | ParamKind::Buffer | ParamKind::WrittenBuffer) => {
            return Some("is a texture, but the kernel takes none there".to_owned());
        }
        _ => {}
    }
    let size = match (passed.argument, param.kind) {
        (Argument::Value(_), ParamKind::Buffer | ParamKind::WrittenBuffer) => {
            return Some(format!("is a value of {name}, but the kernel takes memory"));
        }
        (Argument::Buffer(_), ParamKind::Value) => {
            return Some("is memory, but the kernel takes a value".to_owned());
        }
        (Argument::Buffer(Operand { write: false, .. }), ParamKind::WrittenBuffer) => {
            return Some("is written by the kernel, so pass it by `&mut`".to_owned());
        }
        (Argument::Value(bytes), _) => bytes.len(),
        (Argument::Slice(..), _) => 2 * POINTER,
        _ => POINTER,
    };
    if let Some(wanted) = param.size.filter(|&wanted| wanted != size) {
        let given = if passed.argument.memory().is_some() { "a pointer" } else { name };
        return Some(format!("has {size} bytes ({given}), but the kernel takes {wanted}"));
    }
    let (_, wanted) = param.element.filter(|&(wanted, _)| wanted != id)?;
    Some(format!("is of {name}, but the kernel takes {wanted}"))
}
