//! Parked weights, whole and layer by layer.

use std::collections::HashMap;
use std::thread;

use anyhow::Result;
use candle_core::{DType, Device, Module, Tensor, Var};
use candle_nn::{VarBuilder, VarMap, linear, rms_norm};
use candle_transformers::models::llama::{Cache, Config, Llama};
use memlane_candle::ParkedWeights;
use safetensors::Dtype;

use crate::fixture::*;
use crate::{Tests, tests};

pub(crate) const TESTS: Tests = tests![
    every_stored_type_and_shape_comes_back_as_candle_loads_it,
    every_layout_comes_back_from_either_side,
    floats_are_parked_as_the_type_that_is_named,
    a_builder_converts_to_its_type,
    weights_are_packed_and_tied_ones_are_parked_once,
    a_copy_does_not_follow_its_source,
    errors_are_of_candles_kinds,
    bad_prefixes_budgets_and_indices_are_refused,
    a_parked_llama_gives_the_logits_of_a_resident_one,
    any_budget_gives_the_output_of_the_resident_model,
    layers_come_in_any_order_and_a_tensor_that_is_kept_stays_right,
    what_fits_stays_and_the_rest_takes_turns_within_the_budget,
    threads_share_a_builder_for_any_device,
];

pub(crate) fn prefixes(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| format!("layers.{n}"))
}

/// Layers of one tensor each, on the host.
pub(crate) fn model(count: usize, bytes: usize) -> Result<HashMap<String, Tensor>> {
    (0..count).map(|n| Ok((format!("layers.{n}.weight"), weights(bytes / 2, n)?))).collect()
}

/// Checks a tensor of any device against one on the host.
pub(crate) fn check_values(found: &Tensor, expected: &Tensor, what: &str) -> Result<()> {
    check_equal(&found.to_device(&Device::Cpu)?, expected, what)
}

/// Gives `check` a builder of the whole model, and one of a layer that streams and holds it all.
fn both_ways(
    parked: &ParkedWeights,
    dtype: DType,
    device: &Device,
    check: impl Fn(VarBuilder<'_>) -> Result<()>,
) -> Result<()> {
    check(parked.var_builder(dtype, device))?;
    let mut budgets = (0..).map(|step| (256.0 * 1.5_f64.powi(step)) as usize).take(40);
    let layers = budgets.find_map(|budget| parked.layers([""; 3], budget, dtype, device).ok());
    let mut layers = layers.expect("no budget holds it");
    assert!(!layers.is_resident(1));
    check(layers.get(1)?)
}

fn every_stored_type_and_shape_comes_back_as_candle_loads_it(device: &Device) -> Result<()> {
    let (folder, entries) = (Folder::new()?, every_kind());
    let paths = [folder.write("model.safetensors", &entries, 1)?];
    let theirs = candle_core::safetensors::load(&paths[0], device)?;
    let on_host = candle_core::safetensors::load(&paths[0], &Device::Cpu)?;
    let all = [
        ParkedWeights::load(&paths, None, device)?,
        ParkedWeights::new(&theirs, device)?,
        ParkedWeights::new(&on_host, device)?,
    ];
    drop(folder);
    all.iter().try_for_each(|parked| {
        both_ways(parked, DType::F32, device, |ours| {
            for (name, expected) in &theirs {
                assert!(ours.contains_tensor(name));
                let found = ours.to_dtype(expected.dtype()).get(expected.shape(), name)?;
                check_equal(&found, expected, name)?;
                assert!(found.device().same_device(device));
                check_equal(&ours.get_unchecked_dtype(name, expected.dtype())?, expected, name)?;
            }
            assert!(!ours.contains_tensor("of"));
            Ok(())
        })
    })
}

fn every_layout_comes_back_from_either_side(device: &Device) -> Result<()> {
    for dtype in DTYPES {
        let on_host = random(dtype, &[6, 8, 10], 1)?;
        let expected = views(&on_host)?;
        for source in [on_host.to_device(device)?, on_host] {
            let names = (0..).map(|n: usize| n.to_string());
            let parked = ParkedWeights::new(&names.zip(views(&source)?).collect(), device)?;
            let builder = parked.var_builder(dtype, device);
            for (n, view) in expected.iter().enumerate() {
                let found = builder.get(view.shape(), &n.to_string())?;
                check_values(&found, view, &format!("{dtype:?}, {:?}", view.layout()))?;
            }
        }
    }
    let packed = Tensor::from_raw_buffer(&[1, 2, 3, 4], DType::F4, &[2, 4], device)?;
    let tensors = HashMap::from([("columns".to_owned(), packed.t()?)]);
    assert_refused(ParkedWeights::new(&tensors, device), "contiguous");
    Ok(())
}

fn floats_and_integers(folder: &Folder) -> Result<([std::path::PathBuf; 1], [Entry; 5])> {
    let stored = [Dtype::F32, Dtype::F16, Dtype::BF16, Dtype::F64, Dtype::U32];
    let entries = stored.map(|dtype| (dtype.to_string(), dtype, vec![30, 31]));
    Ok(([folder.write("model.safetensors", &entries, 1)?], entries))
}

fn floats_are_parked_as_the_type_that_is_named(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let (paths, entries) = floats_and_integers(&folder)?;
    let theirs = stock_builder(&paths, DType::F32, &Device::Cpu)?;
    for floats in [DType::F32, DType::F16, DType::BF16] {
        let parked = ParkedWeights::load(&paths, Some(floats), device)?;
        assert_eq!(parked.stored_bytes(), 30 * 31 * (3 * floats.size_in_bytes() + 8 + 4));
        let ours = parked.var_builder(floats, device);
        for (name, stored, _) in &entries {
            let is_kept = matches!(stored, Dtype::F64 | Dtype::U32);
            let dtype = if is_kept { (*stored).try_into()? } else { floats };
            let expected = theirs.get_unchecked_dtype(name, dtype)?;
            check_values(&ours.get_unchecked_dtype(name, dtype)?, &expected, name)?;
        }
    }
    assert_refused(ParkedWeights::load(&paths, Some(DType::U8), device), "U8");
    Ok(())
}

fn a_builder_converts_to_its_type(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let (paths, entries) = floats_and_integers(&folder)?;
    let parked = ParkedWeights::load(&paths, None, device)?;
    for dtype in [DType::F32, DType::F64] {
        let theirs = stock_builder(&paths, dtype, device)?;
        both_ways(&parked, dtype, device, |ours| {
            entries.iter().try_for_each(|(name, _, shape)| {
                check_equal(&ours.get(&shape[..], name)?, &theirs.get(&shape[..], name)?, name)
            })
        })?;
    }
    Ok(())
}

fn weights_are_packed_and_tied_ones_are_parked_once(device: &Device) -> Result<()> {
    const BYTES: usize = 3 << 20;
    let tied = weights(BYTES / 2, 1)?;
    let tensors = ["embed", "head"].map(|name| (name.to_owned(), tied.clone()));
    let parked = ParkedWeights::new(&tensors.into(), device)?;
    assert!((BYTES / 3..BYTES * 3 / 4).contains(&parked.stored_bytes()), "{parked:?}");
    both_ways(&parked, DType::BF16, device, |ours| {
        let check = |name| check_values(&ours.get_unchecked(name)?, &tied, name);
        check("embed").and(check("head"))
    })
}

fn a_copy_does_not_follow_its_source(device: &Device) -> Result<()> {
    let [old, new] = [random(DType::F32, &[50_000], 1)?, random(DType::F32, &[50_000], 2)?];
    let variable = Var::from_vec(old.to_vec1::<f32>()?, 50_000, device)?;
    let tensors = HashMap::from([("weight".to_owned(), variable.as_tensor().clone())]);
    let (parked, new) = (ParkedWeights::new(&tensors, device)?, new.to_device(device)?);
    variable.set(&new)?;
    let builder = parked.var_builder(DType::F32, device);
    drop(parked);
    check_values(&builder.get_unchecked("weight")?, &old, "weight")
}

fn errors_are_of_candles_kinds(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    let entries = [("weight", Dtype::F32), ("mask", Dtype::BOOL)];
    let entries = entries.map(|(name, dtype)| (name.to_owned(), dtype, vec![2, 3]));
    let paths = [folder.write("model.safetensors", &entries, 1)?];
    let theirs = stock_builder(&paths, DType::F32, device)?;
    both_ways(&ParkedWeights::load(&paths, None, device)?, DType::F32, device, |ours| {
        assert_same_error(ours.get(6, "weight"), theirs.get(6, "weight"), "weight");
        assert_same_error(ours.get(6, "bias"), theirs.get(6, "bias"), "bias");
        assert_same_error(ours.get_unchecked("bias"), theirs.get_unchecked("bias"), "bias");
        assert_same_error(ours.get((2, 3), "mask"), theirs.get((2, 3), "mask"), "BOOL");
        assert!(ours.contains_tensor("mask") && theirs.contains_tensor("mask"));
        check_equal(&ours.get((2, 3), "weight")?, &theirs.get((2, 3), "weight")?, "weight")
    })?;
    let absent = [folder.path("absent.safetensors")];
    let theirs = stock_builder(&absent, DType::F32, device);
    assert_same_error(ParkedWeights::load(&absent, None, device), theirs, "absent");
    Ok(())
}

fn bad_prefixes_budgets_and_indices_are_refused(device: &Device) -> Result<()> {
    let parked = ParkedWeights::new(&model(12, 1024)?, device)?;
    let layers = |prefixes: &[&str], budget| parked.layers(prefixes, budget, DType::BF16, device);
    assert_refused(layers(&["layers.0", "layers.12"], 1 << 20), "layers.12");
    assert_refused(layers(&["layer"], 1 << 20), "layer.*");
    assert_refused(layers(&["layers.0"], 1023), "largest layer");
    assert!(layers(&[], 0)?.is_empty());

    // Layers 10 and 11 are not under this prefix, or the budget would not hold them.
    let mut one = layers(&["layers.1"], 1024)?;
    assert_refused(one.get(1), "layer 1");
    let builder = one.get(0)?;
    assert_eq!(builder.prefix(), "layers.1");
    assert_refused(builder.root().get_unchecked("layers.10.weight"), "layers.10.weight");
    Ok(())
}

/// The variables that `build` asks for, as it initializes them.
fn initialized<T>(
    build: impl FnOnce(VarBuilder<'_>) -> candle_core::Result<T>,
) -> Result<HashMap<String, Tensor>> {
    let variables = VarMap::new();
    build(VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu))?;
    let all = variables.data().lock().expect("no thread has panicked");
    Ok(all.iter().map(|(name, it)| (name.clone(), it.as_detached_tensor())).collect())
}

fn check_outputs(found: &Tensor, expected: &Tensor, what: &str) -> Result<()> {
    assert!(expected.flatten_all()?.to_vec1::<f32>()?.iter().all(|value| value.is_normal()));
    check_equal(found, expected, what)
}

fn a_parked_llama_gives_the_logits_of_a_resident_one(device: &Device) -> Result<()> {
    let config = Config {
        hidden_size: 64,
        intermediate_size: 96,
        vocab_size: 100,
        num_hidden_layers: 3,
        num_attention_heads: 4,
        num_key_value_heads: 2,
        max_position_embeddings: 16,
        ..Config::config_7b_v2(false)
    };
    let logits = |builder| {
        let mut cache = Cache::new(false, DType::F32, &config, device)?;
        let tokens = Tensor::new(&[[1_u32, 45, 74, 31]], device)?;
        Llama::load(builder, &config)?.forward(&tokens, 0, &mut cache)
    };
    let tensors = initialized(|builder| Llama::load(builder, &config))?;
    let parked = ParkedWeights::new(&tensors, device)?;
    let expected = logits(VarBuilder::from_tensors(tensors, DType::F32, device))?;
    (0..2).try_for_each(|_| {
        check_outputs(&logits(parked.var_builder(DType::F32, device))?, &expected, "logits")
    })
}

/// A residual block, whose layers differ in size.
fn block(index: usize, state: &Tensor, builder: VarBuilder<'_>) -> candle_core::Result<Tensor> {
    let inner = 64 + 16 * (index % 3);
    let hidden = rms_norm(64, 1e-5, builder.pp("norm"))?.forward(state)?;
    let hidden = linear(64, inner, builder.pp("up"))?.forward(&hidden)?.silu()?;
    state + linear(inner, 64, builder.pp("down"))?.forward(&hidden)?
}

fn any_budget_gives_the_output_of_the_resident_model(device: &Device) -> Result<()> {
    const LAYERS: usize = 12;
    let resident = |builder: VarBuilder<'_>, state: &Tensor| {
        let step = |state, (n, prefix)| block(n, &state, builder.pp(prefix));
        prefixes(LAYERS).enumerate().try_fold(state.clone(), step)
    };
    let input = weights(3 * 64, 1)?.to_dtype(DType::F32)?.reshape((3, 64))?;
    let tensors = initialized(|builder| resident(builder, &input))?;
    let (parked, input) = (ParkedWeights::new(&tensors, device)?, input.to_device(device)?);
    let expected = resident(VarBuilder::from_tensors(tensors, DType::F32, device), &input)?;
    check_outputs(&resident(parked.var_builder(DType::F32, device), &input)?, &expected, "whole")?;
    for kib in [50, 100, 125, 320, 500] {
        let mut layers = parked.layers(prefixes(LAYERS), kib << 10, DType::F32, device)?;
        assert_eq!((0..LAYERS).all(|index| layers.is_resident(index)), kib == 500);
        for _pass in 0..3 {
            let step = |state, index| block(index, &state, layers.get(index)?);
            let found = (0..LAYERS).try_fold(input.clone(), step)?;
            check_outputs(&found, &expected, &format!("{kib} KiB"))?;
        }
    }
    Ok(())
}

fn layers_come_in_any_order_and_a_tensor_that_is_kept_stays_right(device: &Device) -> Result<()> {
    const BYTES: usize = 20 << 10;
    let tensors = model(10, BYTES)?;
    let parked = ParkedWeights::new(&tensors, device)?;
    let (mut layers, mut kept) =
        (parked.layers(prefixes(10), 4 * BYTES, DType::BF16, device)?, vec![]);
    drop(parked);
    for index in (0..10).chain((0..10).rev()).chain([3, 3, 9, 1, 7, 2, 8, 0, 5]) {
        kept.push((format!("layers.{index}.weight"), layers.get(index)?.get(BYTES / 2, "weight")?));
    }
    drop(layers);
    kept.iter().try_for_each(|(name, found)| check_values(found, &tensors[name], name))
}

fn what_fits_stays_and_the_rest_takes_turns_within_the_budget(device: &Device) -> Result<()> {
    let bytes = crate::usage::tensor_bytes(device);
    let parked = ParkedWeights::new(&model(12, bytes)?, device)?;
    // What the first restore makes is kept.
    parked.layers(prefixes(1), bytes, DType::BF16, device)?;
    let held = crate::usage::count_tensors(device)?;
    for (room, streamed) in [(12, 0), (2, 12), (1, 12), (5, 9), (7, 8)] {
        let mut layers = parked.layers(prefixes(12), room * bytes, DType::BF16, device)?;
        let resident = (0..12).filter(|&index| layers.is_resident(index)).count();
        assert_eq!(resident, 12 - streamed, "room for {room}");
        for index in (0..12).chain(0..3) {
            layers.get(index)?.get_unchecked("weight")?;
            // No fewer either: the rest of the room holds the layers that come next.
            assert_eq!(held()?, room, "at layer {index}");
        }
        drop(layers);
        assert_eq!(held()?, 0);
    }

    let builder = parked.var_builder(DType::BF16, device);
    assert_eq!(held()?, 0);
    builder.get_unchecked("layers.7.weight")?;
    assert_eq!(held()?, 4, "the layers after it are restored ahead");
    drop(builder);
    assert_eq!(held()?, 0);
    Ok(())
}

fn threads_share_a_builder_for_any_device(device: &Device) -> Result<()> {
    let tensors = model(8, 20 << 10)?;
    let mut devices = vec![device.clone(), device.clone(), Device::Cpu];
    devices.extend(Device::new_cuda(1).ok().filter(|_| device.is_cuda()));
    for parked_for in [device, &Device::Cpu] {
        let builder = ParkedWeights::new(&tensors, parked_for)?.var_builder(DType::BF16, device);
        let read = |on: &Device| {
            let builder = builder.clone().set_device(on.clone());
            tensors.iter().try_for_each(|(name, expected)| {
                let found = builder.get_unchecked(name)?;
                assert!(found.device().same_device(on));
                check_values(&found, expected, name)
            })
        };
        thread::scope(|scope| {
            let threads: Vec<_> = devices.iter().map(|on| scope.spawn(|| read(on))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a reader panicked"))
        })?;
    }
    Ok(())
}
