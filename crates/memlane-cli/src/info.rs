//! `memlane info`: the devices, and why a backend has none. One broken backend hides no other.

#![forbid(unsafe_code)]

use anyhow::Result;
use memlane::{BackendKind, Device};
use serde::Serialize;

use crate::{size, terminal};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    default: Option<String>,
    devices: Vec<Found>,
    absent: Vec<Absent>,
    /// Platforms and devices of a backend that has others.
    left_out: Vec<Absent>,
}

#[derive(Serialize)]
struct Found {
    device: String,
    name: String,
    memory_bytes: usize,
    gpu: bool,
}

#[derive(Serialize)]
struct Absent {
    backend: String,
    reason: String,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let best = Device::best();
    let mut report =
        Report { default: best.as_ref().ok().map(Device::to_string), ..Report::default() };
    for kind in BackendKind::ALL.iter() {
        let reason = match kind.devices() {
            Ok(devices) if devices.is_empty() => "its driver reports no device".to_owned(),
            Ok(devices) => {
                report.devices.extend(devices.iter().map(|device| Found {
                    device: device.to_string(),
                    name: device.name().to_owned(),
                    memory_bytes: device.total_memory(),
                    gpu: device.is_gpu(),
                }));
                report.left_out.extend(kind.left_out().iter().map(|error| Absent {
                    backend: kind.to_string(),
                    reason: terminal::one_line(&error.to_string()),
                }));
                continue;
            }
            Err(error) => terminal::one_line(&error.to_string()),
        };
        report.absent.push(Absent { backend: kind.to_string().to_lowercase(), reason });
    }
    match options.json {
        true => terminal::print_json(&report)?,
        false => terminal::print(&report.lines())?,
    }
    // The list is still of use when the default is broken or misnamed, so that is told last.
    best?;
    Ok(())
}

impl Report {
    fn lines(&self) -> Vec<String> {
        let width = self.devices.iter().map(|found| found.name.chars().count()).max().unwrap_or(0);
        let found = self.devices.iter().map(|Found { device, name, memory_bytes, .. }| {
            let mark = if self.default.as_ref() == Some(device) { "  (default)" } else { "" };
            format!("{device:<9} {name:<width$} {:>10}{mark}", size::show(*memory_bytes))
        });
        let absent = (self.absent.iter())
            .map(|Absent { backend, reason }| format!("{backend:<9} absent: {reason}"));
        let left_out = (self.left_out.iter())
            .map(|Absent { backend, reason }| format!("{backend:<9} left out: {reason}"));
        found.chain(absent).chain(left_out).collect()
    }
}
