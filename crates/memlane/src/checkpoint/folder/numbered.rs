//! Names that say "part 2 of 5", however they spell it: `model-00002-of-00005.safetensors`,
//! `MODEL_2_OF_5.SFT`, `model.part2of5.safetensors`.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memlane_core::{Error, Result};

use crate::checkpoint::{file, limits};

pub(crate) struct Name<'a> {
    text: &'a str,
    /// Where the part's number is written.
    digits: Range<usize>,
    pub(crate) number: usize,
    pub(crate) count: usize,
    /// What follows the count.
    ending: &'a str,
}

pub(crate) fn is_separator(letter: char) -> bool {
    matches!(letter, '-' | '_' | '.' | ' ')
}

impl<'a> Name<'a> {
    pub(crate) fn of(path: &'a Path) -> Option<Self> {
        Self::parse(path.file_name()?.to_str()?)
    }

    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let is_digit = |letter: char| letter.is_ascii_digit();
        text.to_ascii_lowercase().rmatch_indices("of").find_map(|(at, _)| {
            let head = text[..at].trim_end_matches(is_separator);
            let digits = head.trim_end_matches(is_digit).len()..head.len();
            let tail = text[at + 2..].trim_start_matches(is_separator);
            let ending = tail.trim_start_matches(is_digit);
            let number = text[digits.clone()].parse().ok()?;
            let count = tail[..tail.len() - ending.len()].parse().ok()?;
            let name = Self { text, digits, number, count, ending };
            // `llama-3-of-8b` is no part.
            let is_count = !ending.starts_with(char::is_alphabetic) && count <= limits::SHARDS;
            (is_count && number <= count).then_some(name)
        })
    }

    /// What comes before the number.
    pub(crate) fn stem(&self) -> &'a str {
        self.text[..self.digits.start].trim_end_matches(is_separator)
    }

    /// Whether the two name parts of one set.
    pub(crate) fn is_of(&self, other: &Name<'_>) -> bool {
        self.count == other.count
            && self.stem().eq_ignore_ascii_case(other.stem())
            && self.ending.eq_ignore_ascii_case(other.ending)
    }

    /// The error for another part of this set, which is not in `folder`.
    pub(crate) fn missing(&self, folder: &Path, number: usize) -> Error {
        let Range { start, end } = self.digits;
        let width = if self.text[start..].starts_with('0') { end - start } else { 0 };
        let name = format!("{}{number:0width$}{}", &self.text[..start], &self.text[end..]);
        let cause = format!("this part is missing from the set that has {:?}", self.text);
        file::unreadable(&folder.join(name), io::Error::new(io::ErrorKind::NotFound, cause))
    }
}

/// The names of `paths` by their numbers, if they are different parts of one set.
pub(super) fn set(paths: &[PathBuf]) -> Option<Vec<Name<'_>>> {
    let mut names = paths.iter().map(|path| Name::of(path)).collect::<Option<Vec<_>>>()?;
    names.sort_by_key(|name| name.number);
    names.is_sorted_by(|a, b| a.is_of(b) && a.number < b.number).then_some(names)
}

/// Fails with the name of the first part that a [`set`] lacks.
pub(super) fn check_complete(folder: &Path, set: &[Name<'_>]) -> Result<()> {
    let Some(first) = set.first() else { return Ok(()) };
    // Some sets count from zero up to the second number, and are then one file longer. One that
    // counts from zero and stops short of that cannot be told from such a set with no last part.
    let mut numbers = first.number.min(1)..=first.count;
    match numbers.find(|number| set.binary_search_by_key(number, |name| name.number).is_err()) {
        Some(number) => Err(first.missing(folder, number)),
        None => Ok(()),
    }
}
