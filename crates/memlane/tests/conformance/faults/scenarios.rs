//! Short programs that between them make every kind of call through every operation.
//!
//! Each step is tried a second time if it fails. So after a single fault a scenario must still end
//! with the right bytes, which shows that the failed step left its objects whole and ordered.

use memlane::Result;
use memlane::offload::{Group, Layers, Parked};

use crate::harness::*;

pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) run: fn(&Context) -> Result<()>,
}

macro_rules! scenarios {
    ($($name:ident),* $(,)?) => { &[$(Scenario { name: stringify!($name), run: $name }),*] };
}

pub(crate) const SCENARIOS: &[Scenario] = scenarios![
    streams_and_events,
    managed_and_mirrored_memory,
    host_memory,
    recycling_under_a_limit,
    staged_transfers,
    blocks_and_regions,
    files,
    launches,
    arrays,
    configured_buffers,
    graphs_and_growth,
    parked_layers,
    sleep_and_wake,
    another_backend,
];

/// Evaluates a step, and once more if it meets an injected fault.
macro_rules! twice {
    ($step:expr) => {
        match $step {
            Err(error) if error.to_string().contains("injected") => $step,
            outcome => outcome,
        }?
    };
}

fn streams_and_events(ctx: &Context) -> Result<()> {
    twice!(ctx.flags());
    let (first, second) = (twice!(ctx.create_stream()), ctx.stream());
    let mut a = twice!(DeviceBuffer::<u8>::try_zeros(&first, 100));
    let mut b = twice!(DeviceBuffer::from_slice(second, &[2; 100]));
    twice!(first.fill(&mut a.view_mut(1..), 1));
    twice!(second.copy(&a.view(..50), &mut b.view_mut(..50)));
    twice!(first.fill(&mut a, 3));
    let event = twice!(first.record());
    twice!(second.wait_for(&event));
    twice!(event.is_complete());
    assert_eq!(twice!(b.to_vec()), [&[0][..], &[1; 49], &[2; 50]].concat());
    twice!(event.synchronize());
    twice!(second.synchronize());
    assert_eq!(twice!(a.to_vec()), [3; 100]);
    Ok(())
}

/// Passes a value from the host to two streams and back.
fn there_and_back(ctx: &Context, kinds: [Kind; 2]) -> Result<()> {
    let other = twice!(ctx.create_stream());
    let mut a = twice!(kinds[0].holding(ctx.stream(), &[1_u32; 64]));
    let mut b = twice!(kinds[1].zeros(&other, 64));
    twice!(a.host_mut()).unwrap()[0] = 2;
    twice!(ctx.stream().fill(&mut a.view_mut(32..64), 3));
    twice!(other.copy(&a.all(), &mut b.all_mut()));
    twice!(a.host_mut()).unwrap().fill(4);
    assert_eq!(twice!(b.read()), [&[2][..], &[1; 31], &[3; 32]].concat());
    twice!(other.copy(&a.all(), &mut b.all_mut()));
    assert_eq!(twice!(a.all().to_vec()), [4; 64]);
    Ok(())
}

fn managed_and_mirrored_memory(ctx: &Context) -> Result<()> {
    there_and_back(ctx, [Kind::Mirrored, Kind::Managed])
}

fn host_memory(ctx: &Context) -> Result<()> {
    there_and_back(ctx, [Kind::PageLocked, Kind::Registered])?;
    let source = twice!(DeviceBuffer::from_slice(ctx, &[5_u8; 100]));
    let mut values = &mut vec![0; 100][..];
    if ctx.device().backend() == Cuda {
        // If unpinning is made to fail, the driver would refuse these addresses to a later test.
        values = values.to_vec().leak();
    }
    let copied = RegisteredMemory::try_new(ctx, values)
        .and_then(|mut lent| ctx.stream().copy(&source, &mut lent));
    // Whether or not the copy failed, it may not write once the loan has ended.
    assert!(copied.is_err() || values == [5; 100]);
    values.fill(6);
    twice!(ctx.stream().synchronize());
    assert_eq!(values, [6; 100]);
    Ok(())
}

fn recycling_under_a_limit(ctx: &Context) -> Result<()> {
    ctx.set_memory_limit(16 * KIB);
    let reader = twice!(ctx.create_stream());
    let mut seen = twice!(PageLockedMemory::<u8>::try_zeros(ctx, 4 * KIB));
    let first = twice!(DeviceBuffer::from_slice(ctx, &[1; 4 * KIB]));
    twice!(reader.copy(&first, &mut seen));
    drop(first);
    let second = match DeviceBuffer::<u8>::try_zeros(ctx, 16 * KIB) {
        // A slab that could not be freed still counts against the limit.
        Err(_) => {
            ctx.set_memory_limit(usize::MAX);
            twice!(DeviceBuffer::try_zeros(ctx, 16 * KIB))
        }
        second => second?,
    };
    assert_eq!(twice!(second.to_vec()), [0; 16 * KIB]);
    assert_eq!(twice!(seen.try_as_slice()), [1; 4 * KIB]);
    drop((second, seen));
    ctx.set_memory_limit(usize::MAX);
    twice!(ctx.trim());
    Ok(())
}

fn staged_transfers(ctx: &Context) -> Result<()> {
    let (other, data) = (twice!(ctx.create_stream()), noise::<u8>(600 * KIB, 1));
    let buffer = twice!(DeviceBuffer::from_slice(ctx, &data));
    let mut back = vec![0; data.len()];
    twice!(other.download(&buffer, &mut back));
    assert_same(&back, &data, "the round trip");
    Ok(())
}

fn blocks_and_regions(ctx: &Context) -> Result<()> {
    let (stream, other) = (ctx.stream(), twice!(ctx.create_stream()));
    let mut a = twice!(DeviceBuffer::<u8>::try_zeros(ctx, 8));
    let mut b = twice!(DeviceBuffer::try_zeros(ctx, 8));
    let odd = Pitch::rows(2).offset(1);
    twice!(stream.upload_region(b"abcd", &mut a, Region::new([1, 4, 1]).target(odd)));
    twice!(other.copy_blocks(&a, &mut b, 2, &[(3, 0), (2, 1), (1, 2), (0, 3)]));
    twice!(stream.copy_region(&b, &mut a, Region::new([1, 4, 1]).source(odd)));
    let mut found = [0; 4];
    twice!(other.download_region(&a, &mut found, Region::new([2, 2, 1])));
    assert_eq!(&found, b"dcba");
    Ok(())
}

fn files(ctx: &Context) -> Result<()> {
    let (folder, data) = (tempfile::tempdir()?, noise::<u8>(200 * KIB, 2));
    let (path, copy) = (folder.path().join("data"), folder.path().join("copy"));
    std::fs::write(&path, &data)?;
    let ranges = [FileRange::new(&path, 0..10), FileRange::new(&path, 10..5000)];
    let parts = twice!(FileLoader::new(ctx).load_ranges(&ranges));
    let whole = twice!(DeviceBuffer::from_file(ctx, &path));
    twice!(ctx.stream().save(&parts[1], &copy));
    assert_same(&std::fs::read(copy)?, &data[10..5000], "the saved part");
    assert_same(&twice!(whole.view(150 * KIB..).to_vec()), &data[150 * KIB..], "the file's end");
    Ok(())
}

fn launches(ctx: &Context) -> Result<()> {
    let (kernels, other) = (twice!(Kernels::load(ctx)), twice!(ctx.create_stream()));
    let source = twice!(PageLockedMemory::from_slice(ctx, &[4; 64]));
    let mut target = twice!(DeviceBuffer::try_zeros(ctx, 64));
    twice!(kernels.mix(&other, &source, &mut target, 64, 1));
    drop((kernels, source));
    assert_eq!(twice!(target.to_vec()), [5; 64]);
    Ok(())
}

fn arrays(ctx: &Context) -> Result<()> {
    let other = twice!(ctx.create_stream());
    let mut array = twice!(Array::<u16, Ix2>::try_zeros(ctx, (3, 2).into()));
    let mut buffer = twice!(DeviceBuffer::try_zeros(ctx, 6));
    twice!(other.upload(&[1, 2, 3, 4, 5, 6], &mut array));
    twice!(ctx.stream().copy(&array, &mut buffer));
    twice!(other.fill(&mut array, 9));
    assert_eq!(
        (twice!(buffer.to_vec()), twice!(array.to_vec())),
        (vec![1, 2, 3, 4, 5, 6], vec![9; 6])
    );
    Ok(())
}

fn configured_buffers(ctx: &Context) -> Result<()> {
    let mut owned =
        twice!(ConfiguredBuffer::from_vec(ctx, MemLocation::KeepInPlace, vec![1_u8; 64]));
    let copied = twice!(ConfiguredBuffer::from_vec(ctx, MemLocation::CopyToDevice, vec![2; 32]));
    twice!(ctx.stream().copy(&copied, &mut owned.view_mut(32..)));
    assert_eq!(twice!(owned.to_vec()), [[1; 32], [2; 32]].concat());
    Ok(())
}

fn graphs_and_growth(ctx: &Context) -> Result<()> {
    let (other, mut seen) =
        (twice!(ctx.create_stream()), twice!(DeviceBuffer::<u8>::try_zeros(ctx, 4)));
    let mut source = match ctx.device().backend() {
        OpenCl => twice!(Kind::Device.holding(ctx.stream(), &[1, 2, 0, 0])),
        _ => {
            let mut buffer = twice!(GrowableBuffer::new(ctx, MIB));
            twice!(buffer.extend_from_slice(&[1, 2]));
            twice!(buffer.resize(4));
            Linear::Growable(buffer)
        }
    };
    let mut record = || {
        let mut builder = Graph::builder(ctx);
        builder.fill(&mut source.view_mut(3..4), 3)?;
        builder.copy(&source.all(), &mut seen)?;
        builder.build()
    };
    let graph = twice!(record());
    twice!(other.replay(&graph, (&mut source.all_mut(), &mut seen)));
    drop((graph, source));
    assert_eq!(twice!(seen.to_vec()), [1, 2, 0, 3]);
    Ok(())
}

/// Enough to be packed.
fn packable(value: u8) -> Vec<u8> {
    [vec![value; 100], vec![0; 16 * KIB]].concat()
}

fn parked_layers(ctx: &Context) -> Result<()> {
    let source = twice!(DeviceBuffer::from_slice(ctx, &packable(1)));
    let mut target = twice!(DeviceBuffer::from_slice(ctx, &packable(2)));
    let layers = || {
        let parked = [[Parked::new(ctx, &source)?], [Parked::new(ctx, &target)?]];
        Layers::new(ctx, parked, 20 * KIB)
    };
    let mut layers = twice!(layers());
    let parked = twice!(Parked::new(ctx, &source));
    twice!(parked.restore(ctx, &mut target));
    assert_eq!(twice!(target.to_vec()), packable(1));
    for index in [1, 0] {
        let found = twice!(layers.get(index).and_then(|tensors| tensors[0].to_vec()));
        assert_eq!(found, packable(index as u8 + 1));
    }
    Ok(())
}

fn sleep_and_wake(ctx: &Context) -> Result<()> {
    // OpenCL has no virtual memory, and a card is taken to have none if asking about that failed.
    let supported = || match Group::new(ctx) {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        outcome => outcome.map(Some),
    };
    let Some(group) = twice!(supported()) else { return Ok(()) };
    group.set_keep_host_copy(true);
    let packed = twice!(DeviceBuffer::from_slice(&group, &packable(1)));
    let mut plain = twice!(DeviceBuffer::<u8>::try_zeros(&group, 3));
    for value in [2, 3] {
        twice!(ctx.stream().fill(&mut plain, value));
        twice!(group.sleep());
        twice!(group.wake());
    }
    assert_eq!((twice!(packed.to_vec()), twice!(plain.to_vec())), (packable(1), vec![3; 3]));
    twice!(group.discard());
    twice!(group.wake());
    assert_eq!(twice!(plain.to_vec()), [0; 3]);
    Ok(())
}

fn another_backend(ctx: &Context) -> Result<()> {
    let cpu = Device::find("cpu")?.create_context()?;
    let mut theirs = DeviceBuffer::from_slice(&cpu, &[7_u8; 100])?;
    let mut ours = twice!(DeviceBuffer::try_zeros(ctx, 100));
    twice!(ctx.stream().copy(&theirs, &mut ours));
    twice!(ctx.stream().fill(&mut ours.view_mut(1..), 8));
    twice!(cpu.stream().copy(&ours, &mut theirs));
    assert_eq!(twice!(theirs.to_vec())[..2], [7, 8]);
    Ok(())
}
