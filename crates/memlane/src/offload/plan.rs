//! Which layers stay on the device, and how much room the others take turns in.

#![forbid(unsafe_code)]

/// Layers take turns in two buffers: one computes while the other fills. A third evens out layers that
/// differ in their time, and is taken if the budget holds this many.
const ROOMY: usize = 6;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// For each layer, whether it stays.
    pub(super) resident: Vec<bool>,
    /// The buffers that the others pass through, and the bytes of each.
    pub(super) buffers: usize,
    pub(super) buffer_bytes: usize,
}

impl Plan {
    /// The plan that moves the fewest bytes in a pass, among those that overlap moving with computing
    /// if there are any. `None` if the budget does not hold the largest layer.
    pub(super) fn new(sizes: &[usize], budget: usize) -> Option<Self> {
        if sizes.iter().sum::<usize>() <= budget {
            return Some(Self { resident: vec![true; sizes.len()], buffers: 0, buffer_bytes: 0 });
        }
        // A few large layers, such as embeddings, may cost less resident than buffers of their size.
        let (mut best, mut least) = (None, (true, usize::MAX));
        for (index, &size) in sizes.iter().enumerate() {
            if size == 0 || sizes[..index].contains(&size) {
                continue;
            }
            let larger: usize = sizes.iter().filter(|&&other| other > size).sum();
            let room = budget.saturating_sub(larger);
            let buffers = (room / size).min(if room / size >= ROOMY { 3 } else { 2 });
            if buffers > 0 {
                let resident = spread(sizes, size, room - buffers * size);
                let moved = sizes.iter().zip(&resident).filter(|(_, stays)| !**stays);
                let cost = (buffers == 1, moved.map(|(size, _)| size).sum());
                if cost < least {
                    (best, least) = (Some(Self { resident, buffers, buffer_bytes: size }), cost);
                }
            }
        }
        best
    }
}

/// Keeps the layers above `largest`, and others of `room` bytes in all. Those are spread evenly, so
/// that the link has work to do while each of them computes.
fn spread(sizes: &[usize], largest: usize, mut room: usize) -> Vec<bool> {
    let mut resident: Vec<_> = sizes.iter().map(|&size| size > largest).collect();
    let total: usize = sizes.iter().filter(|&&size| size <= largest).sum();
    let (share, mut credit) = (room as u128, 0);
    // The first round keeps a layer whenever the share of the bytes so far pays for it, and the second
    // keeps whatever still fits.
    for evenly in [true, false] {
        for (stays, &size) in resident.iter_mut().zip(sizes).filter(|(stays, _)| !**stays) {
            let price = if evenly { size as u128 * total as u128 } else { 0 };
            credit += size as u128 * share;
            if size <= room && credit >= price {
                (*stays, room, credit) = (true, room - size, credit - price);
            }
        }
    }
    resident
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(sizes: &[usize], budget: usize) -> Option<(String, usize)> {
        let plan = Plan::new(sizes, budget)?;
        Some((plan.resident.iter().map(|&it| if it { 'R' } else { '.' }).collect(), plan.buffers))
    }

    #[test]
    fn what_fits_stays_and_is_spread_among_the_rest() {
        assert_eq!(drawn(&[10; 12], 120), Some(("RRRRRRRRRRRR".into(), 0)));
        assert_eq!(drawn(&[10; 12], 60), Some(("...R...R...R".into(), 3)));
        assert_eq!(drawn(&[10; 12], 40), Some((".....R.....R".into(), 2)));
    }

    #[test]
    fn one_large_layer_stays_rather_than_size_the_buffers() {
        assert_eq!(drawn(&[50, 10, 10, 10, 10], 70), Some(("R....".into(), 2)));
    }

    #[test]
    fn any_budget_that_holds_the_largest_layer_has_a_plan_within_it() {
        let sizes = [7, 0, 30, 7, 9, 1, 30, 12];
        for budget in 0..100 {
            let Some(plan) = Plan::new(&sizes, budget) else {
                assert!(budget < 30);
                continue;
            };
            let mut taken = plan.buffers * plan.buffer_bytes;
            for (&size, stays) in sizes.iter().zip(plan.resident) {
                assert!(stays || (size <= plan.buffer_bytes && plan.buffers > 0));
                taken += if stays { size } else { 0 };
            }
            assert!(taken <= budget);
        }
    }
}
