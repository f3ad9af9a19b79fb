//! Events, recycled. Recording one again disturbs no stream that was told to wait for it, so an
//! event can be reused even before it completes.

use std::ptr;

use memlane_core::Result;
use memlane_core::driver::{Driver, Event, EventFlags, Stream};

use crate::backend::{EventId, Waiting};
use crate::sync::Mutex;

/// The most spare events of one kind.
const MAX_SPARE: usize = 256;

#[inline]
pub(crate) fn event(id: EventId) -> Event {
    Event::from_raw(ptr::with_exposed_provenance_mut(id.0))
}

/// Each method needs the backend's context to be current.
pub(super) struct Events {
    driver: Driver,
    /// By [`Waiting`], which is fixed when an event is made.
    spare: [Mutex<Vec<Event>>; 3],
}

impl Events {
    pub(super) fn new(driver: Driver) -> Self {
        Self { driver, spare: Default::default() }
    }

    /// # Safety
    /// The stream is live.
    pub(super) unsafe fn record(&self, stream: Stream, waiting: Waiting) -> Result<EventId> {
        let spare = self.spare[waiting as usize].lock().pop();
        let event = match (spare, waiting) {
            (Some(event), _) => event,
            (None, Waiting::Scheduled) => self.driver.event_create(EventFlags::DISABLE_TIMING)?,
            (None, Waiting::Timed) => self.driver.event_create(EventFlags::BLOCKING_SYNC)?,
            (None, Waiting::Asleep) => {
                self.driver.event_create(EventFlags::DISABLE_TIMING | EventFlags::BLOCKING_SYNC)?
            }
        };
        // SAFETY: both handles are live, and an event that was not recorded is still ours alone.
        unsafe {
            if let Err(error) = self.driver.event_record(event, stream) {
                let _ = self.driver.event_destroy(event);
                return Err(error);
            }
        }
        Ok(EventId(event.as_raw().expose_provenance()))
    }

    /// Keeps an event of that kind for reuse, if there is room. It needs no current context.
    pub(super) fn keep(&self, id: EventId, waiting: Waiting) -> bool {
        let mut spare = self.spare[waiting as usize].lock();
        let has_room = spare.len() < MAX_SPARE;
        if has_room {
            spare.push(event(id));
        }
        has_room
    }

    pub(super) fn clear(&mut self) {
        for event in self.spare.iter_mut().flat_map(|spare| spare.get_mut().drain(..)) {
            // SAFETY: a spare event is live and unused. A failure leaks it.
            let _ = unsafe { self.driver.event_destroy(event) };
        }
    }
}
