//! What every group is given: the device, the peers, the data, and a place to report.

#![forbid(unsafe_code)]

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::path::PathBuf;

use anyhow::Result;
use memlane::{BackendKind, Context, Device};

use crate::message::Message;
use crate::options::{Options, Staging};
use crate::peers::Cuda;
use crate::race::Race;
use crate::row::{Row, Unit, Verdict};
use crate::{data, host};

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const GIB: usize = 1 << 30;

pub(crate) struct Bench {
    pub(crate) device: Device,
    /// Absent on other backends, and where only memlane is measured.
    pub(crate) cuda: Option<Cuda>,
    pub(crate) with_peers: bool,
    pub(crate) staging: Staging,
    /// Where files go.
    pub(crate) folder: PathBuf,
    /// A file of real bf16 weights.
    pub(crate) weights: Option<PathBuf>,
    laps: usize,
    shrink: usize,
    data: OnceCell<Vec<u8>>,
    scratch: OnceCell<RefCell<Vec<u8>>>,
    turn: Cell<usize>,
    failed: Cell<bool>,
    /// Keeps the driver's context alive between ours, so that no row pays for starting it.
    _anchor: Context,
}

impl Bench {
    pub(crate) fn open(options: &Options, folder: PathBuf) -> Result<Self> {
        let device = options.device.as_deref().map_or_else(Device::best, Device::find)?;
        let shrink = options.shrink.unwrap_or(if device.is_gpu() { 1 } else { 64 });
        let with_peers = !options.ours_only;
        let cuda = (with_peers && device.backend() == BackendKind::Cuda)
            .then(|| Cuda::open(device.index(), GIB / shrink));
        Ok(Self {
            _anchor: device.create_context()?,
            device,
            cuda: cuda.transpose()?,
            with_peers,
            staging: Staging::default(),
            folder,
            weights: options.weights.clone(),
            laps: options.laps.get(),
            shrink,
            data: OnceCell::new(),
            scratch: OnceCell::new(),
            turn: Cell::new(0),
            failed: Cell::new(false),
        })
    }

    pub(crate) fn describe(&self) -> String {
        let mut text = format!("{} {}; {}", self.device, self.device.name(), host::describe());
        if self.shrink > 1 {
            text += &format!("; shrunk {} times, so targets mean little", self.shrink);
        }
        if cfg!(debug_assertions) {
            text += "; not a release build";
        }
        text
    }

    /// A new context, so that a row's first call pays for whatever it starts.
    pub(crate) fn context(&self) -> Result<Context> {
        self.context_on(&self.device)
    }

    pub(crate) fn context_on(&self, device: &Device) -> Result<Context> {
        let context = device.create_context()?;
        if let Some(threads) = self.staging.threads {
            context.set_staging_threads(threads);
        }
        if let Some(limit) = self.staging.limit {
            context.set_staging_limit(limit);
        }
        Ok(context)
    }

    /// A large size or count, as this run takes it.
    pub(crate) fn scaled(&self, full: usize) -> usize {
        (full / self.shrink).max(1)
    }

    /// Random bytes in a plain `Vec`: a scaled GiB, and a little over.
    pub(crate) fn data(&self) -> &[u8] {
        self.data.get_or_init(|| data::random(self.scaled(GIB) + MIB))
    }

    /// A plain `Vec` as long as the data, whose pages have been touched.
    pub(crate) fn scratch(&self) -> RefMut<'_, [u8]> {
        let make = || RefCell::new(data::random(self.data().len()));
        RefMut::map(self.scratch.get_or_init(make).borrow_mut(), Vec::as_mut_slice)
    }

    /// The next range of the data or the scratch. Successive ones go round all of it, so that no
    /// cache holds them and no two in a row have the same bytes.
    pub(crate) fn next_range(&self, bytes: usize) -> std::ops::Range<usize> {
        const PAGE: usize = 4096;
        let starts = (self.data().len() - bytes) / PAGE + 1;
        let start = (self.turn.get() + bytes / PAGE + 1) % starts;
        self.turn.set(start);
        start * PAGE..start * PAGE + bytes
    }

    /// The timed laps that were asked for.
    pub(crate) fn laps(&self) -> usize {
        self.laps
    }

    pub(crate) fn race(&self, name: impl Into<String>, unit: Unit) -> Race<'_> {
        Race::new(name.into(), unit, self.laps, self.cuda.as_ref())
    }

    pub(crate) fn report(&self, mut row: Row) {
        row.name += &self.staging.suffix();
        self.failed.set(self.failed.get() || row.verdict == Verdict::Failed);
        Message::Row(row).send();
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.get()
    }
}
