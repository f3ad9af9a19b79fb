//! Shapes and strides. A buffer is linear, so only dense, row-major tensors have a layout here.

#![forbid(unsafe_code)]

use memlane_core::{Error, ErrorKind, Result};

use super::DlpackType;

/// The most dimensions, which is also NumPy's limit.
pub(super) const MAX_DIMENSIONS: usize = 64;

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) dtype: DlpackType,
    pub(super) shape: Vec<usize>,
    pub(super) bytes: usize,
}

impl Layout {
    pub(super) fn new(dtype: DlpackType, shape: Vec<usize>) -> Result<Self> {
        // Empty axes are left out, so that no stride of an empty tensor overflows either.
        let span = shape.iter().try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len.max(1)));
        let Some(span) = span.filter(|&span| isize::try_from(span).is_ok()) else {
            let message = format!("a tensor of {dtype} with the shape {shape:?} is too large");
            return Err(Error::new(ErrorKind::SizeOverflow, message));
        };
        Ok(Self { dtype, bytes: if shape.contains(&0) { 0 } else { span }, shape })
    }

    /// Checks a producer's description. No strides mean dense ones.
    pub(super) fn parse(dtype: DlpackType, shape: &[i64], strides: Option<&[i64]>) -> Result<Self> {
        let Ok(lens) = shape.iter().map(|&len| usize::try_from(len)).collect() else {
            return Err(Error::new(ErrorKind::InvalidData, format!("{shape:?} is no shape")));
        };
        let layout = Self::new(dtype, lens)?;
        let dense = layout.strides();
        // The stride of an axis with one element is never used, and producers put anything there.
        let differs =
            |strides: &&[i64]| (0..shape.len()).any(|at| shape[at] > 1 && strides[at] != dense[at]);
        match strides.filter(differs) {
            Some(strides) if layout.bytes > 0 => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "the strides {strides:?} are not those of a contiguous tensor of the shape \
                     {shape:?}, which are {dense:?}; make it contiguous first"
                ),
            )),
            _ => Ok(layout),
        }
    }

    /// In elements.
    pub(super) fn strides(&self) -> Vec<i64> {
        let mut strides = vec![1; self.shape.len()];
        for axis in (1..strides.len()).rev() {
            strides[axis - 1] = strides[axis] * self.shape[axis].max(1) as i64;
        }
        strides
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Where each element is, in row-major order of its indices.
    fn offsets(shape: &[i64], strides: &[i64]) -> Vec<i64> {
        shape.iter().zip(strides).fold(vec![0], |outer, (&len, &stride)| {
            outer.iter().flat_map(|start| (0..len).map(move |at| start + at * stride)).collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_tensor_is_accepted_just_if_its_elements_are_in_a_row(axes in vec((0..4_i64, -1..7_i64), 0..4)) {
            let (shape, strides): (Vec<i64>, Vec<i64>) = axes.into_iter().unzip();
            let offsets = offsets(&shape, &strides);
            let dense = offsets.iter().copied().eq(0..offsets.len() as i64);
            let bytes = Layout::parse(DlpackType::F32, &shape, Some(&strides)).ok().map(|layout| layout.bytes);
            prop_assert_eq!(bytes, dense.then_some(offsets.len() * 4));
        }

        #[test]
        fn no_shape_overflows(shape in vec(prop_oneof![0..3_i64, 1_i64 << 30..1 << 32, any::<i64>()], 0..5)) {
            if let Ok(layout) = Layout::parse(DlpackType::I64, &shape, None) {
                prop_assert_eq!(layout.bytes as i128, shape.iter().map(|&len| i128::from(len)).product::<i128>() * 8);
                prop_assert!(layout.strides().iter().all(|&stride| stride > 0));
            }
        }
    }
}
