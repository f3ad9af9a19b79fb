//! Copies between two cards of the stand-in driver, which ends a card whose kernel touches memory
//! that is not open to it, and refuses a plain copy of such memory.

use memlane::interop::{ShareHandle, wrap_memory};
use memlane_core::driver::{Driver, Stream as RawStream};
use memlane_sys::driver::CUresult;

use crate::harness::*;

tests![
    every_copy_works_between_cards_with_a_direct_path.on_stand_in(&[("STAND_IN_DEVICES", "3")]),
    every_copy_works_between_cards_with_no_direct_path
        .on_stand_in(&[("STAND_IN_DEVICES", "3"), ("STAND_IN_PEERS", "0")]),
    every_copy_works_when_the_driver_has_too_many_peers.on_stand_in(&[]),
    a_mapping_that_stays_closed_to_a_peer_meets_no_kernel.on_stand_in(&[]),
    blocks_of_our_own_cross_a_direct_path_in_one_kernel.on_stand_in(&[]),
    a_copy_that_another_card_makes_keeps_its_place_on_the_stream.on_stand_in(&[]),
    arrays_pass_between_cards_with_no_direct_path.on_stand_in(&[("STAND_IN_PEERS", "0")]),
];

const LEN: usize = 48;

/// Makes memory that holds the data.
type Maker = fn(&Context, &[u32]) -> Outcome<Linear<u32>>;

const KINDS: [(&str, Maker); 8] = [
    ("pooled", |ctx, data| Ok(Kind::Device.holding(ctx.stream(), data)?)),
    ("managed", |ctx, data| Ok(Kind::Managed.holding(ctx.stream(), data)?)),
    ("mirrored", |ctx, data| Ok(Kind::Mirrored.holding(ctx.stream(), data)?)),
    ("pinned", |ctx, data| Ok(Kind::PageLocked.holding(ctx.stream(), data)?)),
    ("borrowed", |ctx, data| Ok(Kind::Borrowed.holding(ctx.stream(), data)?)),
    ("growable", growable),
    ("shared", |ctx, data| filled(ShareHandle::allocate(ctx, data.len())?.0, ctx, data)),
    ("cudarc's", from_the_drivers_pool),
];

fn filled(mut buffer: DeviceBuffer<u32>, ctx: &Context, data: &[u32]) -> Outcome<Linear<u32>> {
    ctx.stream().upload(data, &mut buffer)?;
    Ok(Linear::Device(buffer))
}

fn growable(ctx: &Context, data: &[u32]) -> Outcome<Linear<u32>> {
    let mut buffer = GrowableBuffer::new(ctx, data.len())?;
    buffer.extend_from_slice(data)?;
    Ok(Linear::Growable(buffer))
}

/// It is never freed, and goes with the context.
fn from_the_drivers_pool(ctx: &Context, data: &[u32]) -> Outcome<Linear<u32>> {
    let (driver, mut address) = (Driver::load()?, 0);
    let stream = RawStream::from_raw(memlane::interop::raw_stream(ctx.stream()).cast());
    // SAFETY: the stream is live, and the memory is new and of that length.
    let buffer = unsafe {
        let status = driver.table().cuMemAllocAsync(&mut address, 4 * data.len(), stream.as_raw());
        driver.check("cuMemAllocAsync", status)?;
        wrap_memory(ctx, address as *mut _, data.len(), ())?
    };
    filled(buffer, ctx, data)
}

fn card(index: usize) -> Outcome<Context> {
    Ok(Device::find(&format!("cuda:{index}"))?.create_context()?)
}

/// Copies in every way on `stream`, each into its own part of the target.
fn copy_every_way(stream: &Stream, source: &Linear<u32>, target: &mut Linear<u32>) -> Outcome {
    let (data, whole) = (source.read()?, source.all());
    let mut expected = target.read()?;
    stream.copy(&source.view(3..11), &mut target.view_mut(1..9))?;
    expected[1..9].copy_from_slice(&data[3..11]);

    let table = [(0, 8), (4, 6), (2, 10), (9, 5), (7, 7)];
    stream.copy_blocks(&whole, &mut target.all_mut(), 2, &table)?;
    for (from, to) in table {
        expected[2 * to..][..2].copy_from_slice(&data[2 * from..][..2]);
    }

    let region = Region::new([2, 3, 1]).source(Pitch::rows(5)).target(Pitch::rows(3).offset(24));
    stream.copy_region(&whole, &mut target.all_mut(), region)?;
    for row in 0..3 {
        expected[24 + 3 * row..][..2].copy_from_slice(&data[5 * row..][..2]);
    }

    stream.copy_blocks_within([&mut target.all_mut()], 1, &[(1, 40), (3, 38), (5, 36), (7, 34)])?;
    (0..4).for_each(|step| expected[40 - 2 * step] = expected[1 + 2 * step]);
    stream.fill(&mut target.view_mut(42..44), 7)?;
    stream.upload(&[8, 9], &mut target.view_mut(44..46))?;
    expected[42..46].copy_from_slice(&[7, 7, 8, 9]);

    let mut found = [0; LEN];
    stream.download(&target.all(), &mut found)?;
    difference(&found, &expected).map_or(Ok(()), |difference| Err(Failure(difference)))
}

/// From each kind of memory to each, on the streams of the source's card, the target's and a third.
fn copy_every_kind(from: &Context, to: &Context, streams: &[&Context]) -> Outcome {
    for (source_kind, source) in KINDS {
        for (target_kind, target) in KINDS {
            for stream in streams {
                let mut target = target(to, &noise(LEN, 2))?;
                copy_every_way(stream.stream(), &source(from, &noise(LEN, 1))?, &mut target)
                    .map_err(|failure| {
                        let on = stream.device();
                        Failure(format!("{source_kind} to {target_kind}, on {on}: {failure}"))
                    })?;
            }
        }
    }
    Ok(())
}

fn every_copy_works_between_cards_with_a_direct_path(ctx: &Context) -> Outcome {
    let [second, third] = [card(1)?, card(2)?];
    copy_every_kind(ctx, &second, &[ctx, &second, &third])?;
    copy_every_kind(&second, &second, &[ctx])
}

fn every_copy_works_between_cards_with_no_direct_path(ctx: &Context) -> Outcome {
    every_copy_works_between_cards_with_a_direct_path(ctx)
}

fn refuse(prefix: &'static str, skip: u64, times: u64) {
    let status = CUresult::CUDA_ERROR_TOO_MANY_PEERS;
    stand_in::fail(stand_in::Fault { prefix, skip, times, status });
}

fn every_copy_works_when_the_driver_has_too_many_peers(ctx: &Context) -> Outcome {
    refuse("cuCtxEnablePeerAccess", 0, u64::MAX);
    copy_every_kind(&card(1)?, ctx, &[ctx])
}

fn a_mapping_that_stays_closed_to_a_peer_meets_no_kernel(ctx: &Context) -> Outcome {
    // The first call opens it to its own card.
    refuse("cuMemSetAccess", 1, 1);
    let source = growable(&card(1)?, &noise(LEN, 1))?;
    assert!(!stand_in::clear_fault());
    copy_every_way(ctx.stream(), &source, &mut growable(ctx, &noise(LEN, 2))?)
}

fn blocks_of_our_own_cross_a_direct_path_in_one_kernel(ctx: &Context) -> Outcome {
    let (other, table) = (card(1)?, [(0, 3), (1, 2), (2, 1), (3, 0)]);
    let calls = || ["cuLaunchKernel", "cuMemcpyPeerAsync"].map(stand_in::calls);
    for (make, expected) in
        [(KINDS[0].1, [1, 0]), (growable, [1, 0]), (from_the_drivers_pool, [0, 4])]
    {
        let (source, mut target) = (make(&other, &[1, 2, 3, 4])?, DeviceBuffer::zeros(ctx, 4));
        let before = calls();
        ctx.stream().copy_blocks(&source.all(), &mut target, 1, &table)?;
        assert_eq!([0, 1].map(|at| calls()[at] - before[at]), expected);
        assert_eq!(target.to_vec()?, [4, 3, 2, 1]);
    }
    Ok(())
}

fn a_copy_that_another_card_makes_keeps_its_place_on_the_stream(ctx: &Context) -> Outcome {
    let (kernels, other) = (Kernels::load(ctx)?, card(1)?);
    let (source, mut target) = (growable(&other, &[5])?, PageLockedMemory::<u32>::zeros(ctx, 1));
    let word = target.as_mut_slice().as_mut_ptr();
    let gate = kernels.gate(ctx.stream())?;
    ctx.stream().copy(&source.all(), &mut target)?;
    assert!(!other.stream().record()?.is_complete()?, "the copy did not wait for its turn");
    gate.assert_shut_and_open();
    ctx.stream().synchronize()?;
    // SAFETY: the target is alive, and the stream that was given the copy has finished.
    assert_eq!(unsafe { word.read_volatile() }, 5);
    Ok(())
}

fn arrays_pass_between_cards_with_no_direct_path(ctx: &Context) -> Outcome {
    let (other, data) = (card(1)?, noise::<u32>(6, 1));
    let array =
        |ctx: &Context, data: &[u32]| Array::<u32, Ix2>::from_slice(ctx, (3, 2).into(), data);
    for (name, make) in KINDS {
        for stream in [ctx.stream(), other.stream()] {
            let (mut linear, mut back) = (make(&other, &[0; 6])?, array(ctx, &[0; 6])?);
            stream.copy(&array(ctx, &data)?, &mut linear.all_mut())?;
            stream.copy(&linear.all(), &mut back)?;
            let mut there = array(&other, &[0; 6])?;
            stream.copy(&back, &mut there)?;
            assert_same(&there.to_vec()?, &data, name);
        }
        let (linear, mut here) = (make(&other, &data)?, array(ctx, &[0; 6])?);
        let column = Region::new([1, 2, 1]).source(Pitch::rows(2)).target(Pitch::rows(3));
        ctx.stream().copy_region(&linear.all(), &mut here, column)?;
        ctx.stream().copy_blocks(&linear.all(), &mut here, 1, &[(5, 1), (4, 5)])?;
        assert_same(&here.to_vec()?, &[data[0], data[5], 0, data[2], 0, data[4]], name);
    }
    Ok(())
}
