//! The part of its storage that a view needs, and how to make the same view of a copy of that part.
//!
//! Gathering a strided tensor on the host is slower than sending it with its gaps, and would repeat
//! the elements of a broadcast. candle has no call that sets a tensor's strides, so the view is made
//! again from the calls that made it: reshape, narrow, permute and broadcast.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::ops::Range;

use candle_core::{Layout, Result, Shape, Tensor};

#[derive(Debug)]
pub(crate) struct Window {
    /// The elements of the storage.
    pub(crate) range: Range<usize>,
    /// Those elements as a row-major array, of which the view is a box. It has an axis for each of
    /// the view's dimensions that moves through the storage, and a last one for the gap between
    /// neighbouring elements. Empty for a contiguous view.
    axes: Vec<Axis>,
    shape: Shape,
}

#[derive(Debug)]
struct Axis {
    /// The view's dimension, if it is not the last axis.
    dim: Option<usize>,
    extent: usize,
    kept: Range<usize>,
}

impl Window {
    /// `None` if the view is no box of an array within `len` elements, as after `unfold`.
    pub(crate) fn of(layout: &Layout, len: usize) -> Option<Self> {
        let (shape, offset) = (layout.shape().clone(), layout.start_offset());
        let count = shape.elem_count();
        if count == 0 || layout.is_contiguous() {
            let range = if count == 0 { 0..0 } else { offset..offset + count };
            return (range.end <= len).then_some(Self { range, axes: Vec::new(), shape });
        }
        let moves = |&(dim, _): &(usize, usize)| shape.dims()[dim] > 1 && layout.stride()[dim] > 0;
        let mut steps: Vec<_> = layout.stride().iter().copied().enumerate().filter(moves).collect();
        steps.sort_by_key(|&(_, stride)| Reverse(stride));

        let (outer, row) = steps.first().map_or((1, 1), |&(dim, row)| (shape.dims()[dim], row));
        let start = offset - offset % row;
        let range = start..start + outer * row;
        let (mut axes, mut enclosing) = (Vec::new(), range.len());
        let steps = steps.into_iter().map(|(dim, stride)| (Some(dim), stride));
        for (dim, stride) in steps.chain([(None, 1)]) {
            let (extent, first) = (enclosing / stride, (offset - start) % enclosing / stride);
            let kept = first..first + dim.map_or(1, |dim| shape.dims()[dim]);
            if !enclosing.is_multiple_of(stride) || kept.end > extent {
                return None;
            }
            axes.push(Axis { dim, extent, kept });
            enclosing = stride;
        }
        (range.end <= len).then_some(Self { range, axes, shape })
    }

    /// The shape to give the copy.
    pub(crate) fn base_shape(&self) -> Shape {
        match self.axes.is_empty() {
            true => self.shape.clone(),
            false => self.axes.iter().map(|axis| axis.extent).collect::<Vec<_>>().into(),
        }
    }

    /// The view, of a copy that has the [base shape](Self::base_shape).
    pub(crate) fn view(&self, base: Tensor) -> Result<Tensor> {
        let Some(gap) = self.axes.len().checked_sub(1) else { return Ok(base) };
        let mut view = base;
        for (index, axis) in self.axes.iter().enumerate() {
            view = view.narrow(index, axis.kept.start, axis.kept.len())?;
        }
        let mut order: Vec<usize> = (0..gap).collect();
        order.sort_by_key(|&index| self.axes[index].dim);
        view = view.squeeze(gap)?.permute(order)?;
        for dim in 0..self.shape.rank() {
            if self.axes.iter().all(|axis| axis.dim != Some(dim)) {
                view = view.unsqueeze(dim)?;
            }
        }
        view.broadcast_as(&self.shape)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, IndexOp};

    use super::*;

    const LEN: usize = 2 * 3 * 4 * 5;

    fn numbers() -> Result<Tensor> {
        Tensor::arange(0, LEN as u32, &Device::Cpu)?.reshape((2, 3, 4, 5))
    }

    /// Copies the window of `view`, and returns how many elements that took.
    fn check(view: &Tensor) -> Result<usize> {
        let window =
            Window::of(view.layout(), LEN).unwrap_or_else(|| panic!("{:?}", view.layout()));
        let copy: Vec<u32> = window.range.clone().map(|number| number as u32).collect();
        let again = window.view(Tensor::from_vec(copy, window.base_shape(), &Device::Cpu)?)?;
        assert_eq!(again.dims(), view.dims());
        if view.elem_count() > 0 {
            assert_eq!(
                again.flatten_all()?.to_vec1::<u32>()?,
                view.flatten_all()?.to_vec1::<u32>()?
            );
        }
        Ok(window.range.len())
    }

    #[test]
    fn every_box_of_an_array_is_made_again_in_any_order_of_dimensions() -> Result<()> {
        let numbers = numbers()?;
        let cuts = |extent: usize| [0..extent, 0..1, 1..extent, extent - 1..extent, 1..2];
        for choice in 0..5_usize.pow(4) {
            let mut view = numbers.clone();
            for (dim, &extent) in numbers.dims().iter().enumerate() {
                let cut = &cuts(extent)[choice / 5_usize.pow(dim as u32) % 5];
                view = view.narrow(dim, cut.start, cut.len())?;
            }
            for order in [[0, 1, 2, 3], [3, 1, 0, 2], [1, 0, 3, 2]] {
                check(&view.permute(order.to_vec())?)?;
            }
        }
        Ok(())
    }

    #[test]
    fn only_the_rows_that_a_view_touches_are_copied() -> Result<()> {
        let numbers = numbers()?;
        assert_eq!(check(&numbers.i(1)?)?, 60);
        assert_eq!(check(&numbers.i((1, 2))?.t()?)?, 20);
        assert_eq!(check(&numbers.i((1, 2, 3))?.broadcast_as((1000, 5))?)?, 5);
        assert_eq!(check(&numbers.i((1, 2, 3, 4))?.broadcast_as((7, 7))?)?, 1);
        assert_eq!(check(&numbers.narrow(1, 3, 0)?)?, 0);
        Ok(())
    }

    #[test]
    fn a_view_that_is_no_box_is_left_to_candle() -> Result<()> {
        let flat = numbers()?.flatten_all()?;
        assert!(Window::of(flat.unfold(0, 4, 2)?.layout(), LEN).is_none());
        let askew = flat.narrow(0, 3, 20)?.reshape((4, 5))?.t()?;
        assert!(Window::of(askew.layout(), LEN).is_none());
        Ok(())
    }
}
