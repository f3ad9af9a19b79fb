//! What the adapter keeps between calls, and when it lets go.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use cudarc::driver::{CudaContext, result, sys};

use crate::{Tests, tests};

pub(crate) const TESTS: Tests<fn() -> Result<()>> = tests![
    calls_share_their_pinned_memory_and_release_frees_the_card,
    the_statistics_count_transfers_of_every_size,
    the_card_is_freed_after_cudarcs_last_context,
];

fn card_is_held() -> Result<bool> {
    let (mut flags, mut active) = (0, 0);
    // SAFETY: both pointers are valid for one write.
    unsafe { sys::cuDevicePrimaryCtxGetState(result::device::get(0)?, &mut flags, &mut active) }
        .result()?;
    Ok(active != 0)
}

fn calls_share_their_pinned_memory_and_release_frees_the_card() -> Result<()> {
    // Too long to be left to the driver.
    const LEN: usize = 1 << 20;
    let theirs = CudaContext::new(0)?;
    let ours = memlane_cudarc::context(&theirs)?;
    let mut pinned_when_warm = 0;
    for round in 0..20_u32 {
        let stream = if round % 2 == 0 { theirs.default_stream() } else { theirs.new_stream()? };
        let slice = memlane_cudarc::from_slice(&stream, &vec![round; LEN])?;
        assert!(memlane_cudarc::to_vec(&stream, &slice)? == vec![round; LEN]);
        if round == 3 {
            pinned_when_warm = ours.stats().pinned_driver_allocations;
        }
    }
    let stats = ours.stats();
    assert_eq!(stats.bytes_moved(memlane::MemoryCopyKind::HostToDevice), 20 * 4 * LEN as u64);
    assert!(stats.pinned_driver_allocations <= pinned_when_warm + 2, "{stats:?}");
    assert_eq!(stats.driver_allocations, 0);
    assert_eq!(Arc::strong_count(&theirs), 1, "the adapter holds a cudarc object");

    drop((theirs, ours));
    memlane_cudarc::release();
    assert!(!card_is_held()?);
    Ok(())
}

fn the_statistics_count_transfers_of_every_size() -> Result<()> {
    use memlane::MemoryCopyKind::{DeviceToHost, HostToDevice};
    let stream = CudaContext::new(0)?.new_stream()?;
    let ours = memlane_cudarc::context(stream.context())?;
    let moved = || [HostToDevice, DeviceToHost].map(|kind| ours.stats().bytes_moved(kind));
    for len in [1, 1000, 100_000, 300_000, 2 << 20] {
        let ([up, down], bytes) = (moved(), 4 * len as u64);
        let mut data = vec![7_u32; len];
        let mut slice = memlane_cudarc::from_slice(&stream, &data)?;
        memlane_cudarc::upload(&stream, &data, &mut slice)?;
        assert_eq!(moved(), [up + 2 * bytes, down]);
        memlane_cudarc::download(&stream, &slice, &mut data)?;
        memlane_cudarc::to_vec(&stream, &slice)?;
        assert_eq!(moved(), [up + 2 * bytes, down + 2 * bytes]);
    }
    Ok(())
}

fn the_card_is_freed_after_cudarcs_last_context() -> Result<()> {
    let stream = CudaContext::new(0)?.new_stream()?;
    memlane_cudarc::from_slice(&stream, &[1_u8; 100])?;
    // SAFETY: the slice stays on that stream.
    unsafe { memlane_cudarc::side_stream(stream.context()) }?.clone_htod(&[1_u8; 100])?;
    assert!(card_is_held()?);
    drop(stream);
    for _ in 0..600 {
        if !card_is_held()? {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    bail!("the card's context is still active")
}
