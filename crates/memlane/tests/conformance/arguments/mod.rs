//! Arguments as slices, and as lists made at run time.

use memlane::{AsSlice, KernelArgList};

use crate::harness::*;

tests![
    a_slice_arrives_with_its_length_and_a_valid_address.needs_a_card(),
    a_graph_replays_slices_and_lists.needs_a_card(),
    a_list_serves_many_launches_and_orders_them,
    a_list_is_checked_as_a_tuple_is,
];

/// Each form of `summarize(salt: u32, values: &[u32], summary: &mut [u64])` that the backend runs.
fn summarizers(ctx: &Context) -> memlane::Result<Vec<Kernel>> {
    let modules = match ctx.device().backend() {
        Cpu => {
            let body = |salt: u32, values: &[u32], summary: &mut [u64]| {
                summary.copy_from_slice(&summarize(salt, values));
            };
            return Ok(vec![Kernel::from_fn(ctx, body)?]);
        }
        Cuda => vec![
            Module::load(ctx, include_bytes!("kernels/rust_slices.ptx"))?,
            Module::load(ctx, include_bytes!("kernels/slices.ptx"))?,
        ],
        _ => vec![Module::compile(ctx, include_str!("kernels/slices.cl"), &[])?],
    };
    modules.iter().map(|module| module.kernel("summarize")).collect()
}

fn summarize(salt: u32, values: &[u32]) -> [u64; 3] {
    let sum: u64 = values.iter().map(|&value| u64::from(value)).sum();
    [values.len() as u64, sum + u64::from(salt), 1]
}

fn a_slice_arrives_with_its_length_and_a_valid_address(ctx: &Context) -> Outcome {
    let (stream, data) = (ctx.stream(), noise::<u32>(300, 1));
    for kernel in summarizers(ctx)? {
        for kind in Kind::ALL {
            let (values, nothing) =
                (kind.holding(stream, &data)?, kind.holding::<u32>(stream, &[])?);
            let views =
                [0..300, 3..70, 5..5].map(|range| (values.all().view(range.clone()), &data[range]));
            for (view, expected) in views.into_iter().chain([(nothing.all(), &data[..0])]) {
                let mut summary = DeviceBuffer::<u64>::zeros(ctx, 3);
                let arguments = (9_u32, AsSlice(&view), AsSlice(&mut summary));
                // SAFETY: the kernel stays inside its slices, and writes only the second.
                unsafe { stream.launch(&kernel, Grid::new([1; 3], [1; 3]), arguments) }?;
                assert_eq!(summary.to_vec()?, summarize(9, expected), "{kind:?}");
            }
        }
    }
    Ok(())
}

fn a_graph_replays_slices_and_lists(ctx: &Context) -> Outcome {
    for kernel in summarizers(ctx)? {
        let mut values = DeviceBuffer::<u32>::zeros(ctx, 4);
        let [mut whole, mut empty] = [(); 2].map(|()| DeviceBuffer::<u64>::zeros(ctx, 3));
        let (mut builder, mut list) = (Graph::builder(ctx), KernelArgList::new());
        list.push(1_u32).push(AsSlice(&values)).push(AsSlice(&mut whole));
        let one = Grid::new([1; 3], [1; 3]);
        // SAFETY: the kernel stays inside its slices, and writes only the second.
        unsafe {
            builder.launch(&kernel, one, &mut list)?;
            builder.launch(
                &kernel,
                one,
                (2_u32, AsSlice(&values.view(..0)), AsSlice(&mut empty)),
            )?;
        }
        let graph = builder.build()?;
        for data in [[1, 2, 3, 4], [50, 60, 70, 80]] {
            ctx.stream().upload(&data, &mut values)?;
            ctx.stream().replay(&graph, (&values, &mut whole, &mut empty))?;
            assert_eq!(whole.to_vec()?, summarize(1, &data));
            assert_eq!(empty.to_vec()?, summarize(2, &[]));
        }
    }
    Ok(())
}

fn a_list_serves_many_launches_and_orders_them(ctx: &Context) -> Outcome {
    let (kernels, slow, quick) = (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    let (data, mut expected) = (noise::<u32>(500, 2), noise::<u32>(500, 3));
    let source = DeviceBuffer::from_slice(ctx, &data)?;
    let mut target = DeviceBuffer::from_slice(ctx, &expected)?;
    let mut list = KernelArgList::new();
    list.push(&source).push(&mut target).push(500_u32).push(7_u32);
    kernels.delay(&slow)?;
    for stream in [&slow, &quick] {
        // SAFETY: the kernel keeps within the length, and writes only the target.
        unsafe { stream.launch(&kernels.mix, Grid::linear(500), &mut list) }?;
        mix(&data, &mut expected, 7);
    }
    assert_same(&target.to_vec()?, &expected, format_args!("two launches"));
    Ok(())
}

fn a_list_is_checked_as_a_tuple_is(ctx: &Context) -> Outcome {
    let (kernels, mut values) = (Kernels::load(ctx)?, DeviceBuffer::<f32>::zeros(ctx, 1));
    let mut list = KernelArgList::new();
    list.push(&mut values).push(2.0_f32);
    // SAFETY: it is refused before it runs.
    let launch = |list: &mut KernelArgList<'_>| unsafe {
        ctx.stream().launch(&kernels.scale, Grid::linear(1), list)
    };
    assert_refused(launch(&mut list), ErrorKind::InvalidArgument, &["takes 3", "given 2"]);
    assert_refused(launch(list.push(1_u64)), ErrorKind::InvalidArgument, &["argument 2", "u64"]);
    Ok(())
}
