//! The steps of a program. Each acts on memlane, and in the same way on the expected contents.

use std::mem;
use std::ops::Range;

use super::world::{Object, World};
use crate::harness::*;

/// Returns whether it found something to act on.
type Step = fn(&mut Actor<'_>) -> Outcome<bool>;

macro_rules! weights {
    ($($step:ident: $weight:literal,)*) => { &[$((stringify!($step), $weight, $step)),*] };
}

/// Steps that wait are few, so that much work is unfinished at any time.
pub(super) const STEPS: &[(&str, usize, Step)] = weights![
    allocate: 90,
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

/// One thread of a program.
pub(super) struct Actor<'a> {
    pub(super) world: &'a World,
    pub(super) random: Random,
}

impl Actor<'_> {
    fn stream(&mut self) -> Stream {
        self.world.streams[self.random.below(self.world.streams.len())].lock().unwrap().clone()
    }

    fn place(&mut self) -> usize {
        self.random.below(self.world.places.len())
    }

    /// Mostly short, and often the same, so that blocks are recycled. A few need several slots.
    fn len(&mut self) -> usize {
        match self.random.below(200) {
            0 => self.random.below(scaled(200_000)),
            1..8 => self.random.below(scaled(20_000)),
            8..100 => self.random.below(600),
            _ => 256,
        }
    }

    fn range(&mut self, object: &Object) -> Range<usize> {
        let len = object.expected.len();
        if self.random.below(3) == 0 { 0..len } else { self.random.range(len) }
    }

    /// Equally long ranges of two objects.
    fn ranges(&mut self, source: &Object, target: &Object) -> [Range<usize>; 2] {
        let lens = [source.expected.len(), target.expected.len()];
        let len = self.range(if lens[0] < lens[1] { source } else { target }).len();
        lens.map(|most| {
            let start = self.random.below(most - len + 1);
            start..start + len
        })
    }

    fn reading(&mut self, step: impl FnOnce(&mut Self, &Object) -> Outcome) -> Outcome<bool> {
        let place = self.world.places[self.place()].read().unwrap();
        place.as_ref().map_or(Ok(false), |object| step(self, object).map(|()| true))
    }

    fn writing(&mut self, step: impl FnOnce(&mut Self, &mut Object) -> Outcome) -> Outcome<bool> {
        let mut place = self.world.places[self.place()].write().unwrap();
        place.as_mut().map_or(Ok(false), |object| step(self, object).map(|()| true))
    }

    fn pairing(
        &mut self,
        step: impl FnOnce(&mut Self, &Object, &mut Object) -> Outcome,
    ) -> Outcome<bool> {
        let (from, to) = (self.place(), self.place());
        let source = self.world.places[from].read().unwrap();
        // Never waiting for a second lock rules out a deadlock of the test's own making.
        let Ok(mut target) = self.world.places[to].try_write() else { return Ok(false) };
        let Some((source, target)) = source.as_ref().zip(target.as_mut()) else { return Ok(false) };
        step(self, source, target).map(|()| true)
    }

    fn take(&mut self) -> Option<Object> {
        self.world.places[self.place()].write().unwrap().take()
    }

    fn put(&mut self, object: Object) {
        let old = self.world.places[self.place()].write().unwrap().replace(object);
        drop(old);
    }
}

fn allocate(actor: &mut Actor<'_>) -> Outcome<bool> {
    let (program, stream, len) = (actor.world.program, actor.stream(), actor.len());
    let kind = program.kinds[actor.random.below(program.kinds.len())];
    let (made, expected) = if actor.random.below(2) == 0 {
        (kind.zeros(&stream, len), vec![0; len])
    } else {
        let data = noise(len, actor.random.next());
        (kind.holding(&stream, &data), data)
    };
    match made {
        Err(error) if error.kind() == ErrorKind::OutOfMemory && program.limit.is_some() => {}
        made => actor.put(Object { memory: made?, expected }),
    }
    Ok(true)
}

fn release(actor: &mut Actor<'_>) -> Outcome<bool> {
    let Some(object) = actor.take() else { return Ok(false) };
    if actor.random.below(4) == 0 {
        object.check()?;
    }
    Ok(true)
}

fn split_off(actor: &mut Actor<'_>) -> Outcome<bool> {
    let mut tail = None;
    actor.writing(|actor, object| {
        if let Linear::Device(buffer) = &mut object.memory {
            let at = actor.random.below(buffer.len() + 1);
            let memory = Linear::Device(buffer.split_off(at));
            tail = Some(Object { memory, expected: object.expected.split_off(at) });
        }
        Ok(())
    })?;
    Ok(tail.map(|tail| actor.put(tail)).is_some())
}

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
        match world.kernels.mix(&actor.stream(), &input, &mut output, to.len(), salt) {
            // OpenCL launches on copies of some arguments, and there may be no room for them.
            Err(error)
                if error.kind() == ErrorKind::OutOfMemory && world.program.limit.is_some() => {}
            outcome => {
                outcome.map(|()| mix(&source.expected[from], &mut target.expected[to], salt))?
            }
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

fn forget(actor: &mut Actor<'_>) -> Outcome<bool> {
    Ok(actor.world.program.forgets && actor.take().map(mem::forget).is_some())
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
