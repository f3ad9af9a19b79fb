//! The steps of a program. Each acts on memlane, and in the same way on the expected contents.

use std::mem;

use super::actor::Actor;
use super::graphs::{record_graph, replay};
use super::lives::*;
use super::offload::*;
use crate::harness::*;

/// Returns whether it found something to act on.
type Step = fn(&mut Actor<'_>) -> Outcome<bool>;

macro_rules! weights {
    ($($step:ident: $weight:literal,)*) => { &[$((stringify!($step), $weight, $step)),*] };
}

/// Steps that wait are few, so that much work is unfinished at any time.
pub(super) const STEPS: &[(&str, usize, Step)] = weights![
    allocate: 90,
    allocate_on_pages: 20,
    allocate_configured: 5,
    allocate_growable: 10,
    allocate_in_group: 30,
    grow_or_shrink: 100,
    release: 20,
    split_off: 20,
    fill: 90,
    fill_halves: 30,
    upload: 90,
    copy: 220,
    copy_within: 30,
    copy_blocks: 40,
    copy_region: 40,
    launch: 120,
    record_graph: 30,
    replay: 60,
    park_and_restore: 15,
    sleep_and_wake: 8,
    download: 50,
    host_read: 30,
    host_write: 30,
    forget: 5,
    stall: 30,
    record: 10,
    wait_for_event: 10,
    synchronize: 4,
    replace_stream: 3,
    trim: 1,
];

fn fill(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.writing(|actor, object| {
        let (range, value) = (actor.range(object), actor.random.next() as u32);
        object.expected[range.clone()].fill(value);
        Ok(actor.stream().fill(&mut object.memory.view_mut(range), value)?)
    })
}

fn fill_halves(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.writing(|actor, object| {
        let (mid, value) = (actor.range(object).end, actor.random.next() as u32);
        let (mut left, mut right) = object.memory.split_at_mut(mid);
        object.expected[..mid].fill(value);
        object.expected[mid..].fill(!value);
        actor.stream().fill(&mut left, value)?;
        Ok(actor.stream().fill(&mut right, !value)?)
    })
}

fn upload(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.writing(|actor, object| {
        let range = actor.range(object);
        let data = noise(range.len(), actor.random.next());
        object.expected[range.clone()].copy_from_slice(&data);
        Ok(actor.stream().upload(&data, &mut object.memory.view_mut(range))?)
    })
}

fn copy(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.pairing(|actor, source, target| {
        let [from, to] = actor.ranges(source, target);
        target.expected[to.clone()].copy_from_slice(&source.expected[from.clone()]);
        Ok(actor.stream().copy(&source.memory.view(from), &mut target.memory.view_mut(to))?)
    })
}

fn copy_within(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.writing(|actor, object| {
        let mid = actor.random.below(object.expected.len() + 1);
        let len = mid.min(object.expected.len() - mid);
        object.expected.copy_within(..len, mid);
        let (left, mut right) = object.memory.split_at_mut(mid);
        Ok(actor.stream().copy(&left.view(..len), &mut right.view_mut(..len))?)
    })
}

fn copy_blocks(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.pairing(|actor, source, target| {
        let len = 1 + actor.random.below(40);
        let (sources, targets) = (source.expected.len() / len, target.expected.len() / len);
        let chosen = (0..targets).rev().step_by(2).take(sources.min(8));
        let table: Vec<_> = chosen.map(|to| (actor.random.below(sources), to)).collect();
        for &(from, to) in &table {
            target.expected[to * len..][..len]
                .copy_from_slice(&source.expected[from * len..][..len]);
        }
        Ok(actor.stream().copy_blocks(
            &source.memory.all(),
            &mut target.memory.all_mut(),
            len,
            &table,
        )?)
    })
}

fn copy_region(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.pairing(|actor, source, target| {
        let [from, to] = actor.ranges(source, target);
        let (width, pitch) = (1 + actor.random.below(8), 8 + actor.random.below(50));
        let rows = (from.len() / pitch).min(20);
        for row in 0..rows {
            target.expected[to.start + row * pitch..][..width]
                .copy_from_slice(&source.expected[from.start + row * width..][..width]);
        }
        let region = Region::new([width, rows, 1]).target(Pitch::rows(pitch));
        let mut part = target.memory.view_mut(to);
        Ok(actor.stream().copy_region(&source.memory.view(from), &mut part, region)?)
    })
}

fn launch(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.pairing(|actor, source, target| {
        let (world, [from, to]) = (actor.world, actor.ranges(source, target));
        let (input, salt) = (source.memory.view(from.clone()), actor.random.next() as u32);
        let mut output = target.memory.view_mut(to.clone());
        let launched = world.kernels.mix(&actor.stream(), &input, &mut output, to.len(), salt);
        // OpenCL launches on copies of some arguments, and there may be no room for them.
        if actor.if_room(launched)?.is_some() {
            mix(&source.expected[from], &mut target.expected[to], salt);
        }
        Ok(())
    })
}

fn download(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.reading(|actor, object| {
        let range = actor.range(object);
        let mut found = vec![0; range.len()];
        actor.stream().download(&object.memory.view(range.clone()), &mut found)?;
        object.compare(range.start, &found)
    })
}

fn host_read(actor: &mut Actor<'_>) -> Outcome<bool> {
    actor.reading(|_, object| object.check())
}

fn host_write(actor: &mut Actor<'_>) -> Outcome<bool> {
    let mut acted = false;
    actor.writing(|actor, object| {
        let (range, value) = (actor.range(object), actor.random.next() as u32);
        if let Some(slice) = object.memory.host_mut()? {
            slice[range.clone()].fill(value);
            object.expected[range].fill(value);
            acted = true;
        }
        Ok(())
    })?;
    Ok(acted)
}

/// Widens races where there is no adversary to do it.
fn stall(actor: &mut Actor<'_>) -> Outcome<bool> {
    let world = actor.world;
    if !world.program.adversary {
        world.kernels.delay_in_part(&actor.stream(), 25)?;
    }
    Ok(!world.program.adversary)
}

fn record(actor: &mut Actor<'_>) -> Outcome<bool> {
    let event = actor.stream().record()?;
    let old = actor.world.event.lock().unwrap().replace(event);
    old.map(|old| old.is_complete()).transpose()?;
    Ok(true)
}

fn wait_for_event(actor: &mut Actor<'_>) -> Outcome<bool> {
    let Some(event) = actor.world.event.lock().unwrap().clone() else { return Ok(false) };
    match actor.random.below(4) {
        0 => event.synchronize()?,
        _ => actor.stream().wait_for(&event)?,
    }
    Ok(true)
}

fn synchronize(actor: &mut Actor<'_>) -> Outcome<bool> {
    Ok(actor.stream().synchronize().map(|()| true)?)
}

fn replace_stream(actor: &mut Actor<'_>) -> Outcome<bool> {
    let world = actor.world;
    if world.program.frees {
        let (fresh, at) =
            (world.ctx.create_stream()?, 1 + actor.random.below(world.streams.len() - 1));
        let old = mem::replace(&mut *world.streams[at].lock().unwrap(), fresh);
        drop(old);
    }
    Ok(world.program.frees)
}

fn trim(actor: &mut Actor<'_>) -> Outcome<bool> {
    if actor.world.program.frees {
        actor.world.ctx.trim()?;
    }
    Ok(actor.world.program.frees)
}
