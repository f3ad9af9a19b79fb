//! The steps that record a graph, and replay it on whatever has since become of its objects.

use std::ops::Range;
use std::sync::Arc;

use super::actor::Actor;
use super::world::Object;
use crate::harness::*;

/// A graph that mixes one range into another, and then changes the target's first and last elements.
pub(super) struct Recording {
    graph: Graph,
    /// Where the source and the target were.
    places: [usize; 2],
    /// Their allocations, and the ranges in those.
    sides: [(usize, Range<usize>); 2],
    salt: u32,
}

pub(super) fn record_graph(actor: &mut Actor<'_>) -> Outcome<bool> {
    let (world, places, mut made) = (actor.world, [actor.place(), actor.place()], None);
    actor.pairing_at(places, |actor, source, target| {
        let ([from, to], salt) = (actor.ranges(source, target), actor.random.next() as u32);
        let len = from.len();
        if len == 0 {
            return Ok(());
        }
        let side = |object: &Object, at: usize| {
            (object.origin, object.start + at..object.start + at + len)
        };
        let sides = [side(source, from.start), side(target, to.start)];
        let (input, mut output) = (source.memory.view(from), target.memory.view_mut(to));
        let mut builder = Graph::builder(&world.ctx);
        // SAFETY: the kernel keeps within `len`, which is the length of both views.
        unsafe {
            builder.launch(
                &world.kernels.mix,
                Grid::linear(len),
                (&input, &mut output, len as u32, salt),
            )
        }?;
        builder.fill(&mut output.view_mut(..1), salt)?;
        builder.copy(&input.view(..1), &mut output.view_mut(len - 1..))?;
        made = Some(Arc::new(Recording { graph: builder.build()?, places, sides, salt }));
        Ok(())
    })?;
    let Some(made) = made else { return Ok(false) };
    let old = world.recording.lock().unwrap().replace(made);
    drop(old);
    Ok(true)
}

/// Where `object` holds a recorded range, if it holds all of it.
fn find(object: &Object, (origin, range): &(usize, Range<usize>)) -> Option<Range<usize>> {
    let start = range.start.checked_sub(object.start).filter(|_| object.origin == *origin)?;
    (start + range.len() <= object.expected.len()).then_some(start..start + range.len())
}

pub(super) fn replay(actor: &mut Actor<'_>) -> Outcome<bool> {
    let Some(recording) = actor.world.recording.lock().unwrap().clone() else { return Ok(false) };
    actor.pairing_at(recording.places, |actor, source, target| {
        let lent = (&source.memory.all(), &mut target.memory.all_mut());
        let replayed = actor.stream().replay(&recording.graph, lent);
        let Some((from, to)) =
            find(source, &recording.sides[0]).zip(find(target, &recording.sides[1]))
        else {
            assert_refused(replayed, ErrorKind::InvalidArgument, &[]);
            return Ok(());
        };
        // Only the launch needs memory, on OpenCL, and it comes first.
        if actor.if_room(replayed)?.is_some() {
            let (input, output) = (&source.expected[from], &mut target.expected[to]);
            mix(input, output, recording.salt);
            output[0] = recording.salt;
            output[input.len() - 1] = input[0];
        }
        Ok(())
    })
}
