//! Modules, launches, and the host's twins of the backend's and the conformance suite's kernels.
//!
//! A twin ignores the grid and does the whole job, through the same checks on addresses as any work.
//! To add one, give it a line in [`parameter_sizes`] and an arm in [`State::run_kernel`].

use std::ffi::{CStr, c_char, c_void};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use memlane_sys::driver::{CUDA_KERNEL_NODE_PARAMS, CUfunction_attribute};

use super::devices::MAX_SHARED_BYTES;
use super::memory::Agent;
use super::{
    ILLEGAL_ADDRESS, INVALID_HANDLE, INVALID_VALUE, Object, Result, SETTINGS, State, Status, Work,
    require,
};

/// The shared memory that a kernel may have without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

pub(super) struct Kernel {
    name: String,
    max_shared_bytes: u32,
}

#[derive(Clone)]
pub(super) struct Launch {
    function: usize,
    /// Along each axis of the whole grid.
    threads: [usize; 3],
    parameters: Vec<Vec<u8>>,
}

/// A kernel's name without the unit that ends some, and that unit in bytes.
fn split(name: &str) -> (&str, usize) {
    let sized = name.rsplit_once('_').and_then(|(stem, unit)| Some((stem, unit.parse().ok()?)));
    sized.unwrap_or((name, 1))
}

fn parameter_sizes(name: &str) -> Option<&'static [usize]> {
    Some(match split(name).0 {
        "fill" => &[8, 8, 8, 8, 1024],
        "copy_region" => &[8; 9],
        "copy_table" => &[8; 2],
        "copy_span" | "codec_measure" | "codec_pack" | "codec_unpack" => &[8; 3],
        "mix_in" => &[8, 8, 4, 4],
        "late_add" => &[8, 8, 4],
        "scale" => &[8, 4, 4],
        "locate" => &[8],
        "reverse" | "gate" => &[8, 4],
        "delay" => &[4],
        "crash" => &[],
        _ => return None,
    })
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().take(8).rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// The kernels of a PTX text that is whole, and that these cards can run.
fn parse(image: &CStr) -> Result<Vec<Kernel>> {
    const INVALID_PTX: Status = Status::CUDA_ERROR_INVALID_PTX;
    let text = image.to_str().map_err(|_| Status::CUDA_ERROR_INVALID_IMAGE)?;
    let word = |text: &str| -> String {
        text.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect()
    };
    let target = text.split_once(".target sm_").and_then(|(_, rest)| word(rest).parse().ok());
    require(target.is_some_and(|target: usize| target <= SETTINGS.capability), INVALID_PTX)?;
    require(text.matches('{').count() == text.matches('}').count(), INVALID_PTX)?;
    let kernel = |rest| Kernel { name: word(rest), max_shared_bytes: DEFAULT_SHARED_BYTES };
    Ok(text.split(".entry").skip(1).map(kernel).collect())
}

impl State {
    /// A function's card and kernel, while its module is loaded.
    fn kernel(&self, function: usize) -> Result<(usize, &Kernel)> {
        match self.objects.range(..function).next_back() {
            Some((module, (card, Object::Module(kernels)))) => {
                Ok((*card, kernels.get(function - module - 1).ok_or(INVALID_HANDLE)?))
            }
            _ => Err(INVALID_HANDLE),
        }
    }

    /// # Safety
    /// The launch points at the value of each of its kernel's parameters.
    pub(super) unsafe fn launch(&self, card: usize, it: &CUDA_KERNEL_NODE_PARAMS) -> Result<Work> {
        let (owner, kernel) = self.kernel(it.func.addr())?;
        require(owner == card, INVALID_HANDLE)?;
        let grid = [it.gridDimX, it.gridDimY, it.gridDimZ].map(|count| count as usize);
        let block = [it.blockDimX, it.blockDimY, it.blockDimZ].map(|count| count as usize);
        let fits = |counts: [usize; 3], most: [usize; 3]| {
            (0..3).all(|axis| (1..=most[axis]).contains(&counts[axis]))
        };
        require(
            fits(grid, [i32::MAX as usize, 65_535, 65_535])
                && fits(block, [1024, 1024, 64])
                && block.iter().product::<usize>() <= 1024
                && it.sharedMemBytes <= kernel.max_shared_bytes,
            INVALID_VALUE,
        )?;
        let sizes = parameter_sizes(&kernel.name).ok_or(Status::CUDA_ERROR_NOT_SUPPORTED)?;
        // SAFETY: the caller's promise.
        let value = |(index, &size)| unsafe {
            slice::from_raw_parts((*it.kernelParams.add(index)).cast::<u8>(), size).to_vec()
        };
        Ok(Work::Launch(Launch {
            function: it.func.addr(),
            threads: [0, 1, 2].map(|axis| grid[axis] * block[axis]),
            parameters: sizes.iter().enumerate().map(value).collect(),
        }))
    }

    /// Returns whether the kernel, which began at `started`, has finished.
    pub(super) fn run_kernel(&self, agent: Agent, it: &Launch, started: Instant) -> Result<bool> {
        let (name, unit) = split(&self.kernel(it.function).map_err(|_| ILLEGAL_ADDRESS)?.1.name);
        let numbers: Vec<usize> = it.parameters.iter().map(|bytes| number(bytes)).collect();
        let has_run = |microseconds| started.elapsed() >= Duration::from_micros(microseconds);
        let read = |start, len: usize| -> Result<Vec<u32>> {
            Ok(self
                .read(agent, start, 4 * len)?
                .chunks(4)
                .map(|word| number(word) as u32)
                .collect())
        };
        let write = |start, words: &mut dyn Iterator<Item = u32>| {
            self.write(agent, start, &words.flat_map(u32::to_le_bytes).collect::<Vec<_>>())
        };
        match (name, &numbers[..]) {
            ("fill", &[target, pitch, width, rows, _]) => {
                let (piece, pitch) = (&it.parameters[4][..width * unit], pitch * unit);
                require(target.is_multiple_of(unit), Status::CUDA_ERROR_MISALIGNED_ADDRESS)?;
                if pitch == piece.len() {
                    self.fill(agent, target..target + rows * pitch, piece)?;
                } else {
                    (0..rows).try_for_each(|row| self.write(agent, target + row * pitch, piece))?;
                }
            }
            ("copy_region", &[from, from_row, from_plane, to, to_row, to_plane, x, y, z]) => {
                require((from | to).is_multiple_of(unit), Status::CUDA_ERROR_MISALIGNED_ADDRESS)?;
                let source = [from, from_row * unit, from_plane * unit];
                let target = [to, to_row * unit, to_plane * unit];
                self.copy_box(agent, source, target, [x * unit, y, z])?;
            }
            ("copy_table", &[table, count]) => {
                for entry in self.read(agent, table, 24 * count)?.chunks(24) {
                    self.copy(agent, number(entry), number(&entry[8..]), number(&entry[16..]))?;
                }
            }
            ("copy_span", &[source, target, len]) => self.copy(agent, source, target, len)?,
            ("codec_measure" | "codec_pack" | "codec_unpack", &[plain, len, packed]) => {
                self.codec(agent, name, plain..plain + len, packed)?;
            }
            ("mix_in", &[source, target, len, salt]) => {
                let mix = |(new, old): (u32, u32)| {
                    old.wrapping_mul(3).wrapping_add(new).wrapping_add(salt as u32)
                };
                write(
                    target,
                    &mut read(source, len)?.into_iter().zip(read(target, len)?).map(mix),
                )?;
            }
            ("late_add", _) if !has_run(20_000) => return Ok(false),
            ("late_add", &[source, target, len]) => {
                let pairs = read(source, len)?.into_iter().zip(read(target, len)?);
                write(target, &mut pairs.map(|(new, old)| old.wrapping_add(new)))?;
            }
            ("scale", &[values, factor, len]) => {
                let scale = |bits| (f32::from_bits(bits) * f32::from_bits(factor as u32)).to_bits();
                write(values, &mut read(values, len)?.into_iter().map(scale))?;
            }
            ("locate", &[target]) => {
                let [width, height, depth] = it.threads.map(|count| count as u32);
                let place =
                    |at| (at / width / height) << 16 | (at / width % height) << 8 | (at % width);
                write(target, &mut (0..width * height * depth).map(place))?;
            }
            ("reverse", &[values, len]) => {
                write(values, &mut read(values, len)?.into_iter().rev())?
            }
            ("delay", &[microseconds]) => return Ok(has_run(microseconds as u64)),
            // The limit only ends a deadlock, and a busy host needs longer than a card does.
            ("gate", &[open, limit]) => {
                return Ok(read(open, 1)? != [0] || has_run(10 * limit as u64));
            }
            _ => return Err(Status::CUDA_ERROR_LAUNCH_FAILED),
        }
        Ok(true)
    }
}

export! {
    state;
    Barred cuModuleLoadDataEx(module: &mut usize, image: *const c_char, _: u32, _: usize, _: usize) {
        // SAFETY: an image is text, or a binary, whose header holds a zero.
        let kernels = parse(unsafe { CStr::from_ptr(image) })?;
        state.check_health(state.current()?)?;
        *module = state.create(Object::Module(kernels))?;
    }
    Barred cuModuleLoadData(module: &mut usize, image: *const c_char) {
        // SAFETY: as above.
        *module = state.create(Object::Module(parse(unsafe { CStr::from_ptr(image) })?))?;
    }
    Barred cuModuleUnload(module: usize) { state.destroy(module)? }
    Barred cuModuleGetFunction(function: &mut usize, module: usize, name: *const c_char) {
        let Some((_, Object::Module(kernels))) = state.objects.get(&module) else {
            return Err(INVALID_HANDLE);
        };
        // SAFETY: the caller gives a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let index = kernels.iter().position(|kernel| kernel.name == name);
        *function = module + 1 + index.ok_or(Status::CUDA_ERROR_NOT_FOUND)?;
    }
    Safe cuFuncGetAttribute(value: &mut i32, name: CUfunction_attribute, function: usize) {
        state.kernel(function)?;
        let asks_for_threads = name == CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
        *value = if asks_for_threads { 1024 } else { 0 };
    }
    Barred cuFuncSetAttribute(function: usize, _: u32, bytes: u32) {
        state.kernel(function)?;
        require(bytes <= MAX_SHARED_BYTES, INVALID_VALUE)?;
        if let Some((module, (_, Object::Module(kernels)))) = state.objects.range_mut(..function).next_back() {
            kernels[function - module - 1].max_shared_bytes = bytes;
        }
    }
    Safe cuLaunchKernel(
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32,
        shared_bytes: u32, stream: usize, parameters: *mut *mut c_void, _: usize
    ) {
        let launch = CUDA_KERNEL_NODE_PARAMS {
            func: ptr::without_provenance_mut(function),
            gridDimX: grid_x,
            gridDimY: grid_y,
            gridDimZ: grid_z,
            blockDimX: x,
            blockDimY: y,
            blockDimZ: z,
            sharedMemBytes: shared_bytes,
            kernelParams: parameters,
            ..Default::default()
        };
        // SAFETY: the caller gives the kernel's parameters.
        state.submit(stream, |state, card| unsafe { state.launch(card, &launch) })?;
    }
}
