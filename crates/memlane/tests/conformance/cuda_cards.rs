//! Cards that are old or full, as the stand-in driver plays them.

use crate::harness::*;

tests![
    the_built_in_kernels_load_on_the_oldest_card.on_stand_in(&[("STAND_IN_CAPABILITY", "50")]),
    a_full_card_is_out_of_memory_and_no_worse.on_stand_in(&[("STAND_IN_MEMORY", "64")]),
    managed_pages_on_the_card_are_counted_once.on_stand_in(&[("STAND_IN_MEMORY", "256")]),
    managed_pages_on_the_host_keep_their_room.on_stand_in(&[("STAND_IN_MEMORY", "256")]),
];

fn the_built_in_kernels_load_on_the_oldest_card(ctx: &Context) -> Outcome {
    let stream = ctx.stream();
    let [mut a, mut b] = [(); 2].map(|()| DeviceBuffer::<[u8; 3]>::zeros(ctx, 8));
    stream.fill(&mut a, [1, 2, 3])?;
    stream.copy_blocks(&a, &mut b, 1, &[(0, 6), (2, 4), (4, 2), (6, 0)])?;
    stream.copy_region(&b, &mut a, Region::new([1, 4, 1]).source(Pitch::rows(2).offset(1)))?;
    assert_eq!(a.to_vec()?, [[[0; 3]; 4], [[1, 2, 3]; 4]].concat());
    assert!(stand_in::calls("cuModuleLoad") >= 3, "some built-in kernel was not needed");
    Ok(())
}

fn a_full_card_is_out_of_memory_and_no_worse(ctx: &Context) -> Outcome {
    let other = ctx.device().create_context()?;
    let theirs = DeviceBuffer::<u8>::try_zeros(&other, 40 * MIB)?;
    assert_refused(DeviceBuffer::<u8>::try_zeros(ctx, 40 * MIB), ErrorKind::OutOfMemory, &[]);
    assert_refused(
        GrowableBuffer::<u8>::new(ctx, 40 * MIB)?.resize(40 * MIB),
        ErrorKind::OutOfMemory,
        &[],
    );
    drop((theirs, other));
    assert_eq!(DeviceBuffer::<u8>::try_zeros(ctx, 40 * MIB)?.view(..2).to_vec()?, [0, 0]);
    ctx.trim()?;
    assert_eq!(stand_in::held().device_bytes, 0);
    Ok(())
}

fn managed(ctx: &Context, mebibytes: usize) -> memlane::Result<DeviceMemory<u8>> {
    DeviceMemory::try_zeros(ctx, mebibytes * MIB)
}

fn managed_pages_on_the_card_are_counted_once(ctx: &Context) -> Outcome {
    let (_held, other) = (managed(ctx, 100)?, ctx.device().create_context()?);
    for asker in [ctx, &other] {
        assert_refused(managed(asker, 157), ErrorKind::OutOfMemory, &["oversubscribe"]);
        let _more = (managed(asker, 75)?, managed(asker, 75)?);
        assert_refused(managed(asker, 7), ErrorKind::OutOfMemory, &["oversubscribe"]);
    }
    let _theirs = DeviceBuffer::<u8>::try_zeros(&ctx.device().create_context()?, 100 * MIB)?;
    assert_refused(managed(ctx, 60), ErrorKind::OutOfMemory, &["oversubscribe"]);
    managed(ctx, 40)?;
    Ok(())
}

fn managed_pages_on_the_host_keep_their_room(ctx: &Context) -> Outcome {
    let other = ctx.device().create_context()?;
    let _theirs = DeviceBuffer::<u8>::try_zeros(&other, 40 * MIB)?;
    let held = managed(ctx, 100)?;
    held.prefetch(ctx, .., Location::Host)?;
    for asker in [ctx, &other] {
        assert_refused(managed(asker, 120), ErrorKind::OutOfMemory, &["oversubscribe"]);
    }
    let ours = DeviceBuffer::<u8>::try_zeros(ctx, 60 * MIB)?;
    assert_refused(managed(ctx, 60), ErrorKind::OutOfMemory, &["oversubscribe"]);
    drop(ours);
    managed(ctx, 100)?;
    Ok(())
}
