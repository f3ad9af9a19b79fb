//! How calls to a backend are classed, for error handling and for tests that count or fail them.

/// The kinds of backend call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(unreachable_pub, reason = "public only with the test hooks")]
pub enum Call {
    /// Asks for a setting or a number, or gives a hint.
    Query,
    /// Makes a block.
    Allocate,
    /// Pins host memory.
    Register,
    /// Makes a queue, a module or their like.
    Create,
    /// Gives anything back.
    Release,
    /// Starts work.
    Enqueue,
    /// Records an event.
    Record,
    /// Makes a queue wait for an event.
    WaitForEvent,
    /// Asks whether an event is complete.
    Poll,
    /// Waits for an event.
    SynchronizeEvent,
    /// Waits for a queue.
    SynchronizeQueue,
}
