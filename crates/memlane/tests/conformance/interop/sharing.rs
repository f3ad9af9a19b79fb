//! Buffers that another process opens.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Stdio;

use memlane::interop::ShareHandle;

use crate::harness::*;

tests![
    a_second_process_shares_the_data_and_may_be_killed.on(&[Cpu, Cuda]).unclean(),
    a_shared_buffer_is_zeroed_counted_and_given_back.on(&[Cpu, Cuda]),
    an_empty_buffer_can_be_shared.on(&[Cpu, Cuda]),
    a_handle_opens_only_on_its_own_backend.on(&[Cuda, OpenCl]),
    a_dropped_buffer_stays_open_but_cannot_be_opened.on(&[Cpu]),
];

const OPENER: &str = "MEMLANE_TEST_OPENER";
const LEN: usize = 1000;

fn a_second_process_shares_the_data_and_may_be_killed(ctx: &Context) -> Outcome {
    if std::env::var_os(OPENER).is_some() {
        return open_and_wait_to_be_killed(ctx);
    }
    // Neighbours, which a handle must not lead to.
    let pooled = DeviceBuffer::from_slice(ctx, &[77_u32; LEN])?;
    let (mut other, _) = ShareHandle::allocate::<u32>(ctx, LEN)?;
    ctx.stream().copy(&pooled, &mut other)?;
    let (mut buffer, handle) = ShareHandle::allocate::<u32>(ctx, LEN)?;
    let mut data = noise::<u32>(LEN, 1);
    ctx.stream().upload(&data, &mut buffer)?;
    ctx.stream().synchronize()?;

    let mut child =
        rerun().env(OPENER, "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let handle = handle.to_bytes();
    input.write_all(&[&[handle.len() as u8], &handle[..]].concat())?;
    let written =
        BufReader::new(output).lines().map_while(Result::ok).any(|line| line == "written");
    child.kill()?;
    let status = child.wait()?;
    assert!(written && status.code().is_none(), "the second process ended by itself: {status}");

    data[..10].fill(9);
    assert_same(&buffer.to_vec()?, &data, "after the second process");
    ctx.stream().fill(&mut buffer, 4)?;
    assert_eq!((buffer.to_vec()?, other.to_vec()?), (vec![4; LEN], vec![77; LEN]));
    Ok(())
}

fn open_and_wait_to_be_killed(ctx: &Context) -> Outcome {
    let mut len = [0];
    io::stdin().read_exact(&mut len)?;
    let mut handle = vec![0; len[0].into()];
    io::stdin().read_exact(&mut handle)?;
    let handle = ShareHandle::from_bytes(&handle)?;
    // SAFETY: the first process keeps its buffer, and leaves it alone until this one has gone.
    let open = || unsafe { handle.open::<u32>(ctx) };
    assert_same(&open()?.to_vec()?, &noise(LEN, 1), "in the second process");
    let mut buffer = open()?;
    ctx.stream().fill(&mut buffer.view_mut(..10), 9)?;
    ctx.stream().synchronize()?;
    println!("written");
    io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn a_shared_buffer_is_zeroed_counted_and_given_back(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(4 * MIB);
    for _ in 0..3 {
        let (mut buffer, _) = ShareHandle::allocate::<u8>(ctx, 3 * MIB + 1)?;
        assert_eq!(ctx.stats().live_bytes, 3 * MIB + 1);
        assert_same(&buffer.to_vec()?, &vec![0; 3 * MIB + 1], "a new shared buffer");
        ctx.stream().fill(&mut buffer, 1)?;
        assert_refused(ShareHandle::allocate::<u8>(ctx, MIB), ErrorKind::OutOfMemory, &[]);
    }
    assert_eq!((ctx.stats().live_bytes, ctx.stats().reserved_bytes), (0, 0));
    assert_refused(ShareHandle::allocate::<u64>(ctx, usize::MAX / 4), ErrorKind::SizeOverflow, &[]);
    Ok(())
}

fn an_empty_buffer_can_be_shared(ctx: &Context) -> Outcome {
    let (_buffer, handle) = ShareHandle::allocate::<f32>(ctx, 0)?;
    // SAFETY: there is nothing to use.
    assert!(unsafe { ShareHandle::from_bytes(&handle.to_bytes())?.open::<f32>(ctx) }?.is_empty());
    Ok(())
}

fn a_handle_opens_only_on_its_own_backend(ctx: &Context) -> Outcome {
    let (_buffer, handle) =
        ShareHandle::allocate::<u8>(&Device::find("cpu")?.create_context()?, 8)?;
    // SAFETY: the handle is refused.
    let opened = unsafe { handle.open::<u8>(ctx) };
    if ctx.device().backend() == Cuda {
        assert_refused(opened, ErrorKind::InvalidArgument, &["cpu", "cuda"]);
    } else {
        assert_refused(opened, ErrorKind::Unsupported, &["sharing"]);
        assert_refused(ShareHandle::allocate::<u8>(ctx, 8), ErrorKind::Unsupported, &["sharing"]);
    }
    Ok(())
}

fn a_dropped_buffer_stays_open_but_cannot_be_opened(ctx: &Context) -> Outcome {
    let (mut buffer, handle) = ShareHandle::allocate::<u8>(ctx, 6)?;
    ctx.stream().fill(&mut buffer, 1)?;
    // SAFETY: the opened buffer is read only after the drop, which waits for the fill.
    unsafe {
        assert_refused(handle.open::<u32>(ctx), ErrorKind::InvalidArgument, &["6 bytes", "u32"]);
        let opened = handle.open::<u16>(ctx)?;
        drop(buffer);
        assert_eq!(opened.to_vec()?, [257; 3]);
        assert_refused(handle.open::<u8>(ctx), ErrorKind::Io, &["dropped"]);
    }
    Ok(())
}
