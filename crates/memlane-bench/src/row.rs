//! One benchmark's figures, and whether they meet its targets.

#![forbid(unsafe_code)]

use serde::{Deserialize, Serialize};

/// The label of memlane's own figure.
pub(crate) const OURS: &str = "memlane";

/// What a lap counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    Bytes,
    Calls,
}

/// One lap, in seconds per unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    wall: f64,
    cpu: f64,
}

impl Sample {
    pub(crate) fn new(amount: usize, wall: f64, cpu: f64) -> Self {
        Self { wall: wall / amount as f64, cpu: cpu / amount as f64 }
    }
}

/// One contender's laps. Times are seconds per unit.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Figure {
    pub(crate) label: String,
    pub(crate) unit: Unit,
    pub(crate) first: f64,
    pub(crate) median: f64,
    pub(crate) quartiles: [f64; 2],
    /// The 95th percentile.
    pub(crate) tail: f64,
    /// The mean CPU time, of all threads.
    pub(crate) cpu: f64,
    /// CPU time over elapsed time: how many cores were busy.
    pub(crate) cores: f64,
    pub(crate) laps: usize,
}

impl Figure {
    /// Sums up at least one sample. The first counts toward the median only if there is no other.
    pub(crate) fn new(label: String, unit: Unit, samples: &[Sample]) -> Self {
        let later = &samples[usize::from(samples.len() > 1)..];
        let mut times: Vec<f64> = later.iter().map(|sample| sample.wall).collect();
        times.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let at = share * (times.len() - 1) as f64;
            times[at.floor() as usize] * (1.0 - at.fract()) + times[at.ceil() as usize] * at.fract()
        };
        let cpu: f64 = later.iter().map(|sample| sample.cpu).sum();
        Self {
            label,
            unit,
            first: samples[0].wall,
            median: quantile(0.5),
            quartiles: [quantile(0.25), quantile(0.75)],
            tail: quantile(0.95),
            cpu: cpu / later.len() as f64,
            cores: cpu / times.iter().sum::<f64>().max(f64::MIN_POSITIVE),
            laps: later.len(),
        }
    }
}

/// What our figure should reach. A name stands for the best contender whose label starts with it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// At least this percentage of the other's rate.
    Percent(f64, &'static str),
    /// At least this many times the other's rate.
    Times(f64, &'static str),
    /// At most this percentage more time than the other.
    Within(f64, &'static str),
    /// At most this many microseconds more than the other.
    WithinMicros(f64, &'static str),
    /// At least this many times the other's rate, each at its 95th percentile of time.
    Tail(f64, &'static str),
    /// At most this many times the other's CPU time.
    Cpu(f64, &'static str),
}

/// Each outranks those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    /// There is no target.
    Reported,
    Met,
    /// A target lacks the peer to judge it by.
    Unjudged,
    Missed,
    Failed,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) figures: Vec<Figure>,
    pub(crate) notes: Vec<String>,
    pub(crate) verdict: Verdict,
}

impl Row {
    pub(crate) fn new(name: impl Into<String>) -> Self {
        let (figures, notes) = (Vec::new(), Vec::new());
        Self { name: name.into(), figures, notes, verdict: Verdict::Reported }
    }

    pub(crate) fn figure(mut self, figure: Figure) -> Self {
        self.figures.push(figure);
        self
    }

    pub(crate) fn ours(&self) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.label == OURS)
    }

    /// The fastest contender whose label starts with `name`.
    pub(crate) fn best(&self, name: &str) -> Option<&Figure> {
        let named = self.figures.iter().filter(|figure| figure.label.starts_with(name));
        named.min_by(|a, b| a.median.total_cmp(&b.median))
    }

    /// A row that has only each contender's first lap.
    pub(crate) fn first_laps(&self, name: &str) -> Self {
        let first = |figure: &Figure| {
            let (median, quartiles) = (figure.first, [figure.first; 2]);
            Figure { median, quartiles, tail: median, laps: 1, ..figure.clone() }
        };
        self.figures.iter().map(first).fold(Self::new(name), Self::figure)
    }

    pub(crate) fn note(mut self, text: impl Into<String>) -> Self {
        self.notes.push(text.into());
        self
    }

    pub(crate) fn failure(self, cause: String) -> Self {
        self.note(cause).rank(Verdict::Failed)
    }

    /// Adds a condition, which must hold as well as any other.
    pub(crate) fn require(self, holds: bool, text: impl Into<String>) -> Self {
        self.note(text).rank(if holds { Verdict::Met } else { Verdict::Missed })
    }

    /// Adds the condition that at least one of `targets` is met.
    pub(crate) fn target(self, targets: &[Target]) -> Self {
        let (met, texts): (Vec<bool>, Vec<String>) =
            targets.iter().filter_map(|&target| self.judge(target)).unzip();
        match met.contains(&true) {
            _ if targets.is_empty() => self,
            _ if texts.is_empty() => self.rank(Verdict::Unjudged),
            holds => self.require(holds, texts.join(" or ")),
        }
    }

    fn judge(&self, target: Target) -> Option<(bool, String)> {
        use Target::*;
        let (Percent(goal, name)
        | Times(goal, name)
        | Within(goal, name)
        | WithinMicros(goal, name)
        | Tail(goal, name)
        | Cpu(goal, name)) = target;
        let (ours, other) = (self.ours()?, self.best(name)?);
        let (tail, cpu) = (other.tail / ours.tail, ours.cpu / other.cpu.max(f64::MIN_POSITIVE));
        let (ours, other) = (ours.median, other.median);
        let (speed, extra) = (other / ours, ours - other);
        let (percent, more, micros) = (100.0 * speed, 100.0 * extra / other, 1e6 * extra);
        Some(match target {
            Percent(..) => (percent >= goal, format!("{percent:.1}% of {name} [{goal}]")),
            Times(..) => (speed >= goal, format!("{speed:.2}x {name} [{goal}]")),
            Within(..) => (more <= goal, format!("{more:+.1}% on {name} [{goal}]")),
            WithinMicros(..) => (micros <= goal, format!("{micros:+.1}us [{goal}]")),
            Tail(..) => (tail >= goal, format!("p95 {tail:.2}x [{goal}]")),
            Cpu(..) => (cpu <= goal, format!("CPU time {cpu:.2}x [{goal}]")),
        })
    }

    pub(crate) fn rank(mut self, verdict: Verdict) -> Self {
        self.verdict = self.verdict.max(verdict);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::Target::*;
    use super::*;

    fn figure(label: &str, seconds: &[f64]) -> Figure {
        let samples: Vec<_> = seconds.iter().map(|&wall| Sample::new(1, wall, wall)).collect();
        Figure::new(label.to_owned(), Unit::Calls, &samples)
    }

    fn verdict(targets: &[Target]) -> Verdict {
        let times = [(OURS, 1.0), ("peer", 8.0), ("peer tuned", 4.0), ("limit", 0.8)];
        let figures = times.into_iter().map(|(label, time)| figure(label, &[time]));
        figures.fold(Row::new("row"), Row::figure).target(targets).verdict
    }

    #[test]
    fn the_first_lap_stays_out_of_the_median() {
        let figure = figure(OURS, &[100.0, 4.0, 1.0, 2.0, 3.0]);
        assert_eq!((figure.first, figure.median, figure.quartiles), (100.0, 2.5, [1.75, 3.25]));
    }

    #[test]
    fn a_target_is_judged_against_the_peers_best_setting() {
        assert_eq!(verdict(&[Times(4.0, "peer")]), Verdict::Met);
        assert_eq!(verdict(&[Times(5.0, "peer")]), Verdict::Missed);
    }

    #[test]
    fn either_of_two_targets_will_do() {
        assert_eq!(verdict(&[Times(5.0, "peer"), Percent(79.0, "limit")]), Verdict::Met);
        assert_eq!(verdict(&[Within(24.0, "limit"), Percent(81.0, "limit")]), Verdict::Missed);
    }

    #[test]
    fn a_target_without_its_peer_is_never_met() {
        assert_eq!(verdict(&[Times(0.0, "absent")]), Verdict::Unjudged);
    }
}
