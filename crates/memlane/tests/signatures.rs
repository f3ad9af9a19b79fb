//! The core of the API, as a program sees it that depends on memlane's crates and nothing else.
//!
//! Outside programs are written against these signatures, so each is pinned with its types spelled
//! out. What the calls do in depth is the conformance suite's job.

use std::fmt::Debug;
use std::hash::Hash;
use std::ops::DerefMut;

use memlane::bytemuck::Pod;
use memlane::prelude::*;

type Outcome = memlane::Result<()>;

fn cpu() -> memlane::Result<Context> {
    Device::find("cpu")?.create_context()
}

#[test]
fn devices_are_listed_found_and_opened() -> Outcome {
    let _: fn() -> memlane::Result<Vec<Device>> = Device::all;
    let _: fn(usize) -> memlane::Result<Device> = Device::nth;
    let _: fn() -> memlane::Result<Device> = Device::best;
    let _: fn() -> memlane::Result<Context> = Context::new;
    let _: fn(&Device) -> &str = Device::name;

    let device: Device = Device::find("cpu")?;
    assert_eq!(device.to_string(), "cpu");
    let ctx: Context = device.create_context_with(ContextFlags::SCHED_YIELD)?;
    assert_eq!(ctx.flags()?, ContextFlags::SCHED_YIELD | ContextFlags::MAP_HOST);
    Ok(())
}

#[test]
fn a_context_has_streams_a_limit_and_figures() -> Outcome {
    let ctx = cpu()?;
    let (own, other): (&Stream, Stream) = (ctx.stream(), ctx.create_stream()?);
    assert_ne!(own, &other);

    let () = ctx.set_memory_limit(4_usize << 20);
    let buffer = DeviceBuffer::<u32>::zeros(&other, 25);
    let Stats { live_bytes, peak_bytes, reserved_bytes, pinned_bytes, .. } = ctx.stats();
    assert_eq!([live_bytes, peak_bytes, pinned_bytes], [100_usize, 100, 0]);
    assert!((100..=4_usize << 20).contains(&reserved_bytes));

    drop(buffer);
    let () = ctx.trim()?;
    assert_eq!(ctx.stats().reserved_bytes, 0);
    Ok(())
}

#[test]
fn every_kind_is_made_on_a_context_or_on_a_stream() -> Outcome {
    let ctx = cpu()?;
    let stream = ctx.create_stream()?;
    macro_rules! made_on {
        ($on:expr) => {
            [
                DeviceBuffer::<f32>::zeros($on, 6).len(),
                DeviceBuffer::<f32>::try_zeros($on, 6)?.len(),
                DeviceBuffer::from_slice($on, &[0.0_f32; 6])?.len(),
                // SAFETY: no element is read.
                unsafe { DeviceBuffer::<f32>::uninit($on, 6) }?.len(),
                DeviceMemory::<f32>::zeros($on, 6).len(),
                DeviceMemory::<f32>::try_zeros($on, 6)?.len(),
                PageLockedMemory::<f32>::zeros($on, 6).len(),
                PageLockedMemory::<f32>::try_zeros($on, 6)?.len(),
                Array::<f32, Ix2>::zeros($on, (3, 2).into()).len(),
                Array::<f32, Ix2>::try_zeros($on, (3, 2).into())?.len(),
            ]
        };
    }
    assert_eq!([made_on!(&ctx), made_on!(&stream), made_on!(ctx.stream())], [[6_usize; 10]; 3]);

    let mut data = vec![0_i32; 6];
    assert_eq!(RegisteredMemory::<i32>::new(&ctx, &mut data).len(), 6);
    assert_eq!(RegisteredMemory::<i32>::try_new(&ctx, &mut data)?.len(), 6);
    assert_eq!(RegisteredMemory::from_vec(&ctx, data)?.len(), 6);

    let program = std::env::current_exe()?;
    let loaded = DeviceBuffer::<u8>::from_file(&stream, &program)?;
    assert_eq!(loaded.len() as u64, program.metadata()?.len());
    Ok(())
}

#[test]
fn a_buffer_is_viewed_and_split() -> Outcome {
    let mut buffer = DeviceBuffer::from_slice(&cpu()?, &[1_u8, 2, 3, 4])?;
    let view: View<u8> = buffer.view(1..=2);
    assert_eq!(view.to_vec()?, [2, 3]);
    let view: ViewMut<u8> = buffer.view_mut(..3);
    assert_eq!(view.len(), 3);
    let (low, high): (ViewMut<u8>, ViewMut<u8>) = buffer.split_at_mut(1);
    assert_eq!((low.len(), high.len()), (1, 3));
    let tail: DeviceBuffer<u8> = buffer.split_off(3);
    let halves: (Vec<u8>, Vec<u8>) = (buffer.to_vec()?, tail.to_vec()?);
    assert_eq!(halves, (vec![1, 2, 3], vec![4]));
    Ok(())
}

/// Generic code needs no bound but `Pod`.
fn swap_halves<T: Pod>(stream: &Stream, data: &mut [T; 4], blank: T) -> Outcome {
    let mut first = DeviceBuffer::<T>::zeros(stream, 4);
    let mut second = PageLockedMemory::<T>::zeros(stream, 4);
    let mut third = DeviceMemory::<T>::zeros(stream, 4);
    let () = stream.upload(data, &mut first)?;
    let () = stream.copy(&first, &mut second)?;
    let () = stream.copy_blocks(&second, &mut third, 2, &[(0_usize, 1_usize), (1, 0)])?;
    let () = stream.fill(&mut third.view_mut(3..), blank)?;
    stream.download(&third, data)
}

#[test]
fn a_stream_moves_any_pod_type() -> Outcome {
    let (ctx, mut data) = (cpu()?, [1_u16, 2, 3, 4]);
    swap_halves(ctx.stream(), &mut data, 9)?;
    assert_eq!(data, [3, 4, 1, 9]);

    let event: Event = ctx.stream().record()?;
    let () = event.synchronize()?;
    let _: Box<dyn Future<Output = Outcome> + Send> = Box::new(async move { event.await });
    ctx.stream().synchronize()
}

#[test]
fn each_kind_has_its_traits_and_its_memory_type() -> Outcome {
    fn source<T: Pod>(memory: &(impl Source<T> + Debug)) -> MemoryType {
        memory.memory_type()
    }
    fn target<T: Pod>(memory: &mut (impl Target<T> + Debug)) -> MemoryType {
        source(memory)
    }
    fn on_host<M>(memory: &mut M) -> MemoryType
    where
        M: Target<i32> + Continuous<i32> + DerefMut<Target = [i32]> + AsMut<[i32]> + Debug,
    {
        memory.as_mut_slice()[0] = 7;
        assert_eq!(memory.try_as_mut_slice().unwrap()[0], 7);
        assert_eq!(memory.try_as_slice().unwrap()[0], 7);
        assert_eq!(memory.as_mut()[0], 7);
        assert_eq!(memory.as_slice().memory_type(), target(memory));
        memory[..].memory_type()
    }

    have_their_traits::<i32>();
    let (ctx, mut data) = (cpu()?, vec![0_i32; 12]);
    let mut buffer = DeviceBuffer::<i32>::zeros(&ctx, 12);
    assert_eq!(data.memory_type(), MemoryType::Host);
    assert_eq!(source(&buffer.view(..)), MemoryType::Device);
    assert_eq!(target(&mut buffer.view_mut(..)), MemoryType::Device);
    assert_eq!(target(&mut buffer), MemoryType::Device);
    assert_eq!(target(&mut Array::<i32, Ix2>::zeros(&ctx, (4, 3).into())), MemoryType::Array);
    assert_eq!(on_host(&mut DeviceMemory::zeros(&ctx, 12)), MemoryType::Device);
    assert_eq!(on_host(&mut PageLockedMemory::zeros(&ctx, 12)), MemoryType::PageLocked);
    assert_eq!(on_host(&mut RegisteredMemory::new(&ctx, &mut data)), MemoryType::PageLocked);

    let mut registered = RegisteredMemory::from_vec(&ctx, data)?;
    assert_eq!(target(&mut registered.view_mut(1..)), MemoryType::PageLocked);
    assert_eq!(source(&DeviceMemory::<u8>::zeros(&ctx, 2).view(1..)), MemoryType::Device);
    Ok(())
}

/// Compiles only if these types have these traits, whatever `T` is.
const fn have_their_traits<T: Pod>() {
    const fn shared<X: Send + Sync + Debug>() {}
    const fn handle<X: Send + Sync + Debug + Clone + Eq + Hash>() {}
    const fn value<X: Copy + Debug + Eq + Hash>() {}
    const fn error<X: std::error::Error + Send + Sync + 'static>() {}

    shared::<(DeviceBuffer<T>, DeviceMemory<T>, PageLockedMemory<T>, RegisteredMemory<T>)>();
    shared::<(View<T>, ViewMut<T>, GrowableBuffer<T>, ConfiguredBuffer<T>, Array<f32, Ix2>)>();
    shared::<(Event, Module, Kernel, Graph, Stats)>();
    handle::<(Device, Context, Stream)>();
    value::<(ErrorKind, ContextFlags, MemoryType, MemoryCopyKind, MemoryAdvise)>();
    value::<(MemLocation, MemFlags, MemConfig, KernelAccess, HostAccess)>();
    error::<memlane::Error>();
}

#[test]
fn an_error_has_a_kind_and_is_the_cores_error() -> Outcome {
    use ErrorKind::*;

    let error: memlane_core::Error =
        DeviceBuffer::<u64>::try_zeros(&cpu()?, usize::MAX).unwrap_err();
    let kind: memlane::ErrorKind = error.kind();
    assert_eq!(kind, SizeOverflow);
    let others = [OutOfMemory, LengthMismatch, AlreadyRegistered, InvalidArgument, Unsupported];
    assert!(!others.contains(&kind) && ![DriverMissing, DeviceLost, Forked, Io].contains(&kind));
    Ok(())
}

/// Two glob imports of one name are an error where it is used, so this compiles only while the
/// prelude has none of these.
mod beside_other_globs {
    mod theirs {
        pub(super) use std::fmt::Error;
        pub(super) use std::prelude::rust_2024::*;
    }

    use memlane::prelude::*;
    use theirs::*;

    #[test]
    fn the_prelude_leaves_result_and_error_to_the_program() {
        let outcome: Result<Option<Box<Vec<String>>>, Error> = Err(Error);
        assert_eq!(outcome.map_err(|_| ErrorKind::Io), Err(memlane::ErrorKind::Io));
    }
}

// These are hidden, so the API lists leave them out, but `memlane-cudarc` and `memlane-candle` call them.
const _: fn(&memlane::Context, bool, usize) = memlane::interop::count_transfer;
const _: fn(&memlane::Context, usize) = memlane::interop::warm_up_staging;
