//! What the measuring process tells its supervisor, as one JSON value per line.

#![forbid(unsafe_code)]

use serde::{Deserialize, Serialize};

use crate::row::Row;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum Message {
    Machine(String),
    Row(Row),
    /// A job has ended. Unless it was healthy, no other follows.
    Finished {
        healthy: bool,
    },
}

impl Message {
    pub(crate) fn send(&self) {
        println!("{}", serde_json::to_string(self).expect("a message has no map"));
    }
}
