//! The figures of a run, and their table. The JSON's fields may be added to and never changed.

#![forbid(unsafe_code)]

use std::num::NonZero;
use std::thread;

use memlane::Device;
use serde::Serialize;

use crate::size;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) device: String,
    pub(super) device_name: String,
    /// Staging runs on the host's cores, so the figures depend on how many there were.
    pub(super) cores: usize,
    unit: &'static str,
    pub(super) rows: Vec<Row>,
}

#[derive(Serialize)]
pub(super) struct Row {
    pub(super) bytes: usize,
    pub(super) upload: Rates,
    pub(super) download: Rates,
}

#[derive(Serialize)]
pub(super) struct Rates {
    pub(super) driver: Rate,
    pub(super) memlane: Rate,
    pub(super) pinned: Rate,
}

/// A median, and the quartiles on either side of it.
#[derive(Serialize)]
pub(super) struct Rate {
    pub(super) median: f64,
    pub(super) low: f64,
    pub(super) high: f64,
}

impl Report {
    pub(super) fn new(device: &Device, rows: Vec<Row>) -> Self {
        Self {
            device: device.to_string(),
            device_name: device.name().to_owned(),
            cores: thread::available_parallelism().map_or(1, NonZero::get),
            unit: "GB/s",
            rows,
        }
    }

    pub(super) fn table(&self) -> Vec<String> {
        let names = format!("{:>9}{:>9}{:>9}{:>7}", "driver", "memlane", "pinned", "gain");
        let mut lines = vec![
            format!(
                "{} ({}), {} host cores, median GB/s",
                self.device, self.device_name, self.cores
            ),
            String::new(),
            format!("{:12}{:-^31}{:6}{:-^31}", "", " upload ", "", " download "),
            format!("{:>9}{names}   {names}", "size"),
        ];
        lines.extend(self.rows.iter().map(|Row { bytes, upload, download }| {
            format!("{:>9}{}   {}", size::show(*bytes), upload.cells(), download.cells())
        }));
        lines.extend([
            String::new(),
            "driver: a Vec, by the plain copy call. memlane: a Vec, by upload and download."
                .to_owned(),
            "pinned: page-locked memory, the link's limit. gain: memlane over driver.".to_owned(),
        ]);
        lines
    }
}

impl Rates {
    pub(super) fn gain(&self) -> f64 {
        self.memlane.median / self.driver.median
    }

    fn cells(&self) -> String {
        let [driver, memlane, pinned] =
            [&self.driver, &self.memlane, &self.pinned].map(|rate| rate.median);
        format!("{driver:>9.2}{memlane:>9.2}{pinned:>9.2}{:>6.1}x", self.gain())
    }
}
