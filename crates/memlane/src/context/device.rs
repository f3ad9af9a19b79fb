//! Finding devices and choosing one.
//!
//! A backend with no driver or no device is passed over. One whose driver is there but fails is an
//! error, so that a program never lands on the CPU unnoticed.

#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, Result};

use crate::backend::{self, BackendKind, DeviceInfo};

const VARIABLE: &str = "MEMLANE_DEVICE";
/// The longest name that is looked at, in bytes.
const MAX_NAME: usize = 64;

/// A GPU, or the built-in CPU backend. It displays as the name that [`Device::find`] takes.
///
/// ```
/// use memlane::prelude::*;
///
/// for device in Device::all()? {
///     println!("{device}: {}", device.name());
/// }
/// let ctx = Device::find("cpu")?.create_context()?;
/// assert_eq!(ctx.device().to_string(), "cpu");
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Device(Arc<DeviceInfo>);

impl BackendKind {
    /// Every backend, the most preferred first.
    pub const ALL: &[Self] = &[Self::Cuda, Self::OpenCl, Self::Cpu];

    /// This backend's devices, of which there is at least one.
    ///
    /// # Errors
    /// The error says why the backend is absent (`DriverMissing`, `NoDevice`) or broken.
    pub fn devices(self) -> Result<Vec<Device>> {
        match backend::devices(self) {
            Ok(found) => Ok(found.into_iter().map(Arc::new).map(Device).collect()),
            Err(error) if is_absence(&error) => Err(error),
            Err(error) => Err(error.context(format!(
                "the {self} driver does not work (set {VARIABLE}=cpu to run without it)"
            ))),
        }
    }

    /// What [`Self::devices`] passes over beside the devices that it finds, such as an OpenCL
    /// platform that fails or a device that is too old. Each error names one, and says why.
    pub fn left_out(self) -> Vec<Error> {
        backend::left_out(self)
    }

    fn devices_if_any(self) -> Result<Vec<Device>> {
        self.devices().or_else(|error| if is_absence(&error) { Ok(Vec::new()) } else { Err(error) })
    }
}

fn is_absence(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::DriverMissing | ErrorKind::NoDevice)
}

impl Device {
    /// Every device: CUDA cards, OpenCL GPUs, the built-in CPU backend, then other OpenCL devices.
    ///
    /// # Errors
    /// Fails if a driver is installed but does not work.
    pub fn all() -> Result<Vec<Self>> {
        let (mut all, mut last) = (Vec::new(), Vec::new());
        for backend in BackendKind::ALL {
            for device in backend.devices_if_any()? {
                let preferred = device.is_gpu() || device.backend() == BackendKind::Cpu;
                if preferred { &mut all } else { &mut last }.push(device);
            }
        }
        all.append(&mut last);
        Ok(all)
    }

    /// The device at `index` in [`Device::all`].
    ///
    /// # Errors
    /// `NoDevice` if there are not that many.
    pub fn nth(index: usize) -> Result<Self> {
        Self::all()?.into_iter().nth(index).ok_or_else(|| {
            Error::new(ErrorKind::NoDevice, format!("there is no device {index}; {}", listing()))
        })
    }

    /// The device called `cuda`, `cuda:1`, `opencl`, `opencl:0` or `cpu`. Case and surrounding
    /// space do not matter, and no number means the backend's first.
    ///
    /// # Errors
    /// `InvalidArgument` for any other name, and `NoDevice` for a number that is too high; both
    /// list the devices. `DriverMissing` lists the files that were tried.
    pub fn find(name: &str) -> Result<Self> {
        let name = name.trim();
        let Some((backend, index)) = parse(name) else {
            let shown: String = name.chars().take(MAX_NAME).collect();
            let message = format!("no device is called {shown:?}; {}", listing());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        };
        backend.devices()?.into_iter().nth(index).ok_or_else(|| {
            let message = format!("there is no device {backend}:{index}; {}", listing());
            Error::new(ErrorKind::NoDevice, message)
        })
    }

    /// The device that the variable `MEMLANE_DEVICE` names, or else the first of [`Device::all`].
    /// An empty variable counts as unset.
    ///
    /// # Errors
    /// As for [`Device::find`] and [`Device::all`].
    pub fn best() -> Result<Self> {
        let chosen = std::env::var_os(VARIABLE).unwrap_or_default();
        let chosen = chosen.to_string_lossy();
        if !chosen.trim().is_empty() {
            return Self::find(&chosen).map_err(|error| error.context(VARIABLE));
        }
        // Starting OpenCL takes a while, so it is left alone where there is a CUDA card.
        match BackendKind::Cuda.devices_if_any()?.into_iter().next() {
            Some(card) => Ok(card),
            None => Self::nth(0),
        }
    }

    /// The product's name, such as `NVIDIA H200`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The driver family that runs it.
    pub fn backend(&self) -> BackendKind {
        self.0.backend
    }

    /// Its number among its backend's devices. For CUDA that is the driver's ordinal.
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// The size of its memory in bytes.
    pub fn total_memory(&self) -> usize {
        self.0.total_memory
    }

    /// Whether it is a GPU.
    pub fn is_gpu(&self) -> bool {
        self.0.is_gpu
    }
}

fn parse(name: &str) -> Option<(BackendKind, usize)> {
    if name.len() > MAX_NAME {
        return None;
    }
    let (family, number) = name.split_once(':').unwrap_or((name, "0"));
    let named = |backend: &&BackendKind| backend.to_string().eq_ignore_ascii_case(family.trim());
    let number = Some(number.trim()).filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    Some((*BackendKind::ALL.iter().find(named)?, number?.parse().ok()?))
}

fn listing() -> String {
    let devices = BackendKind::ALL.iter().flat_map(|backend| backend.devices().unwrap_or_default());
    let names: Vec<String> =
        devices.map(|device| format!("{device} ({})", device.name())).collect();
    format!("the devices are {}", names.join(", "))
}

/// The same as [`Device::find`], so that a parser of arguments can take a `Device`.
///
/// ```
/// let device: memlane::Device = "cpu".parse()?;
/// assert_eq!(device.to_string(), "cpu");
/// assert!("abacus".parse::<memlane::Device>().is_err());
/// # Ok::<(), memlane::Error>(())
/// ```
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::find(name)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend() {
            BackendKind::Cpu => f.pad("cpu"),
            backend => f.pad(&format!("{backend}:{}", self.index())),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self}, {:?})", self.name())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_name_is_a_backend_and_perhaps_a_number() {
        assert_eq!(parse("CUDA:1"), Some((BackendKind::Cuda, 1)));
        assert_eq!(parse("OpenCL"), Some((BackendKind::OpenCl, 0)));
        assert_eq!(parse("cuda : 2"), Some((BackendKind::Cuda, 2)));
        let too_long = format!("cuda:{}", "0".repeat(MAX_NAME));
        for name in ["", "gpu", "cuda:", "cuda:-1", "cuda:+1", "cuda:0:0", &too_long] {
            assert_eq!(parse(name), None, "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_parses_spells_its_backend_and_number(name in "(cuda|CPU|OpenCL|.{0,4})[: ]{0,2}[0-9é-]{0,22}") {
            if let Some((backend, index)) = parse(&name) {
                prop_assert!(name.trim().to_lowercase().starts_with(&backend.to_string()));
                prop_assert!(index == 0 || name.ends_with(&index.to_string()));
            }
        }
    }
}
