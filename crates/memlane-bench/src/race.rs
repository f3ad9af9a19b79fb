//! Timing several ways of doing one thing.
//!
//! The contenders take turns, a lap each, so that whatever else the machine is doing falls on all
//! alike. Each one's first lap is kept apart from its median.

#![forbid(unsafe_code)]

use std::time::Duration;

use anyhow::{Context, Result};

use crate::lap::Lap;
use crate::peers::Cuda;
use crate::row::{Figure, OURS, Row, Sample, Unit};

/// A contender that has been timed for this many seconds stops after three laps.
const SLOW: f64 = 1.0;
/// One that has been timed for this many stops at once.
const VERY_SLOW: f64 = 5.0;

type Turn<'a> = Box<dyn FnMut(&mut Lap) -> Result<()> + 'a>;

struct Contender<'a> {
    label: String,
    turn: Turn<'a>,
    samples: Vec<Sample>,
    spent: f64,
    failure: Option<anyhow::Error>,
}

impl Contender<'_> {
    fn has_finished(&self) -> bool {
        self.failure.is_some()
            || self.spent > VERY_SLOW
            || (self.spent > SLOW && self.samples.len() >= 3)
    }

    fn run(&mut self, is_last: bool, pause: Option<Duration>, cuda: Option<&Cuda>) -> Result<()> {
        let is_ours = self.label == OURS;
        // A program that uses only memlane has no current context, which costs it a little.
        cuda.map_or(Ok(()), |cuda| cuda.make_current(!is_ours))?;
        let checks = self.samples.len() == 1 || (is_ours && is_last);
        let mut lap = Lap { checks, pause, sample: None, seconds: 0.0 };
        let outcome = (self.turn)(&mut lap);
        self.spent += lap.seconds;
        cuda.map_or(Ok(()), |cuda| cuda.make_current(true))?;
        outcome?;
        self.samples.push(lap.sample.context("a lap timed nothing")?);
        Ok(())
    }
}

pub(crate) struct Race<'a> {
    name: String,
    unit: Unit,
    laps: usize,
    pause: Option<Duration>,
    cuda: Option<&'a Cuda>,
    contenders: Vec<Contender<'a>>,
}

impl<'a> Race<'a> {
    pub(crate) fn new(name: String, unit: Unit, laps: usize, cuda: Option<&'a Cuda>) -> Self {
        Self { name, unit, laps, pause: None, cuda, contenders: Vec::new() }
    }

    /// Caps the laps of a row that takes long to prepare or to run.
    pub(crate) fn at_most(self, laps: usize) -> Self {
        Self { laps: self.laps.min(laps), ..self }
    }

    /// Makes each lap one call, which comes after a pause, and multiplies the laps by `factor`.
    pub(crate) fn lone(self, pause: Duration, factor: f64) -> Self {
        Self { pause: Some(pause), laps: (self.laps as f64 * factor).ceil() as usize, ..self }
    }

    pub(crate) fn is_lone(&self) -> bool {
        self.pause.is_some()
    }

    pub(crate) fn unit(&self) -> Unit {
        self.unit
    }

    /// Adds a contender. The one labelled [`OURS`] is the one that targets judge.
    pub(crate) fn enter(&mut self, label: &str, turn: impl FnMut(&mut Lap) -> Result<()> + 'a) {
        self.contenders.push(Contender {
            label: label.to_owned(),
            turn: Box::new(turn),
            samples: Vec::new(),
            spent: 0.0,
            failure: None,
        });
    }

    /// Runs the laps. A contender that fails drops out, and the row says why.
    pub(crate) fn run(mut self) -> Row {
        let count = self.contenders.len();
        for lap in 0..=self.laps {
            // The order turns, so that none always follows the same other.
            for place in 0..count {
                let place = if lap % 2 == 0 { place } else { count - 1 - place };
                let contender = &mut self.contenders[(place + lap / 2) % count];
                if !contender.has_finished() {
                    contender.failure =
                        contender.run(lap == self.laps, self.pause, self.cuda).err();
                }
            }
        }
        self.contenders.into_iter().fold(Row::new(self.name), |row, contender| {
            match contender.failure {
                Some(error) => row.failure(format!("{}: {error:#}", contender.label)),
                None => row.figure(Figure::new(contender.label, self.unit, &contender.samples)),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use anyhow::bail;

    use super::*;
    use crate::row::Verdict;

    #[test]
    fn contenders_take_turns_and_one_that_fails_stops_no_other() {
        let turns = RefCell::new(String::new());
        let mut race = Race::new("row".to_owned(), Unit::Calls, 2, None);
        race.enter(OURS, |lap| {
            turns.borrow_mut().push(if lap.checks { 'O' } else { 'o' });
            lap.time(1, || Ok(()))
        });
        race.enter("broken", |_| bail!("no driver"));
        race.enter("peer", |lap| {
            turns.borrow_mut().push(if lap.checks { 'P' } else { 'p' });
            lap.time(1, || Ok(()))
        });
        let row = race.run();
        assert_eq!(*turns.borrow(), "opPOpO");
        assert_eq!(row.figures.iter().map(|figure| figure.laps).collect::<Vec<_>>(), [2, 2]);
        assert_eq!((row.verdict, &row.notes[0][..]), (Verdict::Failed, "broken: no driver"));
    }
}
