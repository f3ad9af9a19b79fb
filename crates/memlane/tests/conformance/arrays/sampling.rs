//! Kernels sample arrays as the host's arithmetic says, on every backend alike.

use crate::harness::*;

tests![
    a_nearest_sample_is_the_element_under_it.needs_a_card(),
    a_linear_sample_matches_the_hosts_arithmetic.needs_a_card(),
    normalized_coordinates_leave_the_layer_as_it_is.when(|device| !is_pocl(device)).needs_a_card(),
    each_channel_is_interpolated_by_itself.needs_a_card(),
    integers_are_sampled_as_they_are_and_never_interpolated.needs_a_card(),
    a_write_waits_for_a_kernel_that_samples.needs_a_card(),
    a_graph_samples_what_the_array_holds_at_each_replay.needs_a_card(),
    an_array_is_passed_only_as_a_texture,
    a_texture_must_fit_its_parameter.on(&[OpenCl, Cpu]),
];

type Point = [f32; 4];

/// Cards round each weight to 1/256. Elements here differ by less than 1, along up to three axes.
const TOLERANCE: f32 = 3.0 / 256.0;

struct Samplers {
    ctx: Context,
    /// `None` on the CPU.
    module: Option<Module>,
}

impl Samplers {
    fn load(ctx: &Context) -> Outcome<Self> {
        let module = match ctx.device().backend() {
            Cpu => None,
            Cuda => Some(Module::load(ctx, include_bytes!("kernels/sample.ptx"))?),
            _ => Some(Module::compile(ctx, include_str!("kernels/sample.cl"), &[])?),
        };
        Ok(Self { ctx: ctx.clone(), module })
    }

    /// The kernel called `name`, which on the CPU takes each sample with `fetch`.
    fn kernel<T: ArrayElement, D: Dimension>(
        &self,
        name: &str,
        fetch: fn(Sampler<T, D>, Point) -> T,
    ) -> Outcome<Kernel> {
        let body = move |array: Sampler<T, D>, points: &[Point], out: &mut [T], _count: u32| {
            out.iter_mut().zip(points).for_each(|(out, point)| *out = fetch(array, *point));
        };
        Ok(match &self.module {
            Some(module) => module.kernel(name)?,
            None => Kernel::from_fn(&self.ctx, body)?,
        })
    }
}

fn start<T: ArrayElement, D: Dimension>(
    stream: &Stream,
    kernel: &Kernel,
    texture: Texture<'_, T, D>,
    points: &DeviceBuffer<Point>,
) -> memlane::Result<DeviceBuffer<T>> {
    let (len, mut out) = (points.len(), DeviceBuffer::try_zeros(stream, points.len())?);
    // SAFETY: the kernel keeps within `len`.
    unsafe { stream.launch(kernel, Grid::linear(len), (&texture, points, &mut out, len as u32)) }?;
    Ok(out)
}

/// A way to sample, in a form that the test can read.
#[derive(Clone, Copy, Debug)]
struct Mode {
    linear: bool,
    normalized: bool,
    wrapped: bool,
}

impl Mode {
    fn all(linear: bool) -> [Self; 3] {
        [(false, false), (true, true), (true, false)].map(|(normalized, wrapped)| Self {
            linear,
            normalized,
            wrapped,
        })
    }

    fn sampling(self) -> Sampling {
        let sampling = if self.linear { Sampling::new().linear() } else { Sampling::new() };
        match self {
            Self { wrapped: true, .. } => sampling.wrapped(),
            Self { normalized: true, .. } => sampling.normalized(),
            _ => sampling,
        }
    }

    /// The sample at `position`, in elements, of `data` with these axes; the last is outermost.
    fn expected(self, data: &[f32], axes: &[usize], position: &[f32]) -> f32 {
        let Some((&len, inner)) = axes.split_last() else { return data[0] };
        let along = |index: f32| {
            let (index, len) = (index as isize, len as isize);
            let index = if self.wrapped { index.rem_euclid(len) } else { index.clamp(0, len - 1) };
            self.expected(
                &data[index as usize * inner.iter().product::<usize>()..],
                inner,
                position,
            )
        };
        let x = position[inner.len()];
        if !self.linear {
            return along(x.floor());
        }
        let low = (x - 0.5).floor();
        along(low) + (along(low + 1.0) - along(low)) * (x - 0.5 - low)
    }
}

fn fractions(len: usize) -> Vec<f32> {
    noise::<u16>(len, 9).into_iter().map(|value| f32::from(value) / 65_536.0).collect()
}

/// Samples an array with these `axes` and `layers`, inside it and up to its own size outside.
fn check<D: Dimension>(
    ctx: &Context,
    kernel: &Kernel,
    (dim, axes, layers): (D, &[usize], usize),
    modes: &[Mode],
) -> Outcome {
    let layer_len: usize = axes.iter().product();
    let data = fractions(layer_len * layers);
    let array = Array::from_slice(ctx, dim, &data)?;
    let mut random = Random(10);
    for &mode in modes {
        let (mut points, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..200 {
            let layer = random.below(layers);
            let (mut position, mut point) = ([0.0; 3], [0.0, 0.0, layer as f32, 0.0]);
            for (axis, &len) in axes.iter().enumerate() {
                // Never near the border of two elements, where rounding would choose between them.
                let within = (5 + random.below(91)) as f32 / 100.0;
                position[axis] = random.below(3 * len) as f32 - len as f32 + within;
                point[axis] = position[axis] / if mode.normalized { len as f32 } else { 1.0 };
            }
            points.push(point);
            expected.push(mode.expected(&data[layer * layer_len..], axes, &position));
        }
        let on_device = DeviceBuffer::from_slice(ctx, &points)?;
        let texture = array.texture(mode.sampling())?;
        let found = start(ctx.stream(), kernel, texture, &on_device)?.to_vec()?;
        let tolerance = if mode.linear { TOLERANCE } else { 0.0 };
        for ((found, expected), point) in found.iter().zip(expected).zip(points) {
            assert!(
                (found - expected).abs() <= tolerance,
                "{dim:?}, {mode:?}, at {point:?}: found {found}, expected {expected}",
            );
        }
    }
    Ok(())
}

fn check_unlayered(ctx: &Context, modes: &[Mode]) -> Outcome {
    let all = Samplers::load(ctx)?;
    let kernel = all.kernel::<f32, Ix1>("line", |array, p| array.sample(p[0]))?;
    check(ctx, &kernel, (Ix1::from(7), &[7], 1), modes)?;
    let kernel = all.kernel::<f32, Ix2>("plane", |array, p| array.sample(p[0], p[1]))?;
    check(ctx, &kernel, (Ix2::from((7, 5)), &[7, 5], 1), modes)?;
    let kernel = all.kernel::<f32, Ix3>("volume", |array, p| array.sample(p[0], p[1], p[2]))?;
    check(ctx, &kernel, (Ix3::from((7, 5, 3)), &[7, 5, 3], 1), modes)
}

fn check_layered(ctx: &Context, modes: &[Mode]) -> Outcome {
    let all = Samplers::load(ctx)?;
    let kernel = all
        .kernel::<f32, Ix2Layered>("planes", |array, p| array.sample(p[0], p[1], p[2] as usize))?;
    check(ctx, &kernel, (Ix2Layered::from((7, 5, 3)), &[7, 5], 3), modes)?;
    let kernel =
        all.kernel::<f32, Ix1Layered>("lines", |array, p| array.sample(p[0], p[2] as usize))?;
    check(ctx, &kernel, (Ix1Layered::from((7, 3)), &[7], 3), modes)
}

fn a_nearest_sample_is_the_element_under_it(ctx: &Context) -> Outcome {
    check_unlayered(ctx, &Mode::all(false))?;
    check_layered(ctx, &Mode::all(false)[..1])
}

fn a_linear_sample_matches_the_hosts_arithmetic(ctx: &Context) -> Outcome {
    check_unlayered(ctx, &Mode::all(true))?;
    check_layered(ctx, &Mode::all(true)[..1])
}

/// PoCL 3.1 reads the wrong layer at normalized coordinates. It names a CPU after its own driver.
fn is_pocl(device: &Device) -> bool {
    ["pthread-", "basic-", "cpu-"].iter().any(|driver| device.name().starts_with(driver))
}

fn normalized_coordinates_leave_the_layer_as_it_is(ctx: &Context) -> Outcome {
    check_layered(ctx, &Mode::all(false)[1..])?;
    check_layered(ctx, &Mode::all(true)[1..])
}

fn each_channel_is_interpolated_by_itself(ctx: &Context) -> Outcome {
    let kernel = Samplers::load(ctx)?
        .kernel::<[f32; 4], Ix2>("colors", |array, p| array.sample(p[0], p[1]))?;
    let pair = [[0.0, 8.0, -4.0, 1.0], [4.0, 0.0, 4.0, 1.0]];
    let array = Array::from_slice(ctx, Ix2::from((2, 1)), &pair)?;
    let points = DeviceBuffer::from_slice(ctx, &[[0.75, 0.5, 0.0, 0.0]])?;
    let found = start(ctx.stream(), &kernel, array.texture(Sampling::new().linear())?, &points)?;
    assert_eq!(found.to_vec()?, [[1.0, 6.0, -2.0, 1.0]]);
    Ok(())
}

fn integers_are_sampled_as_they_are_and_never_interpolated(ctx: &Context) -> Outcome {
    let kernel = Samplers::load(ctx)?
        .kernel::<[u8; 4], Ix2>("bytes", |array, p| array.sample(p[0], p[1]))?;
    let data = noise::<[u8; 4]>(6, 11);
    let array = Array::from_slice(ctx, Ix2::from((3, 2)), &data)?;
    let centres =
        [0, 1, 2, 3, 4, 5].map(|at| [(at % 3) as f32 + 0.5, (at / 3) as f32 + 0.5, 0.0, 0.0]);
    let points = DeviceBuffer::from_slice(ctx, &centres)?;
    let found = start(ctx.stream(), &kernel, array.texture(Sampling::new())?, &points)?;
    assert_same(&found.to_vec()?, &data, "samples of bytes");
    assert_refused(array.texture(Sampling::new().linear()), ErrorKind::InvalidArgument, &["f32"]);
    Ok(())
}

fn a_write_waits_for_a_kernel_that_samples(ctx: &Context) -> Outcome {
    let kernel = Samplers::load(ctx)?.kernel::<f32, Ix1>("line", |array, p| array.sample(p[0]))?;
    let (slow, kernels) = (ctx.create_stream()?, Kernels::load(ctx)?);
    let mut array = Array::from_slice(ctx, Ix1::from(1), &[1.0])?;
    let points = DeviceBuffer::try_zeros(ctx, 1)?;
    kernels.delay(&slow)?;
    let before = start(&slow, &kernel, array.texture(Sampling::new())?, &points)?;
    ctx.stream().fill(&mut array, 2.0)?;
    kernels.delay(&slow)?;
    let after = start(&slow, &kernel, array.texture(Sampling::new())?, &points)?;
    drop(array);
    assert_eq!((before.to_vec()?, after.to_vec()?), (vec![1.0], vec![2.0]));
    Ok(())
}

fn a_graph_samples_what_the_array_holds_at_each_replay(ctx: &Context) -> Outcome {
    let kernel = Samplers::load(ctx)?.kernel::<f32, Ix1>("line", |array, p| array.sample(p[0]))?;
    let mut array = Array::<f32, Ix1>::try_zeros(ctx, 1.into())?;
    let points = DeviceBuffer::<Point>::try_zeros(ctx, 1)?;
    let mut out = DeviceBuffer::<f32>::try_zeros(ctx, 1)?;
    let (mut builder, texture) = (Graph::builder(ctx), array.texture(Sampling::new())?);
    // SAFETY: the kernel takes one sample.
    unsafe { builder.launch(&kernel, Grid::linear(1), (&texture, &points, &mut out, 1_u32)) }?;
    let graph = builder.build()?;
    for value in [1.0, 2.0] {
        ctx.stream().fill(&mut array, value)?;
        ctx.stream().replay(&graph, (&array, &points, &mut out))?;
        assert_eq!(out.to_vec()?, [value]);
    }
    Ok(())
}

fn an_array_is_passed_only_as_a_texture(ctx: &Context) -> Outcome {
    let array = Array::<u32, Ix1>::try_zeros(ctx, 4.into())?;
    let mut target = DeviceBuffer::try_zeros(ctx, 4)?;
    let launched = Kernels::load(ctx)?.mix(ctx.stream(), &array, &mut target, 4, 0);
    assert_refused(launched, ErrorKind::InvalidArgument, &["Array::texture"]);
    Ok(())
}

fn a_texture_must_fit_its_parameter(ctx: &Context) -> Outcome {
    let kernel = Samplers::load(ctx)?.kernel::<f32, Ix1>("line", |array, p| array.sample(p[0]))?;
    let plane = Array::<f32, Ix2>::try_zeros(ctx, (2, 2).into())?;
    let points = DeviceBuffer::<Point>::try_zeros(ctx, 1)?;
    let launched = start(ctx.stream(), &kernel, plane.texture(Sampling::new())?, &points);
    assert_refused(launched, ErrorKind::InvalidArgument, &["Ix1", "Ix2"]);
    let mut out = DeviceBuffer::<f32>::try_zeros(ctx, 1)?;
    // SAFETY: the launch is refused.
    let launched = unsafe {
        ctx.stream().launch(&kernel, Grid::linear(1), (&points, &points, &mut out, 1_u32))
    };
    assert_refused(launched, ErrorKind::InvalidArgument, &["texture"]);
    Ok(())
}
