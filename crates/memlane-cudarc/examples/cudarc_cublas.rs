//! Multiplies two memlane buffers with cuBLAS, and compares the product with the host's.
//!
//! The uploads, the product and the download are on different streams, and nothing synchronizes them
//! by hand.

use anyhow::{Result, ensure};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::CudaContext;
use memlane::prelude::*;

const M: usize = 384;
const N: usize = 256;
const K: usize = 512;

fn main() -> Result<()> {
    let ctx = Device::find("cuda")?.create_context()?;
    let stream = CudaContext::new(0)?.new_stream()?;
    let blas = CudaBlas::new(stream.clone())?;

    // Column-major. Small whole numbers keep every sum exact, in whatever order it is taken.
    let a: Vec<f32> = (0..M * K).map(|at| (at % 7) as f32 - 3.0).collect();
    let b: Vec<f32> = (0..K * N).map(|at| (at % 11) as f32 - 5.0).collect();
    let left = DeviceBuffer::from_slice(&ctx, &a)?;
    let right = DeviceBuffer::from_slice(&ctx.create_stream()?, &b)?;
    let mut product = DeviceBuffer::<f32>::try_zeros(&ctx, M * N)?;

    let (m, n, k) = (M as i32, N as i32, K as i32);
    let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
    let config =
        GemmConfig { transa, transb, m, n, k, alpha: 1.0, lda: m, ldb: k, beta: 0.0, ldc: m };
    memlane_cudarc::lend(&stream, (&left, &right, &mut product), |(left, right, mut product)| {
        // SAFETY: the three matrices have the sizes that `config` gives.
        unsafe { blas.gemm(config, &left, &right, &mut product) }
    })??;

    for (at, found) in product.to_vec()?.into_iter().enumerate() {
        let (row, column) = (at % M, at / M);
        let expected: f32 = (0..K).map(|i| a[i * M + row] * b[column * K + i]).sum();
        ensure!(found == expected, "row {row}, column {column} is {found}, not {expected}");
    }
    println!("the {M} x {N} product from cuBLAS matches the host's");
    Ok(())
}
