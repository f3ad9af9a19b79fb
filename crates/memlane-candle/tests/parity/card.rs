//! What only a card can get wrong.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use candle_core::{DType, Device, IndexOp, Tensor};
use memlane_candle::{load, reload, to_device, var_builder};

use crate::fixture::*;
use crate::{Tests, tests};

pub(crate) const TESTS: Tests = tests![
    what_is_never_asked_for_is_bounded_and_leaves_the_card,
    a_tensor_is_ready_for_another_thread_when_a_call_returns,
];

const MIB: usize = 1 << 20;

fn what_is_never_asked_for_is_bounded_and_leaves_the_card(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let paths = [folder.write("model.safetensors", &layers(20, 8192), 1)?];
    let stream = device.as_cuda_device()?.cuda_stream();
    let free = || anyhow::Ok(stream.context().mem_get_info()?.0);
    // What the first load makes is kept.
    var_builder(&paths, DType::BF16, device)?.get_unchecked("layers.19.weight")?;
    device.synchronize()?;
    let before = free()?;
    let used = || anyhow::Ok(before.saturating_sub(free()?));
    // The driver's pool grows and shrinks in steps.
    let is_gone = || anyhow::Ok(used()? <= 64 * MIB);

    let builder = var_builder(&paths, DType::BF16, device)?;
    let _kept = builder.get_unchecked("layers.0.bias")?;
    assert!(used()? <= 256 * MIB, "{} MiB are loaded ahead", used()? / MIB);
    drop(builder);
    assert!(is_gone()?, "{} MiB outlived the builder", used()? / MIB);

    let builder = var_builder(&paths, DType::BF16, device)?;
    builder.get_unchecked("layers.0.bias")?;
    for _ in 0..600 {
        if is_gone()? {
            let theirs = stock_builder(&paths, DType::BF16, device)?;
            let name = "layers.1.weight";
            return check_equal(&builder.get_unchecked(name)?, &theirs.get_unchecked(name)?, name);
        }
        thread::sleep(Duration::from_millis(50));
    }
    bail!("{} MiB stay while the builder is idle", used()? / MIB)
}

fn a_tensor_is_ready_for_another_thread_when_a_call_returns(device: &Device) -> Result<()> {
    let (folder, stream) = (Folder::new()?, device.as_cuda_device()?.cuda_stream());
    let path = folder.path("model.safetensors");
    let mut ballast = stream.alloc_zeros::<u8>(512 * MIB)?;
    for (seed, len) in [1, 100_000, 2 * MIB].into_iter().enumerate() {
        let source = random(DType::U32, &[len], seed)?;
        source.save_safetensors("data", &path)?;
        let live = HashMap::from([("data".to_owned(), Tensor::zeros(len, DType::U32, device)?)]);
        let calls: [(&str, &dyn Fn() -> candle_core::Result<Tensor>); 4] = [
            ("to_device", &|| to_device(&source, device)),
            ("load", &|| Ok(load(&path, device)?["data"].clone())),
            ("get", &|| var_builder(&[&path], DType::U32, device)?.get(len, "data")),
            ("reload", &|| reload(&[&path], &live).map(|()| live["data"].clone())),
        ];
        for (name, call) in calls {
            // Some milliseconds of work, for the call's copy to queue behind.
            (0..20).try_for_each(|_| stream.memset_zeros(&mut ballast))?;
            let last = call()?.i(len - 1)?;
            let found = thread::spawn(move || memlane_candle::to_vec::<u32>(&last)).join();
            let expected = source.i(len - 1..)?.to_vec1::<u32>()?;
            assert_eq!(found.expect("the reader panicked")?, expected, "{name} of {len}");
        }
    }
    Ok(())
}
