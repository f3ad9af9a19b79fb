//! Each `MemLocation` makes a real buffer with exactly its flags, and access limits hold everywhere.

use crate::harness::*;

use MemLocation::{AllocOnDevice, CopyToDevice, ForceCopyToDevice, KeepInPlace};

tests![
    each_location_round_trips_through_copies_and_kernels,
    the_driver_reports_exactly_the_flags_that_were_asked_for.on(&[OpenCl]),
    other_backends_use_their_nearest_kind_of_memory.on(&[Cuda, Cpu]),
    missing_or_surplus_data_is_named,
    no_elements_is_no_error_at_any_location,
    writes_reach_memory_that_is_kept_in_place,
    a_forgotten_buffer_leaves_its_memory_current.unclean(),
    a_vec_that_is_kept_in_place_comes_back_itself,
    memory_that_is_pinned_already_cannot_be_kept_in_place,
    the_hosts_limits_hold_for_every_way_to_reach_the_host,
    the_hosts_limits_allow_work_within_the_device,
    a_kernels_limits_hold_for_views_too,
    a_buffer_that_is_too_large_is_refused_at_once,
];

const LOCATIONS: [MemLocation; 4] = [KeepInPlace, AllocOnDevice, CopyToDevice, ForceCopyToDevice];
const LEN: usize = 1000;

/// A buffer of zeros, made in the way that its location needs.
fn zeros(ctx: &Context, config: MemConfig) -> memlane::Result<ConfiguredBuffer<'static, u32>> {
    match config.location {
        AllocOnDevice => ConfiguredBuffer::try_zeros(ctx, config, LEN),
        _ => ConfiguredBuffer::from_vec(ctx, config, vec![0; LEN]),
    }
}

fn each_location_round_trips_through_copies_and_kernels(ctx: &Context) -> Outcome {
    let (stream, kernels) = (ctx.stream(), Kernels::load(ctx)?);
    let (first, second) = (noise::<u32>(LEN, 1), noise::<u32>(LEN, 2));
    for location in LOCATIONS {
        let (mut buffer, start) = match location {
            AllocOnDevice => (zeros(ctx, location.into())?, vec![0; LEN]),
            _ => (ConfiguredBuffer::from_vec(ctx, location, first.clone())?, first.clone()),
        };
        assert_eq!(buffer.config(), location.into());
        assert_same(&buffer.to_vec()?, &start, format_args!("new, {location:?}"));

        stream.upload(&second, &mut buffer)?;
        kernels.mix(stream, &DeviceBuffer::from_slice(ctx, &first)?, &mut buffer, LEN, 7)?;
        let mut expected = second.clone();
        mix(&first, &mut expected, 7);
        for kind in Kind::ALL {
            let mut other = kind.zeros::<u32>(stream, LEN)?;
            stream.copy(&buffer, &mut other.all_mut())?;
            assert_same(&other.read()?, &expected, format_args!("{location:?} into {kind:?}"));
            stream.copy(&other.view(0..9), &mut buffer.view_mut(3..12))?;
            expected.copy_within(0..9, 3);
        }
        assert_same(&buffer.into_vec()?, &expected, format_args!("in the end, {location:?}"));
    }
    assert_eq!(ctx.stats().live_bytes, 0);
    Ok(())
}

fn the_driver_reports_exactly_the_flags_that_were_asked_for(ctx: &Context) -> Outcome {
    use {HostAccess as Host, KernelAccess as Kernel};
    let kernels = [(Kernel::ReadWrite, 1), (Kernel::WriteOnly, 2), (Kernel::ReadOnly, 4)];
    let hosts = [
        (Host::ReadWrite, 0),
        (Host::WriteOnly, 128),
        (Host::ReadOnly, 256),
        (Host::NoAccess, 512),
    ];
    for (location, bits) in LOCATIONS.into_iter().zip([8, 16, 32, 48]) {
        for (kernel, kernel_bits) in kernels {
            for (host, host_bits) in hosts {
                let config =
                    MemConfig::new(location).with_kernel_access(kernel).with_host_access(host);
                let flags = zeros(ctx, config)?.flags()?;
                assert_eq!(flags.bits(), bits + kernel_bits + host_bits, "{config:?}");
            }
        }
    }
    Ok(())
}

fn other_backends_use_their_nearest_kind_of_memory(ctx: &Context) -> Outcome {
    use MemoryType::{Device, PageLocked};
    for (location, kind) in LOCATIONS.into_iter().zip([PageLocked, PageLocked, Device, PageLocked])
    {
        let buffer = zeros(ctx, location.into())?;
        assert_eq!(buffer.memory_type(), kind, "{location:?}");
        assert_eq!(buffer.flags()?, MemConfig::new(location).into());
    }
    Ok(())
}

fn missing_or_surplus_data_is_named(ctx: &Context) -> Outcome {
    let invalid = ErrorKind::InvalidArgument;
    for location in [KeepInPlace, CopyToDevice, ForceCopyToDevice] {
        let made = ConfiguredBuffer::<u8>::try_zeros(ctx, location, 4);
        assert_refused(made, invalid, &[&format!("{location:?}"), "needs data"]);
    }
    let surplus = ["AllocOnDevice", "takes no data"];
    assert_refused(ConfiguredBuffer::from_slice(ctx, AllocOnDevice, &[1]), invalid, &surplus);
    assert_refused(ConfiguredBuffer::from_vec(ctx, AllocOnDevice, vec![1]), invalid, &surplus);
    assert_refused(
        ConfiguredBuffer::from_slice(ctx, KeepInPlace, &[1]),
        invalid,
        &["from_mut_slice"],
    );
    Ok(())
}

fn no_elements_is_no_error_at_any_location(ctx: &Context) -> Outcome {
    for location in LOCATIONS {
        let mut buffer = match location {
            AllocOnDevice => ConfiguredBuffer::<u32>::try_zeros(ctx, location, 0)?,
            _ => ConfiguredBuffer::from_vec(ctx, location, Vec::new())?,
        };
        ctx.stream().fill(&mut buffer, 1)?;
        assert_eq!(buffer.flags()?, MemConfig::new(location).into());
        assert!(buffer.into_vec()?.is_empty());
    }
    Ok(())
}

fn writes_reach_memory_that_is_kept_in_place(ctx: &Context) -> Outcome {
    let (stream, kernels) = (ctx.stream(), Kernels::load(ctx)?);
    let (source, mut data) = (noise::<u32>(LEN, 3), noise::<u32>(LEN + 1, 4));
    let mut expected = data.clone();
    let on_device = DeviceBuffer::from_slice(ctx, &source)?;
    // An odd start, since a driver may share only memory that is well aligned.
    let mut buffer = ConfiguredBuffer::from_mut_slice(ctx, KeepInPlace, &mut data[1..])?;
    kernels.mix(stream, &on_device, &mut buffer, LEN, 5)?;
    stream.fill(&mut buffer.view_mut(10..20), 6)?;
    stream.copy(&on_device.view(..10), &mut buffer.view_mut(30..40))?;
    stream.upload(&[7, 8], &mut buffer.view_mut(50..52))?;
    drop(buffer);
    mix(&source, &mut expected[1..], 5);
    expected[11..21].fill(6);
    expected[31..41].copy_from_slice(&source[..10]);
    expected[51..53].copy_from_slice(&[7, 8]);
    assert_same(&data, &expected, "the lent slice");
    Ok(())
}

fn a_forgotten_buffer_leaves_its_memory_current(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let ones = DeviceBuffer::from_slice(ctx, &[1; LEN])?;
    let mut data = vec![0_u32; LEN];
    let mut buffer = ConfiguredBuffer::from_mut_slice(ctx, KeepInPlace, &mut data)?;
    kernels.delay(ctx.stream())?;
    kernels.mix(ctx.stream(), &ones, &mut buffer, LEN, 2)?;
    std::mem::forget(buffer);
    assert_same(&data, &[3; LEN], "the lent slice");
    Ok(())
}

fn a_vec_that_is_kept_in_place_comes_back_itself(ctx: &Context) -> Outcome {
    let (data, kernels) = (vec![0_u32; LEN], Kernels::load(ctx)?);
    let address = data.as_ptr();
    let mut buffer = ConfiguredBuffer::from_vec(ctx, KeepInPlace, data)?;
    kernels.delay(ctx.stream())?;
    ctx.stream().fill(&mut buffer, 9)?;
    let data = buffer.into_vec()?;
    assert_eq!(data.as_ptr(), address);
    assert_same(&data, &[9; LEN], "the Vec");
    assert_eq!(data.memory_type(), MemoryType::Host);
    Ok(())
}

fn memory_that_is_pinned_already_cannot_be_kept_in_place(ctx: &Context) -> Outcome {
    let mut pinned = PageLockedMemory::<u8>::try_zeros(ctx, 64)?;
    let made = ConfiguredBuffer::from_mut_slice(ctx, KeepInPlace, &mut pinned[..]);
    assert_refused(made, ErrorKind::AlreadyRegistered, &[]);
    Ok(())
}

#[track_caller]
fn assert_allowed_if<T>(allowed: bool, outcome: memlane::Result<T>, limit: &str, what: &str) {
    match outcome {
        Err(error) if allowed => panic!("{what}: {error}"),
        Ok(_) if !allowed => panic!("{what}: it was allowed"),
        Ok(_) => {}
        refused => assert_refused(refused, ErrorKind::AccessDenied, &[limit]),
    }
}

fn the_hosts_limits_hold_for_every_way_to_reach_the_host(ctx: &Context) -> Outcome {
    use HostAccess::{NoAccess, ReadOnly, WriteOnly};
    let (stream, mut slice) = (ctx.stream(), vec![0_u32; LEN]);
    let mut pinned = PageLockedMemory::<u32>::try_zeros(ctx, LEN)?;
    let tile = Region::new([2, 2, 1]).source(Pitch::rows(5)).target(Pitch::rows(5));
    let folder = tempfile::tempdir()?;
    let (full, saved) = (folder.path().join("full"), folder.path().join("saved"));
    std::fs::write(&full, [0; LEN * 4])?;
    for location in LOCATIONS {
        for access in [ReadOnly, WriteOnly, NoAccess] {
            let mut buffer = zeros(ctx, MemConfig::new(location).with_host_access(access))?;
            let reads = [
                stream.download(&buffer, &mut slice),
                buffer.view(1..).to_vec().map(drop),
                stream.copy(&buffer, &mut pinned),
                stream.copy_blocks(&buffer, &mut pinned, 10, &[(0, 2), (5, 0)]),
                stream.copy_region(&buffer, &mut pinned, tile),
                stream.download_region(&buffer, &mut slice, tile),
                stream.save(&buffer, &saved),
            ];
            let writes = [
                stream.upload(&slice, &mut buffer),
                stream.upload(&slice[1..], &mut buffer.view_mut(1..)),
                stream.copy(&pinned, &mut buffer),
                stream.copy_blocks(&pinned, &mut buffer, 10, &[(0, 2), (5, 0)]),
                stream.copy_region(&pinned, &mut buffer, tile),
                stream.upload_region(&slice, &mut buffer, tile),
                FileLoader::new(ctx).load_into(&full, 0, &mut buffer),
            ];
            let limit = format!("HostAccess::{access:?}");
            for (index, (read, write)) in reads.into_iter().zip(writes).enumerate() {
                let what = format!("{index}, {location:?}, {limit}");
                assert_allowed_if(access == ReadOnly, read, &limit, &format!("read {what}"));
                assert_allowed_if(access == WriteOnly, write, &limit, &format!("write {what}"));
            }
        }
    }
    Ok(())
}

fn the_hosts_limits_allow_work_within_the_device(ctx: &Context) -> Outcome {
    let stream = ctx.stream();
    let hidden =
        |location| zeros(ctx, MemConfig::new(location).with_host_access(HostAccess::NoAccess));
    let mut last = hidden(CopyToDevice)?;
    stream.fill(&mut last, 4)?;
    for location in LOCATIONS {
        let mut next = hidden(location)?;
        stream.copy(&last, &mut next)?;
        last = next;
    }
    let mut managed = DeviceMemory::<u32>::try_zeros(ctx, LEN)?;
    stream.copy(&last, &mut managed)?;
    assert_same(&managed, &[4; LEN], "after passing through every location");
    Ok(())
}

fn a_kernels_limits_hold_for_views_too(ctx: &Context) -> Outcome {
    let (stream, kernels) = (ctx.stream(), Kernels::load(ctx)?);
    let mut plain = DeviceBuffer::<u32>::try_zeros(ctx, LEN)?;
    for location in LOCATIONS {
        let limited = |access| zeros(ctx, MemConfig::new(location).with_kernel_access(access));
        let mut constant = limited(KernelAccess::ReadOnly)?;
        stream.fill(&mut constant, 1)?;
        stream.fill(&mut plain, 0)?;
        kernels.mix(stream, &constant, &mut plain, LEN, 1)?;
        assert_same(&plain.to_vec()?, &[2; LEN], format_args!("{location:?}"));
        let written = kernels.mix(stream, &plain, &mut constant.view_mut(..10), 10, 0);
        assert_refused(written, ErrorKind::AccessDenied, &["write", "KernelAccess::ReadOnly"]);
        let read = kernels.mix(stream, &limited(KernelAccess::WriteOnly)?, &mut plain, LEN, 0);
        assert_refused(read, ErrorKind::AccessDenied, &["read", "KernelAccess::WriteOnly"]);
    }
    Ok(())
}

fn a_buffer_that_is_too_large_is_refused_at_once(ctx: &Context) -> Outcome {
    let make = |len| ConfiguredBuffer::<u64>::try_zeros(ctx, AllocOnDevice, len);
    assert_refused(make((1 << 61) + 1), ErrorKind::SizeOverflow, &[]);
    assert_refused(make(1 << 47), ErrorKind::OutOfMemory, &[]);
    assert_eq!(make(2)?.to_vec()?, [0, 0]);
    Ok(())
}
