//! A share handle as bytes. They come from another process, so every one of them is checked.
//!
//! | Bytes | Version 1, little-endian |
//! |---|---|
//! | 4 | `MLSH` |
//! | 1 | the version |
//! | 1 | the backend: 1 for CUDA, 2 for the CPU |
//! | 8 | the buffer's size in bytes |
//! | 64 or 10 | CUDA's handle, or the name of the shared pages; none for an empty buffer |
//! | 4 | FNV-1a of all before it, against damage on the way |

#![forbid(unsafe_code)]

use memlane_core::{Error, ErrorKind, Result};

use super::ShareHandle;
use crate::backend::BackendKind;
use crate::backend::ext::IpcKey;

const MAGIC: &[u8; 4] = b"MLSH";
const VERSION: u8 = 1;
const BACKENDS: [(u8, BackendKind); 2] = [(1, BackendKind::Cuda), (2, BackendKind::Cpu)];

impl ShareHandle {
    /// No handle is longer than this as bytes, in this version of the format or a later one.
    pub const MAX_BYTES: usize = 256;

    /// The handle as bytes, to send by any means.
    pub fn to_bytes(&self) -> Vec<u8> {
        let backend = BACKENDS.iter().find(|(_, kind)| *kind == self.backend);
        let mut out = MAGIC.to_vec();
        out.extend([VERSION, backend.map_or(0, |(code, _)| *code)]);
        out.extend((self.bytes as u64).to_le_bytes());
        out.extend_from_slice(match &self.key {
            None => &[],
            Some(IpcKey::Cuda(handle)) => handle,
            Some(IpcKey::Pages(name)) => name,
        });
        out.extend(checksum(&out));
        out
    }

    /// Reads what [`Self::to_bytes`] wrote.
    ///
    /// # Errors
    /// `InvalidData` for anything else, such as a handle that was cut off or damaged. `Unsupported`
    /// for a handle in a later version of the format.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let malformed = |problem: &str| {
            let message = format!("these {} bytes are no share handle: {problem}", bytes.len());
            Error::new(ErrorKind::InvalidData, message)
        };
        if bytes.len() > Self::MAX_BYTES {
            return Err(malformed(&format!("one has at most {}", Self::MAX_BYTES)));
        }
        let cut_off = || malformed("they are cut off");
        let rest =
            bytes.strip_prefix(MAGIC).ok_or_else(|| malformed("they do not start as one"))?;
        let (&version, rest) = rest.split_first().ok_or_else(cut_off)?;
        if version != VERSION {
            let message =
                format!("the share handle has version {version}; only {VERSION} is known");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (&code, rest) = rest.split_first().ok_or_else(cut_off)?;
        let (&size, rest) = rest.split_first_chunk().ok_or_else(cut_off)?;
        let (key, &sum) = rest.split_last_chunk().ok_or_else(cut_off)?;
        if checksum(&bytes[..bytes.len() - sum.len()]) != sum {
            return Err(malformed("they are cut off or damaged"));
        }

        let backend = BACKENDS.iter().find(|(known, _)| *known == code);
        let &(_, backend) = backend.ok_or_else(|| malformed("the backend is unknown"))?;
        let size = isize::try_from(u64::from_le_bytes(size));
        let size = size.map_err(|_| malformed("the size is impossible"))?.unsigned_abs();
        let key = match backend {
            _ if size == 0 => key.is_empty().then_some(None),
            BackendKind::Cuda => key.try_into().ok().map(IpcKey::Cuda).map(Some),
            _ => key.try_into().ok().map(IpcKey::Pages).map(Some),
        };
        Ok(Self { backend, bytes: size, key: key.ok_or_else(|| malformed("the length is wrong"))? })
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let step = |sum: u32, &byte: &u8| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, step).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::os::SharedName;

    fn handles() -> impl Strategy<Value = ShareHandle> {
        let sizes = prop_oneof![0..3_usize, 0..=isize::MAX as usize];
        (any::<bool>(), sizes, any::<[u8; 64]>(), any::<SharedName>()).prop_map(
            |(cuda, bytes, handle, name)| {
                let (backend, key) = match cuda {
                    true => (BackendKind::Cuda, IpcKey::Cuda(handle)),
                    false => (BackendKind::Cpu, IpcKey::Pages(name)),
                };
                ShareHandle { backend, bytes, key: (bytes > 0).then_some(key) }
            },
        )
    }

    #[test]
    fn version_1_keeps_its_layout() {
        let handle = ShareHandle {
            backend: BackendKind::Cpu,
            bytes: 258,
            key: Some(IpcKey::Pages([7; 10])),
        };
        let mut bytes = handle.to_bytes();
        assert_eq!(
            bytes[..24],
            *b"MLSH\x01\x02\x02\x01\0\0\0\0\0\0\x07\x07\x07\x07\x07\x07\x07\x07\x07\x07"
        );
        assert_eq!((bytes.len(), checksum(b"a")), (28, 0xe40c_292c_u32.to_le_bytes()));
        bytes[4] = 2;
        assert_eq!(ShareHandle::from_bytes(&bytes).unwrap_err().kind(), ErrorKind::Unsupported);
        bytes.resize(ShareHandle::MAX_BYTES + 1, 0);
        assert!(ShareHandle::from_bytes(&bytes).unwrap_err().to_string().contains("at most 256"));
    }

    /// Version 0.1.0 wrote these, CUDA's on the stand-in driver.
    #[test]
    fn handles_from_the_first_release_are_read_and_written_alike() {
        for (backend, size, hex) in [
            (BackendKind::Cpu, 0, "4d4c534801020000000000000000381d268b"),
            (BackendKind::Cpu, 4000, "4d4c53480102a00f0000000000004e055680ff64d4c087b5398ecd1d"),
            (BackendKind::Cuda, 0, "4d4c534801010000000000000000116000ef"),
            (
                BackendKind::Cuda,
                4000,
                "4d4c53480101a00f000000000000716800000000000003000000000000000000200000000000\
                 0000000000000000000000000000000000000000000000000000000000000000000000000000\
                 00003e57a2ad",
            ),
        ] {
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
            let handle = ShareHandle::from_bytes(&bytes).unwrap();
            assert_eq!((handle.backend, handle.bytes, handle.to_bytes()), (backend, size, bytes));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_handle_survives_being_sent(handle in handles()) {
            prop_assert_eq!(ShareHandle::from_bytes(&handle.to_bytes()).ok(), Some(handle));
        }

        #[test]
        fn a_changed_cut_or_lengthened_handle_is_refused(handle in handles(), at: Index, flip in 1..=255_u8) {
            let mut bytes = handle.to_bytes();
            let at = at.index(bytes.len());
            prop_assert!(ShareHandle::from_bytes(&bytes[..at]).is_err());
            prop_assert!(ShareHandle::from_bytes(&[&bytes[..], &[flip]].concat()).is_err());
            bytes[at] ^= flip;
            prop_assert!(ShareHandle::from_bytes(&bytes).is_err());
        }

        /// The checksum is made right, so that the checks behind it are reached.
        #[test]
        fn whatever_is_accepted_is_what_would_be_written(
            code in 0..4_u8,
            size in prop_oneof![0..2_u64, any::<u64>()],
            key in prop_oneof![Just(0), Just(10), Just(64), 0..300_usize].prop_flat_map(|len| vec(any::<u8>(), len)),
        ) {
            let mut bytes = [&MAGIC[..], &[VERSION, code], &size.to_le_bytes(), &key].concat();
            bytes.extend(checksum(&bytes));
            match ShareHandle::from_bytes(&bytes) {
                Ok(handle) => prop_assert_eq!(handle.to_bytes(), bytes),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidData),
            }
        }
    }
}
