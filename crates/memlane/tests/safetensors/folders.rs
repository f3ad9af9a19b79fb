//! Folders as people keep them: odd names, leftovers of earlier saves, and no checkpoint at all.

use memlane::ErrorKind::{InvalidArgument, InvalidData, Io};
use memlane::checkpoint::Checkpoint;

use crate::fixture::{FILE, Folder, INDEX, assert_fails, context, index, letters, loaded};

fn holding(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    files.iter().for_each(|(file, tensor)| drop(folder.write(file, letters(&[tensor]))));
    folder
}

#[test]
fn a_numbered_set_loads_whole_or_names_its_missing_part_however_it_is_spelled() {
    for pattern in [
        "model_0000#_of_00002.safetensors",
        "MODEL-0000#-OF-00002.SAFETENSORS",
        "model-#-of-2.safetensors",
        "model.0#.of.02.safetensors",
        "model # of 2.safetensors",
        "model.part#of2.safetensors",
        "0000#-of-000002.safetensors",
        "best-of-3-0000#-of-00002.fp16.safetensors",
        "model-0000#-of-00002 (1).safetensors",
        "modèle-0000#-of-00002.sft",
    ] {
        let [first, second] = ["1", "2"].map(|number| pattern.replace('#', number));
        assert_eq!(loaded(holding(&[(&first, "a"), (&second, "b")]).path()), b"ab", "{pattern}");
        assert_fails(holding(&[(&first, "a")]).path(), Io, &[&second, "missing"]);
        assert_fails(holding(&[(&second, "b")]).path(), Io, &[&first, "missing"]);
    }
    let mixed = [("Model_1_of_2.safetensors", "a"), ("model-00002-of-00002.safetensors", "b")];
    assert_eq!(loaded(holding(&mixed).path()), b"ab");
}

#[test]
fn a_set_that_counts_from_zero_needs_its_last_number_too() {
    let mut files = vec![("m-0-of-2.safetensors", "a"), ("m-1-of-2.safetensors", "b")];
    assert_fails(holding(&files).path(), Io, &["m-2-of-2.safetensors"]);
    files.push(("m-2-of-2.safetensors", "c"));
    assert_eq!(loaded(holding(&files).path()), b"abc");
}

#[test]
fn a_name_that_only_resembles_a_parts_is_a_whole_file() {
    for name in ["llama-3-of-8b", "top-10-of-5", "step_100_of_20000", "1-proof-2", "best-of-2"] {
        assert_eq!(loaded(holding(&[(&format!("{name}.safetensors"), "a")]).path()), b"a");
    }
}

#[test]
fn parts_of_two_sets_are_not_joined() {
    for other in ["m-2-of-3.safetensors", "n-2-of-2.safetensors", "m-01-of-2.safetensors"] {
        let folder = holding(&[("m-1-of-2.safetensors", "a"), (other, "b")]);
        assert_fails(folder.path(), InvalidData, &["several", "m-1-of-2.safetensors", other]);
    }
}

#[test]
fn an_index_whose_shards_are_gone_is_named_with_the_weights_that_are_there() {
    let folder = holding(&[("m-1-of-2.safetensors", "a"), ("m-2-of-2.safetensors", "b")]);
    let stale = folder.write(INDEX, index(&[("a", "m-1-of-3.safetensors")]));
    for path in [folder.path(), &stale] {
        let names = [INDEX, "m-1-of-3.safetensors", "m-1-of-2.safetensors", "m-2-of-2.safetensors"];
        assert_fails(path, Io, &names);
    }
    folder.write(INDEX, index(&[("b", "m-1-of-2.safetensors")]));
    assert_fails(folder.path(), InvalidData, &[INDEX, "\"b\"", "m-2-of-2.safetensors"]);
}

#[test]
fn a_tensor_that_is_in_the_folder_but_not_chosen_is_traced_to_its_file() {
    let folder = holding(&[("mtp.safetensors", "m"), ("vision.sft", "v")]);
    let shard = folder.write("shard.safetensors", letters(&["a", "unlisted"]));
    folder.write("broken.safetensors", "cut");
    folder.write(INDEX, index(&[("a", "shard.safetensors")]));
    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    let mut tensors = checkpoint.load(context()).unwrap();
    assert_eq!(tensors.len(), 1);
    for (name, file) in [("m", "mtp.safetensors"), ("v", "vision.sft"), ("unlisted", "shard.safe")]
    {
        assert!(!checkpoint.contains(name));
        for error in [
            checkpoint.get(name).unwrap_err(),
            checkpoint.filter(|_| true).select([name]).unwrap_err(),
            tensors.get(name).unwrap_err(),
            tensors.take(name).unwrap_err(),
        ] {
            assert!(error.kind() == InvalidArgument && error.to_string().contains(file), "{error}");
        }
    }
    let error = Checkpoint::open(shard).unwrap().get("m").unwrap_err();
    assert!(error.to_string().contains("mtp.safetensors"), "{error}");
    assert_eq!(
        checkpoint.get("typo").unwrap_err().to_string(),
        r#"there is no tensor named "typo""#
    );
}

#[test]
fn other_endings_count_only_where_no_file_has_the_usual_one() {
    let folder = holding(&[("ae.SFT", "s")]);
    assert_eq!(loaded(folder.path()), b"s");
    folder.write("flux.sft", letters(&["f"]));
    assert_fails(folder.path(), InvalidData, &["several", "ae.SFT", "flux.sft"]);
    folder.write("flux.sft.index.json", index(&[("f", "flux.sft")]));
    assert_eq!(loaded(folder.path()), b"f");
    folder.write("lora.safetensors", letters(&["l"]));
    assert_eq!(loaded(folder.path()), b"l");
}

#[test]
fn a_folder_with_no_checkpoint_says_what_it_has_and_what_to_do() {
    for (files, words) in [
        (&["config.json", "pytorch_model.bin"][..], &["pytorch_model.bin", "convert"][..]),
        (&["consolidated.00.PTH"], &["consolidated.00.PTH", "PyTorch"]),
        (&["tf_model.h5", "model.onnx"], &["tf_model.h5", "model.onnx", "convert"]),
        (&["model.safetensors.crdownload"], &["model.safetensors.crdownload", "unfinished"]),
        (&["model.tar.gz"], &["model.tar.gz", "unpack"]),
        (
            &[
                "model_index.json",
                "unet/a.safetensors",
                "vae/a.safetensors",
                "tokenizer/vocab.json",
            ],
            &["diffusers", r#"["unet", "vae"]"#],
        ),
        (&["model_index.json", "unet/a.bin"], &["diffusers", "unet", "a.bin", "convert"]),
        (&["checkpoint-500/model.safetensors"], &["subfolders", "checkpoint-500"]),
        (&["snapshots/1f2e/model.safetensors"], &["download cache", "1f2e"]),
        (&["config.json", "weights"], &["config.json", "weights"]),
        (&[], &["empty"]),
    ] {
        let files: Vec<_> = files.iter().map(|file| (*file, "a")).collect();
        assert_fails(holding(&files).path(), InvalidData, words);
    }
}

#[test]
fn a_file_is_known_by_its_content_whatever_its_name() {
    let folder = Folder::new();
    for name in ["8a1f03", "model.bin", "model.gguf", "model.json"] {
        assert_eq!(loaded(&folder.write(name, letters(&["a"]))), b"a");
    }
    assert_eq!(loaded(&folder.write("index.txt", index(&[("a", "8a1f03")]))), b"a");
}

#[test]
fn several_paths_make_one_checkpoint_unless_two_hold_one_name() {
    let (folder, other) = (holding(&[("x", "a"), ("y", "b"), ("z", "a")]), holding(&[(FILE, "c")]));
    let [x, y, z] = ["x", "y", "z"].map(|name| folder.path().join(name));
    let checkpoint = Checkpoint::open_all([&*y, &x, other.path(), &y]).unwrap();
    let tensors = checkpoint.load(context()).unwrap();
    let bytes: Vec<_> = tensors.iter().flat_map(|t| t.as_bytes().to_vec().unwrap()).collect();
    assert_eq!(bytes, b"bac");

    let error = Checkpoint::open_all([&x, &z]).unwrap_err();
    let names_both = [&x, &z].iter().all(|path| error.to_string().contains(&format!("{path:?}")));
    assert!(error.kind() == InvalidData && names_both, "{error}");
    assert_eq!(Checkpoint::open_all([""; 0]).unwrap_err().kind(), InvalidArgument);
}
