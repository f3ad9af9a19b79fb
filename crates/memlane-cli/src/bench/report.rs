//! The figures of a run, and their table. The JSON's fields may be added to and never changed.

#![forbid(unsafe_code)]

use memlane::Device;
use serde::Serialize;

use super::measure::PAUSE;
use crate::size;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) device: String,
    pub(super) device_name: String,
    /// Staging runs on the host's cores, so the figures depend on how many there were.
    pub(super) cores: usize,
    /// The threads that `--busy` ran beside the copies.
    #[serde(skip_serializing_if = "Option::is_none")]
    busy: Option<usize>,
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
    /// The rate at the 95th percentile of time: one copy in twenty is slower.
    pub(super) p95: f64,
}

impl Report {
    pub(super) fn new(device: &Device, cores: usize, busy: Option<usize>, rows: Vec<Row>) -> Self {
        Self {
            device: device.to_string(),
            device_name: device.name().to_owned(),
            cores,
            busy,
            unit: "GB/s",
            rows,
        }
    }

    /// The cores, and what else ran on them.
    pub(super) fn host(&self) -> String {
        let busy = self.busy.map(|threads| format!(" and {threads} busy threads"));
        format!("{} host cores{}", self.cores, busy.unwrap_or_default())
    }

    pub(super) fn table(&self) -> Vec<String> {
        let mut lines =
            vec![format!("{} ({}), {}, median GB/s", self.device, self.device_name, self.host())];
        lines.extend(self.columns(|rate| rate.median));
        if self.busy.is_some() {
            let pause = PAUSE.as_millis();
            lines.push(format!(
                "Each copy came alone, after {pause} ms. At the 95th percentile of time:"
            ));
            lines.extend(self.columns(|rate| rate.p95));
        }
        lines.extend([
            "driver: a Vec, by the plain copy call. memlane: a Vec, by upload and download."
                .to_owned(),
            "pinned: page-locked memory, the link's limit. gain: memlane over driver.".to_owned(),
        ]);
        lines
    }

    /// One figure of every rate, between two empty lines.
    fn columns(&self, figure: fn(&Rate) -> f64) -> Vec<String> {
        let names = format!("{:>9}{:>9}{:>9}{:>7}", "driver", "memlane", "pinned", "gain");
        let mut lines = vec![
            String::new(),
            format!("{:12}{:-^31}{:6}{:-^31}", "", " upload ", "", " download "),
            format!("{:>9}{names}   {names}", "size"),
        ];
        lines.extend(self.rows.iter().map(|Row { bytes, upload, download }| {
            format!(
                "{:>9}{}   {}",
                size::show(*bytes),
                upload.cells(figure),
                download.cells(figure)
            )
        }));
        lines.push(String::new());
        lines
    }
}

impl Rates {
    pub(super) fn gain(&self) -> f64 {
        self.memlane.median / self.driver.median
    }

    fn cells(&self, figure: fn(&Rate) -> f64) -> String {
        let [driver, memlane, pinned] = [&self.driver, &self.memlane, &self.pinned].map(figure);
        format!("{driver:>9.2}{memlane:>9.2}{pinned:>9.2}{:>6.1}x", memlane / driver)
    }
}
