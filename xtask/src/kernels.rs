//! `cargo xtask kernels`: compiles the built-in kernels to PTX.
//!
//! The PTX must load on every supported driver and card, so it comes from NVRTC 12.0 and names the
//! oldest architecture that CUDA 12 runs on. The driver compiles it for the card at hand.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::{fs, ptr};

use anyhow::{Context, Result, ensure};
use memlane_sys::nvrtc::{Nvrtc, nvrtcResult};

use crate::{vendor, workspace};

const OPTIONS: [*const c_char; 2] =
    [c"--gpu-architecture=compute_50".as_ptr(), c"--std=c++17".as_ptr()];

pub(crate) fn run(check: bool) -> Result<()> {
    let library = vendor::NVRTC_12_0.fetch()?.join("lib/libnvrtc.so.12");
    // SAFETY: the file is NVIDIA's NVRTC, verified by its checksum.
    let nvrtc = unsafe { Nvrtc::open(&library) }?;
    let mut files = Vec::new();
    for source in workspace::find(&workspace::root(), "crates/*/**/kernels/*.cu")? {
        let ptx =
            compile(&nvrtc, &source).with_context(|| format!("compiling {}", source.display()))?;
        files.push((source.with_extension("ptx"), ptx));
    }
    workspace::update(&files, check, "kernels")
}

fn compile(nvrtc: &Nvrtc, path: &Path) -> Result<String> {
    let source = CString::new(fs::read(path)?)?;
    // Only the file's own name, so that the output is the same in every checkout.
    let name = CString::new(path.file_name().unwrap_or_default().as_encoded_bytes())?;
    let folder = path.parent().unwrap_or(path);
    let include = CString::new(format!("--include-path={}", folder.display()))?;
    let options = [&OPTIONS[..], &[include.as_ptr()]].concat();

    let (mut program, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the strings outlive the program, and each buffer has the size that NVRTC asked for.
    unsafe {
        succeeded(nvrtc.nvrtcCreateProgram(
            &mut program,
            source.as_ptr(),
            name.as_ptr(),
            0,
            ptr::null(),
            ptr::null(),
        )?)?;
        let outcome = nvrtc.nvrtcCompileProgram(program, options.len() as i32, options.as_ptr())?;

        succeeded(nvrtc.nvrtcGetProgramLogSize(program, &mut size)?)?;
        let mut log = vec![0_u8; size];
        succeeded(nvrtc.nvrtcGetProgramLog(program, log.as_mut_ptr().cast())?)?;
        eprint!("{}", text(&log));
        succeeded(outcome)?;

        succeeded(nvrtc.nvrtcGetPTXSize(program, &mut size)?)?;
        let mut ptx = vec![0_u8; size];
        succeeded(nvrtc.nvrtcGetPTX(program, ptx.as_mut_ptr().cast())?)?;
        succeeded(nvrtc.nvrtcDestroyProgram(&mut program)?)?;
        Ok(text(&ptx).trim_end().to_owned() + "\n")
    }
}

fn succeeded(status: nvrtcResult) -> Result<()> {
    ensure!(status == nvrtcResult::NVRTC_SUCCESS, "NVRTC returned error {}", status.0);
    Ok(())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}
