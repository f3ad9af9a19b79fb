//! The steps that take memory to the host and back.

use memlane::offload::{Group, Parked};

use super::actor::Actor;
use super::world::Object;
use crate::harness::*;

pub(super) fn allocate_in_group(actor: &mut Actor<'_>) -> Outcome<bool> {
    let Some(group) = &actor.world.group else { return Ok(false) };
    let (len, seed) = (actor.len(), actor.random.next());
    // Noise is stored as it is, and small numbers are packed.
    let mask = [u32::MAX, 0xff][actor.random.below(2)];
    let data: Vec<_> = noise::<u32>(len, seed).iter().map(|value| value & mask).collect();
    if let Some(buffer) = actor.if_room(DeviceBuffer::from_slice(group, &data))? {
        actor.put(Object::new(Linear::Device(buffer), data));
    }
    Ok(true)
}

pub(super) fn park_and_restore(actor: &mut Actor<'_>) -> Outcome<bool> {
    if !actor.world.program.frees {
        return Ok(false);
    }
    actor.pairing(|actor, source, target| {
        let [from, to] = actor.ranges(source, target);
        let parked = Parked::new(&actor.stream(), &source.memory.view(from.clone()));
        if let Some(parked) = actor.if_room(parked)? {
            target.expected[to.clone()].copy_from_slice(&source.expected[from]);
            parked.restore(&actor.stream(), &mut target.memory.view_mut(to))?;
        }
        Ok(())
    })
}

/// No other step runs meanwhile, but the work of earlier ones may be anywhere.
pub(super) fn sleep_and_wake(actor: &mut Actor<'_>) -> Outcome<bool> {
    let world = actor.world;
    let Some(group) = &world.group else { return Ok(false) };
    let discards = actor.random.below(5) == 0;
    group.set_keep_host_copy(actor.random.below(4) > 0);
    let slept = if discards { group.discard() } else { group.sleep() };
    if actor.if_room(slept)?.is_none() {
        assert!(!group.is_asleep());
        return Ok(true);
    }
    for place in &world.places {
        let mut place = place.write().unwrap();
        let Some(object) = place.as_mut().filter(|object| is_in(group, object)) else { continue };
        assert_refused(object.memory.read(), ErrorKind::Asleep, &[]);
        if discards {
            object.expected.fill(0);
        }
        if actor.random.below(8) == 0 {
            *place = None;
        }
    }
    // Nothing has taken the memory that it gave back, so it fits any limit again.
    Ok(group.wake().map(|()| true)?)
}

fn is_in(group: &Group, object: &Object) -> bool {
    matches!(&object.memory, Linear::Device(it) if it.stream() == group.as_ref() && !it.is_empty())
}
