//! Adler-32, as zlib defines it, computed where the data is. Only two numbers per buffer come back.

use std::thread;

use memlane::{BackendKind, Context, DeviceBuffer, Grid, Kernel, Module, Result};

use crate::sample;

const PRIME: u64 = 65521;
/// Enough to fill the largest card, and far fewer blocks than would overflow the 32-bit sums.
const MAX_THREADS: usize = 1 << 19;
const BYTES_PER_THREAD: usize = 256;

/// What Adler-32 needs to know about a run of bytes. Each field is kept modulo the prime.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sums {
    len: u64,
    plain: u64,
    /// Of each byte times its distance from the end.
    weighted: u64,
}

impl Sums {
    fn new(len: u64, plain: u64, weighted: u64) -> Self {
        Self { len: len % PRIME, plain: plain % PRIME, weighted: weighted % PRIME }
    }

    fn on_this_thread(bytes: &[u8]) -> Self {
        let mut state = simd_adler32::Adler32::from_checksum(0);
        state.write(bytes);
        let both = u64::from(state.finish());
        Self::new(bytes.len() as u64, both & 0xffff, both >> 16)
    }

    /// The sums of these bytes followed by `next`'s.
    pub(crate) fn then(self, next: Self) -> Self {
        let weighted = self.weighted + self.plain * next.len + next.weighted;
        Self::new(self.len + next.len, self.plain + next.plain, weighted)
    }

    pub(crate) fn adler32(self) -> u32 {
        let (low, high) = ((1 + self.plain) % PRIME, (self.len + self.weighted) % PRIME);
        (high << 16 | low) as u32
    }
}

/// The kernel, built for one context.
pub(crate) struct Checksum {
    ctx: Context,
    kernel: Kernel,
}

impl Checksum {
    pub(crate) fn new(ctx: &Context) -> Result<Self> {
        let kernel = match ctx.device().backend() {
            BackendKind::Cuda => {
                Module::load(ctx, include_bytes!("kernels/adler32.ptx"))?.kernel("adler32")?
            }
            BackendKind::OpenCl => {
                Module::compile(ctx, include_str!("kernels/adler32.cu"), &[])?.kernel("adler32")?
            }
            _ => Kernel::from_fn(ctx, |data: &[u8], _len: u64, sums: &mut [u32], slot: u64| {
                let Sums { plain, weighted, .. } = on_every_core(data);
                sums[2 * slot as usize..][..2].copy_from_slice(&[plain as u32, weighted as u32]);
            })?,
        };
        Ok(Self { ctx: ctx.clone(), kernel })
    }

    /// The sums of each buffer. Each starts where its allocation does, and so is aligned.
    pub(crate) fn of(&self, buffers: &[&DeviceBuffer<u8>]) -> Result<Vec<Sums>> {
        let mut sums = DeviceBuffer::<u32>::try_zeros(&self.ctx, 2 * buffers.len())?;
        for (&data, slot) in buffers.iter().zip(0_u64..).filter(|(data, _)| !data.is_empty()) {
            let grid = Grid::linear(data.len().div_ceil(BYTES_PER_THREAD).min(MAX_THREADS));
            let arguments = (data, data.len() as u64, &mut sums, slot);
            // SAFETY: the kernel reads `len` bytes of `data`, and writes the pair at `slot`.
            unsafe { self.ctx.stream().launch(&self.kernel, grid, arguments) }?;
        }
        let sums = sums.to_vec()?;
        let each = buffers.iter().zip(sums.chunks(2));
        Ok(each
            .map(|(data, pair)| Sums::new(data.len() as u64, pair[0].into(), pair[1].into()))
            .collect())
    }
}

fn on_every_core(bytes: &[u8]) -> Sums {
    let mut parts = bytes.chunks(sample::share(bytes.len()));
    let first = parts.next().unwrap_or_default();
    thread::scope(|scope| {
        let others: Vec<_> = parts.map(|part| scope.spawn(|| Sums::on_this_thread(part))).collect();
        let first = Sums::on_this_thread(first);
        let others = others.into_iter().map(|other| other.join().expect("adding cannot panic"));
        others.fold(first, Sums::then)
    })
}
