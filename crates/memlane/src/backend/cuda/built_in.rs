//! The kernels that ship with the backend, as PTX that `cargo xtask kernels` makes from `kernels/`.
//!
//! Each file is loaded on first use, so a program that only copies and zeroes loads none.

use memlane_core::Result;
use memlane_core::driver::{Driver, Function, Module};
use once_cell::sync::OnceCell;

use crate::backend::codec::Pass;

/// Each file, and its kernels. Those that come in five sizes are in the order of their units.
const FILES: [(&str, &[&str]); 4] = [
    (include_str!("kernels/scatter.ptx"), &["copy_table", "copy_span"]),
    (include_str!("kernels/fill.ptx"), &["fill_1", "fill_2", "fill_4", "fill_8", "fill_16"]),
    (
        include_str!("kernels/region.ptx"),
        &["copy_region_1", "copy_region_2", "copy_region_4", "copy_region_8", "copy_region_16"],
    ),
    (include_str!("kernels/codec.ptx"), &["codec_measure", "codec_pack", "codec_unpack"]),
];

/// A number is the kernel's unit in bytes: a power of two, up to 16.
#[derive(Clone, Copy)]
pub(super) enum BuiltIn {
    CopyTable,
    CopySpan,
    Fill(usize),
    CopyRegion(usize),
    Codec(Pass),
}

pub(super) struct BuiltIns {
    driver: Driver,
    loaded: [OnceCell<(Module, Vec<Function>)>; FILES.len()],
}

impl BuiltIns {
    pub(super) fn new(driver: Driver) -> Self {
        Self { driver, loaded: Default::default() }
    }

    /// The backend's context must be current.
    pub(super) fn get(&self, kernel: BuiltIn) -> Result<Function> {
        let (file, index) = match kernel {
            BuiltIn::CopyTable => (0, 0),
            BuiltIn::CopySpan => (0, 1),
            BuiltIn::Fill(unit) => (1, unit.ilog2()),
            BuiltIn::CopyRegion(unit) => (2, unit.ilog2()),
            BuiltIn::Codec(pass) => (3, pass as u32),
        };
        let load = || self.load(file).map_err(|error| error.context("loading a built-in kernel"));
        Ok(self.loaded[file].get_or_try_init(load)?.1[index as usize])
    }

    #[cold]
    fn load(&self, file: usize) -> Result<(Module, Vec<Function>)> {
        let (ptx, names) = FILES[file];
        // SAFETY: the image is text. The module is live until it is unloaded, and then not used.
        unsafe {
            let module = self.driver.module_load(ptx.as_bytes())?;
            let functions = names.iter().map(|name| self.driver.module_function(module, name));
            match functions.collect() {
                Ok(functions) => Ok((module, functions)),
                Err(error) => self.driver.module_unload(module).and(Err(error)),
            }
        }
    }

    pub(super) fn any_loaded(&self) -> bool {
        self.loaded.iter().any(|file| file.get().is_some())
    }

    /// # Safety
    /// The backend's context is current, and no launch or graph needs a built-in kernel any more.
    pub(super) unsafe fn unload(&mut self) {
        for (module, _) in self.loaded.iter_mut().filter_map(OnceCell::take) {
            // SAFETY: the caller's promise. A failure leaks the module.
            let _ = unsafe { self.driver.module_unload(module) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cuda::ptx::parameter_sizes;

    #[test]
    fn every_built_in_kernel_takes_the_parameters_that_it_is_given() {
        for (ptx, names) in FILES {
            for &name in names {
                let expected = match name {
                    "copy_table" => vec![8; 2],
                    "copy_span" => vec![8; 3],
                    _ if name.starts_with("codec") => vec![8; 3],
                    _ if name.starts_with("fill") => vec![8, 8, 8, 8, 1024],
                    _ => vec![8; 9],
                };
                assert_eq!(parameter_sizes(ptx, name), Some(expected), "{name}");
            }
        }
    }
}
