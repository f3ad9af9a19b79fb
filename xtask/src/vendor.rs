//! The vendors' packages, fetched by name with pip or micromamba.
//!
//! Each is pinned to one version and checksum, and is unpacked once under the target folder.

#![forbid(unsafe_code)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{command, workspace};

/// One build of a package for x86-64 Linux.
pub(crate) struct Package {
    source: Source,
    name: &'static str,
    pub(crate) version: &'static str,
    sha256: &'static str,
    /// The part of the unpacked package that holds `include` and `lib`.
    prefix: &'static str,
}

enum Source {
    Wheel,
    CondaForge { build: &'static str },
}

pub(crate) const RUNTIME_12: Package = Package {
    source: Source::Wheel,
    name: "nvidia-cuda-runtime-cu12",
    version: "12.9.79",
    sha256: "25bba2dfb01d48a9b59ca474a1ac43c6ebf7011f1b0b8cc44f54eb6ac48a96c3",
    prefix: "nvidia/cuda_runtime",
};
/// Holds the `crt/` headers that the runtime's headers include.
pub(crate) const CRT_12: Package = Package {
    source: Source::Wheel,
    name: "nvidia-cuda-nvcc-cu12",
    version: "12.9.86",
    sha256: "5d6a0d32fdc7ea39917c20065614ae93add6f577d840233237ff08e9a38f58f0",
    prefix: "nvidia/cuda_nvcc",
};
/// The oldest NVRTC of the supported range: a driver refuses PTX newer than itself.
pub(crate) const NVRTC_12_0: Package = Package {
    source: Source::Wheel,
    name: "nvidia-cuda-nvrtc-cu12",
    version: "12.0.140",
    sha256: "8e94e991d85c422de4da87bdc7472fdc1364367bd4aace7000b559cd33122071",
    prefix: "nvidia/cuda_nvrtc",
};
pub(crate) const RUNTIME_13: Package = Package {
    source: Source::Wheel,
    name: "nvidia-cuda-runtime",
    version: "13.0.96",
    sha256: "7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548",
    prefix: "nvidia/cu13",
};
pub(crate) const CRT_13: Package = Package {
    source: Source::Wheel,
    name: "nvidia-cuda-crt",
    version: "13.0.88",
    sha256: "2c8043c7c9e02492716426e9919fc78d2c5b3b2a7a768a88e952676b08aa55a4",
    prefix: "nvidia/cu13",
};
pub(crate) const NVRTC_13: Package = Package {
    source: Source::Wheel,
    name: "nvidia-cuda-nvrtc",
    version: "13.0.88",
    sha256: "ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575",
    prefix: "nvidia/cu13",
};
pub(crate) const OPENCL_HEADERS: Package = Package {
    source: Source::CondaForge { build: "hecca717_0" },
    name: "opencl-headers",
    version: "2025.06.13",
    sha256: "8de2f0cd8a659b01abf86e7fbb8cea4f28ada62fd288429a2bbc040db1b98dd0",
    prefix: "",
};
/// The user-space driver of CUDA 12.9.1, which loads without a card.
pub(crate) const DRIVER_12: Package = Package {
    source: Source::CondaForge { build: "h9ab20c4_0" },
    name: "cuda-compat-impl",
    version: "575.57.08",
    sha256: "50113c211c1d4e57b829d145260934e514cf4cde496796d82183caefe30a68a7",
    prefix: "",
};
/// The user-space driver of CUDA 13.2.0.
pub(crate) const DRIVER_13: Package = Package {
    source: Source::CondaForge { build: "h676940d_0" },
    name: "cuda-compat-impl",
    version: "595.45.04",
    sha256: "501d1ba0dff19f595f5f5de5d7683b0741aa2e33097310bb53043d7ba0f0b549",
    prefix: "",
};
/// The source of Rust's standard library.
pub(crate) const RUST_SOURCE: Package = Package {
    source: Source::CondaForge { build: "unix_1" },
    name: "rust-src",
    version: "1.95.0",
    sha256: "a7b1e29ef7ed01394b4df8a74dc26a75b51107cad1a9a3140b784ae12e78c97e",
    prefix: "lib/rustlib/src/rust/library",
};

impl Package {
    /// The folder that holds the package's files, fetching it on first use.
    pub(crate) fn fetch(&self) -> Result<PathBuf> {
        let home =
            workspace::target_dir()?.join("vendor").join(format!("{}-{}", self.name, self.version));
        let files = home.join("files");
        // Written last, so that an interrupted fetch starts again.
        let stamp = home.join("sha256");
        if !fs::read_to_string(&stamp).is_ok_and(|sum| sum == self.sha256) {
            eprintln!("fetching {} {}", self.name, self.version);
            workspace::empty_dir(&home)?;
            match self.source {
                Source::Wheel => self.install_wheel(&home, &files),
                Source::CondaForge { build } => self.install_conda(build, &files),
            }
            .with_context(|| format!("fetching {} {}", self.name, self.version))?;
            fs::write(stamp, self.sha256)?;
        }
        Ok(files.join(self.prefix))
    }

    fn install_wheel(&self, home: &Path, files: &Path) -> Result<()> {
        // pip takes checksums from a requirements file only.
        let requirements = home.join("requirements.txt");
        let Self { name, version, sha256, .. } = self;
        fs::write(&requirements, format!("{name}=={version} --hash=sha256:{sha256}\n"))?;
        command::run(
            Command::new("python3")
                .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"])
                .args(["--no-deps", "--no-compile", "--only-binary=:all:"])
                .args(["--platform=manylinux2014_x86_64", "--require-hashes", "-r"])
                .arg(requirements)
                .arg("--target")
                .arg(files)
                .env("PIP_ROOT_USER_ACTION", "ignore"),
        )
    }

    fn install_conda(&self, build: &str, files: &Path) -> Result<()> {
        let Self { name, version, sha256, .. } = self;
        command::run(
            Command::new("micromamba")
                .args(["create", "--yes", "--quiet", "--no-deps", "--platform=linux-64"])
                .args(["--override-channels", "--channel=conda-forge", "--prefix"])
                .arg(files)
                .arg(format!("{name}={version}={build}")),
        )?;
        // micromamba verifies the archive against the checksum that it records here.
        let record = files.join(format!("conda-meta/{name}-{version}-{build}.json"));
        let record: Value = serde_json::from_slice(&fs::read(record)?)?;
        let found = &record["sha256"];
        ensure!(found == sha256, "its SHA-256 is {found}, not {sha256}");
        Ok(())
    }
}
