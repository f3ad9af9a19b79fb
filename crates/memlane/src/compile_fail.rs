//! Programs that must not compile, because the promise of safety rests on their being refused.
//!
//! Each is also built without its `but` part, so it cannot pass by failing for some other reason.

/// Makes both doctests of each case.
macro_rules! cases {
    (@program $($body:tt)*) => {
        concat!(
            "use memlane::{interop::*, prelude::*};\n",
            "#[derive(Clone, Copy)] struct Mine(u64);\n",
            "unsafe impl bytemuck::Zeroable for Mine {}\n",
            "unsafe impl bytemuck::Pod for Mine {}\n",
            "fn case(ctx: &Context, stream: &Stream, kernel: &Kernel, graph: &Graph,\n",
            "    mut buffer: DeviceBuffer<u8>, mut other: DeviceBuffer<u8>,\n",
            "    mut pinned: PageLockedMemory<u8>, mut data: Vec<u8>) -> memlane::Result<()> {\n",
            stringify!($($body)*),
            "\nOk(()) }\n",
            "fn main() {}",
        )
    };
    ($($name:ident $code:ident { $($before:tt)* } but { $($wrong:tt)* } then { $($after:tt)* })*) => {$(
        #[doc = concat!("```compile_fail,", stringify!($code))]
        #[doc = cases!(@program $($before)* $($wrong)* $($after)*)]
        #[doc = "```"]
        mod $name {
            #[doc = "```no_run"]
            #[doc = cases!(@program $($before)* $($after)*)]
            #[doc = "```"]
            mod but_for_that {}
        }
    )*};
}

// Other crates' impls.
cases! {
    a_buffer_cannot_be_given_another_element E0277 {} but {
        impl Source<Mine> for DeviceBuffer<u8> { fn len(&self) -> usize { 1 << 20 } }
    } then {}

    a_view_cannot_be_made_a_target E0277 {} but { impl Target<Mine> for View<'_, Mine> {} } then {}

    device_memory_cannot_be_made_continuous E0277 {} but {
        impl Continuous<Mine> for DeviceBuffer<Mine> {
            fn try_as_slice(&self) -> memlane::Result<&[Mine]> { Ok(&[]) }
            fn try_as_mut_slice(&mut self) -> memlane::Result<&mut [Mine]> { Ok(&mut []) }
        }
    } then {}
}

// The host's slices.
cases! {
    a_stream_cannot_read_under_a_mutable_slice E0502 { let slice = pinned.as_mut_slice(); }
    but { stream.copy(&pinned, &mut buffer)?; } then { slice[0] = 1; }

    a_slice_cannot_outlive_its_memory E0505 {
        let managed = DeviceMemory::<u8>::zeros(ctx, 8);
        let slice = managed.as_slice();
    } but { drop(managed); } then { slice[0]; }

    a_registered_slice_cannot_be_reached_another_way E0499 {
        let registered = RegisteredMemory::new(ctx, &mut data);
    } but { data.clear(); } then {}

    a_slice_that_is_kept_in_place_cannot_be_read E0502 {
        let kept = ConfiguredBuffer::from_mut_slice(ctx, MemLocation::KeepInPlace, &mut data)?;
    } but { data.first(); } then {}
}

// Views.
cases! {
    mutable_views_cannot_overlap E0499 { let mut view = buffer.view_mut(..); }
    but { buffer.view_mut(..); } then { stream.fill(&mut view, 1)?; }

    a_mutable_view_cannot_be_copied E0382 { let mut view = buffer.view_mut(..); }
    but { let twin = view; } then { stream.fill(&mut view, 1)?; }

    a_mutable_view_cannot_be_written_under_its_own_view E0502 {
        let mut outer = buffer.view_mut(..);
        let inner = outer.view(..);
    } but { stream.fill(&mut outer, 1)?; } then { inner.to_vec()?; }

    halves_keep_the_whole_borrowed E0502 { let (mut low, _) = buffer.split_at_mut(1); }
    but { buffer.to_vec()?; } then { stream.fill(&mut low, 1)?; }

    chunks_keep_the_whole_borrowed E0502 { let mut chunks = buffer.chunk_views_mut(1); }
    but { buffer.to_vec()?; } then { stream.fill(&mut chunks[0], 1)?; }

    a_cast_view_keeps_its_buffer_borrowed E0502 { let view = buffer.view(..).cast::<u16>()?; }
    but { buffer.split_off(1); } then { view.to_vec()?; }
}

// Work with several operands.
cases! {
    a_batch_cannot_write_one_target_twice E0499 { let mut pairs = vec![(&pinned, &mut buffer)]; }
    but { pairs.push((&pinned, &mut buffer)); } then { stream.copy_blocks_batch(pairs, 1, &[])?; }

    a_launch_cannot_read_what_it_writes E0502 { let arguments = (&other, &mut buffer); }
    but { let arguments = (&buffer, &mut buffer); }
    then { unsafe { stream.launch(kernel, Grid::linear(1), arguments) }?; }

    an_array_cannot_be_written_under_a_texture E0502 {
        let mut array = Array::<f32, Ix1>::zeros(ctx, 8.into());
        let texture = array.texture(Sampling::new())?;
    } but { stream.fill(&mut array, 1.0)?; } then { drop(texture); }

    a_replays_iterator_cannot_take_back_what_it_lent E0515 { let lent = (0..1).map(|_| &other); }
    but { let lent = (0..1).map(|_| { let own = DeviceBuffer::<u8>::zeros(ctx, 1); &own }); }
    then { stream.replay(graph, lent)?; }
}

// What cannot be checked is `unsafe`.
cases! {
    a_launch_is_unsafe E0133 {} but { stream.launch(kernel, Grid::linear(1), ())?; } then {}

    a_recorded_launch_is_unsafe E0133 { let mut builder = Graph::builder(ctx); }
    but { builder.launch(kernel, Grid::linear(1), ())?; } then {}

    unset_memory_is_unsafe E0133 {} but { DeviceBuffer::<u8>::uninit(ctx, 1)?; } then {}
}

// Work that outlasts its call.
cases! {
    a_transfer_cannot_hold_a_view E0597 { let target = other; }
    but { let target = buffer.view_mut(..); } then { stream.upload_async(data, target); }

    a_transfer_cannot_hold_a_borrowed_registration E0597 {
        let target = RegisteredMemory::from_vec(ctx, vec![0_u8])?;
    } but { let target = RegisteredMemory::new(ctx, &mut data); }
    then { stream.upload_async([1], target); }

    a_background_load_cannot_borrow E0373 { let loader = FileLoader::new(ctx); }
    but { let loader = loader.on_progress(|_, _| data.clear()); } then { loader.load_async(""); }

    a_cpu_kernel_cannot_borrow E0373 {} but { Kernel::from_fn(ctx, || drop(data.len()))?; } then {}
}

// Pipelines.
cases! {
    a_pipeline_cannot_write_its_own_source E0502 {
        let source = ChunkSource::<u8>::memory(&buffer);
        let sink = ChunkSink::<u8>::memory(&mut other);
    } but { let sink = ChunkSink::memory(&mut buffer); }
    then { Pipeline::new(ctx).run(source, sink, |_, chunk| Ok(chunk))?; }

    a_pipelines_pinned_chunk_cannot_be_kept E0521 { let mut kept: Vec<&[u8]> = Vec::new(); }
    but { ChunkSink::<u8>::from_fn(|chunk| Ok(kept.push(chunk))); } then {}
}

// Other libraries.
cases! {
    a_loan_cannot_outlive_its_memory E0505 { let loan = Loan::read(&buffer); }
    but { drop(buffer); } then { lend(ctx, [loan], |_, _| ())?; }

    a_borrower_cannot_write_what_it_reads E0502 { let loan = Loan::read(&buffer); }
    but { lend(ctx, [loan], |_, _| stream.fill(&mut buffer, 1))?; } then {}

    a_view_cannot_be_lent_for_writing E0277 {} but { Loan::write(&mut buffer.view(..)); } then {}

    a_visited_view_cannot_be_kept E0521 { let mut kept: Vec<ViewMut<'_, u8>> = Vec::new(); }
    but { unsafe { with_memory(ctx, std::ptr::null_mut(), 0, |view| kept.push(view)) }?; } then {}

    a_read_only_tensor_has_no_mutable_view E0599 { let mut tensor: Option<ReadOnlyBuffer<u8>> = None; }
    but { tensor.unwrap().view_mut(..); } then {}
}
