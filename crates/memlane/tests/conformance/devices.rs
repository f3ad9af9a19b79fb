//! Finding devices, and opening them with flags.

use crate::harness::*;

tests![
    a_device_is_found_by_its_name_and_its_position,
    a_name_may_have_any_case_and_spaces_around_it,
    all_lists_cuda_then_gpus_then_the_cpu_then_the_rest.on(&[Cpu]),
    an_unknown_name_lists_the_devices.on(&[Cpu]),
    an_index_past_the_last_device_is_refused,
    with_no_driver_cuda_names_the_files_tried_and_the_cpu_runs.on(&[Cpu]).when(has_no_cuda_driver),
    memlane_device_chooses_the_default_device,
    an_empty_memlane_device_is_unset_and_an_unknown_one_is_an_error.on(&[Cpu]),
    a_context_has_the_flags_that_it_was_given,
    two_scheduling_flags_are_refused,
    contexts_and_streams_know_their_owners,
    handles_can_cross_threads.on(&[Cpu]),
];

fn a_device_is_found_by_its_name_and_its_position(ctx: &Context) -> Outcome {
    let device = ctx.device();
    let name = match device.backend() {
        Cpu => "cpu".to_owned(),
        backend => format!("{backend}:{}", device.index()),
    };
    assert_eq!(device.to_string(), name);
    assert_eq!(&Device::find(&name)?, device);
    assert!(!device.name().trim().is_empty() && !device.name().contains('\0'));
    assert!(device.total_memory() >= MIB);

    let position = Device::all()?.iter().position(|other| other == device);
    assert_eq!(&Device::nth(position.expect("`all` lists it"))?, device);
    Ok(())
}

fn a_name_may_have_any_case_and_spaces_around_it(ctx: &Context) -> Outcome {
    let (device, backend) = (ctx.device(), ctx.device().backend());
    assert_eq!(&Device::find(&device.to_string().to_uppercase())?, device);
    assert_eq!(&Device::find(&format!(" \t{device}\n"))?, device);
    assert_eq!(Device::find(&format!(" {backend} "))?, backend.devices()?[0]);
    Ok(())
}

fn all_lists_cuda_then_gpus_then_the_cpu_then_the_rest(_: &Context) -> Outcome {
    let rank = |device: &Device| match device.backend() {
        Cuda => 0,
        Cpu => 2,
        _ if device.is_gpu() => 1,
        _ => 3,
    };
    let all = Device::all()?;
    assert!(all.is_sorted_by_key(rank), "{all:?}");
    assert_eq!(all.iter().filter(|device| device.backend() == Cpu).count(), 1);
    let counts = BackendKind::ALL.iter().map(|kind| kind.devices().map_or(0, |list| list.len()));
    assert_eq!(all.len(), counts.sum::<usize>());
    Ok(())
}

fn an_unknown_name_lists_the_devices(_: &Context) -> Outcome {
    let names: Vec<String> = Device::all()?.iter().map(Device::to_string).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    for name in ["tpu", "cuda0", "cuda:", "cuda:x", "cuda:-1", "cpu:0:0", ":", "cüda"] {
        assert_refused(Device::find(name), ErrorKind::InvalidArgument, &names);
    }
    let error = Device::find(&"\u{1b}[2J".repeat(100_000)).unwrap_err().to_string();
    assert!(error.len() < 2000 && !error.contains('\u{1b}'), "the name is echoed as it came");
    Ok(())
}

fn an_index_past_the_last_device_is_refused(ctx: &Context) -> Outcome {
    let (backend, listed) = (ctx.device().backend(), ctx.device().to_string());
    let name = format!("{backend}:{}", backend.devices()?.len());
    assert_refused(Device::find(&name), ErrorKind::NoDevice, &[&listed]);
    assert_refused(Device::nth(Device::all()?.len()), ErrorKind::NoDevice, &[&listed]);
    assert_refused(Device::nth(usize::MAX), ErrorKind::NoDevice, &[&listed]);
    Ok(())
}

fn has_no_cuda_driver(_: &Device) -> bool {
    memlane_sys::driver::Driver::load().is_err() || stand_in::is_installed()
}

fn with_no_driver_cuda_names_the_files_tried_and_the_cpu_runs(ctx: &Context) -> Outcome {
    if stand_in::is_installed() {
        return succeeded(rerun().env_remove("LD_LIBRARY_PATH").env("MEMLANE_TEST_STAND_IN", "0"))
            .map(drop);
    }
    let files: &[&str] = if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1"] };
    assert_refused(Device::find("cuda"), ErrorKind::DriverMissing, files);
    assert_refused(Cuda.devices(), ErrorKind::DriverMissing, files);
    let first = Device::nth(0)?;
    assert!(first.is_gpu() || first == *ctx.device());
    assert_eq!(DeviceBuffer::from_slice(ctx, &[1_u8, 2])?.to_vec()?, [1, 2]);
    Ok(())
}

/// What a child with this `MEMLANE_DEVICE` makes of it.
fn default_device_with(value: &str) -> Outcome<String> {
    succeeded(rerun().env("MEMLANE_DEVICE", value))
}

fn print_default_device() -> Outcome {
    match Device::best() {
        Ok(device) => print!("{device}"),
        Err(error) => print!("error: {error}"),
    }
    Ok(())
}

fn memlane_device_chooses_the_default_device(ctx: &Context) -> Outcome {
    if is_child() {
        assert_eq!(Context::new()?.device(), ctx.device());
        return print_default_device();
    }
    let name = ctx.device().to_string();
    assert_eq!(default_device_with(&format!(" {} ", name.to_uppercase()))?, name);
    Ok(())
}

fn an_empty_memlane_device_is_unset_and_an_unknown_one_is_an_error(_: &Context) -> Outcome {
    if is_child() {
        return print_default_device();
    }
    let first = Device::all()?[0].to_string();
    assert_eq!(default_device_with("")?, first);
    assert_eq!(default_device_with("  ")?, first);
    let report = default_device_with("abacus")?;
    for word in ["error", "MEMLANE_DEVICE", "abacus", "cpu", &first] {
        assert!(report.contains(word), "{word:?} is missing from: {report}");
    }
    Ok(())
}

/// Newer CUDA drivers always keep local memory at its largest, and report that as they please.
fn chosen(ctx: &Context, flags: ContextFlags) -> ContextFlags {
    if ctx.device().backend() == Cuda { flags - ContextFlags::LMEM_RESIZE_TO_MAX } else { flags }
}

fn a_context_has_the_flags_that_it_was_given(ctx: &Context) -> Outcome {
    assert_eq!(chosen(ctx, ctx.flags()?), ContextFlags::default());
    // The default comes last, since on CUDA the flags belong to the whole process.
    for flags in [
        ContextFlags::SCHED_SPIN,
        ContextFlags::SCHED_YIELD | ContextFlags::MAP_HOST,
        ContextFlags::SCHED_BLOCKING_SYNC | ContextFlags::LMEM_RESIZE_TO_MAX,
        ContextFlags::default(),
    ] {
        let ctx = ctx.device().create_context_with(flags)?;
        assert_eq!(chosen(&ctx, ctx.flags()?), chosen(&ctx, flags | ContextFlags::MAP_HOST));
        assert_eq!(DeviceBuffer::from_slice(&ctx, &[1_u8, 2, 3])?.to_vec()?, [1, 2, 3]);
    }
    Ok(())
}

fn two_scheduling_flags_are_refused(ctx: &Context) -> Outcome {
    for flags in [
        ContextFlags::SCHED_SPIN | ContextFlags::SCHED_YIELD,
        ContextFlags::SCHED_YIELD | ContextFlags::SCHED_BLOCKING_SYNC | ContextFlags::MAP_HOST,
    ] {
        let outcome = ctx.device().create_context_with(flags);
        assert_refused(outcome, ErrorKind::InvalidArgument, &["SCHED_YIELD"]);
    }
    assert_eq!(chosen(ctx, ctx.flags()?), ContextFlags::default());
    Ok(())
}

fn contexts_and_streams_know_their_owners(ctx: &Context) -> Outcome {
    let stream = ctx.clone().create_stream()?;
    assert_eq!(stream.context().device(), ctx.device());
    let _buffer = DeviceBuffer::<u8>::zeros(&stream.clone().context(), 100);
    assert_eq!(ctx.stats().live_bytes, 100);
    assert_eq!(ctx.device().create_context()?.stats().live_bytes, 0);
    Ok(())
}

fn handles_can_cross_threads(_: &Context) -> Outcome {
    fn shared<T: Send + Sync + std::fmt::Debug>() {}
    shared::<(Device, Context, Stream, Event, Stats, Module, Kernel, memlane::Error)>();
    shared::<(DeviceBuffer<u8>, DeviceMemory<u8>, PageLockedMemory<u8>)>();
    shared::<(RegisteredMemory<'_, u8>, View<'_, u8>, ViewMut<'_, u8>)>();
    let ctx = std::thread::spawn(|| Device::find("cpu")?.create_context()).join().unwrap()?;
    assert_eq!(DeviceBuffer::<u8>::zeros(&ctx, 2).to_vec()?, [0, 0]);
    Ok(())
}
