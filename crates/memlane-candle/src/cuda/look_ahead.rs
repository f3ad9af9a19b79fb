//! Loading the tensors that a model is about to ask for, so that PCIe stays busy between its calls.
//!
//! Each request also allocates for the tensors that the [`Forecast`] expects, and gives them to the
//! [`Loader`]'s thread. A guess is dropped once the model has moved well past it, has paused, has
//! turned to another card, or has dropped its builder.

use std::sync::{Arc, Mutex};

use candle_core::backend::BackendDevice;
use candle_core::{CudaDevice, Device, DeviceLocation, Result, Storage, Tensor};
use memlane::checkpoint::TensorSlice;

use super::loader::{Job, Loader, Loading};
use super::storage::adopt;
use crate::dtype::to_candle;
use crate::forecast::Forecast;
use crate::guesses::{self, MAX_BYTES, lock};
use crate::host;
use crate::part::Part;

/// A job is started once it has this many bytes. Shorter ones spend too long filling and draining
/// the staging memory, and longer ones hold up the first of their tensors.
const JOB_BYTES: u64 = 56 << 20;

type Guesses = guesses::Guesses<Guess>;

fn cost(slice: &TensorSlice) -> u64 {
    guesses::cost(slice.bytes())
}

pub(crate) struct LookAhead(Mutex<State>);

struct State {
    forecast: Forecast<Part>,
    /// Whether the model has asked for a shard. Then only a role's own requests foretell its shard.
    is_sharded: bool,
    /// The size of all the tensors.
    bytes: usize,
    lane: Option<Lane>,
}

/// The work for one card.
struct Lane {
    location: DeviceLocation,
    /// Shared with the loader, which empties it when idle.
    guesses: Arc<Mutex<Guesses>>,
    loader: Loader,
}

struct Guess {
    part: Part,
    loading: Loading,
}

impl LookAhead {
    pub(crate) fn new(tensors: &[TensorSlice]) -> Self {
        let forecast = Forecast::new(tensors.iter().map(|tensor| tensor.info().name()));
        let bytes = tensors.iter().map(TensorSlice::bytes).fold(0, u64::saturating_add);
        let bytes = bytes.try_into().unwrap_or(usize::MAX);
        Self(Mutex::new(State { forecast, is_sharded: false, bytes, lane: None }))
    }

    /// The part of `tensors[position]`, in the type asked for if memlane can convert to it. `None`
    /// if it is not for a card, or candle lacks its stored type.
    pub(crate) fn get(
        &self,
        tensors: &[TensorSlice],
        position: usize,
        part: Part,
        device: &Device,
    ) -> Result<Option<Tensor>> {
        let slice = part.cut_and_convert(&tensors[position])?;
        let mut state = lock(&self.0);
        // A request for any device can free guesses.
        let _relaxed = state.lane.as_ref().map(|lane| lane.loader.relax());
        let guess = state.note_request(position, part, cost(&slice));
        let (Device::Cuda(card), Some(dtype)) = (device, to_candle(slice.dtype())) else {
            return Ok(None);
        };
        let is_here = state.lane.as_ref().is_some_and(|lane| lane.location == card.location());
        let guess = guess.filter(|guess| is_here && guess.part == part);
        let was_guessed = guess.is_some();
        let loading = match guess {
            Some(guess) => guess.loading,
            None => state.lane(card)?.load_now(&slice)?,
        };
        state.load_ahead(tensors, part);
        drop(state);

        let memory = match loading.finish() {
            // The job may have failed for another of its tensors.
            Err(_) if was_guessed => {
                let alone = lock(&self.0).lane(card)?.load_now(&slice)?;
                alone.finish()
            }
            outcome => outcome,
        };
        Ok(Some(host::tensor(Storage::Cuda(adopt(memory?, dtype, card)?), slice.shape())))
    }

    /// Frees all that was loaded ahead, for a caller that may have lacked that memory.
    pub(crate) fn drop_guesses(&self) {
        lock(&self.0).lane.iter().for_each(Lane::drop_guesses);
    }
}

impl State {
    /// Takes the guess for that tensor, if there is one.
    fn note_request(&mut self, position: usize, part: Part, cost: u64) -> Option<Guess> {
        self.forecast.note_request(position, part);
        self.is_sharded |= part.shard.is_some();
        lock(&self.lane.as_ref()?.guesses).note_request(position, cost)
    }

    fn lane(&mut self, card: &CudaDevice) -> Result<&Lane> {
        let lane = self.lane.take().filter(|lane| lane.location == card.location());
        Ok(self.lane.insert(lane.map_or_else(|| Lane::start(card, self.bytes), Ok)?))
    }

    /// Fills the room that there is for guesses. An error is left to the request that meets it.
    fn load_ahead(&mut self, tensors: &[TensorSlice], latest: Part) {
        let Some(lane) = &self.lane else { return };
        // Held throughout, so that the loader cannot go idle between a job and its guesses.
        let mut guesses = lock(&lane.guesses);
        while guesses.cost() + JOB_BYTES <= MAX_BYTES {
            let (mut job, mut added, start) = (Job::default(), Vec::new(), guesses.cost());
            for (position, part) in self.forecast.upcoming() {
                let Some(part) = part.or((!self.is_sharded).then_some(latest)) else { continue };
                let Ok(slice) = part.cut_and_convert(&tensors[position]) else { continue };
                let cost = cost(&slice);
                if cost > MAX_BYTES || to_candle(slice.dtype()).is_none() {
                    continue;
                }
                if guesses.cost() + cost > MAX_BYTES || guesses.cost() - start >= JOB_BYTES {
                    break;
                }
                let Ok(loading) = lane.loader.add(&mut job, slice) else { break };
                guesses.insert(position, cost, Guess { part, loading });
                added.push(position);
            }
            if added.is_empty() {
                return;
            }
            lane.loader.submit(job);
            added.into_iter().for_each(|position| self.forecast.note_loaded(position));
        }
    }
}

impl Lane {
    fn start(card: &CudaDevice, bytes: usize) -> Result<Self> {
        let guesses = Arc::new(Mutex::new(Guesses::default()));
        let shared = Arc::clone(&guesses);
        let loader = Loader::start(card, bytes, move || *lock(&shared) = Guesses::default())?;
        Ok(Self { location: card.location(), guesses, loader })
    }

    /// For after a failure: a guess never costs the model a tensor that would have fitted.
    fn drop_guesses(&self) {
        let guesses = std::mem::take(&mut *lock(&self.guesses));
        guesses.into_values().for_each(|guess| _ = guess.loading.finish());
        self.loader.settle();
    }

    fn load_now(&self, slice: &TensorSlice) -> Result<Loading> {
        let mut job = Job::default();
        let loading = self.loader.add(&mut job, slice.clone()).or_else(|_| {
            self.drop_guesses();
            self.loader.add(&mut job, slice.clone())
        })?;
        self.loader.submit(job);
        Ok(loading)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let _relaxed = self.loader.relax();
        // Before the loader's last wait, at which the driver gives their memory back.
        *lock(&self.guesses) = Guesses::default();
    }
}
