//! Rows as text: a line each, in plain ASCII, short enough that a whole run fits one screenful.

#![forbid(unsafe_code)]

use crate::row::{Figure, OURS, Row, Unit, Verdict};

pub(crate) fn heading() -> String {
    let columns = format!(
        "{:<6} {:<27} {:>8} {:>4} {:>7} {:>7} {:>5}",
        "", "row", OURS, "+-%", "p95", "first", "cores"
    );
    format!("{columns} | peers and limits | result [target]. Bare figures are GB/s.")
}

pub(crate) fn line(row: &Row) -> String {
    let verdict = match row.verdict {
        Verdict::Reported => "",
        Verdict::Met => "met",
        Verdict::Unjudged => "?",
        Verdict::Missed => "MISSED",
        Verdict::Failed => "FAILED",
    };
    let mut parts = vec![format!("{verdict:<6} {:<27}", row.name)];
    if let Some(ours) = row.ours() {
        let spread = 50.0 * (ours.quartiles[1] - ours.quartiles[0]) / ours.median;
        let (median, first) = (value(ours, ours.median), value(ours, ours.first));
        let tail = value(ours, ours.tail);
        parts[0] += &format!(" {median:>8} {spread:>4.0} {tail:>7} {first:>7} {:>5.1}", ours.cores);
    }
    let others = row.figures.iter().filter(|figure| figure.label != OURS);
    let others: Vec<_> =
        others.map(|other| format!("{} {}", other.label, value(other, other.median))).collect();
    parts.extend([others.join(", "), row.notes.join("; ")].into_iter().filter(|p| !p.is_empty()));
    parts.join(" | ")
}

pub(crate) fn summary(rows: &[Row], seconds: &[(&str, f64)]) -> String {
    let count = |verdict| rows.iter().filter(|row| row.verdict == verdict).count();
    let slow = seconds.iter().filter(|(_, seconds)| *seconds >= 3.0);
    format!(
        "{} met, {} missed, {} without a peer, {} failed, in {:.0} s{}",
        count(Verdict::Met),
        count(Verdict::Missed),
        count(Verdict::Unjudged),
        count(Verdict::Failed),
        seconds.iter().map(|(_, seconds)| seconds).sum::<f64>(),
        slow.map(|(name, seconds)| format!(", {name} {seconds:.0}")).collect::<String>(),
    )
}

/// One of a figure's times: as GB/s for bytes, and as a duration for calls.
fn value(figure: &Figure, seconds: f64) -> String {
    if figure.unit == Unit::Bytes {
        return digits(1e-9 / seconds);
    }
    let scales = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")];
    let (scale, name) = scales.into_iter().find(|&(s, _)| seconds >= s).unwrap_or((1e-9, "ns"));
    digits(seconds / scale) + name
}

/// Three significant digits, or all before the point.
fn digits(number: f64) -> String {
    let decimals = usize::from(number < 100.0) + usize::from(number < 10.0);
    format!("{number:.decimals$}")
}

/// A size, in the largest binary unit that leaves it whole or large.
pub(crate) fn size(bytes: usize) -> String {
    let fits =
        |shift: usize| bytes >> shift >= 10 || (bytes > 0 && bytes.is_multiple_of(1 << shift));
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, name) = units.into_iter().find(|&(shift, _)| fits(shift)).unwrap_or((0, "B"));
    format!("{:.0} {name}", bytes as f64 / (1_u64 << shift) as f64)
}
