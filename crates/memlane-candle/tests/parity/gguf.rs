//! GGUF files, as `QTensor`s.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;
use candle_core::quantized::gguf_file::{self, Content, Value};
use candle_core::quantized::{GgmlDType, QMatMul, QStorage, QTensor};
use candle_core::{DType, Device, Module};
use memlane_candle::load_gguf;

use crate::fixture::*;
use crate::{Tests, tests};

pub(crate) const TESTS: Tests = tests![
    every_type_and_the_metadata_equal_candles,
    matmul_on_loaded_tensors_equals_candles,
    a_type_that_candle_lacks_and_a_damaged_file_are_refused,
    safetensors_beside_the_gguf_do_not_pass_for_it,
    names_that_end_in_nul_and_scalars_load,
];

pub(crate) fn tensor(dtype: GgmlDType, shape: &[usize], seed: usize) -> Result<QTensor> {
    let bytes = shape.iter().product::<usize>() / dtype.block_size() * dtype.type_size();
    let storage = QStorage::from_data(noise(bytes, seed).into(), &Device::Cpu, dtype)?;
    Ok(QTensor::new(storage, shape)?)
}

pub(crate) fn write(
    folder: &Folder,
    metadata: &[(&str, Value)],
    tensors: &[(String, QTensor)],
) -> Result<PathBuf> {
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (*key, value)).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let path = folder.path("model.gguf");
    gguf_file::write(&mut File::create(&path)?, &metadata, &tensors)?;
    Ok(path)
}

fn every_type_and_the_metadata_equal_candles(device: &Device) -> Result<()> {
    use GgmlDType::*;
    let dtypes = [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, Q8_1, Q8K];
    let named = |(seed, dtype)| Ok((format!("{dtype:?}"), tensor(dtype, &[3, 512], seed)?));
    let mut tensors = dtypes.into_iter().enumerate().map(named).collect::<Result<Vec<_>>>()?;
    tensors.insert(2, ("experts".to_owned(), tensor(Q8_0, &[8, 1024, 4096], 99)?));
    let texts = Value::Array(vec![Value::String("é\0".to_owned()), Value::String(String::new())]);
    let metadata = [
        ("a.u8", Value::U8(1)),
        ("a.i16", Value::I16(-2)),
        ("a.u32", Value::U32(3)),
        ("a.i64", Value::I64(-4)),
        ("a.f32", Value::F32(0.5)),
        ("a.bool", Value::Bool(true)),
        ("a.scores", Value::Array(vec![Value::F64(1.5), Value::F64(-0.0)])),
        ("a.nested", Value::Array(vec![texts.clone(), texts])),
    ];
    let folder = Folder::new()?;
    let path = write(&folder, &metadata, &tensors)?;

    let (mut ours, mut file) = (load_gguf(&path, device)?, File::open(&path)?);
    let theirs = Content::read(&mut file)?;
    assert_eq!((ours.metadata.len(), ours.tensors.len()), (metadata.len(), tensors.len()));
    for (key, value) in &theirs.metadata {
        assert_eq!(format!("{:?}", ours.metadata[key]), format!("{value:?}"));
    }
    for (name, written) in &tensors {
        let found = ours.take(name)?;
        // candle's reader refuses two of the types that its tensors hold.
        let read = (!matches!(written.dtype(), Q8_1 | Q8K))
            .then(|| theirs.tensor(&mut file, name, device));
        let read = read.transpose()?;
        let expected = read.as_ref().unwrap_or(written);
        assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
        assert!(found.device().same_device(device) && found.data()? == expected.data()?, "{name}");
        assert_refused(ours.take(name), name);
    }
    Ok(())
}

/// On a card the kernels also read the padding behind the blocks, which the bytes alone do not show.
fn matmul_on_loaded_tensors_equals_candles(device: &Device) -> Result<()> {
    use GgmlDType::*;
    let values = |rows: usize, seed| {
        anyhow::Ok(weights(rows * 768, seed)?.to_dtype(DType::F32)?.reshape((rows, 768))?)
    };
    let dtypes = [F32, F16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K];
    let named = |dtype| Ok((format!("{dtype:?}"), QTensor::quantize(&values(8, 1)?, dtype)?));
    let tensors = dtypes.into_iter().map(named).collect::<Result<Vec<_>>>()?;
    let folder = Folder::new()?;
    let path = write(&folder, &[], &tensors)?;

    let (mut loaded, mut file) = (load_gguf(&path, device)?, File::open(&path)?);
    let content = Content::read(&mut file)?;
    for (name, _) in &tensors {
        let ours = QMatMul::from_qtensor(loaded.take(name)?)?;
        let theirs = QMatMul::from_qtensor(content.tensor(&mut file, name, device)?)?;
        // A vector and a matrix take different kernels.
        for rows in [1, 20] {
            let input = values(rows, 2)?.to_device(device)?;
            let expected = theirs.forward(&input)?;
            assert!(expected.flatten_all()?.to_vec1::<f32>()?.iter().any(|it| it.is_normal()));
            check_equal(&ours.forward(&input)?, &expected, &format!("{name} by {rows} rows"))?;
        }
    }
    Ok(())
}

fn a_type_that_candle_lacks_and_a_damaged_file_are_refused(device: &Device) -> Result<()> {
    const IQ4_NL: u8 = 20;
    let folder = Folder::new()?;
    let path = write(&folder, &[], &[("weight".to_owned(), tensor(GgmlDType::Q4_0, &[512], 1)?)])?;
    let stock = || {
        Content::read(&mut File::open(&path)?)?.tensor(&mut File::open(&path)?, "weight", device)
    };
    let mut bytes = fs::read(&path)?;
    fs::write(&path, &bytes[..bytes.len() - 40])?;
    assert_same_error(load_gguf(&path, device), stock(), "model.gguf");
    // Past the header, the name and its one dimension lies the type. This one has Q4_0's size.
    bytes[24 + 8 + "weight".len() + 4 + 8] = IQ4_NL;
    fs::write(&path, &bytes)?;
    assert_same_error(load_gguf(&path, device), stock(), "IQ4_NL");
    fs::remove_file(&path)?;
    assert_same_error(load_gguf(&path, device), stock(), "model.gguf");
    Ok(())
}

fn safetensors_beside_the_gguf_do_not_pass_for_it(device: &Device) -> Result<()> {
    let folder = Folder::new()?;
    write(&folder, &[], &[("weight".to_owned(), tensor(GgmlDType::Q8_0, &[32], 1)?)])?;
    assert_eq!(load_gguf(folder.0.path(), device)?.tensors.len(), 1);
    let other = folder.write("model.safetensors", &layers(1, 4), 1)?;
    for path in [folder.0.path(), &other] {
        assert_refused(load_gguf(path, device), "not GGUF");
    }
    Ok(())
}

fn names_that_end_in_nul_and_scalars_load(device: &Device) -> Result<()> {
    let (folder, scale) = (Folder::new()?, tensor(GgmlDType::F32, &[1], 1)?);
    let expected = scale.data()?.into_owned();
    let path = write(&folder, &[("count\0", Value::U8(7))], &[("scale\0".to_owned(), scale)])?;
    // Take the tensor's one dimension out, and pad the header again after its type and offset.
    let mut bytes = fs::read(&path)?;
    let rank = bytes.windows(6).position(|name| name == b"scale\0").expect("it was written") + 6;
    bytes[rank] = 0;
    bytes[rank + 4..rank + 24].rotate_left(8);
    bytes[rank + 16..rank + 24].fill(0);
    fs::write(&path, bytes)?;
    let mut gguf = load_gguf(&path, device)?;
    assert_eq!(gguf.metadata["count"].to_u8()?, 7);
    assert_eq!(*gguf.take("scale")?.data()?, *expected);
    Ok(())
}
