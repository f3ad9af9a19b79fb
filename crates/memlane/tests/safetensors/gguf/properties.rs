//! The parser on generated files, whole and damaged.

use std::collections::BTreeMap;

use memlane::checkpoint::{Checkpoint, MetadataArray as Array, MetadataValue as Value};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::fixture::{GGUF, Gguf};
use crate::fixture::Folder;
use crate::heap;

/// A `ggml_type`, its name, and the elements and bytes of its block.
type Type = (u32, &'static str, u64, u64);

const TYPES: &[Type] = &[
    (0, "F32", 1, 4),
    (1, "F16", 1, 2),
    (2, "Q4_0", 32, 18),
    (8, "Q8_0", 32, 34),
    (14, "Q6_K", 256, 210),
    (19, "IQ1_S", 256, 50),
    (27, "I64", 1, 8),
    (30, "BF16", 1, 2),
    (39, "MXFP4", 32, 17),
];

#[derive(Debug)]
struct Model {
    metadata: BTreeMap<String, Value>,
    /// Each name's type, row-major shape and data.
    tensors: BTreeMap<String, (&'static str, Vec<usize>, Vec<u8>)>,
    file: Vec<u8>,
}

fn not_utf8() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..4).prop_map(|bytes| [&bytes[..], &[0xff]].concat())
}

fn arrays() -> impl Strategy<Value = Array> {
    prop_oneof![
        vec(any::<u8>(), 0..4).prop_map(Array::U8),
        vec(any::<i8>(), 0..4).prop_map(Array::I8),
        vec(any::<u16>(), 0..4).prop_map(Array::U16),
        vec(any::<i16>(), 0..4).prop_map(Array::I16),
        vec(any::<u32>(), 0..4).prop_map(Array::U32),
        vec(any::<i32>(), 0..4).prop_map(Array::I32),
        vec(any::<u64>(), 0..4).prop_map(Array::U64),
        vec(any::<i64>(), 0..4).prop_map(Array::I64),
        vec(any::<f32>(), 0..4).prop_map(Array::F32),
        vec(any::<f64>(), 0..4).prop_map(Array::F64),
        vec(any::<bool>(), 0..4).prop_map(Array::Bool),
        vec(text(), 0..4).prop_map(Array::String),
        vec(not_utf8(), 1..4).prop_map(Array::Bytes),
    ]
    .prop_recursive(2, 6, 3, |inner| vec(inner, 0..3).prop_map(Array::Array))
}

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..6).prop_map(String::from_iter)
}

fn values() -> impl Strategy<Value = Value> {
    prop_oneof![
        1 => any::<u8>().prop_map(Value::U8),
        1 => any::<i8>().prop_map(Value::I8),
        1 => any::<u16>().prop_map(Value::U16),
        1 => any::<i16>().prop_map(Value::I16),
        1 => any::<u32>().prop_map(Value::U32),
        1 => any::<i32>().prop_map(Value::I32),
        1 => any::<u64>().prop_map(Value::U64),
        1 => any::<i64>().prop_map(Value::I64),
        1 => any::<f32>().prop_map(Value::F32),
        1 => any::<f64>().prop_map(Value::F64),
        1 => any::<bool>().prop_map(Value::Bool),
        1 => text().prop_map(Value::String),
        1 => not_utf8().prop_map(Value::Bytes),
        8 => arrays().prop_map(Value::Array),
    ]
}

fn models() -> impl Strategy<Value = Model> {
    let tensor = (select(TYPES), vec(0..3_u64, 1..5));
    let parts =
        (btree_map(text(), values(), 0..5), btree_map(text(), tensor, 0..4), 0..7_u32, 2..4_u32);
    parts.prop_map(|(mut metadata, plans, alignment, version)| {
        let mut gguf = (metadata.iter())
            .fold(Gguf::aligned(1 << alignment), |gguf, (key, value)| gguf.with(key, value));
        metadata.insert("general.alignment".into(), Value::U32(1 << alignment));
        gguf.version = version;
        let mut tensors = BTreeMap::new();
        for (name, ((number, dtype, block_len, block_bytes), mut extents)) in plans {
            let bytes = extents.iter().product::<u64>() * block_bytes;
            let data: Vec<_> = (0..bytes).map(|at| (at * 7 + tensors.len() as u64) as u8).collect();
            extents[0] *= block_len;
            gguf = gguf.tensor(&name, number, &extents, &data);
            let shape = extents.iter().rev().map(|&extent| extent as usize).collect();
            tensors.insert(name, (dtype, shape, data));
        }
        Model { metadata, tensors, file: gguf.encode() }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_file_reads_as_it_was_written(model in models()) {
        let checkpoint = Checkpoint::open(Folder::new().write(GGUF, &model.file))?;
        prop_assert_eq!(checkpoint.typed_metadata(), &model.metadata);
        let found = checkpoint.tensors().iter().map(|info| {
            let range = info.file_range();
            let data = model.file[range.start as usize..range.end as usize].to_vec();
            (info.name().to_owned(), (info.dtype().name(), info.shape().to_vec(), data))
        });
        prop_assert_eq!(found.collect::<BTreeMap<_, _>>(), model.tensors);
    }

    #[test]
    fn a_damaged_file_gives_sound_tensors_or_a_printable_error_in_bounded_memory(
        model in models(),
        damage in vec((any::<Index>(), prop_oneof![0..14_u8, any::<u8>()]), 1..4),
    ) {
        let (folder, mut bytes) = (Folder::new(), model.file);
        let header = bytes.len().min(400);
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes[..header]) = *byte);
        let (path, mut outcome) = (folder.write(GGUF, &bytes), None);
        let peak = heap::peak(|| outcome = Some(Checkpoint::open(&path)));
        prop_assert!(peak < (16 << 10) + 8 * bytes.len(), "{} bytes for {}", peak, bytes.len());
        match outcome.unwrap() {
            Ok(checkpoint) => {
                let mut end = 0;
                for info in checkpoint.tensors() {
                    let (range, dtype) = (info.file_range(), info.dtype());
                    let blocks = info.shape().iter().product::<usize>() / dtype.block_len();
                    prop_assert_eq!(info.bytes(), (blocks * dtype.block_bytes()) as u64);
                    prop_assert!(range.end <= bytes.len() as u64);
                    if !range.is_empty() {
                        prop_assert!(range.start >= end);
                        end = range.end;
                    }
                }
            }
            Err(error) => {
                let message = error.to_string();
                prop_assert!(message.contains(GGUF) && !message.contains(char::is_control));
            }
        }
    }
}
