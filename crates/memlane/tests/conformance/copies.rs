//! Copies between memory objects, and between them and plain slices.

use crate::harness::*;

tests![
    every_kind_copies_to_every_kind,
    a_copy_between_views_changes_nothing_around_them,
    one_half_of_an_object_copies_to_the_other,
    slices_go_to_and_from_every_kind,
    unequal_lengths_are_refused_and_change_nothing,
    another_context_of_the_device_can_take_part,
    memory_of_another_backend_can_take_part.on(&[Cuda, OpenCl]),
];

fn every_kind_copies_to_every_kind(ctx: &Context) -> Outcome {
    let stream = ctx.stream();
    for (from, to) in Kind::pairs() {
        for len in [1, 4099, scaled(MIB) + 7] {
            let data = noise::<u8>(len, len as u64);
            let (source, mut target) = (from.holding(stream, &data)?, to.zeros(stream, len)?);
            stream.copy(&source.all(), &mut target.all_mut())?;
            assert_same(&target.read()?, &data, format_args!("{len} from {from:?} to {to:?}"));
            assert_same(&source.read()?, &data, format_args!("the source, {from:?}"));
        }
    }
    Ok(())
}

fn a_copy_between_views_changes_nothing_around_them(ctx: &Context) -> Outcome {
    let (stream, data) = (ctx.stream(), noise::<u8>(9000, 1));
    for (from, to) in Kind::pairs() {
        let mut expected = noise::<u8>(9000, 2);
        let (source, mut target) = (from.holding(stream, &data)?, to.holding(stream, &expected)?);
        for (start, at, len) in [(0, 1, 1), (3, 4, 13), (4095, 129, 4097), (8999, 8999, 1)] {
            stream.copy(&source.view(start..start + len), &mut target.view_mut(at..at + len))?;
            expected[at..at + len].copy_from_slice(&data[start..start + len]);
        }
        assert_same(&target.read()?, &expected, format_args!("{from:?} to {to:?}"));
    }
    Ok(())
}

fn one_half_of_an_object_copies_to_the_other(ctx: &Context) -> Outcome {
    for kind in Kind::ALL {
        let mut expected = noise::<u16>(2002, 3);
        let mut memory = kind.holding(ctx.stream(), &expected)?;
        let (left, mut right) = memory.split_at_mut(1001);
        ctx.stream().copy(&left, &mut right)?;
        expected.copy_within(..1001, 1001);
        assert_same(&memory.read()?, &expected, format_args!("{kind:?}"));
    }
    Ok(())
}

fn slices_go_to_and_from_every_kind(ctx: &Context) -> Outcome {
    let stream = ctx.stream();
    for kind in Kind::ALL {
        for len in [1, 1000, scaled(MIB) + 3] {
            let data = noise::<[u8; 3]>(len, 4);
            let mut memory = kind.zeros(stream, len + 2)?;
            stream.upload(&data, &mut memory.view_mut(1..len + 1))?;
            let mut back = vec![[0xff; 3]; len + 2];
            stream.download(&memory.all(), &mut back)?;
            let expected = [&[[0; 3]], &data[..], &[[0; 3]]].concat();
            assert_same(&back, &expected, format_args!("{len} of {kind:?}"));
        }
    }
    Ok(())
}

fn unequal_lengths_are_refused_and_change_nothing(ctx: &Context) -> Outcome {
    let stream = ctx.stream();
    for kind in Kind::ALL {
        for (from, to) in [(8, 4), (4, 8), (0, 4), (4, 0)] {
            let refused = |outcome| {
                let lengths = [from.to_string(), to.to_string()];
                assert_refused(outcome, ErrorKind::LengthMismatch, &[&lengths[0], &lengths[1]]);
            };
            let (ones, mut twos) = (vec![1_u32; from], vec![2_u32; to]);
            let (source, mut target) = (kind.holding(stream, &ones)?, kind.holding(stream, &twos)?);
            refused(stream.upload(&ones, &mut target.all_mut()));
            refused(stream.copy(&source.all(), &mut target.all_mut()));
            refused(stream.download(&source.all(), &mut twos));
            assert_eq!((target.read()?, twos), (vec![2; to], vec![2; to]), "{kind:?}");
        }
    }
    Ok(())
}

/// Copies each kind of `ours` to each kind of `theirs` on the stream of either, behind slow work.
fn copy_across(ours: &Context, theirs: &Context) -> Outcome {
    let kernels = Kernels::load(ours)?;
    for (from, to) in Kind::pairs() {
        let turn = from as usize + to as usize;
        let mut source = from.zeros::<u32>(ours.stream(), 300)?;
        let mut target = to.holding(theirs.stream(), &[1; 300])?;
        kernels.delay(ours.stream())?;
        ours.stream().fill(&mut source.all_mut(), 5)?;
        [ours, theirs][turn % 2].stream().copy(&source.all(), &mut target.all_mut())?;
        ours.stream().fill(&mut source.all_mut(), 6)?;
        drop(source);
        assert_same(&target.read()?, &[5; 300], format_args!("{from:?} to {to:?}"));
    }
    Ok(())
}

fn another_context_of_the_device_can_take_part(ctx: &Context) -> Outcome {
    copy_across(ctx, &ctx.device().create_context()?)
}

fn memory_of_another_backend_can_take_part(ctx: &Context) -> Outcome {
    let cpu = Device::find("cpu")?.create_context()?;
    copy_across(ctx, &cpu)?;
    copy_across(&cpu, ctx)
}
