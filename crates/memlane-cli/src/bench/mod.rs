//! `memlane bench`: what this machine's link can do, by size and direction. The three ways of
//! copying take turns in one process, so that a busy moment slows them alike.

mod chart;
mod driver;
mod lanes;
mod load;
mod measure;
mod report;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, anyhow, ensure};

use self::lanes::{Direction, Lane, Pinned, Staged};
use self::load::Load;
use self::measure::Pace;
use self::report::{Report, Row};
use crate::{DeviceChoice, size, terminal};

const SMALLEST: usize = 4 << 10;
/// More busy threads for each core than this would leave the run too little of one to end.
const MAX_BUSY_PER_CORE: usize = 8;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    device: DeviceChoice,
    /// Print one JSON object instead of the table
    #[arg(long)]
    json: bool,
    /// Also draw the chart into this file, or with - print only the chart
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// The largest copy [default: 1GiB on a GPU with room for it, else less]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_size: Option<usize>,
    /// The time to spend on each size in each direction
    #[arg(long, value_name = "MS", default_value_t = 200)]
    millis: u32,
    /// Keep this many other threads busy, and make each copy alone, after a pause, as a server would
    #[arg(long, value_name = "N")]
    busy: Option<usize>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let only_chart = options.svg.as_ref().is_some_and(|path| path.as_os_str() == "-");
    ensure!(!(only_chart && options.json), "--json and --svg - would both print; name a file");
    let device = options.device.find()?;
    let usual = if device.is_gpu() { 1 << 30 } else { 256 << 20 };
    let fitting = 1 << (device.total_memory() / 8).max(SMALLEST).ilog2();
    let largest = options.max_size.unwrap_or(usual.min(fitting));
    ensure!(largest >= SMALLEST, "--max-size must be at least {}", size::show(SMALLEST));
    ensure!(
        largest <= device.total_memory() / 4,
        "--max-size must be at most a quarter of the device's {}",
        size::show(device.total_memory())
    );

    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let max_busy = cores * MAX_BUSY_PER_CORE;
    ensure!(
        options.busy.is_none_or(|busy| busy <= max_busy),
        "--busy must be at most {max_busy}; {cores} keeps every core here busy"
    );

    let sizes = sizes(largest);
    let bar = terminal::step_bar("measuring", sizes.len());
    bar.tick();
    let ctx = device.create_context()?;
    let mut lanes: [Box<dyn Lane>; 3] = [
        driver::lane(&device, largest)?,
        Box::new(Staged::new(&ctx, largest)?),
        Box::new(Pinned::new(&ctx, largest)?),
    ];
    lanes.iter_mut().try_for_each(|lane| measure::warm_up(lane.as_mut()))?;
    let time = Duration::from_millis(options.millis.into());
    let pace = if options.busy.is_some() { Pace::Lone } else { Pace::Runs };
    let load = Load::start(options.busy.unwrap_or(0))?;
    let mut rows = Vec::new();
    for bytes in sizes {
        let mut rates = |direction| measure::rates(&mut lanes, direction, bytes, pace, time);
        let (upload, download) = (rates(Direction::Upload)?, rates(Direction::Download)?);
        rows.push(Row { bytes, upload, download });
        bar.inc(1);
    }
    drop(load);
    lanes.iter_mut().try_for_each(|lane| measure::check(lane.as_mut()))?;
    drop(bar);

    let report = Report::new(&device, cores, options.busy, rows);
    match options.json {
        _ if only_chart => return terminal::print(&chart::draw(&report)),
        true => terminal::print_json(&report)?,
        false => terminal::print(&report.table())?,
    }
    options.svg.iter().try_for_each(|path| {
        fs::write(path, chart::draw(&report).join("\n") + "\n")
            .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
    })
}

/// Each is four times the one before, but for the last.
fn sizes(largest: usize) -> Vec<usize> {
    let steps = std::iter::successors(Some(SMALLEST), |bytes| bytes.checked_mul(4));
    steps.take_while(|&bytes| bytes < largest).chain([largest]).collect()
}
