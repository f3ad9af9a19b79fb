//! `load`, `save` and `reload`.

use std::collections::HashMap;
use std::fs;

use anyhow::Result;
use candle_core::{DType, Device, IndexOp, Tensor, safetensors as stock};
use memlane_candle::{load, reload, save};
use safetensors::Dtype;

use crate::fixture::*;
use crate::{Tests, tests};

pub(crate) const TESTS: Tests = tests![
    load_gives_candles_tensors,
    load_fails_as_candles_does,
    candle_reads_what_save_wrote_from_any_device,
    strided_tensors_are_saved_row_major,
    save_fails_as_candles_does_and_never_panics,
    save_replaces_a_link_and_spares_its_target,
    reload_changes_a_tensor_and_its_views_and_nothing_around_it,
    reload_converts_and_takes_tied_weights,
    reload_converts_between_any_two_types,
    a_refused_reload_changes_nothing,
];

fn check_all_equal(ours: &HashMap<String, Tensor>, theirs: &HashMap<String, Tensor>) -> Result<()> {
    assert_eq!(ours.len(), theirs.len());
    theirs.iter().try_for_each(|(name, theirs)| check_equal(&ours[name], theirs, name))
}

fn load_gives_candles_tensors(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    // The last is long enough for several jobs.
    for entries in [vec![], every_kind(), layers(3, 9000)] {
        let path = folder.write("model.safetensors", &entries, 1)?;
        check_all_equal(&load(&path, device)?, &stock::load(&path, device)?)?;
    }
    Ok(())
}

fn load_fails_as_candles_does(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let flags = folder.write("flags", &[("mask".to_owned(), Dtype::BOOL, vec![2])], 1)?;
    fs::write(folder.path("cut"), &fs::read(flags)?[..20])?;
    for (name, word) in [("missing", "missing"), ("cut", "cut"), ("flags", "BOOL")] {
        let path = folder.path(name);
        assert_same_error(load(&path, device), stock::load(&path, device), word);
    }
    Ok(())
}

/// Saves `tensors`, and has candle read them back.
fn check_saved(tensors: &HashMap<String, Tensor>) -> Result<()> {
    let folder = Folder::new()?;
    save(tensors, folder.path("saved"))?;
    let read = stock::load(folder.path("saved"), &Device::Cpu)?;
    assert_eq!(read.len(), tensors.len());
    tensors
        .iter()
        .try_for_each(|(name, it)| check_equal(&read[name], &it.to_device(&Device::Cpu)?, name))
}

fn candle_reads_what_save_wrote_from_any_device(device: &Device) -> Result<()> {
    let mut tensors = HashMap::new();
    for (seed, dtype) in DTYPES.into_iter().enumerate() {
        let whole = random(dtype, &[3, 5], seed)?.to_device(device)?;
        tensors.insert(format!("{dtype:?} row"), whole.i(1)?);
        tensors.insert(format!("{dtype:?} scalar"), whole.i((2, 2))?);
        tensors.insert(format!("{dtype:?}"), whole);
    }
    tensors.insert("empty".to_owned(), Tensor::zeros((0, 2), DType::F32, &Device::Cpu)?);
    tensors.insert("large".to_owned(), random(DType::F16, &[1500, 1001], 1)?.to_device(device)?);
    tensors.insert("on the host".to_owned(), random(DType::F32, &[4, 2], 2)?.t()?);
    check_saved(&tensors)
}

fn strided_tensors_are_saved_row_major(device: &Device) -> Result<()> {
    let strided = |dtype: DType| {
        let tensor = random(dtype, &[4, 6], 1)?.to_device(device)?.i((1.., 2..))?.t()?;
        Ok((dtype.as_str().to_owned(), tensor))
    };
    check_saved(&DTYPES.into_iter().map(strided).collect::<Result<_>>()?)
}

fn save_fails_as_candles_does_and_never_panics(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let tensors = HashMap::from([("a".to_owned(), Tensor::new(&[1_f32], device)?)]);
    let nowhere = folder.path("absent/saved");
    assert_same_error(save(&tensors, &nowhere), stock::save(&tensors, &nowhere), "");
    let packed = Tensor::from_raw_buffer(&[1], DType::F4, &[2], device)?;
    assert_refused(save(&HashMap::from([("a".to_owned(), packed)]), folder.path("saved")), "F4");
    assert!(!folder.path("saved").exists());
    Ok(())
}

fn save_replaces_a_link_and_spares_its_target(device: &Device) -> Result<()> {
    let (folder, new) = (Folder::new()?, random(DType::I32, &[2, 3], 1)?);
    let (target, link) =
        (folder.write("blob", &layers(1, 4), 1)?, folder.path("model.safetensors"));
    let before = fs::read(&target)?;
    #[cfg(unix)]
    std::os::unix::fs::symlink(&target, &link)?;
    #[cfg(windows)]
    std::os::windows::fs::symlink_file(&target, &link)?;
    save(&HashMap::from([("new".to_owned(), new.to_device(device)?.t()?)]), &link)?;
    assert!(fs::read(&target)? == before);
    check_equal(&stock::load(&link, &Device::Cpu)?["new"], &new.t()?, "new")
}

fn reload_changes_a_tensor_and_its_views_and_nothing_around_it(device: &Device) -> Result<()> {
    let (folder, mut entries) = (Folder::new()?, every_kind());
    entries.retain(|(_, dtype, _)| DTYPES.map(Dtype::from).contains(dtype));
    let mut tensors = load(folder.write("old", &entries, 1)?, device)?;
    let new = folder.write("new", &entries, 2)?;
    let expected = stock::load(&new, device)?;

    let old_rows = random(DType::F32, &[3, 6, 8], 7)?;
    let fused = old_rows.copy()?.to_device(device)?;
    tensors.insert("of.F32".to_owned(), fused.i(1)?);
    let view = tensors["large"].i(1)?.t()?;
    reload(&[&new], &tensors)?;
    check_all_equal(&tensors, &expected)?;
    check_equal(&view, &expected["large"].i(1)?.t()?, "a view")?;
    for row in [0, 2] {
        check_equal(&fused.i(row)?, &old_rows.i(row)?.to_device(device)?, "a neighbour")?;
    }
    Ok(())
}

fn reload_converts_and_takes_tied_weights(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let (weight, ids) = (random(DType::BF16, &[8, 4], 1)?, random(DType::U8, &[5], 2)?);
    let stored = HashMap::from([
        ("embed", weight.clone()),
        ("head", weight.clone()),
        ("ids", ids.clone()),
        ("signed", ids.clone()),
    ]);
    stock::save(&stored, folder.path("new"))?;
    let tied = Tensor::zeros((8, 4), DType::F32, device)?;
    let (wide, signed) =
        (Tensor::zeros(5, DType::U32, device)?, Tensor::zeros(7, DType::I32, device)?);
    let live =
        [("embed", tied.clone()), ("head", tied), ("ids", wide), ("signed", signed.i(1..6)?)];
    let live = live.map(|(name, tensor)| (name.to_owned(), tensor)).into();
    reload(&[folder.path("new")], &live)?;
    check_equal(&live["head"], &weight.to_dtype(DType::F32)?.to_device(device)?, "head")?;
    let padded = ids.to_dtype(DType::I32)?.pad_with_zeros(0, 1, 1)?;
    check_equal(&signed, &padded.to_device(device)?, "signed")?;
    check_equal(&live["ids"], &ids.to_dtype(DType::U32)?.to_device(device)?, "ids")
}

fn reload_converts_between_any_two_types(device: &Device) -> Result<()> {
    let (folder, values) = (Folder::new()?, Tensor::new(&[1_f32, 2.0, 8.0], &Device::Cpu)?);
    for (from, to) in DTYPES.into_iter().flat_map(|from| DTYPES.map(|to| (from, to))) {
        values.to_dtype(from)?.save_safetensors("data", folder.path("new"))?;
        let live = HashMap::from([("data".to_owned(), random(to, &[3], 1)?.to_device(device)?)]);
        reload(&[folder.path("new")], &live)?;
        check_equal(&live["data"], &values.to_dtype(to)?.to_device(device)?, &format!("{from:?}"))?;
    }
    Ok(())
}

fn a_refused_reload_changes_nothing(device: &Device) -> Result<()> {
    let (folder, entries) = (Folder::new()?, layers(2, 4));
    let (old, new) = (folder.write("old", &entries, 1)?, folder.write("new", &entries, 2)?);
    let live = load(&old, device)?;
    let zeros = |rows, columns| Tensor::zeros((rows, columns), DType::BF16, device);
    for (name, tensor, word) in [
        ("absent", zeros(4, 1024)?, "absent"),
        ("layers.1.weight", zeros(1024, 4)?, "shape mismatch for layers.1.weight"),
        ("layers.1.weight", zeros(1024, 4)?.t()?, "contiguous"),
    ] {
        let mut tensors = live.clone();
        tensors.insert(name.to_owned(), tensor);
        assert_refused(reload(&[&new], &tensors), word);
    }
    check_all_equal(&live, &stock::load(&old, device)?)
}
