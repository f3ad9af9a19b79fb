//! Finds the include folders that the bindings come from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::vendor::{self, Package};

pub(super) struct Headers {
    pub(super) cuda_12: Vec<PathBuf>,
    pub(super) cuda_13: Vec<PathBuf>,
    pub(super) opencl: Vec<PathBuf>,
}

impl Headers {
    /// The pinned headers, but for those of `toolkit`'s major version.
    pub(super) fn find(toolkit: Option<&Path>) -> Result<Self> {
        let toolkit = toolkit.map(inspect).transpose()?;
        let cuda = |major, pinned: &[Package]| match &toolkit {
            Some((found, include)) if *found == major => Ok(vec![include.clone()]),
            _ => includes(pinned),
        };
        Ok(Self {
            cuda_12: cuda(12, &[vendor::RUNTIME_12, vendor::CRT_12])?,
            cuda_13: cuda(13, &[vendor::RUNTIME_13, vendor::CRT_13, vendor::NVRTC_13])?,
            opencl: includes(&[vendor::OPENCL_HEADERS])?,
        })
    }
}

fn includes(packages: &[Package]) -> Result<Vec<PathBuf>> {
    packages.iter().map(|package| Ok(package.fetch()?.join("include"))).collect()
}

/// A toolkit's major version and include folder.
fn inspect(toolkit: &Path) -> Result<(u32, PathBuf)> {
    let include = toolkit.join("include");
    let path = include.join("cuda.h");
    let header =
        fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
    let version: u32 = header
        .lines()
        .find_map(|line| line.strip_prefix("#define CUDA_VERSION")?.trim().parse().ok())
        .with_context(|| format!("{} does not define CUDA_VERSION", path.display()))?;
    match version / 1000 {
        major @ (12 | 13) => Ok((major, include)),
        major => bail!("{} is CUDA {major}; bindings exist for 12 and 13", toolkit.display()),
    }
}
