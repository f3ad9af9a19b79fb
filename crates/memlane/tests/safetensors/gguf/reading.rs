//! Good files, and split ones with parts missing or mixed up.

use memlane::ErrorKind::{InvalidData, Io};
use memlane::checkpoint::{Checkpoint, Dtype, MetadataArray as Array, MetadataValue as Value};

use super::fixture::{F32, GGUF, Gguf, I8, Q4_K};
use crate::fixture::{Folder, assert_fails, context, letters, loaded};

#[test]
fn tensors_load_as_they_are_stored_with_row_major_shapes() {
    let blocks: Vec<u8> = (0..6 * 144).map(|at| (at % 251) as u8).collect();
    for (version, gguf) in [(2, Gguf::new()), (3, Gguf::aligned(4096)), (3, Gguf::aligned(24))] {
        let mut gguf = gguf
            .tensor("scalar", F32, &[], &2.5_f32.to_le_bytes())
            .tensor("blocks", Q4_K, &[512, 3], &blocks)
            .tensor("empty", F32, &[7, 0], &[]);
        gguf.version = version;
        let folder = Folder::new();
        let checkpoint = Checkpoint::open(folder.write("blob", gguf.encode())).unwrap();
        let tensors = checkpoint.load(context()).unwrap();
        let get = |name| tensors.get(name).unwrap();
        assert_eq!((get("blocks").dtype(), get("blocks").shape()), (Dtype::Q4_K, &[3, 512][..]));
        assert_eq!(get("blocks").as_bytes().to_vec().unwrap(), blocks);
        assert_eq!(get("scalar").view::<f32>().unwrap().to_vec().unwrap(), [2.5]);
        assert_eq!((get("empty").shape(), get("empty").as_bytes().len()), (&[0, 7][..], 0));
    }
}

#[test]
fn a_file_from_the_reference_writer_loads() {
    let path = Folder::new();
    let path = path.write(GGUF, include_bytes!("../../data/tiny.gguf"));
    let tensors = Checkpoint::open(path).unwrap().load(context()).unwrap();
    let norm = tensors.get("output_norm.weight").unwrap();
    assert_eq!(norm.view::<f32>().unwrap().to_vec().unwrap(), [1.0, 2.0, 3.0, 4.0]);
    let embedding = tensors.get("token_embd.weight").unwrap().info();
    assert_eq!((embedding.dtype(), embedding.shape()), (Dtype::Q8_0, &[3, 64][..]));
    assert_eq!(embedding.bytes(), 6 * 34);
}

#[test]
fn metadata_is_also_text_and_numbers_convert_only_without_loss() {
    let gguf = Gguf::new()
        .with("name", &Value::String("tiny".into()))
        .with("offset", &Value::I8(-3))
        .with("seed", &Value::U64(u64::MAX))
        .with("epsilon", &Value::F32(0.25))
        .with("add_bos", &Value::Bool(true))
        .with("scores", &Value::Array(Array::F32(vec![1.0])));
    let checkpoint = Checkpoint::open(Folder::new().write(GGUF, gguf.encode())).unwrap();
    let text: Vec<_> = checkpoint.metadata().iter().map(|(k, v)| format!("{k}={v}")).collect();
    let seed = format!("seed={}", u64::MAX);
    assert_eq!(text, ["add_bos=true", "epsilon=0.25", "name=tiny", "offset=-3", &seed]);

    let part = checkpoint.filter(|_| false);
    let typed = part.typed_metadata();
    assert_eq!((typed["offset"].as_i64(), typed["offset"].as_u64()), (Some(-3), None));
    assert_eq!((typed["seed"].as_i64(), typed["seed"].as_u64()), (None, Some(u64::MAX)));
    assert_eq!((typed["epsilon"].as_f64(), typed["epsilon"].as_u64()), (Some(0.25), None));
    assert_eq!((typed["add_bos"].as_bool(), typed["name"].as_str()), (Some(true), Some("tiny")));
}

#[test]
fn a_tokenizer_larger_than_any_in_use_is_within_the_limits() {
    let strings = |count| (0..count).map(|number| format!("token{number}")).collect();
    let gguf = Gguf::new()
        .with("tokens", &Value::Array(Array::String(strings(300_000))))
        .with("merges", &Value::Array(Array::String(strings(600_000))))
        .with("tokenizer.huggingface.json", &Value::String(" ".repeat(40 << 20)));
    let checkpoint = Checkpoint::open(Folder::new().write(GGUF, gguf.encode())).unwrap();
    let merges = checkpoint.typed_metadata()["merges"].as_array();
    assert!(matches!(merges, Some(Array::String(merges)) if merges[599_999] == "token599999"));
}

#[test]
fn a_folder_gives_its_only_gguf_where_it_has_no_safetensors() {
    let (folder, gguf) = (Folder::new(), Gguf::new().tensor("g", I8, &[1], b"g").encode());
    folder.write("Q8_0.GGUF", &gguf);
    assert_eq!(loaded(folder.path()), b"g");
    folder.write("mmproj.gguf", &gguf);
    assert_fails(folder.path(), InvalidData, &["several", "Q8_0.GGUF", "mmproj.gguf"]);
    folder.write("lora.safetensors", letters(&["s"]));
    assert_eq!(loaded(folder.path()), b"s");
}

fn name(number: u16) -> String {
    format!("model-{:05}-of-00003.gguf", number + 1)
}

fn split() -> Folder {
    let folder = Folder::new();
    folder.write(name(0), Gguf::part(0, 3).with("name", &Value::String("tiny".into())).encode());
    (1..3).for_each(|number| drop(folder.write(name(number), Gguf::part(number, 3).encode())));
    folder
}

#[test]
fn any_part_of_a_split_file_gives_the_whole_with_the_metadata_of_the_first() {
    let folder = split();
    assert_eq!(loaded(folder.path()), b"abc");
    folder.write("other-00002-of-00003.gguf", Gguf::part(1, 3).encode());
    let parts = [2, 0, 1].map(|number| folder.path().join(name(number)));
    for part in &parts {
        assert_eq!(loaded(part), b"abc");
        assert_eq!(Checkpoint::open(part).unwrap().metadata()["name"], "tiny");
    }
    assert_eq!(Checkpoint::open_all(&parts).unwrap().tensors().len(), 3);
}

#[test]
fn a_missing_part_is_named() {
    for missing in 0..3 {
        let folder = split();
        std::fs::remove_file(folder.path().join(name(missing))).unwrap();
        assert_fails(folder.path(), Io, &[&name(missing)]);
        assert_fails(&folder.path().join(name((missing + 1) % 3)), Io, &[&name(missing)]);
    }
}

#[test]
fn a_part_of_another_file_is_refused() {
    for (stranger, words) in [
        (Gguf::part(1, 4), "not parts of one"),
        (Gguf::part(0, 3), "too"),
        (Gguf::part(1, 3).tensor("extra", I8, &[1], &[0]), "should hold 3 tensors, but hold 4"),
        (Gguf::new(), "whole checkpoint"),
    ] {
        let folder = split();
        folder.write(name(1), stranger.encode());
        assert_fails(folder.path(), InvalidData, &["-of-00003.gguf", words]);
    }
}

#[test]
fn parts_that_have_lost_their_names_load_only_all_together() {
    let folder = Folder::new();
    let first = folder.write(GGUF, Gguf::part(0, 2).with("name", &Value::Bool(true)).encode());
    let second = folder.write("9c1e", Gguf::part(1, 2).encode());
    assert_fails(&first, InvalidData, &[GGUF, "part 1 of 2", "part 2 is missing"]);
    assert_fails(&second, InvalidData, &["9c1e", "part 2 of 2", "part 1 is missing"]);
    let checkpoint = Checkpoint::open_all([second, first]).unwrap();
    assert_eq!((checkpoint.tensors().len(), &checkpoint.metadata()["name"][..]), (2, "true"));
}

#[test]
fn parts_in_several_folders_or_with_one_renamed_load_together() {
    let (here, there) = (split(), Folder::new());
    let [first, second] = [0, 1].map(|number| here.path().join(name(number)));
    let mut last = here.path().join(name(2));
    for moved in [there.path().join(name(2)), here.path().join("model-00003-of-00003 (1).gguf")] {
        std::fs::rename(std::mem::replace(&mut last, moved), &last).unwrap();
        for paths in [[&first, &second, &last], [&last, &second, &first]] {
            assert_eq!(Checkpoint::open_all(paths).unwrap().tensors().len(), 3);
        }
        assert_fails(&second, Io, &[&name(2)]);
    }
}

#[test]
fn a_file_merged_from_parts_is_whole() {
    let merged = Gguf::new().with("split.no", &Value::U16(0)).with("split.count", &Value::U16(0));
    let bytes = merged.tensor("a", I8, &[1], b"a").encode();
    assert_eq!(loaded(&Folder::new().write(GGUF, bytes)), b"a");
}
