//! A current context, a stream and some device memory, all given back when a test ends.

use memlane_core::Result;
use memlane_core::driver::{
    Context, CurrentContext, Device, DevicePtr, Driver, LaunchConfig, Stream,
};

/// The size of [`Card::scratch`].
const SCRATCH_BYTES: usize = 4096;
/// One block of four threads.
pub(crate) const FOUR_THREADS: LaunchConfig =
    LaunchConfig { grid: [1; 3], block: [4, 1, 1], shared_bytes: 0 };

pub(crate) struct Card {
    pub(crate) cuda: Driver,
    pub(crate) device: Device,
    pub(crate) context: Context,
    pub(crate) stream: Stream,
    pub(crate) scratch: DevicePtr,
    current: Option<CurrentContext>,
}

impl Card {
    pub(crate) fn open() -> Result<Self> {
        let cuda = Driver::load()?;
        let device = cuda.device(0)?;
        let context = cuda.primary_context_retain(device)?;
        let current = Some(unsafe { cuda.enter(context) }?);
        let (stream, scratch) = (cuda.stream_create()?, cuda.alloc(SCRATCH_BYTES)?);
        Ok(Self { cuda, device, context, stream, scratch, current })
    }

    pub(crate) fn write(&self, address: DevicePtr, values: &[u32]) -> Result<()> {
        unsafe {
            self.cuda.upload_async(
                address,
                values.as_ptr().cast(),
                size_of_val(values),
                self.stream,
            )?;
            self.cuda.stream_synchronize(self.stream)
        }
    }

    pub(crate) fn read<const N: usize>(&self, address: DevicePtr) -> Result<[u32; N]> {
        let mut values = [0; N];
        unsafe {
            self.cuda.download_async(values.as_mut_ptr().cast(), address, 4 * N, self.stream)?;
            self.cuda.stream_synchronize(self.stream)?;
        }
        Ok(values)
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        unsafe {
            let _ = self.cuda.free(self.scratch);
            let _ = self.cuda.stream_destroy(self.stream);
            self.current = None;
            let _ = self.cuda.primary_context_release(self.device);
        }
    }
}
