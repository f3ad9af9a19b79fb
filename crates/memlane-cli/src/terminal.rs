//! All that the program writes. No text from a file or a driver reaches a terminal as a control
//! code, and a reader that has gone away is no error.

#![forbid(unsafe_code)]

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Writes `lines` to standard output.
pub(crate) fn print(lines: &[String]) -> Result<()> {
    write(&lines.iter().map(|line| printable(line) + "\n").collect::<String>())
}

/// Writes `value` to standard output, as JSON on one line.
pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    write(&(escape_controls(&serde_json::to_string(value)?) + "\n"))
}

fn write(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow!("cannot write the result: {error}"))
        }
        _ => Ok(()),
    }
}

/// Writes `message` to standard error, on one line.
pub(crate) fn complain(message: &str) {
    // With standard error gone too, the exit status is all that is left to say it.
    let _ = writeln!(io::stderr(), "error: {}", printable(&one_line(message)));
}

/// Writes a remark to standard error, where it leaves the result as scripts know it.
pub(crate) fn note(message: &str) {
    let _ = writeln!(io::stderr(), "note: {}", printable(message));
}

/// Joins the lines of a compiler's log or the like.
pub(crate) fn one_line(text: &str) -> String {
    text.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}

/// Spells out control codes as Rust does. The result is also fit for XML.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match is_control(letter) {
            true => shown.extend(letter.escape_default()),
            false => shown.push(letter),
        }
    }
    shown
}

/// JSON lets some control codes stand bare in a string. Escaped, they mean the same.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        match is_control(letter) {
            true => escaped += &format!("\\u{:04x}", u32::from(letter)),
            false => escaped.push(letter),
        }
    }
    escaped
}

/// The marks that reverse the direction of text count too: they can disguise the rest of a line.
fn is_control(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A bar on standard error, drawn only if that is a terminal, and wiped when it is dropped.
pub(crate) fn byte_bar(what: &'static str, total: Option<u64>) -> ProgressBar {
    bar(what, total, "{msg:>9} [{bar:30}] {bytes} of {total_bytes}")
}

/// As [`byte_bar`], for work that is counted in steps.
pub(crate) fn step_bar(what: &'static str, steps: usize) -> ProgressBar {
    bar(what, Some(steps as u64), "{msg:>9} [{bar:30}] {pos} of {len}")
}

fn bar(what: &'static str, total: Option<u64>, template: &str) -> ProgressBar {
    let template = if total.is_some() { template } else { "{msg:>9} {spinner} {bytes}" };
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr())
        .with_style(style.progress_chars("=> "))
        .with_message(what)
        .with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn any_text() -> impl Strategy<Value = String> {
        prop::collection::vec(any::<char>(), 0..40).prop_map(String::from_iter)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn printed_text_has_no_control_codes(text in any_text()) {
            prop_assert!(!printable(&text).contains(is_control));
        }

        #[test]
        fn json_has_no_control_codes_and_means_the_same(text in any_text()) {
            let json = escape_controls(&serde_json::to_string(&text)?);
            prop_assert!(!json.contains(is_control));
            prop_assert_eq!(serde_json::from_str::<String>(&json)?, text);
        }
    }
}
