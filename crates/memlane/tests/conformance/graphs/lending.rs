//! A replay starts only if it is lent every byte that it uses, with the access that it needs.

use ErrorKind::InvalidArgument;

use super::{LEN, record_mix};
use crate::harness::*;

tests![
    missing_memory_is_named_and_nothing_runs,
    written_memory_must_be_lent_mutably,
    a_part_of_a_buffer_does_not_stand_for_the_rest,
    a_graph_cannot_replay_onto_a_blocks_next_owner,
    memory_that_is_dropped_before_the_build_fails_it,
    any_number_of_buffers_can_be_lent_in_any_order,
    a_replay_is_accepted_exactly_when_every_byte_is_lent.on(&[Cpu]),
];

fn missing_memory_is_named_and_nothing_runs(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let [mut first, source, mut target, twin] = [(); 4].map(|()| DeviceBuffer::zeros(ctx, LEN));
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut first, 1)?;
    record_mix(&mut builder, &kernels, &source, &mut target, 1)?;
    let graph = builder.build()?;
    let outcome = ctx.stream().replay(&graph, (&mut first, &twin, &mut target));
    assert_refused(outcome, InvalidArgument, &["step 1", "argument 0 of kernel", "not lent"]);
    assert_same(&first.to_vec()?, &[0; LEN], "the step before the refused one");
    Ok(())
}

fn written_memory_must_be_lent_mutably(ctx: &Context) -> Outcome {
    let mut source = DeviceBuffer::from_slice(ctx, &[1_u8; 4])?;
    let mut target = PageLockedMemory::<u8>::zeros(ctx, 4);
    let mut builder = Graph::builder(ctx);
    builder.copy(&source, &mut target)?;
    let graph = builder.build()?;
    let slice = target.as_slice();
    let outcome = ctx.stream().replay(&graph, (&source, &target));
    assert_refused(outcome, InvalidArgument, &["step 0", "the target of a copy", "&mut"]);
    assert_eq!(slice, [0; 4]);
    ctx.stream().replay(&graph, (&mut source, &mut target))?;
    assert_eq!(target[..], [1; 4]);
    Ok(())
}

fn a_part_of_a_buffer_does_not_stand_for_the_rest(ctx: &Context) -> Outcome {
    let mut head = DeviceBuffer::<u8>::zeros(ctx, 10);
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut head, 1)?;
    let graph = builder.build()?;
    let mut tail = head.split_off(9);
    assert_refused(ctx.stream().replay(&graph, &mut head), InvalidArgument, &["10", "first 9"]);
    assert_refused(ctx.stream().replay(&graph, &mut tail), InvalidArgument, &["not lent"]);
    assert_refused(ctx.stream().replay(&graph, (&mut head, &tail)), InvalidArgument, &["&mut"]);
    ctx.stream().replay(&graph, (&mut tail, &mut head))?;
    assert_eq!([head.to_vec()?, tail.to_vec()?].concat(), [1; 10]);
    Ok(())
}

fn a_graph_cannot_replay_onto_a_blocks_next_owner(ctx: &Context) -> Outcome {
    let mut first = DeviceBuffer::<u32>::zeros(ctx, LEN);
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut first, 1)?;
    let graph = builder.build()?;
    ctx.stream().replay(&graph, &mut first)?;
    drop(first);
    assert_eq!(ctx.stats().live_bytes, 0, "the graph keeps its memory alive");

    let slabs = ctx.stats().driver_allocations;
    let mut next = DeviceBuffer::<u32>::zeros(ctx, LEN);
    assert_eq!(ctx.stats().driver_allocations, slabs, "the block was not used again");
    assert_refused(ctx.stream().replay(&graph, &mut next), InvalidArgument, &["dropped"]);
    drop(graph);
    assert_same(&next.to_vec()?, &[0; LEN], "the next owner");
    Ok(())
}

fn memory_that_is_dropped_before_the_build_fails_it(ctx: &Context) -> Outcome {
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut DeviceBuffer::<u8>::zeros(ctx, 4), 1)?;
    assert_refused(builder.build(), InvalidArgument, &["the target of a fill", "dropped"]);
    Ok(())
}

fn any_number_of_buffers_can_be_lent_in_any_order(ctx: &Context) -> Outcome {
    let input = DeviceBuffer::from_slice(ctx, &noise::<u32>(40, 1))?;
    let mut outputs: Vec<_> = (1..=40).map(|len| DeviceBuffer::<u32>::zeros(ctx, len)).collect();
    let mut builder = Graph::builder(ctx);
    for output in &mut outputs {
        builder.copy(&input.view(..output.len()), output)?;
    }
    let graph = builder.build()?;
    let all_but_one = ctx.stream().replay(&graph, (&input, &mut outputs[..39]));
    assert_refused(all_but_one, InvalidArgument, &["step 39"]);
    ctx.stream().replay(&graph, (&input, &mut outputs))?;
    ctx.stream().replay(&graph, (outputs.iter_mut().rev(), [&input, &input]))?;
    for output in outputs {
        assert_same(&output.to_vec()?, &noise(40, 1)[..output.len()], output.len());
    }
    Ok(())
}

fn a_replay_is_accepted_exactly_when_every_byte_is_lent(ctx: &Context) -> Outcome {
    const BYTES: usize = 12;
    let look = Kernel::from_fn(ctx, |_: &[u8]| {})?;
    let (mut random, mut accepted) = (Random(1), 0);
    for case in 0..1000 {
        // Access to each byte: 0 for none, 1 to read, 2 to write.
        let (mut needed, mut lent) = ([0_u8; BYTES], [0_u8; BYTES]);
        let mut buffer = DeviceBuffer::<u8>::zeros(ctx, BYTES);
        let mut builder = Graph::builder(ctx);
        for _ in 0..3 {
            let (range, access) = (random.range(BYTES), 1 + random.below(2) as u8);
            needed[range.clone()].iter_mut().for_each(|byte| *byte = access.max(*byte));
            match access {
                // SAFETY: the kernel does nothing.
                1 => unsafe { builder.launch(&look, Grid::linear(1), (&buffer.view(range),)) }?,
                _ => builder.fill(&mut buffer.view_mut(range), 2)?,
            }
        }
        let graph = builder.build()?;

        let width = 1 + random.below(BYTES);
        let mut views = buffer.chunk_views_mut(width);
        let (mut read, mut written) = (Vec::new(), Vec::new());
        for (view, lent) in views.iter_mut().zip(lent.chunks_mut(width)) {
            if random.below(3) > 0 {
                lent.fill(2);
                written.push(view);
                continue;
            }
            for range in [(); 3].map(|()| random.range(view.len())) {
                lent[range.clone()].fill(1);
                read.push(view.view(range));
            }
        }
        let outcome = ctx.stream().replay(&graph, (&read, written));
        let enough = lent.iter().zip(&needed).all(|(lent, needed)| lent >= needed);
        assert_eq!(outcome.is_ok(), enough, "case {case}: {needed:?} from {lent:?}: {outcome:?}");
        let expected = needed.map(|access| if enough && access == 2 { 2 } else { 0 });
        assert_eq!(buffer.to_vec()?, expected, "case {case}");
        accepted += usize::from(enough);
    }
    assert!((100..900).contains(&accepted), "{accepted} were accepted");
    Ok(())
}
