//! The steps that make objects, change their lengths, and end them.

use std::mem;

use super::actor::Actor;
use super::world::Object;
use crate::harness::*;

/// The elements that a growable buffer maps at a time.
const CHUNK: usize = 2 * MIB / size_of::<u32>();

pub(super) fn allocate(actor: &mut Actor<'_>) -> Outcome<bool> {
    let (program, stream, len) = (actor.world.program, actor.stream(), actor.len());
    let kind = program.kinds[actor.random.below(program.kinds.len())];
    let (made, expected) = if actor.random.below(2) == 0 {
        (kind.zeros(&stream, len), vec![0; len])
    } else {
        let data = noise(len, actor.random.next());
        (kind.holding(&stream, &data), data)
    };
    if let Some(memory) = actor.if_room(made)? {
        actor.put(Object::new(memory, expected));
    }
    Ok(true)
}

/// Keeps a few elements somewhere in a buffer of whole pages, which all become cache when it drops.
pub(super) fn allocate_on_pages(actor: &mut Actor<'_>) -> Outcome<bool> {
    if actor.world.ctx.device().backend() == OpenCl {
        return Ok(false);
    }
    let (stream, len) = (actor.stream(), actor.len());
    let most = [1, 1, 2, 20][actor.random.below(4)] * CHUNK;
    let spare = actor.random.below(most);
    // SAFETY: only the part that is kept is read, and that is written first.
    let made = unsafe { DeviceBuffer::<u32>::uninit(&stream, spare + len) };
    if let Some(mut whole) = actor.if_room(made)? {
        let (mut kept, data) = (whole.split_off(spare), noise(len, actor.random.next()));
        stream.upload(&data, &mut kept)?;
        actor.put(Object { start: spare, ..Object::new(Linear::Device(kept), data) });
    }
    Ok(true)
}

pub(super) fn allocate_configured(actor: &mut Actor<'_>) -> Outcome<bool> {
    if !actor.world.program.frees {
        return Ok(false);
    }
    let location = [MemLocation::KeepInPlace, MemLocation::CopyToDevice][actor.random.below(2)];
    let data = noise(actor.len(), actor.random.next());
    let made = ConfiguredBuffer::from_vec(&actor.stream(), location, data.clone());
    if let Some(buffer) = actor.if_room(made)? {
        actor.put(Object::new(Linear::Configured(buffer), data));
    }
    Ok(true)
}

pub(super) fn allocate_growable(actor: &mut Actor<'_>) -> Outcome<bool> {
    if !actor.world.program.frees || actor.world.ctx.device().backend() == OpenCl {
        return Ok(false);
    }
    let buffer = GrowableBuffer::new(&actor.stream(), 4 * CHUNK)?;
    let mut object = Object::new(Linear::Growable(buffer), Vec::new());
    resize(actor, &mut object)?;
    actor.put(object);
    Ok(true)
}

pub(super) fn grow_or_shrink(actor: &mut Actor<'_>) -> Outcome<bool> {
    let mut acted = false;
    actor.writing(|actor, object| resize(actor, object).map(|resized| acted = resized))?;
    Ok(acted)
}

fn resize(actor: &mut Actor<'_>, object: &mut Object) -> Outcome<bool> {
    let Linear::Growable(buffer) = &mut object.memory else { return Ok(false) };
    let len = match actor.random.below(40) {
        0 => scaled(CHUNK) + actor.len(),
        1..4 => 0,
        _ => actor.len(),
    };
    if len > buffer.len() && actor.random.below(2) == 0 {
        let more = noise(len - buffer.len(), actor.random.next());
        if actor.if_room(buffer.extend_from_slice(&more))?.is_some() {
            object.expected.extend(more);
        }
    } else if actor.if_room(buffer.resize(len))?.is_some() {
        object.expected.resize(len, 0);
    }
    Ok(true)
}

pub(super) fn release(actor: &mut Actor<'_>) -> Outcome<bool> {
    let Some(object) = actor.take() else { return Ok(false) };
    if actor.random.below(4) == 0 {
        object.check()?;
    }
    Ok(true)
}

pub(super) fn split_off(actor: &mut Actor<'_>) -> Outcome<bool> {
    let mut tail = None;
    actor.writing(|actor, object| {
        if let Linear::Device(buffer) = &mut object.memory {
            let at = actor.random.below(buffer.len() + 1);
            let memory = Linear::Device(buffer.split_off(at));
            let (expected, start) = (object.expected.split_off(at), object.start + at);
            tail = Some(Object { memory, expected, start, origin: object.origin });
        }
        Ok(())
    })?;
    Ok(tail.map(|tail| actor.put(tail)).is_some())
}

pub(super) fn forget(actor: &mut Actor<'_>) -> Outcome<bool> {
    Ok(actor.world.program.forgets && actor.take().map(mem::forget).is_some())
}
