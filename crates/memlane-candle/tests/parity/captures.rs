//! Calls beside a graph capture.

use std::thread;

use anyhow::{Context, Result};
use candle_core::cuda::cudarc::driver::{CudaContext, CudaStream, sys};
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Var};
use memlane_candle::{
    ParkedWeights, from_slice, load, load_gguf, reload, save, to_device, to_vec, var_builder,
};

use crate::fixture::*;
use crate::offload::{check_values, model, prefixes};
use crate::{Tests, gguf, tests};

pub(crate) const TESTS: Tests = tests![
    a_restore_is_refused_during_a_capture_and_leaves_it_whole,
    a_transfer_of_any_size_is_refused_during_a_capture,
    a_global_capture_survives_every_call_on_another_thread,
];

/// Fails if `work` breaks a capture of `stream` in global mode.
fn during_a_capture<R>(stream: &CudaStream, work: impl FnOnce() -> R) -> Result<R> {
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let (outcome, mut graph) = (work(), std::ptr::null_mut());
    // SAFETY: the stream is alive, and the graph is ours.
    unsafe {
        let ended = sys::cuStreamEndCapture(stream.cu_stream(), &raw mut graph);
        ended.result().context("the capture was broken")?;
        sys::cuGraphDestroy(graph).result()?;
    }
    Ok(outcome)
}

fn a_restore_is_refused_during_a_capture_and_leaves_it_whole(device: &Device) -> Result<()> {
    let (tensors, stream) = (model(4, 1024)?, device.as_cuda_device()?.cuda_stream());
    let parked = ParkedWeights::new(&tensors, device)?;
    let mut layers = parked.layers(prefixes(4), 2048, DType::BF16, device)?;
    let builder = parked.var_builder(DType::BF16, device);
    builder.get_unchecked("layers.0.weight")?;

    let (name, on_host) = ("layers.1.weight", builder.clone().set_device(Device::Cpu));
    let outcomes = during_a_capture(&stream, || {
        // A request for another device would free what was restored ahead for this one.
        let restored = [&builder, &on_host].map(|it| it.get_unchecked(name).map(drop));
        restored.into_iter().chain([layers.get(2).map(drop)])
    })?;
    outcomes.for_each(|outcome| assert_refused(outcome, "captured"));
    check_values(&layers.get(2)?.get_unchecked("weight")?, &tensors["layers.2.weight"], "layer")
}

fn a_transfer_of_any_size_is_refused_during_a_capture(device: &Device) -> Result<()> {
    let (on_host, on_card) = (random(DType::U32, &[1], 1)?, from_slice(&[1_u32], 1, device)?);
    let folder = Folder::new()?;
    let builder = var_builder(&[folder.write("model", &layers(1, 4), 1)?], DType::BF16, device)?;
    let variable = Var::from_tensor(&on_host)?;
    let outcomes = during_a_capture(&device.as_cuda_device()?.cuda_stream(), || {
        let moves = [(&on_host, device), (&variable, device), (&on_card, &Device::Cpu)];
        let others = [
            from_slice(&[1_u32], 1, device).map(drop),
            to_vec::<u32>(&on_card).map(drop),
            builder.get_unchecked("layers.0.bias").map(drop),
        ];
        moves.map(|(tensor, to)| to_device(tensor, to).map(drop)).into_iter().chain(others)
    })?;
    outcomes.for_each(|outcome| assert_refused(outcome, "captured"));
    Ok(())
}

fn a_global_capture_survives_every_call_on_another_thread(device: &Device) -> Result<()> {
    const BYTES: usize = 1 << 20;
    let (folder, on_host) = (Folder::new()?, model(4, BYTES)?);
    let (paths, name) = ([folder.path("model.safetensors")], "layers.0.weight");
    save(&on_host, &paths[0])?;
    let quantized = [("q".to_owned(), gguf::tensor(GgmlDType::Q8_0, &[4, 32], 1)?)];
    let quantized = gguf::write(&folder, &[], &quantized)?;
    let (live, short) = (load(&paths[0], device)?, from_slice(&[1_u32], 1, device)?);
    let parked = ParkedWeights::new(&on_host, device)?;

    // Each returns what it has made, since dropping a tensor is candle's call.
    type Made = candle_core::Result<Box<dyn Send>>;
    fn keep(made: impl Send + 'static) -> Box<dyn Send> {
        Box::new(made)
    }
    let streamed = || {
        let mut layers = parked.layers(prefixes(4), 3 * BYTES, DType::BF16, device)?;
        (0..8).try_for_each(|index| layers.get(index % 4).map(drop)).map(keep)
    };
    let calls: [(&str, &(dyn Fn() -> Made + Sync)); 14] = [
        ("var_builder", &|| {
            var_builder(&paths, DType::BF16, device)?.get_unchecked(name).map(keep)
        }),
        ("load", &|| load(&paths[0], device).map(keep)),
        ("load_gguf", &|| load_gguf(&quantized, device).map(keep)),
        ("reload", &|| reload(&paths, &live).map(keep)),
        ("save", &|| save(&live, folder.path("saved.safetensors")).map(keep)),
        ("to_device, up", &|| to_device(&on_host[name], device).map(keep)),
        ("to_device, down", &|| to_device(&short, &Device::Cpu).map(keep)),
        ("from_slice", &|| from_slice(&[1_u32], 1, device).map(keep)),
        ("to_vec", &|| to_vec::<u32>(&short).map(keep)),
        ("park from the host", &|| ParkedWeights::new(&on_host, device).map(drop).map(keep)),
        ("park from the card", &|| ParkedWeights::new(&live, &Device::Cpu).map(drop).map(keep)),
        ("park from a file", &|| ParkedWeights::load(&paths, None, device).map(drop).map(keep)),
        ("restore", &|| parked.var_builder(DType::BF16, device).get_unchecked(name).map(keep)),
        ("layers", &streamed),
    ];
    // A new stream in candle's own `CudaContext` would turn on its waits for events.
    let own = CudaContext::new(0)?;
    // Only a capture of the second is broken by work on the legacy stream.
    for captured in [own.new_stream()?, own.per_thread_stream()] {
        for (name, call) in calls {
            let on_another_thread = || thread::scope(|scope| scope.spawn(call).join());
            let made = during_a_capture(&captured, on_another_thread).context(name)?;
            made.expect("the thread panicked").context(name)?;
        }
    }
    Ok(())
}
