//! The model of the examples that offload: each layer adds a bf16 matrix times its input to that input.

use memlane::prelude::*;

pub(crate) const WIDTH: usize = 512;
pub(crate) const LAYER_BYTES: usize = WIDTH * WIDTH * size_of::<u16>();

/// A layer's matrix. Like trained weights, the values lie around 0.
pub(crate) fn weights(seed: usize) -> Vec<u16> {
    let mut state = seed as u64;
    let value = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let [.., a, b, c, d] = state.to_le_bytes();
        let sum = f32::from(a) + f32::from(b) + f32::from(c) + f32::from(d) - 510.0;
        ((sum * 1e-4).to_bits() >> 16) as u16
    };
    (0..WIDTH * WIDTH).map(value).collect()
}

/// The activations on their way through the layers.
pub(crate) struct Pass<'a> {
    stream: &'a Stream,
    kernel: &'a Kernel,
    input: DeviceBuffer<f32>,
    output: DeviceBuffer<f32>,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(stream: &'a Stream, kernel: &'a Kernel) -> memlane::Result<Self> {
        let input = DeviceBuffer::from_slice(stream, &[1.0; WIDTH])?;
        Ok(Self { stream, kernel, input, output: DeviceBuffer::try_zeros(stream, WIDTH)? })
    }

    pub(crate) fn apply(&mut self, weights: &impl Source<u16>) -> memlane::Result<()> {
        assert_eq!(weights.len(), WIDTH * WIDTH);
        let arguments = (weights, &self.input, &mut self.output, WIDTH as u32);
        // SAFETY: the kernel keeps within the matrix and the two vectors, and writes only `output`.
        unsafe { self.stream.launch(self.kernel, Grid::linear(WIDTH), arguments) }?;
        std::mem::swap(&mut self.input, &mut self.output);
        Ok(())
    }

    pub(crate) fn result(self) -> memlane::Result<Vec<f32>> {
        self.input.to_vec()
    }
}

pub(crate) fn kernel(ctx: &Context) -> memlane::Result<Kernel> {
    const OPENCL: &str = "
        kernel void layer(global const ushort *weights, global const float *input,
                          global float *output, uint width) {
            size_t at = get_global_id(0);
            if (at >= width) return;
            float sum = 0;
            for (uint from = 0; from < width; from++)
                sum += as_float((uint)weights[from * width + at] << 16) * input[from];
            output[at] = input[at] + sum;
        }";
    match ctx.device().backend() {
        BackendKind::Cuda => {
            Module::load(ctx, include_str!("../kernels/layer.ptx"))?.kernel("layer")
        }
        BackendKind::OpenCl => Module::compile(ctx, OPENCL, &[])?.kernel("layer"),
        _ => Kernel::from_fn(ctx, |weights: &[u16], input: &[f32], output: &mut [f32], _: u32| {
            output.copy_from_slice(input);
            for (row, factor) in weights.chunks(WIDTH).zip(input) {
                for (sum, &weight) in output.iter_mut().zip(row) {
                    *sum += f32::from_bits(u32::from(weight) << 16) * factor;
                }
            }
        }),
    }
}
