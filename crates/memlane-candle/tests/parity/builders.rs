//! The two builders.

use std::{env, fs, thread};

use anyhow::{Context, Result};
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device};
use candle_nn::var_builder::{Shard, ShardedSafeTensors};
use memlane_candle::{sharded_var_builder, var_builder};
use safetensors::Dtype;

use crate::fixture::*;
use crate::{Tests, tests};

/// Folders of published models, separated as in `PATH`.
pub(crate) const MODELS: &str = "MEMLANE_TEST_MODELS";

pub(crate) const TESTS: Tests = tests![
    every_type_and_shape_equals_candles,
    every_conversion_equals_candles,
    errors_are_of_candles_kinds,
    the_last_file_with_a_name_has_it,
    an_index_and_a_folder_give_what_their_files_do,
    a_file_that_was_replaced_is_an_error,
    a_relative_path_holds_when_the_working_directory_changes,
    any_order_of_requests_on_any_threads_and_devices_gets_the_right_tensors,
    every_shard_equals_candles,
    a_shard_that_cannot_be_cut_is_refused,
];

fn entry(name: &str, dtype: Dtype, shape: &[usize]) -> Entry {
    (name.to_owned(), dtype, shape.to_vec())
}

fn every_type_and_shape_equals_candles(device: &Device) -> Result<()> {
    let (folder, entries) = (Folder::new()?, every_kind());
    let paths = [folder.write("model.safetensors", &entries, 1)?];
    let ours = var_builder(&paths, DType::F32, device)?;
    let theirs = stock_builder(&paths, DType::F32, device)?;
    for (name, stored, shape) in entries {
        let dtype = if stored == Dtype::U16 { DType::U32 } else { stored.try_into()? };
        assert!(ours.contains_tensor(&name));
        let expected = theirs.get_unchecked_dtype(&name, dtype)?;
        check_equal(&ours.to_dtype(dtype).get(shape, &name)?, &expected, &name)?;
        check_equal(&ours.get_unchecked_dtype(&name, dtype)?, &expected, &name)?;
    }
    assert!(!ours.contains_tensor("of"));
    Ok(())
}

fn every_conversion_equals_candles(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let stored = [Dtype::F32, Dtype::F16, Dtype::BF16, Dtype::F64, Dtype::U8, Dtype::U16];
    let entries = stored.map(|dtype| entry(&dtype.to_string(), dtype, &[100, 101]));
    let paths = [folder.write("model.safetensors", &entries, 1)?];
    for dtype in [DType::F32, DType::F16, DType::BF16, DType::F64] {
        let (ours, theirs) =
            (var_builder(&paths, dtype, device)?, stock_builder(&paths, dtype, device)?);
        for (name, _, shape) in &entries {
            match (ours.get(&shape[..], name), theirs.get(&shape[..], name)) {
                (Ok(ours), Ok(theirs)) => {
                    check_equal(&ours, &theirs, &format!("{name} as {dtype:?}"))?
                }
                // On a card candle lacks a few casts from integers.
                (ours, theirs) => {
                    assert!(name.starts_with('U'), "{name} as {dtype:?}: {ours:?}, {theirs:?}");
                    assert_same_error(ours, theirs, "");
                }
            }
        }
    }
    Ok(())
}

fn errors_are_of_candles_kinds(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let lacking = [Dtype::BOOL, Dtype::I8, Dtype::U64, Dtype::C64, Dtype::F8_E5M2];
    let mut entries = lacking.map(|dtype| entry(&dtype.to_string(), dtype, &[2])).to_vec();
    entries.push(entry("weight", Dtype::F32, &[2, 3]));
    let paths = [folder.write("model.safetensors", &entries, 1)?];
    let ours = var_builder(&paths, DType::F32, device)?;
    let theirs = stock_builder(&paths, DType::F32, device)?;
    for (name, ..) in entries.iter().chain([&entry("absent", Dtype::U8, &[])]) {
        assert_same_error(ours.get((3, 2), name), theirs.get((3, 2), name), name);
    }
    check_equal(&ours.get((2, 3), "weight")?, &theirs.get((2, 3), "weight")?, "after errors")?;

    let whole = fs::read(&paths[0])?;
    fs::write(folder.path("cut"), &whole[..whole.len() - 1])?;
    fs::write(folder.path("text"), "version https://git-lfs.github.com/spec/v1\n")?;
    for name in ["missing", "cut", "text"] {
        let paths = [&paths[0], &folder.path(name)];
        let ours = var_builder(&paths, DType::F32, device);
        assert_same_error(ours, stock_builder(&paths, DType::F32, device), name);
    }
    Ok(())
}

fn the_last_file_with_a_name_has_it(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let base = [entry("both", Dtype::F32, &[4]), entry("base", Dtype::F32, &[1])];
    let base = folder.write("base.safetensors", &base, 1)?;
    let patch = folder.write("patch.safetensors", &[entry("both", Dtype::F32, &[5])], 2)?;
    for paths in [[&base, &patch, &patch], [&base, &patch, &base]] {
        let ours = var_builder(&paths, DType::F32, device)?;
        let theirs = stock_builder(&paths, DType::F32, device)?;
        for name in ["both", "base"] {
            check_equal(&ours.get_unchecked(name)?, &theirs.get_unchecked(name)?, name)?;
        }
    }
    Ok(())
}

fn an_index_and_a_folder_give_what_their_files_do(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let names = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    let paths = [
        folder.write(names[0], &[entry("a", Dtype::F32, &[4])], 1)?,
        folder.write(names[1], &[entry("b", Dtype::F32, &[2])], 2)?,
    ];
    let index = folder.path("model.safetensors.index.json");
    fs::write(
        &index,
        serde_json::json!({"weight_map": {"a": names[0], "b": names[1]}}).to_string(),
    )?;
    let theirs = stock_builder(&paths, DType::F32, device)?;
    for paths in [&paths[..], &[index], &[folder.path("")]] {
        let ours = var_builder(paths, DType::F32, device)?;
        for name in ["a", "b"] {
            check_equal(&ours.get_unchecked(name)?, &theirs.get_unchecked(name)?, name)?;
        }
    }
    Ok(())
}

fn a_relative_path_holds_when_the_working_directory_changes(device: &Device) -> Result<()> {
    let (folder, before) = (Folder::new()?, std::env::current_dir()?);
    let paths = [folder.write("model.safetensors", &layers(1, 4), 1)?];
    std::env::set_current_dir(folder.0.path())?;
    let ours = var_builder(&["model.safetensors"], DType::BF16, device);
    std::env::set_current_dir(before)?;
    let (name, theirs) = ("layers.0.bias", stock_builder(&paths, DType::BF16, device)?);
    check_equal(&ours?.get_unchecked(name)?, &theirs.get_unchecked(name)?, name)
}

fn a_file_that_was_replaced_is_an_error(device: &Device) -> Result<()> {
    let (folder, entries) = (Folder::new()?, layers(3, 4));
    let kept = folder.write("kept", &entries[..6], 1)?;
    let replaced = folder.write("replaced", &entries[6..], 1)?;
    let ours = var_builder(&[&kept, &replaced], DType::BF16, device)?;
    fs::rename(folder.write("new", &entries[6..], 2)?, &replaced)?;
    // On a card, these are loaded ahead in one job with those of the other file.
    let theirs = stock_builder(&[&kept], DType::BF16, device)?;
    for (name, ..) in &entries[..6] {
        check_equal(&ours.get_unchecked(name)?, &theirs.get_unchecked(name)?, name)?;
    }
    assert_refused(ours.get_unchecked("layers.2.weight"), "changed");
    Ok(())
}

fn any_order_of_requests_on_any_threads_and_devices_gets_the_right_tensors(
    device: &Device,
) -> Result<()> {
    let (folder, entries) = (Folder::new()?, layers(12, 16));
    let paths = [folder.write("model.safetensors", &entries, 1)?];
    let theirs = stock_builder(&paths, DType::BF16, &Device::Cpu)?;
    for (step, threads) in [(1, 1), (entries.len() - 1, 1), (7, 1), (1, 4)] {
        let ours = var_builder(&paths, DType::BF16, device)?;
        let ask = |first| {
            (first..2 * entries.len()).step_by(threads).try_for_each(|turn| {
                let name = &entries[turn * step % entries.len()].0;
                let on = if turn % 5 == 4 { &Device::Cpu } else { device };
                let dtype = if turn % 7 == 3 { DType::F32 } else { DType::BF16 };
                let found = ours.clone().set_device(on.clone()).get_unchecked_dtype(name, dtype)?;
                check_equal(&found, &theirs.get_unchecked_dtype(name, dtype)?.to_device(on)?, name)
            })
        };
        thread::scope(|scope| {
            let running: Vec<_> =
                (0..threads).map(|first| scope.spawn(move || ask(first))).collect();
            running.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
        })?;
    }
    Ok(())
}

fn every_shard_equals_candles(device: &Device) -> Result<()> {
    let (folder, mut entries) = (Folder::new()?, layers(4, 12));
    entries.retain(|(_, _, shape)| shape.len() == 2);
    entries.extend(DTYPES.map(|dtype| entry(dtype.as_str(), dtype.into(), &[4, 8, 2])));
    let paths = [folder.write("model.safetensors", &entries, 1)?];
    // SAFETY: the file does not change.
    let theirs = unsafe { ShardedSafeTensors::var_builder(&paths, DType::F32, device) }?;
    for (dim, rank, world_size) in [(0, 0, 1), (0, 0, 2), (0, 3, 4), (1, 0, 4), (1, 1, 2)] {
        let ours = sharded_var_builder(&paths, DType::F32, device)?;
        for (name, stored, shape) in &entries {
            let (shard, dtype) = (Shard { dim, rank, world_size }, (*stored).try_into()?);
            let found = ours.get_with_hints_dtype(&shape[..], name, shard, dtype)?;
            let expected = theirs.get_with_hints_dtype(&shape[..], name, shard, dtype)?;
            check_equal(&found, &expected, &format!("{name}, {shard:?}"))?;
        }
    }
    let ours = sharded_var_builder(&paths, DType::F32, device)?;
    let found = ours.get_with_hints((), "bf16", Shard { dim: 2, rank: 1, world_size: 2 })?;
    let whole = stock_builder(&paths, DType::F32, &Device::Cpu)?.get_unchecked("bf16")?;
    check_equal(&found, &whole.narrow(2, 1, 1)?.to_device(device)?, "the last dimension")
}

fn a_shard_that_cannot_be_cut_is_refused(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let paths = [folder.write("model.safetensors", &[entry("weight", Dtype::F32, &[4, 6])], 1)?];
    let ours = sharded_var_builder(&paths, DType::F32, device)?;
    // SAFETY: the file does not change.
    let theirs = unsafe { ShardedSafeTensors::var_builder(&paths, DType::F32, device) }?;
    let shard = |dim, rank, world_size| Shard { dim, rank, world_size };
    for (shard, word) in
        [(shard(1, 0, 4), "4"), (shard(0, 2, 2), "rank 2"), (shard(0, 0, 1), "shape")]
    {
        let found = ours.get_with_hints((), "weight", shard);
        assert_same_error(found, theirs.get_with_hints((), "weight", shard), word);
    }
    // candle panics on these.
    assert_refused(ours.get_with_hints((), "weight", shard(2, 0, 2)), "no dimension 2");
    assert_refused(ours.get_with_hints((), "weight", shard(0, 0, 0)), "no rank 0");
    Ok(())
}

pub(crate) fn published_models_equal_candles(device: &Device) -> Result<()> {
    for folder in env::split_paths(&env::var_os(MODELS).context(MODELS)?) {
        // SAFETY: the file does not change.
        let theirs = unsafe { MmapedSafetensors::new(folder.join("model.safetensors")) }?;
        let ours = var_builder(&[&folder], DType::F32, device)?;
        let loaded = memlane_candle::load(&folder, device)?;
        assert!(!loaded.is_empty() && loaded.len() == theirs.tensors().len());
        for (name, _) in theirs.tensors() {
            let expected = theirs.load(&name, device)?;
            check_equal(&ours.get_unchecked_dtype(&name, expected.dtype())?, &expected, &name)?;
            check_equal(&loaded[&name], &expected, &name)?;
        }
    }
    Ok(())
}
