//! Managed memory's hints. A page lies on the card that it was made on until it is prefetched.

use std::slice;

use memlane_sys::driver::{
    CU_DEVICE_CPU, CU_DEVICE_INVALID, CUmem_advise as Advise, CUmem_range_attribute as Attribute,
};

use super::memory::Kind;
use super::{INVALID_VALUE, Result, State, Work, require};

const PAGE: usize = 64 << 10;

/// What is known of one page. A place is a card's ordinal, or `CU_DEVICE_CPU`.
#[derive(Clone, Copy)]
pub(super) struct Advice {
    lies_on: i32,
    read_mostly: bool,
    preferred: i32,
    last_prefetch: i32,
    /// A bit for each place, from the host on.
    accessed_by: u16,
}

pub(super) fn pages(bytes: usize, card: usize) -> Vec<Advice> {
    let fresh = Advice {
        lies_on: card as i32,
        read_mostly: false,
        preferred: CU_DEVICE_INVALID,
        last_prefetch: CU_DEVICE_INVALID,
        accessed_by: 0,
    };
    vec![fresh; bytes.div_ceil(PAGE)]
}

pub(super) fn resident_bytes(pages: &[Advice], card: usize) -> usize {
    pages.iter().filter(|page| page.lies_on == card as i32).count() * PAGE
}

impl State {
    /// The pages that a range touches, for a hint that names `place`.
    fn advice(&mut self, address: usize, bytes: usize, place: i32) -> Result<&mut [Advice]> {
        self.check_health(self.current()?)?;
        if place != CU_DEVICE_CPU {
            self.card(place)?;
        }
        let (start, region) =
            self.regions.range_mut(..=address).next_back().ok_or(INVALID_VALUE)?;
        let (from, to) = (address - start, address - start + bytes);
        require(bytes > 0 && to <= region.bytes, INVALID_VALUE)?;
        let Kind::Managed(pages) = &mut region.kind else { return Err(INVALID_VALUE) };
        Ok(&mut pages[from / PAGE..to.div_ceil(PAGE)])
    }
}

export! {
    state;
    Barred cuMemAdvise(address: usize, bytes: usize, advice: Advise, place: i32) {
        for page in state.advice(address, bytes, place)? {
            match advice {
                Advise::CU_MEM_ADVISE_SET_READ_MOSTLY => page.read_mostly = true,
                Advise::CU_MEM_ADVISE_UNSET_READ_MOSTLY => page.read_mostly = false,
                Advise::CU_MEM_ADVISE_SET_PREFERRED_LOCATION => page.preferred = place,
                Advise::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => page.preferred = CU_DEVICE_INVALID,
                Advise::CU_MEM_ADVISE_SET_ACCESSED_BY => page.accessed_by |= 1 << (place + 1),
                _ => page.accessed_by &= !(1 << (place + 1)),
            }
        }
    }
    Barred cuMemPrefetchAsync(address: usize, bytes: usize, place: i32, stream: usize) {
        for page in state.advice(address, bytes, place)? {
            (page.lies_on, page.last_prefetch) = (place, place);
        }
        state.submit(stream, |_, _| Ok(Work::Touch(address..address + bytes)))?;
    }
    Barred cuMemRangeGetAttribute(values: *mut i32, size: usize, name: Attribute, address: usize, bytes: usize) {
        let pages = &*state.advice(address, bytes, CU_DEVICE_CPU)?;
        let common = |field: fn(&Advice) -> i32, otherwise: i32| {
            let first = field(&pages[0]);
            vec![if pages.iter().all(|page| field(page) == first) { first } else { otherwise }]
        };
        let found = match name {
            Attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY => common(|it| it.read_mostly.into(), 0),
            Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION => {
                common(|page| page.preferred, CU_DEVICE_INVALID)
            }
            Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION => {
                common(|page| page.last_prefetch, CU_DEVICE_INVALID)
            }
            _ => {
                let by_all = |place: &i32| pages.iter().all(|it| it.accessed_by & 1 << (place + 1) != 0);
                (CU_DEVICE_CPU..8).filter(by_all).collect()
            }
        };
        // SAFETY: the caller gives that many bytes.
        for (index, value) in unsafe { slice::from_raw_parts_mut(values, size / 4) }.iter_mut().enumerate() {
            *value = found.get(index).copied().unwrap_or(CU_DEVICE_INVALID);
        }
    }
}
