//! Our memory, lent to another library's work.

use memlane::interop::{Loan, lend, lend_unordered};

use super::raw_copy;
use crate::harness::*;

tests![
    lent_work_is_ordered_like_our_own_for_every_kind,
    a_lent_view_changes_nothing_around_it,
    work_before_a_panic_is_waited_for,
    a_borrower_may_use_memlane_and_lend_again,
    a_loan_does_not_wait_for_the_device.on(&[Cuda]).gated(),
    a_failed_call_never_leaves_lent_work_unordered.unclean(),
    empty_memory_is_lent_as_null,
    memory_of_another_device_is_neither_lent_nor_launched.on(&[Cuda, OpenCl]),
    an_unordered_loan_makes_no_call_and_gives_the_same_handles,
];

/// Copies through another library, behind slow work on `stream`.
fn copy_late(
    kernels: &Kernels,
    stream: &Stream,
    source: &impl Source<u32>,
    target: &mut impl Target<u32>,
) -> memlane::Result<()> {
    let (backend, bytes) = (stream.context().device().backend(), source.len() * 4);
    lend(stream, [Loan::read(source), Loan::write(target)], |raw, memory| {
        kernels.delay(stream)?;
        // SAFETY: the handles are the loans', which are equally long.
        unsafe { raw_copy(backend, raw, [memory[0], memory[1]], bytes) }
    })?
}

fn lent_work_is_ordered_like_our_own_for_every_kind(ctx: &Context) -> Outcome {
    let (kernels, theirs) = (Kernels::load(ctx)?, ctx.create_stream()?);
    for kind in Kind::ALL {
        let mut source = kind.zeros::<u32>(ctx.stream(), 300)?;
        let mut target = kind.holding(ctx.stream(), &[1; 300])?;
        kernels.delay(ctx.stream())?;
        kernels.delay(ctx.stream())?;
        ctx.stream().fill(&mut source.all_mut(), 5)?;
        copy_late(&kernels, &theirs, &source.all(), &mut target.all_mut())?;
        ctx.stream().fill(&mut source.all_mut(), 6)?;
        assert_same(&target.read()?, &[5; 300], format_args!("{kind:?}"));
    }
    Ok(())
}

fn a_lent_view_changes_nothing_around_it(ctx: &Context) -> Outcome {
    let mut buffer = DeviceBuffer::from_slice(ctx, &[0, 1, 2, 3, 4, 5, 6])?;
    let (low, mut high) = buffer.split_at_mut(3);
    copy_late(&Kernels::load(ctx)?, ctx.stream(), &low.view(1..), &mut high.view_mut(1..3))?;
    assert_eq!(buffer.to_vec()?, [0, 1, 2, 3, 1, 2, 6]);
    Ok(())
}

fn work_before_a_panic_is_waited_for(ctx: &Context) -> Outcome {
    let (kernels, theirs) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let source = DeviceBuffer::from_slice(ctx, &[7_u32; 2])?;
    for len in [2, 3] {
        let mut target = DeviceBuffer::<u32>::zeros(ctx, len);
        let message = assert_panics(|| {
            lend(
                &theirs,
                [Loan::read(&source), Loan::write(&mut target.view_mut(..2))],
                |raw, memory| {
                    kernels.delay(&theirs).unwrap();
                    // SAFETY: the handles are the loans', of 8 bytes each.
                    unsafe { raw_copy(ctx.device().backend(), raw, [memory[0], memory[1]], 8) }
                        .unwrap();
                    panic!("in the borrower");
                },
            )
        });
        assert_eq!(message, "in the borrower");
        assert_eq!(target.to_vec()?, [7, 7, 0][..len]);
    }
    Ok(())
}

fn a_borrower_may_use_memlane_and_lend_again(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let mut buffer = DeviceBuffer::from_slice(ctx, &[1, 2, 3])?;
    let (low, mut high) = buffer.split_at_mut(1);
    lend(ctx, [Loan::read(&low)], |_, _| {
        ctx.stream().fill(&mut high, 9)?;
        copy_late(&kernels, ctx.stream(), &low, &mut high.view_mut(1..))
    })??;
    assert_eq!(buffer.to_vec()?, [1, 9, 1]);
    Ok(())
}

fn a_loan_does_not_wait_for_the_device(ctx: &Context) -> Outcome {
    let (kernels, theirs) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let [mut source, mut target] = [(); 2].map(|()| DeviceBuffer::<u32>::zeros(ctx, 10));
    copy_late(&kernels, &theirs, &source, &mut target)?;
    let gate = kernels.gate(ctx.stream())?;
    ctx.stream().fill(&mut source, 4)?;
    copy_late(&kernels, &theirs, &source, &mut target)?;
    gate.assert_shut_and_open();
    assert_eq!(target.to_vec()?, [4; 10]);
    Ok(())
}

fn a_failed_call_never_leaves_lent_work_unordered(ctx: &Context) -> Outcome {
    let (kernels, theirs) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let source = DeviceBuffer::from_slice(ctx, &[7_u32; 2])?;
    for skip in 0.. {
        let mut target = DeviceBuffer::<u32>::zeros(ctx, 2);
        let mut started = false;
        testing::fail(ctx, None, skip, 1);
        let lent = lend(&theirs, [Loan::read(&source), Loan::write(&mut target)], |raw, memory| {
            kernels.delay(&theirs)?;
            started = true;
            // SAFETY: the handles are the loans', of 8 bytes each.
            unsafe { raw_copy(ctx.device().backend(), raw, [memory[0], memory[1]], 8) }
        });
        let unfailed = testing::clear_fault(ctx);
        assert_eq!(target.to_vec()?, [if started { 7 } else { 0 }; 2], "failing call {skip}");
        if unfailed {
            return Ok(lent??);
        }
    }
    unreachable!("a loan makes a finite number of calls")
}

fn empty_memory_is_lent_as_null(ctx: &Context) -> Outcome {
    let buffer = DeviceBuffer::<u8>::zeros(ctx, 8);
    let (part, none) = (buffer.view(4..4), DeviceBuffer::<u8>::zeros(ctx, 0));
    let loans = [Loan::read(&part), Loan::read(&buffer), Loan::read(&none)];
    let nulls: Vec<bool> =
        lend(ctx, loans, |_, memory| memory.iter().map(|at| at.is_null()).collect())?;
    assert_eq!(nulls, [true, false, true]);
    Ok(())
}

fn memory_of_another_device_is_neither_lent_nor_launched(ctx: &Context) -> Outcome {
    let elsewhere = DeviceBuffer::<u32>::zeros(&Device::find("cpu")?.create_context()?, 1);
    let mut here = DeviceBuffer::<u32>::zeros(ctx, 1);
    let lent = lend(ctx, [Loan::read(&here), Loan::read(&elsewhere)], |_, _| unreachable!());
    assert_refused::<()>(lent, ErrorKind::InvalidArgument, &["loan 1", "cpu"]);
    let launched = Kernels::load(ctx)?.mix(ctx.stream(), &elsewhere, &mut here, 1, 0);
    assert_refused(launched, ErrorKind::InvalidArgument, &["argument 0", "another context", "cpu"]);
    Ok(())
}

fn an_unordered_loan_makes_no_call_and_gives_the_same_handles(ctx: &Context) -> Outcome {
    let mut buffer = DeviceBuffer::<u8>::zeros(ctx, 8);
    let ordered = lend(ctx, [Loan::write(&mut buffer)], |raw, memory| (raw, memory[0]))?;
    testing::fail(ctx, None, 0, 1);
    // SAFETY: no work is started.
    let unordered =
        unsafe { lend_unordered(ctx, [Loan::write(&mut buffer)], |raw, memory| (raw, memory[0])) };
    assert!(testing::clear_fault(ctx), "the driver was called");
    assert_eq!(unordered?, ordered);
    Ok(())
}
