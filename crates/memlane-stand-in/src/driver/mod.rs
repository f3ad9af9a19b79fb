//! The driver's state, and the checks that every exported function starts with.
//!
//! One lock guards everything, and there are no threads: work runs on whichever thread waits for
//! it. Addresses and handles are plain integers.

/// Exports driver functions. Each body sees the locked state by the name that is given first, and
/// runs only if the function's [`Class`] lets it.
macro_rules! export {
    ($state:ident; $($class:ident $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(non_snake_case, unused_mut, unused_variables, clippy::redundant_closure_call)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::driver::Status {
            let outcome = (|| {
                let class = $crate::driver::Class::$class;
                let mut $state = $crate::driver::Locked::admit(stringify!($name), class)?;
                let () = $body;
                $state.injected.map_or(Ok(()), Err)
            })();
            outcome.err().unwrap_or($crate::driver::Status::CUDA_SUCCESS)
        }
    )*};
}

mod allocations;
mod capture;
mod codec;
mod copies;
mod devices;
mod kernels;
mod managed;
mod memory;
mod streams;
mod work;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Duration;
use std::{env, process, thread};

use memlane_sys::driver::CUresult as Status;

use crate::{Controls, Fault, Held};
use devices::Card;
use memory::{Kind, Pages, Region};
use streams::{Point, Stream};
use work::Work;

type Result<T = ()> = std::result::Result<T, Status>;

const INVALID_VALUE: Status = Status::CUDA_ERROR_INVALID_VALUE;
const INVALID_HANDLE: Status = Status::CUDA_ERROR_INVALID_HANDLE;
const ILLEGAL_ADDRESS: Status = Status::CUDA_ERROR_ILLEGAL_ADDRESS;
const MIB: usize = 1 << 20;

fn require(condition: bool, status: Status) -> Result {
    if condition { Ok(()) } else { Err(status) }
}

/// The variables that the crate's documentation lists.
struct Settings {
    devices: usize,
    memory: usize,
    peers: bool,
    virtual_memory: bool,
    capability: usize,
    version: usize,
    init: Status,
}

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let number = |name: &str, default: usize| {
        let text = env::var(format!("STAND_IN_{name}"));
        text.map_or(default, |text| text.parse().expect("a STAND_IN_ variable is a whole number"))
    };
    Settings {
        devices: number("DEVICES", 2).min(8),
        memory: number("MEMORY", 8192) * MIB,
        peers: number("PEERS", 1) != 0,
        virtual_memory: number("VIRTUAL_MEMORY", 1) != 0,
        capability: number("CAPABILITY", 90),
        version: number("VERSION", 12_000),
        init: Status(number("INIT", 0) as u32),
    }
});

/// What a handle names, unless that is a stream or memory.
enum Object {
    Event(Option<Point>),
    /// Its kernels, which have the handles after its own.
    Module(Vec<kernels::Kernel>),
    Texture,
    /// A graph or a launchable copy of one. Its nodes run in the order of their making.
    Graph(Vec<Work>),
}

#[derive(Default)]
struct State {
    cards: Vec<Card>,
    /// By address.
    regions: BTreeMap<usize, Region>,
    /// Reserved addresses, by their start.
    reservations: BTreeMap<usize, Pages>,
    /// What `cuMemCreate` made, and its card.
    physical: BTreeMap<usize, (usize, Arc<Pages>)>,
    streams: BTreeMap<usize, Stream>,
    /// Each with its card.
    objects: BTreeMap<usize, (usize, Object)>,
    handles_made: usize,
    calls: BTreeMap<&'static str, u64>,
    fault: Option<Fault>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    let cards = (0..SETTINGS.devices).map(|_| Card::default()).collect();
    Mutex::new(State { cards, ..State::default() })
});

/// The process that called `cuInit`, or 0.
static STARTED_IN: AtomicU32 = AtomicU32::new(0);

fn lock() -> MutexGuard<'static, State> {
    STATE.lock().expect("a panic in the driver ends the process")
}

impl State {
    /// A handle that was never used, with room for 1023 more behind it.
    fn new_handle(&mut self) -> usize {
        self.handles_made += 1;
        (self.handles_made + 1) << 10
    }

    /// Adds an object to the current context.
    fn create(&mut self, object: Object) -> Result<usize> {
        let (card, handle) = (self.current()?, self.new_handle());
        self.objects.insert(handle, (card, object));
        Ok(handle)
    }

    fn destroy(&mut self, handle: usize) -> Result {
        self.objects.remove(&handle).map(drop).ok_or(INVALID_HANDLE)
    }

    /// The status of the fault, if it hits this call.
    fn inject(&mut self, name: &str) -> Option<Status> {
        let fault = self.fault.as_mut().filter(|fault| name.starts_with(fault.prefix))?;
        if fault.skip > 0 {
            fault.skip -= 1;
            return None;
        }
        fault.times -= 1;
        let status = fault.status;
        self.fault.take_if(|fault| fault.times == 0);
        Some(status)
    }
}

/// When a function may be called.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// Even before `cuInit`. No fault hits it.
    Always,
    /// During any capture.
    Safe,
    /// During a capture, only as the thread's capture mode allows.
    Barred,
    /// As `Barred`, and a fault hits it only once it has waited.
    Wait,
}

/// The state, for the length of one call.
struct Locked {
    /// `None` only while the call sleeps.
    guard: Option<MutexGuard<'static, State>>,
    /// The status that a wait is to end with.
    injected: Option<Status>,
}

impl Locked {
    fn admit(name: &'static str, class: Class) -> Result<Self> {
        // Before the lock is taken, since a forked child may find it held for ever.
        let started_in = STARTED_IN.load(Relaxed);
        let may_start = class == Class::Always && started_in == 0;
        require(may_start || started_in == process::id(), Status::CUDA_ERROR_NOT_INITIALIZED)?;
        let mut state = lock();
        *state.calls.entry(name).or_default() += 1;
        let injected = if class == Class::Always { None } else { state.inject(name) };
        if let Some(status) = injected.filter(|_| class != Class::Wait) {
            return Err(status);
        }
        if matches!(class, Class::Barred | Class::Wait) {
            state.check_capture_mode(name)?;
        }
        Ok(Self { guard: Some(state), injected })
    }

    /// Runs the work up to each point, and lets other threads in while it is held up.
    fn wait(&mut self, points: &[Point]) {
        while points.iter().filter(|&&point| !self.advance(point)).count() > 0 {
            self.guard = None;
            thread::sleep(Duration::from_micros(200));
            self.guard = Some(lock());
        }
    }

    /// Waits for every stream of a card.
    fn wait_for_card(&mut self, card: usize) {
        let ends = self.ends(|stream| stream.card == card);
        self.wait(&ends);
    }
}

impl Deref for Locked {
    type Target = State;

    fn deref(&self) -> &State {
        self.guard.as_ref().expect("the call is awake")
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut State {
        self.guard.as_mut().expect("the call is awake")
    }
}

#[unsafe(no_mangle)]
static STAND_IN_CONTROLS: Controls = Controls {
    replace_fault: |fault| std::mem::replace(&mut lock().fault, fault),
    calls: |prefix| {
        lock().calls.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, n)| n).sum()
    },
    held: || {
        let state = lock();
        let pinned = state.regions.values().filter(|it| matches!(it.kind, Kind::Pinned { .. }));
        Held {
            device_bytes: (0..state.cards.len()).map(|card| state.used(card)).sum(),
            pinned_bytes: pinned.map(|region| region.bytes).sum(),
            reserved_bytes: state.reservations.values().map(|pages| pages.bytes).sum(),
            handles: state.objects.len()
                + state.streams.values().filter(|stream| stream.is_held()).count(),
            contexts: state.cards.iter().map(|card| card.references).sum(),
        }
    },
};
