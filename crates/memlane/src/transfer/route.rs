//! Who moves the bytes between two spans: the stream, another card's stream, or the host.

#![forbid(unsafe_code)]

use memlane_core::{Error, ErrorKind, Result};

use crate::backend::{Call, Space};
use crate::context::Stream;
use crate::memory::Span;
use crate::order::Work;

/// Who can move bytes between two spans.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// The stream's queue.
    Queue,
    /// A side is another card's memory, which a copy may name but, unless `open`, no kernel.
    Peer { open: bool },
    /// Only the host: both are pinned memory, and the backend has no `queued_host_ops`.
    Host,
}

impl Route {
    /// Whether a kernel on the stream may touch both sides.
    pub(super) fn suits_kernels(self) -> bool {
        matches!(self, Self::Queue | Self::Peer { open: true })
    }
}

impl Stream {
    #[inline]
    pub(super) fn is_in_domain_of(&self, span: Span<'_>) -> bool {
        let (own, other) = (self.shared(), span.allocation.home.shared());
        // An array has no address by which another card could reach it.
        own.gate.capabilities.domain == other.gate.capabilities.domain
            && (!span.is_array() || own.device == other.device)
    }

    /// Checks that this stream may copy between two spans with no staging, and prepares for it.
    #[inline]
    pub(crate) fn route(&self, source: Span<'_>, target: Span<'_>) -> Result<Route> {
        let gate = &self.shared().gate;
        gate.check()?;
        let mut route = Route::Queue;
        for span in [source, target] {
            if !self.shares_context_with(&span.allocation.home) {
                route = self.connect(span, route)?;
            }
        }
        if source.is_the_hosts() || target.is_the_hosts() {
            source.check_host_access(false)?;
            target.check_host_access(true)?;
        }
        let on_host =
            source.is_on_host() && target.is_on_host() && !gate.capabilities.queued_host_ops;
        Ok(if on_host { Route::Host } else { route })
    }

    /// Prepares for a span of another context, and returns what that makes of `route`.
    #[cold]
    fn connect(&self, span: Span<'_>, route: Route) -> Result<Route> {
        let (own, other) = (self.shared(), span.allocation.home.shared());
        other.gate.check()?;
        if !self.is_in_domain_of(span) {
            let message = format!(
                "a stream on {} cannot reach memory on {}; only `copy` passes between them",
                own.device, other.device,
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        if span.is_on_host() {
            return Ok(route);
        }
        let direct = own.gate.call(Call::Query, |backend| backend.connect(other.gate.backend()))?;
        if !is_on_a_card(span) || own.device == other.device {
            return Ok(route);
        }
        let open = direct && span.allocation.is_open_to_peers();
        Ok(Route::Peer { open: open && route.suits_kernels() })
    }

    /// Lets `work` enqueue copies from `source` to `target`, whose route is not the host.
    #[inline]
    pub(super) fn run_copies(
        &self,
        route: Route,
        [source, target]: [Span<'_>; 2],
        work: Work<'_>,
    ) -> Result<()> {
        match route {
            Route::Peer { .. } => self.run_copies_with_peer([source, target], work),
            _ => self.run(&[source.read(), target.write()], None, work),
        }
    }

    /// A driver's peer copy takes only cards' memory, and its other copies only the stream's card's.
    /// So unless a side is on this card, a card that holds one does the work.
    #[cold]
    fn run_copies_with_peer(&self, sides: [Span<'_>; 2], work: Work<'_>) -> Result<()> {
        let ([source, target], device) = (sides, &self.shared().device);
        let operands = [source.read(), target.write()];
        let cards = || sides.into_iter().filter(|&span| is_on_a_card(span)).map(Span::home);
        let is_ours = cards().any(|home| home.shared().device == *device);
        let Some(other) = cards().next().filter(|_| !is_ours) else {
            return self.run(&operands, None, work);
        };
        other.route(source, target)?;
        // A use on this stream before and after gives the copies their place in its order.
        self.run(&operands, None, &mut |_| Ok(()))?;
        let outcome = other.run(&operands, None, work);
        outcome.and(self.run(&operands, None, &mut |_| Ok(())))
    }
}

/// Pinned and managed memory are every card's alike.
fn is_on_a_card(span: Span<'_>) -> bool {
    matches!(span.place().space, Space::Device | Space::Array)
}
