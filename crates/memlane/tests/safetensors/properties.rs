//! The parsers on generated input, beside the format's own crate.

use std::path::Component;

use memlane::safetensors::Checkpoint;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use safetensors::SafeTensors;

use crate::fixture::{FILE, Folder, INDEX, encode, index, letters};

const DTYPES: &[(&str, usize)] =
    &[("BOOL", 1), ("F8_E5M2", 1), ("BF16", 2), ("F16", 2), ("I32", 4), ("F32", 4), ("C64", 8)];

/// The bytes of a good file.
fn checkpoints() -> impl Strategy<Value = Vec<u8>> {
    let tensor = (select(DTYPES), prop::collection::vec(0..4_usize, 0..4));
    prop::collection::btree_map("(?s).{0,8}", tensor, 0..6).prop_map(|tensors| {
        let data: Vec<u8> = (0..=255).collect();
        let plans = tensors.iter().map(|(name, ((dtype, size), shape))| {
            (&name[..], *dtype, &shape[..], &data[..size * shape.iter().product::<usize>()])
        });
        encode(&plans.collect::<Vec<_>>())
    })
}

/// Mostly JSON's own letters, so that the damage often parses.
fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    let byte = prop_oneof![select(&b"0123456789 ,:\"[]{}-./\\"[..]), any::<u8>()];
    prop::collection::vec((any::<Index>(), byte), 0..3)
}

fn damaged(mut bytes: Vec<u8>, damage: &[(Index, u8)]) -> Vec<u8> {
    damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_file_reads_as_the_reference_reads_it(bytes in checkpoints(), damage in damage()) {
        let (folder, bytes) = (Folder::new(), damaged(bytes, &damage));
        match (Checkpoint::open(folder.write(FILE, &bytes)), SafeTensors::deserialize(&bytes)) {
            (Ok(ours), Ok(theirs)) => {
                prop_assert_eq!(ours.tensors().len(), theirs.len());
                for info in ours.tensors() {
                    let (tensor, range) = (theirs.tensor(info.name()).unwrap(), info.file_range());
                    prop_assert_eq!(info.dtype().to_string(), tensor.dtype().to_string());
                    prop_assert_eq!(info.shape(), tensor.shape());
                    prop_assert_eq!(&bytes[range.start as usize..range.end as usize], tensor.data());
                }
            }
            (Err(error), theirs) => {
                let message = error.to_string();
                prop_assert!(message.contains(FILE) && !message.contains(char::is_control));
                // The reference lets the later of two equal names win.
                prop_assert!(theirs.is_err() || message.contains("twice"), "{}", message);
            }
            (Ok(_), Err(error)) => prop_assert!(false, "only the reference refuses: {}", error),
        }
    }

    #[test]
    fn any_bytes_give_a_checkpoint_or_a_printable_error(
        bytes in prop::collection::vec(any::<u8>(), 0..300),
        name in select(&[FILE, INDEX][..]),
    ) {
        if let Err(error) = Checkpoint::open(Folder::new().write(name, bytes)) {
            let message = error.to_string();
            prop_assert!(message.contains(name) && !message.contains(char::is_control));
        }
    }

    #[test]
    fn no_index_leads_out_of_its_folder(shard in r"(\.\./|\./|/|sub/|\\){0,4}s", damage in damage()) {
        let folder = Folder::new();
        for place in ["s", "model/s", "model/sub/s"] {
            folder.write(place, letters(&["a"]));
        }
        let path = folder.write("model/i.json", damaged(index(&[("a", &shard)]).into(), &damage));
        match Checkpoint::open(path) {
            Ok(checkpoint) => {
                let inside = checkpoint.tensors()[0].path().strip_prefix(folder.path().join("model"))?;
                prop_assert!(inside.components().all(|part| matches!(part, Component::Normal(_))));
            }
            Err(error) => {
                prop_assert!(!error.to_string().contains(char::is_control));
                prop_assert!(!damage.is_empty() || !["s", "./s", "sub/s"].contains(&&shard[..]));
            }
        }
    }
}
