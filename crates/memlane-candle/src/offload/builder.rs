//! The builder of a whole parked model.
//!
//! Each request also starts to restore the tensors that the [`Forecast`] expects. A restore needs no
//! host thread, so unlike the builder of files this one has none.

#![forbid(unsafe_code)]

use std::slice;
use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, Result, Shape, Tensor};
use candle_nn::Init;
use candle_nn::var_builder::SimpleBackend;

use super::arrival::{Arrival, Receiver};
use super::contents::Contents;
use super::entry::Entry;
use crate::capture::{Relaxed, check_not_captured};
use crate::forecast::Forecast;
use crate::guesses::{self, Guesses, MAX_BYTES, lock};
use crate::part::check_dims;
use crate::transfers::to_dtype_with_room;

pub(super) struct Restoring {
    contents: Arc<Contents>,
    state: Mutex<State>,
}

struct State {
    forecast: Forecast<()>,
    /// For the device of the latest request.
    lane: Option<Lane>,
}

struct Lane {
    guesses: Guesses<Arrival>,
    receiver: Receiver,
}

fn cost(entry: &Entry) -> u64 {
    guesses::cost(entry.bytes.len() as u64)
}

impl Restoring {
    pub(super) fn new(contents: Arc<Contents>) -> Self {
        let state = State { forecast: Forecast::new(contents.names.iter()), lane: None };
        Self { contents, state: Mutex::new(state) }
    }

    fn restore(&self, position: usize, dtype: DType, device: &Device) -> Result<Tensor> {
        let _relaxed = Relaxed::for_any([device]);
        let arrival = lock(&self.state).request(&self.contents.entries, position, device)?;
        let make_room = || lock(&self.state).lane.iter_mut().for_each(Lane::drop_guesses);
        to_dtype_with_room(arrival.finish()?.remove(0), dtype, make_room)
    }
}

impl State {
    fn request(&mut self, entries: &[Arc<Entry>], position: usize, on: &Device) -> Result<Arrival> {
        // Also if the request is for another device, since this one's guesses are then freed.
        self.lane.iter().try_for_each(|lane| check_not_captured(&lane.receiver.device))?;
        let lane = match self.lane.take().filter(|lane| lane.receiver.device.same_device(on)) {
            Some(lane) => lane,
            None => Lane { guesses: Guesses::default(), receiver: Receiver::new(on)? },
        };
        let (lane, entry) = (self.lane.insert(lane), &entries[position]);
        self.forecast.note_request(position, ());
        let arrival = match lane.guesses.note_request(position, cost(entry)) {
            Some(guess) => guess,
            None => lane.start(entry).or_else(|_| {
                lane.drop_guesses();
                lane.start(entry)
            })?,
        };

        let mut added = Vec::new();
        for (position, _) in self.forecast.upcoming() {
            let cost = cost(&entries[position]);
            if cost > MAX_BYTES {
                continue;
            }
            if lane.guesses.cost() + cost > MAX_BYTES {
                break;
            }
            // An error is left to the request that meets it.
            let Ok(guess) = lane.start(&entries[position]) else { break };
            lane.guesses.insert(position, cost, guess);
            added.push(position);
        }
        added.into_iter().for_each(|position| self.forecast.note_loaded(position));
        Ok(arrival)
    }
}

impl Lane {
    /// For after a failure: a guess never costs the model a tensor that would have fitted.
    fn drop_guesses(&mut self) {
        self.guesses = Guesses::default();
    }

    fn start(&self, entry: &Arc<Entry>) -> Result<Arrival> {
        let stream = &self.receiver.stream;
        self.receiver.start(slice::from_ref(entry), |bytes, target| bytes.restore(stream, target))
    }
}

impl SimpleBackend for Restoring {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, on: &Device) -> Result<Tensor> {
        let position = self.contents.names.position(name)?;
        check_dims(name, self.contents.entries[position].shape.dims(), &shape)?;
        self.restore(position, dtype, on)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, on: &Device) -> Result<Tensor> {
        self.restore(self.contents.names.position(name)?, dtype, on)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.contents.names.contains(name)
    }
}
