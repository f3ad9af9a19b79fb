//! Compiles CUDA C while the program runs. It needs NVRTC, but neither a driver nor a card.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use memlane_sys::nvrtc::{self as sys, nvrtcProgram, nvrtcResult};
use memlane_sys::{LoadError, MissingSymbol};

use crate::{Error, ErrorKind, Result, cuda_status};

/// The lowest compute capability that NVRTC 13 compiles for.
const OLDEST_CARD_OF_13: (u32, u32) = (7, 5);

/// Calls NVRTC's function of this name, and checks its status.
macro_rules! call {
    ($compiler:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $compiler.check(stringify!($name), $compiler.table.$name($($argument),*), "")
    };
}

/// A loaded NVRTC.
#[derive(Clone, Copy, Debug)]
pub struct Compiler {
    table: &'static sys::Nvrtc,
}

/// What a successful compilation gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The PTX. A driver older than the compiler refuses it.
    pub ptx: String,
    /// Machine code, if the options named a real architecture such as `sm_90`.
    pub cubin: Option<Vec<u8>>,
    /// The compiler's warnings.
    pub log: String,
}

impl Compiled {
    /// The better of the two forms to load: the cubin if there is one.
    pub fn image(&self) -> &[u8] {
        self.cubin.as_deref().unwrap_or(self.ptx.as_bytes())
    }
}

impl Compiler {
    /// The first NVRTC found in the [usual places](sys::Nvrtc::load). Without one, the error says
    /// what to install.
    pub fn load() -> Result<Self> {
        sys::Nvrtc::load().map(Self::from_table).map_err(|error| absent(error, 13))
    }

    /// An NVRTC whose output runs on a driver of this major version: the same one, or else 12.
    pub fn for_driver(major: u32) -> Result<Self> {
        let major = major.min(13);
        sys::Nvrtc::load_major(major)
            .or_else(|error| {
                if major > 12 { sys::Nvrtc::load_major(12).or(Err(error)) } else { Err(error) }
            })
            .map(Self::from_table)
            .map_err(|error| absent(error, major))
    }

    /// As [`for_driver`](Self::for_driver), but 12 for a card that 13 cannot compile for.
    pub fn for_card(driver_major: u32, capability: (u32, u32)) -> Result<Self> {
        if capability >= OLDEST_CARD_OF_13 {
            return Self::for_driver(driver_major);
        }
        // With 13 alone, it is `architecture_option` that says why that will not do.
        Self::for_driver(driver_major.min(12))
            .or_else(|error| Self::for_driver(driver_major).or(Err(error)))
    }

    /// Uses an NVRTC that is loaded already.
    pub fn from_table(table: &'static sys::Nvrtc) -> Self {
        Self { table }
    }

    /// The compiler's version, as major and minor.
    #[doc(alias = "nvrtcVersion")]
    pub fn version(self) -> Result<(u32, u32)> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are valid for one write.
        unsafe { call!(self, nvrtcVersion(&mut major, &mut minor)) }?;
        Ok((major as u32, minor as u32))
    }

    /// The option that makes [`compile`](Self::compile) target a card of this compute capability.
    ///
    /// It asks for machine code if the compiler knows the card, since that loads on any driver of
    /// the compiler's major version. For a newer card it asks for the nearest older PTX.
    #[doc(alias = "nvrtcGetSupportedArchs")]
    pub fn architecture_option(self, (major, minor): (u32, u32)) -> Result<String> {
        let mut count = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, nvrtcGetNumSupportedArchs(&mut count)) }?;
        let mut known = vec![0; count as usize];
        // SAFETY: the list has the length that NVRTC asked for.
        unsafe { call!(self, nvrtcGetSupportedArchs(known.as_mut_ptr())) }?;

        let card = major.saturating_mul(10).saturating_add(minor);
        match known.into_iter().map(c_int::unsigned_abs).filter(|&known| known <= card).max() {
            Some(known) if known == card => Ok(format!("--gpu-architecture=sm_{card}")),
            Some(older) => Ok(format!("--gpu-architecture=compute_{older}")),
            None => {
                let (version, _) = self.version()?;
                let mut message = format!(
                    "NVRTC {version} is too new for a card of compute capability {major}.{minor}"
                );
                if version > 12 {
                    message = format!("{message}; {}", advice(12));
                }
                Err(Error::new(ErrorKind::Unsupported, message))
            }
        }
    }

    /// Compiles `source`, which the log calls `name`.
    ///
    /// A fault in the source is an [`ErrorKind::Compile`] whose message holds the log.
    #[doc(alias = "nvrtcCompileProgram")]
    pub fn compile(self, source: &str, name: &str, options: &[&str]) -> Result<Compiled> {
        let (source, name) = (c_string("source", source)?, c_string("name", name)?);
        let options =
            options.iter().map(|option| c_string("option", option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

        let mut program = ptr::null_mut();
        // SAFETY: the strings are terminated and outlive the program, which is destroyed once.
        unsafe {
            call!(
                self,
                nvrtcCreateProgram(
                    &mut program,
                    source.as_ptr(),
                    name.as_ptr(),
                    0,
                    ptr::null(),
                    ptr::null()
                )
            )?;
            let compiled = self.build(program, &options);
            let _ = self.table.nvrtcDestroyProgram(&mut program);
            compiled
        }
    }

    /// # Safety
    /// The program is live, and the options are terminated strings.
    unsafe fn build(self, program: nvrtcProgram, options: &[*const c_char]) -> Result<Compiled> {
        macro_rules! fetch {
            ($size:ident, $get:ident) => {{
                let mut size = 0;
                call!(self, $size(program, &mut size))?;
                let mut bytes = vec![0_u8; size];
                if size > 0 {
                    call!(self, $get(program, bytes.as_mut_ptr().cast()))?;
                }
                bytes
            }};
        }
        let text =
            |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned();

        // SAFETY: the caller's promise, and each buffer has the size that NVRTC asked for.
        unsafe {
            let outcome =
                self.table.nvrtcCompileProgram(program, options.len() as c_int, options.as_ptr());
            let log = text(fetch!(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
            self.check("nvrtcCompileProgram", outcome, log.trim_end())?;
            let ptx = text(fetch!(nvrtcGetPTXSize, nvrtcGetPTX));
            let cubin = fetch!(nvrtcGetCUBINSize, nvrtcGetCUBIN);
            Ok(Compiled { ptx, cubin: (!cubin.is_empty()).then_some(cubin), log })
        }
    }

    fn check(
        self,
        call: &'static str,
        outcome: Result<nvrtcResult, MissingSymbol>,
        log: &str,
    ) -> Result<()> {
        let status = outcome?;
        let kind = match status {
            nvrtcResult::NVRTC_SUCCESS => return Ok(()),
            nvrtcResult::NVRTC_ERROR_COMPILATION => ErrorKind::Compile,
            nvrtcResult::NVRTC_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            nvrtcResult::NVRTC_ERROR_INVALID_OPTION | nvrtcResult::NVRTC_ERROR_INVALID_INPUT => {
                ErrorKind::InvalidArgument
            }
            _ => ErrorKind::Driver,
        };
        // SAFETY: NVRTC returns a static string for any status.
        let name = unsafe {
            cuda_status::text(self.table.nvrtcGetErrorString(status).unwrap_or(ptr::null()))
        };
        Err(Error::vendor(
            kind,
            call,
            status.0 as i32,
            name.as_deref().unwrap_or("an unknown status"),
            log,
        ))
    }
}

fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| {
        let message =
            format!("the kernel's {what} holds a zero byte at offset {}", error.nul_position());
        Error::new(ErrorKind::InvalidArgument, message)
    })
}

fn absent(error: LoadError, major: u32) -> Error {
    if !matches!(error, LoadError::NotFound { .. }) {
        return error.into();
    }
    let message = format!("{error}; to compile CUDA C, {}", advice(major));
    Error::new(ErrorKind::DriverMissing, message)
}

/// How to get the NVRTC of a major version.
fn advice(major: u32) -> String {
    let wheel = if major == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
    format!("run `pip install {wheel}`, or install a CUDA {major} toolkit and set CUDA_HOME")
}
