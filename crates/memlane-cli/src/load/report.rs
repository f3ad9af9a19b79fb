//! The result of a load. Scripts read the JSON, so its fields may be added to and never changed.

use std::collections::BTreeMap;

use memlane::checkpoint::Tensor;
use serde::Serialize;

use crate::checksum::Sums;
use crate::size;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    pub(super) device: String,
    pub(super) device_name: String,
    pub(super) file: Option<String>,
    pub(super) bytes: usize,
    pub(super) adler32: u32,
    pub(super) load_seconds: f64,
    pub(super) load_gb_per_s: f64,
    pub(super) checksum_seconds: f64,
    pub(super) read_back_seconds: f64,
    pub(super) read_back_gb_per_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tensors: Option<Vec<TensorReport<'a>>>,
}

#[derive(Serialize)]
pub(super) struct TensorReport<'a> {
    name: &'a str,
    dtype: &'static str,
    shape: &'a [usize],
    adler32: u32,
}

impl<'a> TensorReport<'a> {
    pub(super) fn new(tensor: &'a Tensor, sums: Sums) -> Self {
        let (name, shape) = (tensor.name(), tensor.shape());
        Self { name, dtype: tensor.dtype().name(), shape, adler32: sums.adler32() }
    }
}

impl Report<'_> {
    pub(super) fn lines(&self) -> Vec<String> {
        let timed = |seconds: f64| {
            format!("{:.2} GB/s ({:.1} ms)", size::rate(self.bytes, seconds), seconds * 1e3)
        };
        let mut lines = vec![
            format!("device     {} ({})", self.device, self.device_name),
            format!("input      {}", self.file.as_deref().unwrap_or("a generated sample")),
            format!("bytes      {} ({})", self.bytes, size::show(self.bytes)),
        ];
        lines.extend(self.tensors.as_deref().map(|all| format!("tensors    {}", census(all))));
        lines.extend([
            format!("adler32    {0} (0x{0:08x})", self.adler32),
            format!("load       {}", timed(self.load_seconds)),
            format!("checksum   {}", timed(self.checksum_seconds)),
            format!("read back  {}, every byte matches", timed(self.read_back_seconds)),
        ]);
        lines
    }
}

/// Such as `104 (103 F32, 1 I64)`.
fn census(tensors: &[TensorReport<'_>]) -> String {
    let mut counts = BTreeMap::new();
    for tensor in tensors {
        *counts.entry(tensor.dtype).or_insert(0) += 1;
    }
    let counts: Vec<_> = counts.iter().map(|(dtype, count)| format!("{count} {dtype}")).collect();
    match tensors.len() {
        0 => "0".to_owned(),
        len => format!("{len} ({})", counts.join(", ")),
    }
}
