//! From a good file to the device.

use memlane::safetensors::{Checkpoint, Dtype, bf16, f16};
use memlane::{Context, ErrorKind, FileLoader};

use crate::fixture::{FILE, Folder, context, encode, framed, letters, loaded};

#[test]
fn scalars_empty_tensors_and_small_floats_load_from_an_odd_header() {
    let folder = Folder::new();
    let bytes = encode(&[
        ("fp8", "F8_E4M3", &[3], &[1, 2, 3]),
        ("scalar", "F64", &[], &2.5_f64.to_le_bytes()),
        ("empty", "F32", &[0, 7], &[]),
        ("half", "F16", &[1, 1], &f16::PI.to_le_bytes()),
        ("brain", "BF16", &[1], &bf16::E.to_le_bytes()),
        ("packed", "F4", &[2, 2], &[0x12, 0x34]),
    ]);
    let checkpoint = Checkpoint::open(folder.write(FILE, bytes)).unwrap();
    assert_eq!((checkpoint.bytes(), &checkpoint.metadata()["format"][..]), (17, "pt"));

    let tensors = checkpoint.load(context()).unwrap();
    let names: Vec<_> = tensors.iter().map(|tensor| tensor.name()).collect();
    assert_eq!(names, ["fp8", "scalar", "empty", "half", "brain", "packed"]);
    let get = |name| tensors.get(name).unwrap();
    assert_eq!((get("fp8").dtype(), get("empty").shape()), (Dtype::F8E4M3, &[0, 7][..]));
    assert_eq!(get("fp8").as_bytes().to_vec().unwrap(), [1, 2, 3]);
    assert_eq!(get("scalar").view::<f64>().unwrap().to_vec().unwrap(), [2.5]);
    assert_eq!(get("empty").view::<f32>().unwrap().len(), 0);
    assert_eq!(get("half").view::<f16>().unwrap().to_vec().unwrap(), [f16::PI]);
    assert_eq!(get("brain").view::<bf16>().unwrap().to_vec().unwrap(), [bf16::E]);
    assert_eq!(get("packed").as_bytes().to_vec().unwrap(), [0x12, 0x34]);
}

#[test]
fn a_checkpoint_may_hold_nothing() {
    let folder = Folder::new();
    for header in ["{}", r#"{"__metadata__":null}"#] {
        assert_eq!(loaded(&folder.write(FILE, framed(header, &[]))), b"");
    }
}

#[test]
fn typed_access_needs_the_dtype_of_the_file() {
    let folder = Folder::new();
    let path = folder.write(FILE, encode(&[("w", "F16", &[2], &[0; 4])]));
    let mut tensors = Checkpoint::open(path).unwrap().load(context()).unwrap();
    let tensor = tensors.get_mut("w").unwrap();
    let error = tensor.view::<bf16>().unwrap_err();
    assert_eq!(error.to_string(), r#"tensor "w" holds F16, not BF16"#);
    assert_eq!(tensor.view_mut::<u16>().unwrap_err().kind(), ErrorKind::InvalidArgument);

    context().stream().fill(&mut tensor.view_mut().unwrap(), f16::ONE).unwrap();
    let kept = tensors.take("w").unwrap().try_into_buffer::<f32>().unwrap_err().into_inner();
    let buffer = kept.into_buffer::<f16>().unwrap();
    assert!(tensors.is_empty() && tensors.get("w").is_err() && tensors.iter().next().is_none());
    drop(tensors);
    assert_eq!(buffer.to_vec().unwrap(), [f16::ONE; 2]);
}

#[test]
fn only_the_chosen_tensors_take_device_memory() {
    let folder = Folder::new();
    let checkpoint = Checkpoint::open(folder.write(FILE, letters(&["a", "b", "c"]))).unwrap();
    for part in
        [checkpoint.select(["c", "a", "c"]).unwrap(), checkpoint.filter(|t| t.name() != "b")]
    {
        let ctx = Context::new().unwrap();
        let tensors = part.load(&ctx).unwrap();
        assert_eq!((tensors.len(), ctx.stats().live_bytes), (2, 2));
        assert_eq!(tensors.get("c").unwrap().as_bytes().to_vec().unwrap(), b"c");
        assert!(tensors.get("b").is_err());
    }
    let error = checkpoint.select(["a", "typo"]).unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("typo"));
}

#[test]
fn a_large_checkpoint_reports_progress_and_stays_within_staging() {
    let folder = Folder::new();
    let data: Vec<u8> = (0..12_000_017_u32).map(|at| (at ^ at >> 11) as u8).collect();
    let (a, b) = data.split_at(4099);
    let path =
        folder.write(FILE, encode(&[("a", "U8", &[a.len()], a), ("b", "I8", &[b.len()], b)]));
    let checkpoint = Checkpoint::open(path).unwrap();
    for direct in [false, true] {
        let ctx = Context::new().unwrap();
        ctx.set_staging_limit(4 << 20);
        let mut reports = Vec::new();
        let tensors = FileLoader::new(&ctx)
            .direct_io(direct)
            .on_progress(|done, total| reports.push((done, total)))
            .load_checkpoint(&checkpoint)
            .unwrap();
        assert!(ctx.stats().staging_bytes <= 4 << 20, "{}", ctx.stats());
        assert!(reports.is_sorted());
        assert_eq!(reports.last(), Some(&(data.len() as u64, Some(data.len() as u64))));
        let back: Vec<_> = tensors.into_iter().map(|t| t.into_bytes().to_vec().unwrap()).collect();
        assert!(back == [a, b], "direct I/O: {direct}");
    }
}

#[test]
fn a_checkpoint_over_the_memory_limit_leaves_nothing_behind() {
    let folder = Folder::new();
    let data = vec![0; 3 << 20];
    let shape = [data.len()];
    let path =
        folder.write(FILE, encode(&[("a", "U8", &shape, &data), ("b", "U8", &shape, &data)]));
    let ctx = Context::new().unwrap();
    ctx.set_memory_limit(5 << 20);
    let error = Checkpoint::open(path).unwrap().load(&ctx).unwrap_err();
    assert_eq!((error.kind(), ctx.stats().live_bytes), (ErrorKind::OutOfMemory, 0));
}

#[test]
fn a_file_saved_again_after_its_header_was_read_is_refused() {
    let folder = Folder::new();
    for replacement in [letters(&["a"]), letters(&["a", "b", "c"])] {
        let checkpoint = Checkpoint::open(folder.write(FILE, letters(&["a", "b"]))).unwrap();
        folder.write(FILE, replacement);
        let error = checkpoint.load(context()).unwrap_err().to_string();
        assert!(error.contains(FILE) && error.contains("changed"), "{error}");
    }
}

#[test]
fn every_tensor_that_is_left_is_reloaded_in_place() {
    let folder = Folder::new();
    let open = |file, [a, b, c]: [u8; 3]| {
        let tensors =
            [("a", "U8", &[1][..], &[a][..]), ("b", "U8", &[1], &[b]), ("c", "U8", &[1], &[c])];
        Checkpoint::open(folder.write(file, encode(&tensors))).unwrap()
    };
    let (old, new) = (open("old", [1, 2, 3]), open("new", [4, 5, 6]));
    let mut tensors = old.load(context()).unwrap();
    let taken = tensors.take("b").unwrap();
    let pairs = tensors.iter_mut().map(|it| (new.slice(it.name()).unwrap(), it.as_bytes_mut()));
    FileLoader::new(context()).load_slices_into(pairs).unwrap();
    let values = tensors.iter().chain([&taken]).flat_map(|it| it.as_bytes().to_vec().unwrap());
    assert_eq!(Vec::from_iter(values), [4, 6, 2]);
}

#[test]
fn a_tensor_that_was_taken_is_said_to_be() {
    let folder = Folder::new();
    let path = folder.write(FILE, letters(&["a", "b"]));
    let mut tensors = Checkpoint::open(path).unwrap().load(context()).unwrap();
    tensors.take("a").unwrap();
    for error in [tensors.take("a").err(), tensors.get("a").err(), tensors.get_mut("a").err()] {
        let error = error.unwrap();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("taken"));
    }
    assert_eq!(["a", "b", "c"].map(|name| tensors.contains(name)), [false, true, false]);
    assert_eq!(tensors.len(), 1);
}

#[test]
fn a_name_that_is_off_by_a_prefix_is_pointed_out() {
    let folder = Folder::new();
    let names = ["model.norm.weight", "model.text.embed.weight", "head.weight"];
    let checkpoint = Checkpoint::open(folder.write(FILE, letters(&names))).unwrap();
    for (asked, meant) in [
        ("norm.weight", names[0]),
        ("model.norm", names[0]),
        ("embed.weight", names[1]),
        ("module.model.head.weight", names[2]),
    ] {
        let error = checkpoint.slice(asked).unwrap_err().to_string();
        assert_eq!(error, format!("there is no tensor named {asked:?}, but there is {meant:?}"));
    }
    let error = checkpoint.filter(|_| false).get("norm.weight").unwrap_err();
    assert_eq!(error.to_string(), r#"there is no tensor named "norm.weight""#);
}

#[test]
fn a_dtype_parses_from_the_names_that_people_type() {
    for (names, dtype) in [
        (["BF16", "bf16", " bfloat16\n"], Dtype::Bf16),
        (["F8_E4M3", "f8_e4m3", "float8_e4m3fn"], Dtype::F8E4M3),
        (["Q4_K", "q4_k", "Q4_k"], Dtype::Q4_K),
    ] {
        assert_eq!(names.map(|name| name.parse::<Dtype>().unwrap()), [dtype; 3]);
    }
    // Q4_K_M is a mix of types, and no checkpoint holds complex128.
    for name in ["", "auto", "Q4_K_M", "complex128"] {
        let error = name.parse::<Dtype>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.to_string().contains(&format!("{name:?}")), "{error}");
    }
}
