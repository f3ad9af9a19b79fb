//! What a model asks of a stored tensor, and the slice of the file that gives it.

#![forbid(unsafe_code)]

use candle_core::{DType, Error, Result, Shape};
use candle_nn::var_builder::Shard;
use memlane::checkpoint::TensorSlice;

use crate::dtype::check_loadable;
use crate::error::from_memlane;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Part {
    pub(crate) dtype: DType,
    /// `None` for the whole tensor.
    pub(crate) shard: Option<Shard>,
}

impl Part {
    /// This part of `whole`, still in its stored type.
    pub(crate) fn cut(self, whole: &TensorSlice) -> Result<TensorSlice> {
        check_loadable(whole.info())?;
        let Some(Shard { dim, rank, world_size }) = self.shard else { return Ok(whole.clone()) };
        let is_uneven = |extent: &usize| world_size > 0 && !extent.is_multiple_of(world_size);
        if whole.shape().get(dim).is_some_and(is_uneven) {
            let shape = whole.shape().into();
            return Err(Error::ShapeMismatchSplit { shape, dim, n_parts: world_size });
        }
        whole.shard(dim, rank, world_size).map_err(from_memlane)
    }

    /// This part of `whole`, converted as it loads where memlane can do that. candle does the rest.
    pub(crate) fn cut_and_convert(self, whole: &TensorSlice) -> Result<TensorSlice> {
        let slice = self.cut(whole)?;
        let converted = crate::dtype::from_candle(self.dtype).map(|dtype| slice.convert(dtype));
        Ok(converted.and_then(memlane::Result::ok).unwrap_or(slice))
    }
}

/// Fails as candle's builders do.
pub(crate) fn check_shape(tensor: &TensorSlice, expected: &Shape) -> Result<()> {
    check_dims(tensor.info().name(), tensor.shape(), expected)
}

pub(crate) fn check_dims(name: &str, dims: &[usize], expected: &Shape) -> Result<()> {
    if dims == expected.dims() {
        return Ok(());
    }
    let msg = format!("shape mismatch for {name}");
    Err(Error::UnexpectedShape { msg, expected: expected.clone(), got: dims.into() }.bt())
}
