//! Walks a JSON object an entry at a time. No tree is built, so a caller can stop at a limit before
//! the input has cost more memory than its own text.

use std::fmt;

use serde::de::{DeserializeOwned, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::limits;

/// Calls `visit` with each key and the text of its value, until it refuses one.
pub(super) fn each_entry<'a>(
    json: &'a [u8],
    visit: impl FnMut(String, &'a str) -> Result<(), String>,
) -> Result<(), String> {
    let mut entries = Entries { visit, refusal: None };
    let mut parser = serde_json::Deserializer::from_slice(json);
    let outcome = parser.deserialize_map(&mut entries).and_then(|()| parser.end());
    outcome.map_err(|error| entries.refusal.unwrap_or_else(|| format!("bad JSON: {error}")))
}

/// Parses a value that [`each_entry`] gave.
pub(super) fn value<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| {
        // The position counts from the value's start, which would mislead.
        let position = format!(" at line {} column {}", error.line(), error.column());
        error.to_string().trim_end_matches(&position).to_owned()
    })
}

struct Entries<F> {
    visit: F,
    refusal: Option<String>,
}

impl<'a, F: FnMut(String, &'a str) -> Result<(), String>> Visitor<'a> for &mut Entries<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            let outcome = limits::check(key.len(), limits::NAME_BYTES, "bytes in a name")
                .and_then(|()| (self.visit)(key, value.get()));
            if let Err(refusal) = outcome {
                self.refusal = Some(refusal);
                return Err(A::Error::custom("refused"));
            }
        }
        Ok(())
    }
}
