//! DLPack between two of our contexts, and descriptions that no real producer would send.
//! `.ci/dlpack` tests against NumPy and PyTorch.

use memlane::interop::{DlpackTensor, DlpackType, Loan, borrow_stream, lend, raw_stream};

use super::raw_copy;
use crate::harness::*;

tests![
    a_tensor_follows_our_work_and_either_side_may_drop_first.on(&[Cpu, Cuda]),
    the_consumers_queued_work_is_safe_from_the_next_owner.on(&[Cuda]),
    what_cannot_be_exported_is_refused_by_name.on(&[Cpu, Cuda]),
    a_refused_import_names_the_cause_and_calls_the_deleter.on(&[Cpu, Cuda]),
    pinned_host_memory_is_imported_in_place.on(&[Cuda]),
    host_memory_is_pinned_only_if_the_driver_says_so.on(&[Cuda]),
    a_producer_is_never_given_stream_0.on(&[Cuda]),
    a_malformed_description_is_refused_and_deleted.on(&[Cpu]),
    opencl_has_no_dlpack.on(&[OpenCl]),
];

fn export(
    memory: &mut impl Target<u32>,
    shape: &[usize],
    on: &Stream,
) -> memlane::Result<DlpackTensor> {
    // SAFETY: no test uses the memory on both sides at once.
    unsafe { DlpackTensor::export(memory, DlpackType::U32, shape, on) }
}

fn a_tensor_follows_our_work_and_either_side_may_drop_first(ctx: &Context) -> Outcome {
    let (kernels, theirs) = (Kernels::load(ctx)?, ctx.device().create_context()?);
    for ours_goes_first in [true, false] {
        let mut buffer = DeviceBuffer::<u32>::zeros(ctx, 8);
        kernels.delay(ctx.stream())?;
        ctx.stream().fill(&mut buffer, 5)?;
        let raw = export(&mut buffer.view_mut(2..), &[2, 3], theirs.stream())?.into_raw();
        // SAFETY: the tensor was exported for this stream, and nobody else holds it.
        let tensor = unsafe { DlpackTensor::from_raw(raw) }?;
        assert_eq!((tensor.shape(), tensor.dtype()), (&[2, 3][..], DlpackType::U32));
        let mut imported = tensor.import::<u32>(&theirs, DlpackType::U32)?;
        assert_eq!(imported.to_vec()?, [5; 6]);
        theirs.stream().fill(&mut imported.view_mut(1..), 6)?;
        if ours_goes_first {
            drop(buffer);
            assert_eq!((ctx.stats().live_bytes, imported.to_vec()?), (32, vec![5, 6, 6, 6, 6, 6]));
            drop(imported);
        } else {
            drop(imported);
            assert_eq!(buffer.to_vec()?, [5, 5, 5, 6, 6, 6, 6, 6]);
            drop(buffer);
        }
        assert_eq!(ctx.stats().live_bytes, 0);
    }
    Ok(())
}

fn the_consumers_queued_work_is_safe_from_the_next_owner(ctx: &Context) -> Outcome {
    let (kernels, consumer) = (Kernels::load(ctx)?, ctx.create_stream()?);
    for ours_goes_first in [true, false] {
        let mut result = DeviceBuffer::<u32>::zeros(ctx, 100);
        let mut buffer = DeviceBuffer::from_slice(ctx, &[5_u32; 100])?;
        let source = lend(ctx, [Loan::read(&buffer)], |_, memory| memory[0])?;
        let tensor = export(&mut buffer, &[100], &consumer)?;
        lend(&consumer, [Loan::write(&mut result)], |raw, memory| {
            kernels.delay(&consumer)?;
            // SAFETY: the tensor keeps the source alive, and both hold 400 bytes.
            unsafe { raw_copy(Cuda, raw, [source, memory[0]], 400) }
        })??;
        if ours_goes_first {
            drop((buffer, tensor))
        } else {
            drop((tensor, buffer))
        }
        let _next = DeviceBuffer::from_slice(ctx, &[9_u32; 100])?;
        assert_eq!(result.to_vec()?, [5; 100], "ours goes first: {ours_goes_first}");
    }
    Ok(())
}

fn what_cannot_be_exported_is_refused_by_name(ctx: &Context) -> Outcome {
    let (stream, mut buffer) = (ctx.stream(), DeviceBuffer::<u32>::zeros(ctx, 1));
    assert_refused(
        export(&mut buffer, &[2, 3], stream),
        ErrorKind::LengthMismatch,
        &["[2, 3]", "24"],
    );
    assert_refused(export(&mut buffer, &[1; 65], stream), ErrorKind::InvalidArgument, &["65"]);
    assert_refused(export(&mut buffer, &[usize::MAX, 2], stream), ErrorKind::SizeOverflow, &[]);
    for kind in Kind::ALL {
        let exported = export(&mut kind.zeros(stream, 1)?.all_mut(), &[], stream);
        match kind {
            Kind::Borrowed => assert_refused(exported, ErrorKind::Unsupported, &["borrowed"]),
            Kind::Mirrored => assert_refused(exported, ErrorKind::Unsupported, &["managed"]),
            _ => assert!(exported?.shape().is_empty()),
        }
    }
    Ok(())
}

fn a_refused_import_names_the_cause_and_calls_the_deleter(ctx: &Context) -> Outcome {
    let tensor = || export(&mut DeviceBuffer::zeros(ctx, 2), &[2], ctx.stream());
    let kind = ErrorKind::InvalidArgument;
    assert_refused(tensor()?.import::<f32>(ctx, DlpackType::F32), kind, &["uint32", "float32"]);
    assert_refused(tensor()?.import::<u64>(ctx, DlpackType::U32), kind, &["uint32", "u64"]);
    assert_refused(tensor()?.import::<()>(ctx, DlpackType::U32), kind, &["()"]);
    if ctx.device().backend() == Cuda {
        let cpu = Device::find("cpu")?.create_context()?;
        assert_refused(tensor()?.import::<u32>(&cpu, DlpackType::U32), kind, &["cuda:", "cpu"]);
    }
    assert_eq!(tensor()?.import::<u8>(ctx, DlpackType::U32)?.len(), 8);
    assert_eq!(ctx.stats().live_bytes, 0);
    Ok(())
}

fn pinned_host_memory_is_imported_in_place(ctx: &Context) -> Outcome {
    let (theirs, cpu) = (ctx.device().create_context()?, Device::find("cpu")?.create_context()?);
    for (kind, importer) in [Kind::PageLocked, Kind::Registered]
        .into_iter()
        .flat_map(|kind| [(kind, &theirs), (kind, &cpu)])
    {
        let (kernels, stream) = (Kernels::load(importer)?, importer.stream());
        let mut memory = kind.holding(ctx.stream(), &[1, 2, 3, 4, 5])?;
        let tensor = export(&mut memory.view_mut(1..5), &[2, 2], theirs.stream())?;
        let mut imported = tensor.import::<u32>(importer, DlpackType::U32)?;
        let mut copy = DeviceBuffer::zeros(importer, 4);
        kernels.delay(stream)?;
        stream.copy(&imported, &mut copy)?;
        kernels.mix(stream, &copy, &mut imported, 4, 0)?;
        assert_eq!(imported.to_vec()?, [8, 12, 16, 20]);
        stream.fill(&mut imported.view_mut(3..), 7)?;
        let again =
            export(&mut imported, &[4], stream)?.import::<u32>(importer, DlpackType::U32)?;
        drop((imported, again));
        assert_eq!(memory.read()?, [1, 8, 12, 16, 7], "{kind:?} on {}", importer.device());
    }
    let empty = export(&mut PageLockedMemory::zeros(ctx, 0), &[0], ctx.stream())?;
    assert!(empty.import::<u32>(ctx, DlpackType::U32)?.is_empty());
    assert_eq!(ctx.stats().pinned_live_bytes, 0);
    Ok(())
}

fn host_memory_is_pinned_only_if_the_driver_says_so(ctx: &Context) -> Outcome {
    let import_as = |device_type: i32, tensor: DlpackTensor| {
        let raw = tensor.into_raw();
        // SAFETY: that is the place of the device's type, which the deleter does not read.
        let tensor = unsafe {
            raw.byte_add(40).cast::<i32>().write(device_type);
            DlpackTensor::from_raw(raw)
        };
        tensor?.import::<u32>(ctx, DlpackType::U32)
    };
    let pinned = export(&mut PageLockedMemory::from_slice(ctx, &[4, 5])?, &[2], ctx.stream())?;
    assert_eq!(import_as(1, pinned)?.to_vec()?, [4, 5]);
    let cpu = Device::find("cpu")?.create_context()?;
    for (device_type, words) in [(1, ["the host", "cuda:"]), (3, ["pinned", "has not"])] {
        let plain = export(&mut DeviceBuffer::zeros(&cpu, 2), &[2], cpu.stream())?;
        assert_refused(import_as(device_type, plain), ErrorKind::InvalidArgument, &words);
    }
    Ok(())
}

fn a_producer_is_never_given_stream_0(ctx: &Context) -> Outcome {
    for (handle, expected) in [(0, 1), (1, 1), (2, 2)] {
        // SAFETY: these are the default streams, which always live.
        let stream = unsafe { borrow_stream(ctx, std::ptr::without_provenance_mut(handle), ()) }?;
        assert_eq!(DlpackTensor::stream_argument(&stream), Some(expected));
    }
    assert_eq!(DlpackTensor::stream_argument(ctx), Some(raw_stream(ctx.stream()).addr()));
    Ok(())
}

fn a_malformed_description_is_refused_and_deleted(ctx: &Context) -> Outcome {
    use ErrorKind::{InvalidArgument, InvalidData, Unsupported};
    // Bytes to put at an offset of the C structure, and what they lead to.
    let changes: [(usize, &[u8], ErrorKind, &str); 10] = [
        (0, &2_u32.to_ne_bytes(), Unsupported, "version 2.1"),
        (32, &[0; 8], InvalidData, "null"),
        (40, &10_i32.to_ne_bytes(), InvalidArgument, "device type 10"),
        (48, &(-1_i32).to_ne_bytes(), InvalidData, "-1 dimensions"),
        (48, &65_i32.to_ne_bytes(), InvalidData, "65 dimensions"),
        (52, &[17, 4], Unsupported, "float4_e2m1fn"),
        (52, &[2, 128], Unsupported, "float128"),
        (54, &4_u16.to_ne_bytes(), Unsupported, "uint32 in 4 lanes"),
        (56, &[0; 8], InvalidData, "shape is null"),
        (72, &[255; 8], InvalidData, "out of range"),
    ];
    for (offset, bytes, kind, word) in changes {
        let raw = export(&mut DeviceBuffer::zeros(ctx, 2), &[2], ctx.stream())?.into_raw();
        // SAFETY: the bytes lie in the structure, and the deleter reads none of them.
        let tensor = unsafe {
            raw.cast::<u8>().add(offset).copy_from(bytes.as_ptr(), bytes.len());
            DlpackTensor::from_raw(raw)
        };
        assert_refused(
            tensor.and_then(|tensor| tensor.import::<u32>(ctx, DlpackType::U32)),
            kind,
            &[word],
        );
        assert_eq!(ctx.stats().live_bytes, 0, "{word}");
    }
    // SAFETY: null is allowed.
    assert_refused(
        unsafe { DlpackTensor::from_raw(std::ptr::null_mut()) },
        InvalidArgument,
        &["null"],
    );
    Ok(())
}

fn opencl_has_no_dlpack(ctx: &Context) -> Outcome {
    let exported = export(&mut DeviceBuffer::zeros(ctx, 1), &[1], ctx.stream());
    assert_refused(exported, ErrorKind::Unsupported, &["opencl", "DLPack"]);
    let cpu = Device::find("cpu")?.create_context()?;
    let tensor = export(&mut DeviceBuffer::zeros(&cpu, 1), &[1], cpu.stream())?;
    assert_refused(tensor.import::<u32>(ctx, DlpackType::U32), ErrorKind::Unsupported, &["DLPack"]);
    Ok(())
}
