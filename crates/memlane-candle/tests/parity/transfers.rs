//! `to_device`, `from_slice` and `to_vec`.

use std::fmt::Debug;

use anyhow::Result;
use candle_core::{DType, Device, Tensor, Var, WithDType};
use memlane_candle::{from_slice, to_device, to_vec};

use crate::fixture::*;
use crate::{Tests, tests};

pub(crate) const TESTS: Tests = tests![
    every_type_and_layout_moves_both_ways_as_with_candle,
    slices_and_vecs_of_any_size_equal_candles,
    to_vec_gives_any_layout_row_major,
    a_wrong_shape_or_type_is_refused,
    a_gradient_passes_through_a_move,
];

fn every_type_and_layout_moves_both_ways_as_with_candle(device: &Device) -> Result<()> {
    // Long enough for memlane to download, and the last for it to upload.
    let each = DTYPES.map(|dtype| (dtype, [6, 8, 5500 / dtype.size_in_bytes()]));
    for (dtype, shape) in each.into_iter().chain([(DType::F64, [6, 80, 301])]) {
        let on_host = random(dtype, &shape, 1)?;
        for (from, to) in [(on_host.to_device(device)?, &Device::Cpu), (on_host, device)] {
            for view in views(&from)? {
                let what = format!("{dtype:?}, {:?}, to {to:?}", view.layout());
                check_equal(&to_device(&view, to)?, &view.to_device(to)?, &what)?;
            }
        }
    }
    let packed = Tensor::from_raw_buffer(&[1, 2, 3], DType::F6E2M3, &[4], &Device::Cpu)?;
    match (to_device(&packed, device), packed.to_device(device)) {
        (Ok(ours), Ok(theirs)) => check_equal(&ours, &theirs, "six bits")?,
        (ours, theirs) => assert_same_error(ours, theirs, "F6E2M3"),
    }
    Ok(())
}

fn slices_and_vecs_of_any_size_equal_candles(device: &Device) -> Result<()> {
    fn check<T: WithDType + Debug>(device: &Device) -> Result<()> {
        for len in [0, 6, 300_000] {
            let data = match len {
                0 => Vec::new(),
                _ => random(T::DTYPE, &[len], len)?.to_vec1::<T>()?,
            };
            let tensor = from_slice(&data, (len / 2, 2), device)?;
            check_equal(
                &tensor,
                &Tensor::from_slice(&data, (len / 2, 2), device)?,
                T::DTYPE.as_str(),
            )?;
            assert!(to_vec::<T>(&tensor)? == data, "{len} of {:?}", T::DTYPE);
        }
        Ok(())
    }
    check::<u8>(device)?;
    check::<i16>(device)?;
    check::<i64>(device)?;
    check::<half::bf16>(device)?;
    check::<half::f16>(device)?;
    check::<f32>(device)
}

fn to_vec_gives_any_layout_row_major(device: &Device) -> Result<()> {
    fn check<T: WithDType + Debug>(device: &Device) -> Result<()> {
        let on_host = random(T::DTYPE, &[6, 8, 10], 1)?;
        for (view, expected) in views(&on_host.to_device(device)?)?.iter().zip(views(&on_host)?) {
            let expected = expected.flatten_all()?.to_vec1::<T>()?;
            assert_eq!(to_vec::<T>(view)?, expected, "{:?}", view.layout());
        }
        Ok(())
    }
    check::<f32>(device)?;
    // candle has no kernel that gathers these.
    check::<i16>(device)
}

fn a_wrong_shape_or_type_is_refused(device: &Device) -> Result<()> {
    assert_refused(from_slice(&[1_f32; 5], (2, 3), device), "size 5");
    let tensor = from_slice(&[1_f32; 6], 6, device)?;
    assert_same_error(to_vec::<u32>(&tensor), tensor.to_vec1::<u32>(), "F32");
    Ok(())
}

fn a_gradient_passes_through_a_move(device: &Device) -> Result<()> {
    let variable = Var::new(&[1_f32, 2.0], &Device::Cpu)?;
    let back = to_device(&to_device(&variable, device)?, &Device::Cpu)?;
    let gradients = back.sqr()?.sum_all()?.backward()?;
    assert_eq!(gradients.get(&variable).expect("the move lost it").to_vec1::<f32>()?, [2.0, 4.0]);
    Ok(())
}
