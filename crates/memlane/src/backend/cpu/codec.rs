//! The passes of the [codec](crate::backend::codec), a tile at a time.

use std::{ptr, slice};

use super::tile::{measure, pack, unpack};
use crate::backend::codec::{Pass, TILE};

/// # Safety
/// The addresses are those of an [`Op::Codec`](crate::backend::Op::Codec) whose turn it is.
pub(super) unsafe fn run(pass: Pass, plain: usize, bytes: usize, packed: usize) {
    let plain = ptr::with_exposed_provenance_mut::<u8>(plain);
    let packed = ptr::with_exposed_provenance_mut::<u8>(packed);
    for (index, at) in (0..bytes).step_by(TILE).enumerate() {
        let (len, mut tile) = (TILE.min(bytes - at), [0; TILE]);
        // SAFETY: the tile lies in the plain bytes. The packed side is aligned, and holds a size for
        // each tile, or a table and the records that it names. Each pass writes only what it may.
        unsafe {
            let record = || {
                let [start, end] = packed.cast::<u32>().add(index).cast::<[u32; 2]>().read();
                ptr::slice_from_raw_parts_mut(packed.add(start as usize), (end - start) as usize)
            };
            if pass != Pass::Unpack {
                tile[..len].copy_from_slice(slice::from_raw_parts(plain.add(at), len));
            }
            match pass {
                Pass::Measure => packed.cast::<u16>().add(index).write(measure(&tile) as u16),
                Pass::Pack => pack(&tile, &mut *record()),
                Pass::Unpack => {
                    unpack(&*record(), &mut tile);
                    ptr::copy_nonoverlapping(tile.as_ptr(), plain.add(at), len);
                }
            }
        }
    }
}
