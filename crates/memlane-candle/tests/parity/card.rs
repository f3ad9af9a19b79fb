//! What only a card can get wrong.

use std::collections::HashMap;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, bail, ensure};
use candle_core::cuda::cudarc::driver::{LaunchConfig, PushKernelArg, sys};
use candle_core::cuda::cudarc::nvrtc::Ptx;
use candle_core::{DType, Device, IndexOp, Tensor};
use memlane_candle::{ParkedWeights, from_slice, load, reload, to_device, var_builder};
use safetensors::Dtype;

use crate::fixture::*;
use crate::offload::{check_values, model, prefixes};
use crate::{Tests, tests};

pub(crate) const TESTS: Tests = tests![
    what_is_never_asked_for_is_bounded_and_leaves_the_card,
    a_tensor_is_ready_for_another_thread_when_a_call_returns,
    a_short_upload_waits_for_no_earlier_kernel,
    a_short_upload_from_a_partly_registered_slice_works,
    the_next_layer_arrives_while_the_present_one_computes,
    a_full_card_is_an_error_after_which_a_restore_works,
    a_conversion_that_fails_frees_what_was_loaded_ahead,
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
    // The stand-in holds all work back until something waits for it, so any length will do there.
    let mut ballast = stream.alloc_zeros::<u8>(if crate::is_stand_in() { 1 } else { 512 * MIB })?;
    for (seed, len) in [1, 50_000, 100_000, 2 * MIB].into_iter().enumerate() {
        let source = random(DType::U32, &[len], seed)?;
        source.save_safetensors("data", &path)?;
        let live = HashMap::from([("data".to_owned(), Tensor::zeros(len, DType::U32, device)?)]);
        let parked = ParkedWeights::load(&[&path], None, device)?;
        let layers = || parked.layers([""; 2], 4 * len + 255, DType::U32, device);
        let calls: [(&str, &dyn Fn() -> candle_core::Result<Tensor>); 6] = [
            ("parked", &|| parked.var_builder(DType::U32, device).get(len, "data")),
            ("layer", &|| layers()?.get(1)?.get(len, "data")),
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

/// Makes `call` while a kernel holds candle's stream, and fails if it waited for that.
fn behind_a_kernel<R>(device: &Device, call: impl FnOnce() -> R) -> Result<R> {
    const KERNELS: &str = "/../memlane/tests/conformance/harness/kernels/suite.ptx";
    let stream = device.as_cuda_device()?.cuda_stream();
    let ptx = fs::read_to_string([env!("CARGO_MANIFEST_DIR"), KERNELS].concat())?;
    let gate = stream.context().load_module(Ptx::from_src(ptx))?.load_function("gate")?;
    // SAFETY: it is written before it is read.
    let mut latch = unsafe { stream.context().alloc_pinned::<u32>(1) }?;
    let latch = latch.as_mut_ptr()?;
    let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the kernel reads the word until it is not zero, or for so many microseconds.
    unsafe {
        latch.write_volatile(0);
        stream.launch_builder(&gate).arg(&(latch as u64)).arg(&10_000_000_u32).launch(one)
    }?;
    let made = call();
    // SAFETY: the stream and the word are alive.
    let status = unsafe {
        let status = sys::cuStreamQuery(stream.cu_stream());
        latch.write_volatile(1);
        status
    };
    stream.synchronize()?;
    ensure!(status == sys::CUresult::CUDA_ERROR_NOT_READY, "it waited for the kernel");
    Ok(made)
}

fn a_short_upload_waits_for_no_earlier_kernel(device: &Device) -> Result<()> {
    // Earlier tests' memory may still be being unpinned, and then dropping a tensor waits for the card.
    memlane_cudarc::context(device.as_cuda_device()?.cuda_stream().context())?.trim()?;
    for (seed, len) in [1, 1000, 64 << 10].into_iter().enumerate() {
        let source = random(DType::U32, &[len], seed)?;
        let data = source.to_vec1::<u32>()?;
        let earlier = to_device(&source, device)?;
        let uploads = behind_a_kernel(device, || {
            // Its memory is free only after the kernel.
            drop(earlier);
            [to_device(&source, device), from_slice(&data, len, device)]
        })?;
        for upload in uploads {
            assert!(upload?.to_vec1::<u32>()? == data, "{len} values");
        }
    }
    Ok(())
}

/// The driver refuses such a slice. It would also copy the old pages of a registration that was leaked.
fn a_short_upload_from_a_partly_registered_slice_works(device: &Device) -> Result<()> {
    let mut data = vec![5_u8; 64 << 10];
    device.as_cuda_device()?.cuda_stream().context().bind_to_thread()?;
    // SAFETY: the registration ends before the `Vec` does.
    let uploaded = unsafe {
        sys::cuMemHostRegister_v2(data.as_mut_ptr().cast(), data.len() / 2, 0).result()?;
        let uploaded = from_slice(&data, data.len(), device);
        sys::cuMemHostUnregister(data.as_mut_ptr().cast()).result()?;
        uploaded
    };
    assert!(uploaded?.to_vec1::<u8>()? == data);
    Ok(())
}

fn the_next_layer_arrives_while_the_present_one_computes(device: &Device) -> Result<()> {
    const BYTES: usize = 2 * MIB;
    let tensors = model(18, BYTES)?;
    let parked = ParkedWeights::new(&tensors, device)?;
    // The larger budget has room for a buffer to unpack from.
    for budget in [2 * BYTES, 8 * BYTES] {
        let mut layers = parked.layers(prefixes(18), budget, DType::BF16, device)?;
        let index = (1..17).find(|&it| !layers.is_resident(it) && !layers.is_resident(it + 1));
        let index = index.expect("no two neighbours stream");
        (0..=index).try_for_each(|index| layers.get(index).map(drop))?;
        let next = behind_a_kernel(device, || layers.get(index + 1)?.get_unchecked("weight"))?;
        check_values(&next?, &tensors[&format!("layers.{}.weight", index + 1)], "the next layer")?;
    }
    Ok(())
}

fn a_full_card_is_an_error_after_which_a_restore_works(device: &Device) -> Result<()> {
    const BYTES: usize = 2 * MIB;
    let (tensors, stream) = (model(4, BYTES)?, device.as_cuda_device()?.cuda_stream());
    let parked = ParkedWeights::new(&tensors, device)?;
    let mut layers = parked.layers(prefixes(4), BYTES, DType::BF16, device)?;
    let builder = parked.var_builder(DType::BF16, device);
    let _kept = layers.get(0)?.get_unchecked("weight")?;
    let mut ballast = Vec::new();
    for bytes in [1024 * MIB, 32 * MIB, BYTES] {
        // SAFETY: it is never read.
        ballast.extend(std::iter::from_fn(|| unsafe { stream.alloc::<u8>(bytes) }.ok()));
    }
    assert_refused(layers.get(1), "OUT_OF_MEMORY");
    assert_refused(builder.get_unchecked("layers.2.weight"), "OUT_OF_MEMORY");
    drop(ballast);
    device.synchronize()?;
    check_values(&layers.get(1)?.get_unchecked("weight")?, &tensors["layers.1.weight"], "layer")?;
    check_values(&builder.get_unchecked("layers.2.weight")?, &tensors["layers.2.weight"], "whole")
}

/// It is then tried again, since it may only have lacked that memory.
fn a_conversion_that_fails_frees_what_was_loaded_ahead(device: &Device) -> Result<()> {
    let (folder, mut entries) = (Folder::new()?, layers(10, 8192));
    entries.push(("embed".to_owned(), Dtype::F4, vec![8]));
    let paths = [folder.write("model.safetensors", &entries, 1)?];
    let stream = device.as_cuda_device()?.cuda_stream();
    let free = || anyhow::Ok(device.synchronize().map(|()| stream.context().mem_get_info())??.0);
    let parked = ParkedWeights::load(&paths, None, device)?;
    let builders = || {
        let from_files = var_builder(&paths, DType::BF16, device)?;
        anyhow::Ok([from_files, parked.var_builder(DType::BF16, device)])
    };
    // What the first load makes is kept.
    builders()?.iter().try_for_each(|it| it.get_unchecked("layers.9.weight").map(drop))?;
    for builder in builders()? {
        let before = free()?;
        assert!(builder.get_unchecked("embed").is_err());
        let used = before.saturating_sub(free()?);
        assert!(used <= 64 * MIB, "{} MiB are still loaded ahead", used / MIB);
    }
    Ok(())
}
