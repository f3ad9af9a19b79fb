//! Loads a file on rank 0, and broadcasts it to every rank with NCCL: `cudarc_nccl [FILE]`.
//!
//! Without a file it loads this program. Alone, it is rank 0 of 1. Under torchrun, Open MPI or Slurm
//! it takes its rank from their variables, and the ranks meet at `MASTER_ADDR`, on the port after
//! `MASTER_PORT` (torchrun listens on that one itself).

use std::ffi::c_char;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context as _, Result, anyhow, ensure};
use cudarc::driver::CudaContext;
use cudarc::nccl::result::NcclError;
use cudarc::nccl::{Comm, Id};
use memlane::prelude::*;

const RENDEZVOUS_TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let rank = setting(&["RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"])?.unwrap_or(0);
    let ranks = setting(&["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS"])?.unwrap_or(1);
    let card =
        setting(&["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"])?.unwrap_or(0);
    ensure!(rank < ranks, "there is no rank {rank} among {ranks}");

    let ctx = Device::find(&format!("cuda:{card}"))?.create_context()?;
    let stream = CudaContext::new(card)?.new_stream()?;
    let comm =
        Comm::from_rank(stream.clone(), rank, ranks, share_id(rank, ranks)?).map_err(nccl)?;

    // Only rank 0 reads the file. The others learn its length and checksum first.
    let (mut loaded, mut facts) = (None, [0; 2]);
    if rank == 0 {
        let path = env::args_os().nth(1).map(PathBuf::from).map_or_else(env::current_exe, Ok)?;
        let buffer = DeviceBuffer::from_file(&ctx, &path)?;
        facts = [buffer.len() as u64, checksum(&fs::read(&path)?)];
        loaded = Some(buffer);
    }
    let mut facts = DeviceBuffer::from_slice(&ctx, &facts)?;
    memlane_cudarc::lend(&stream, &mut facts, |mut facts| comm.broadcast_in_place(&mut facts, 0))?
        .map_err(nccl)?;
    let facts = facts.to_vec()?;

    let mut received = DeviceBuffer::<u8>::try_zeros(&ctx, facts[0] as usize)?;
    let sent: Vec<&DeviceBuffer<u8>> = loaded.iter().collect();
    memlane_cudarc::lend(&stream, (sent, &mut received), |(sent, mut received)| {
        comm.broadcast(sent.first(), &mut received, 0)
    })?
    .map_err(nccl)?;

    ensure!(checksum(&received.to_vec()?) == facts[1], "rank {rank} received the wrong bytes");
    println!("rank {rank} of {ranks} received {} bytes, and their checksum matches", facts[0]);
    Ok(())
}

/// The first of these variables that is set.
fn setting(names: &[&str]) -> Result<Option<usize>> {
    let Some((name, text)) = names.iter().find_map(|name| Some((name, env::var(name).ok()?)))
    else {
        return Ok(None);
    };
    Ok(Some(text.trim().parse().with_context(|| format!("{name} is {text:?}, not a number"))?))
}

/// Rank 0 makes the communicator's id, and sends it to each of the others.
fn share_id(rank: usize, ranks: usize) -> Result<Id> {
    if ranks == 1 {
        return Id::new().map_err(nccl);
    }
    let host = env::var("MASTER_ADDR").context("several ranks need MASTER_ADDR")?;
    let port = setting(&["MASTER_PORT"])?.context("several ranks need MASTER_PORT")?;
    let port = u16::try_from(port.saturating_add(1)).context("MASTER_PORT is too high")?;
    let place = (host.as_str(), port);
    if rank == 0 {
        let id = Id::new().map_err(nccl)?;
        let listener =
            TcpListener::bind(place).with_context(|| format!("listening at {place:?}"))?;
        for peer in listener.incoming().take(ranks - 1) {
            peer?.write_all(bytemuck::cast_slice(id.internal()))?;
        }
        return Ok(id);
    }
    let start = Instant::now();
    let mut root = loop {
        match TcpStream::connect(place) {
            Err(_) if start.elapsed() < RENDEZVOUS_TIMEOUT => {
                thread::sleep(Duration::from_millis(100))
            }
            outcome => break outcome.with_context(|| format!("reaching rank 0 at {place:?}"))?,
        }
    };
    let mut id = [0 as c_char; 128];
    root.read_exact(bytemuck::cast_slice_mut(&mut id))?;
    Ok(Id::uninit(id))
}

fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(1, |sum: u64, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
}

fn nccl(error: NcclError) -> anyhow::Error {
    anyhow!("NCCL failed: {error:?}")
}
