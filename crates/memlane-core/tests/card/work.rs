//! Streams, events, kernels, textures and graphs, through the driver.

use std::ffi::c_void;

use memlane_core::driver::{
    AddressMode, ArrayDescriptor, ArrayFormat, CaptureMode, CaptureStatus, Endpoint, EventFlags,
    FilterMode, Function, LaunchConfig, Module, Pattern, TextureDescriptor,
};
use memlane_core::{ErrorKind, Result};

use crate::fixture::{Card, FOUR_THREADS};

pub(crate) const TESTS: crate::Tests<Card> = crate::tests![
    an_event_orders_two_streams_and_starts_out_done,
    a_kernel_gets_its_arguments_and_tells_their_sizes,
    bad_ptx_gives_the_compilers_log,
    a_texture_filters_and_wraps,
    a_built_graph_copies_fills_and_launches_in_order,
    captured_work_runs_only_when_launched,
];

pub(crate) fn argument<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

fn probe(card: &Card, name: &str) -> Result<(Module, Function)> {
    let module = unsafe { card.cuda.module_load(include_bytes!("kernels/probe.ptx")) }?;
    Ok((module, unsafe { card.cuda.module_function(module, name) }?))
}

fn an_event_orders_two_streams_and_starts_out_done(card: &Card) -> Result<()> {
    let &Card { cuda, scratch, stream, .. } = card;
    let (other, event) = (cuda.stream_create()?, cuda.event_create(EventFlags::DISABLE_TIMING)?);
    unsafe {
        assert!(cuda.event_is_done(event)?);
        assert_ne!(cuda.stream_id(other)?, cuda.stream_id(stream)?);
        assert_eq!(cuda.stream_context(other)?, card.context);
        cuda.fill_async(scratch, Pattern::U32(42), 1, other)?;
        cuda.event_record(event, other)?;
        cuda.stream_wait_event(stream, event)?;
        assert_eq!(card.read(scratch)?, [42]);
        assert!(cuda.event_is_done(event)? && cuda.stream_is_done(stream)?);
        cuda.event_destroy(event).and(cuda.stream_destroy(other))
    }
}

fn a_kernel_gets_its_arguments_and_tells_their_sizes(card: &Card) -> Result<()> {
    let &Card { cuda, scratch, stream, .. } = card;
    let (module, add) = probe(card, "add")?;
    card.write(scratch, &[1, 2, 3, 4])?;
    unsafe {
        cuda.launch(add, FOUR_THREADS, &[argument(&scratch), argument(&10_u32)], stream)?;
        assert_eq!(card.read(scratch)?, [11, 12, 13, 14]);
        if cuda.version()? >= (12, 4) {
            let layout: Vec<_> =
                cuda.function_parameters(add)?.iter().map(|p| (p.offset, p.size)).collect();
            assert_eq!(layout, [(0, 8), (8, 4)]);
        }
        assert!(
            cuda.module_function(module, "absent").unwrap_err().to_string().contains("\"absent\"")
        );
        cuda.module_unload(module)
    }
}

fn bad_ptx_gives_the_compilers_log(card: &Card) -> Result<()> {
    let ptx = include_str!("kernels/probe.ptx").replacen("ret;", "nonsense;", 1);
    let error = unsafe { card.cuda.module_load(ptx.as_bytes()) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    assert!(error.to_string().contains("nonsense"), "{error}");
    Ok(())
}

fn a_texture_filters_and_wraps(card: &Card) -> Result<()> {
    let &Card { cuda, scratch, stream, .. } = card;
    let (module, sample) = probe(card, "sample")?;
    let array = cuda.array_create(&ArrayDescriptor::new([2, 2, 0], ArrayFormat::F32, 1))?;
    card.write(scratch, &[0.0, 2.0, 4.0, 6.0].map(f32::to_bits))?;
    let one_thread = LaunchConfig { block: [1; 3], ..FOUR_THREADS };
    unsafe {
        cuda.copy_3d_async(
            Endpoint::array(array, [0; 3]),
            Endpoint::linear(scratch, 8, 2),
            [8, 2, 1],
            stream,
        )?;
        for (filter, address, x, y, expected) in [
            (FilterMode::Linear, AddressMode::Clamp, 0.5_f32, 0.5_f32, 3.0),
            (FilterMode::Nearest, AddressMode::Clamp, 1.25, 0.75, 6.0),
            (FilterMode::Nearest, AddressMode::Wrap, 1.25, 0.75, 4.0),
        ] {
            let mut sampling = TextureDescriptor::default();
            (sampling.filter, sampling.address) = (filter, address);
            sampling.normalized_coordinates = true;
            let texture = cuda.texture_create(array, &sampling)?;
            cuda.launch(
                sample,
                one_thread,
                &[argument(&scratch), argument(&texture), argument(&x), argument(&y)],
                stream,
            )?;
            assert_eq!(card.read(scratch)?.map(f32::from_bits), [expected]);
            cuda.texture_destroy(texture)?;
        }
        cuda.array_destroy(array).and(cuda.module_unload(module))
    }
}

fn a_built_graph_copies_fills_and_launches_in_order(card: &Card) -> Result<()> {
    let &Card { cuda, context, scratch, stream, .. } = card;
    let (module, add) = probe(card, "add")?;
    let graph = cuda.graph_create()?;
    unsafe {
        let fill = cuda.graph_add_fill(graph, &[], context, scratch, Pattern::U32(5), 4)?;
        let launch = cuda.graph_add_launch(
            graph,
            &[fill],
            add,
            FOUR_THREADS,
            &[argument(&scratch), argument(&2_u32)],
        )?;
        cuda.graph_add_copy(graph, &[launch], context, scratch + 16, scratch, 16)?;
        let exec = cuda.graph_instantiate(graph)?;
        cuda.graph_destroy(graph)?;
        cuda.graph_launch(exec, stream)?;
        assert_eq!(card.read(scratch)?, [7; 8]);
        cuda.graph_exec_destroy(exec).and(cuda.module_unload(module))
    }
}

fn captured_work_runs_only_when_launched(card: &Card) -> Result<()> {
    let &Card { cuda, scratch, stream, .. } = card;
    card.write(scratch, &[1])?;
    unsafe {
        cuda.begin_capture(stream, CaptureMode::Relaxed)?;
        cuda.fill_async(scratch, Pattern::U32(2), 1, stream)?;
        let allocated = cuda.alloc(64)?;
        assert_eq!(cuda.capture_status(stream)?, CaptureStatus::Active);
        let graph = cuda.end_capture(stream)?;
        assert_eq!((cuda.capture_status(stream)?, card.read(scratch)?), (CaptureStatus::None, [1]));

        let exec = cuda.graph_instantiate(graph)?;
        cuda.graph_launch(exec, stream)?;
        assert_eq!(card.read(scratch)?, [2]);
        cuda.graph_exec_destroy(exec).and(cuda.graph_destroy(graph)).and(cuda.free(allocated))
    }
}
