//! Sends a slice to the best device and reads it back. `memlane-core` and `memlane-sys` each have an
//! example that does the same at their level.

use memlane::prelude::*;

fn main() -> memlane::Result<()> {
    let ctx = Context::new()?;
    let sent: Vec<u32> = (0..1 << 20).collect();

    let buffer = DeviceBuffer::from_slice(&ctx, &sent)?;
    let received = buffer.to_vec()?;

    assert!(received == sent);
    println!("{} values went to {} and back", received.len(), ctx.device());
    Ok(())
}
