//! Priorities of streams, and the time between events. No test depends on a speed.

use std::thread;
use std::time::{Duration, Instant};

use memlane::StreamPriority;

use crate::harness::*;

tests![
    an_urgent_stream_is_ordered_like_any_other,
    the_time_between_events_is_the_devices.needs_a_card(),
    only_timed_events_of_one_device_have_a_time_between_them,
];
#[cfg(target_os = "linux")]
tests![the_driver_is_given_the_priority.on(&[Cuda])];

fn an_urgent_stream_is_ordered_like_any_other(ctx: &Context) -> Outcome {
    let urgent = ctx.create_stream_with(StreamPriority::High)?;
    let mut buffer = DeviceBuffer::<u8>::zeros(ctx, 4);
    Kernels::load(ctx)?.delay(ctx.stream())?;
    ctx.stream().fill(&mut buffer, 1)?;
    urgent.fill(&mut buffer.view_mut(2..), 2)?;
    assert_eq!(buffer.to_vec()?, [1, 1, 2, 2]);
    Ok(())
}

#[cfg(target_os = "linux")]
fn the_driver_is_given_the_priority(ctx: &Context) -> Outcome {
    use std::ffi::c_void;
    type GetPriority = unsafe extern "C" fn(*mut c_void, &mut i32) -> u32;
    // SAFETY: the library is loaded already, the function has that type, and the stream is live.
    let number = |stream: &Stream| unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let symbol = libc::dlsym(driver, c"cuStreamGetPriority".as_ptr());
        let get = std::mem::transmute::<*mut c_void, Option<GetPriority>>(symbol).unwrap();
        let mut number = 1;
        assert_eq!(get(memlane::interop::raw_stream(stream), &mut number), 0);
        number
    };
    let normal = number(&ctx.create_stream()?);
    assert_eq!(number(&ctx.create_stream_with(StreamPriority::Normal)?), normal);
    // A lower number goes first. A stream that is opened again keeps its own.
    let buffer = DeviceBuffer::<u8>::zeros(&ctx.create_stream_with(StreamPriority::High)?, 1);
    assert!(number(&ctx.create_stream_with(StreamPriority::High)?) < normal);
    assert!(number(buffer.stream()) < normal);
    Ok(())
}

fn the_time_between_events_is_the_devices(ctx: &Context) -> Outcome {
    const PAUSE: Duration = Duration::from_millis(30);
    let (kernels, other, clock) = (Kernels::load(ctx)?, ctx.create_stream()?, Instant::now());
    let start = ctx.stream().record_timed()?;
    start.synchronize()?;
    thread::sleep(PAUSE);
    let middle = other.record_timed()?;
    kernels.delay(&other)?;
    let end = other.record_timed()?;
    let (idle, busy) = (middle.duration_since(&start)?, end.duration_since(&middle)?);
    assert!(end.is_complete()?);
    let whole = clock.elapsed();
    // The two clocks may differ a little in their rates.
    assert!(idle >= PAUSE.mul_f32(0.9) && busy > Duration::ZERO, "{idle:?} and {busy:?}");
    assert!(idle + busy <= whole.mul_f32(1.1), "{idle:?} and {busy:?} of {whole:?}");
    assert_eq!(end.duration_since(&middle)?, busy);
    assert_eq!(start.duration_since(&end)?, Duration::ZERO);
    Ok(())
}

fn only_timed_events_of_one_device_have_a_time_between_them(ctx: &Context) -> Outcome {
    let (timed, plain) = (ctx.stream().record_timed()?, ctx.stream().record()?);
    assert_refused(timed.duration_since(&plain), ErrorKind::InvalidArgument, &["record_timed"]);
    assert_refused(plain.duration_since(&timed), ErrorKind::InvalidArgument, &["record_timed"]);
    if ctx.device().backend() != Cpu {
        let elsewhere = Device::find("cpu")?.create_context()?.stream().record_timed()?;
        assert_refused(timed.duration_since(&elsewhere), ErrorKind::InvalidArgument, &["device"]);
    }
    Ok(())
}
