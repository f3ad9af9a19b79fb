use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::backend::ALIGNMENT;

const GRANULE: usize = 16 * ALIGNMENT;
const SLAB: usize = 1000 * ALIGNMENT;
const ANY: Fit = Fit { exact: false, max_slab: usize::MAX, cuts_large_pages: true };

fn take(tlsf: &mut Tlsf, size: usize) -> Option<NodeId> {
    let free = tlsf.find(size, ANY)?;
    let start = tlsf.range(free).start;
    Some(tlsf.take_range(free, start..start + size))
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

fn remove_all(tlsf: &mut Tlsf) -> usize {
    let last = |tlsf: &Tlsf| Some(tlsf.cached(tlsf.cached_count().checked_sub(1)?).node);
    std::iter::from_fn(|| last(tlsf).map(|node| tlsf.remove(node, usize::MAX).bytes())).sum()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn live_blocks_never_overlap_and_every_slab_joins_up_again(
        steps in prop::collection::vec((1_usize..=1000, any::<Index>(), 0_u32..5), 1..300),
    ) {
        let mut tlsf = Tlsf::new(GRANULE);
        let (mut live, mut slabs) = (Vec::new(), 0);
        for (units, victim, action) in steps {
            if action < 2 && !live.is_empty() {
                let (node, _) = live.swap_remove(victim.index(live.len()));
                tlsf.put(node);
                continue;
            }
            let size = (units >> (2 * action)).max(1) * ALIGNMENT;
            let node = take(&mut tlsf, size).unwrap_or_else(|| {
                assert!(tlsf.nodes.iter().all(|node| !node.free || node.size < size));
                slabs += 1;
                let place = Place { handle: slabs * SLAB, ..Place::nowhere(Space::Device) };
                tlsf.insert(Extent::new(Memory::Slab(Slab { place, bytes: SLAB, registered: false })));
                take(&mut tlsf, size).unwrap()
            });
            let place = tlsf.place(node);
            prop_assert!(place.offset + size <= SLAB);
            let range = place.address()..place.address() + size;
            prop_assert!(!live.iter().any(|(_, other)| overlap(other, &range)));
            live.push((node, range));
        }
        for (node, _) in live {
            tlsf.put(node);
        }
        prop_assert_eq!(tlsf.cached_bytes(), slabs * SLAB);
        prop_assert_eq!(remove_all(&mut tlsf), slabs * SLAB);
        prop_assert!(tlsf.is_empty());
    }

    #[test]
    fn exactly_the_pages_that_no_block_touches_are_cached_and_can_be_removed(
        steps in prop::collection::vec((1_usize..=80, any::<Index>(), 0_u32..7), 1..200),
    ) {
        let mut tlsf = Tlsf::new(GRANULE);
        let mut live: Vec<(NodeId, Range<usize>)> = Vec::new();
        let mut mapped: Vec<Range<usize>> = Vec::new();
        for (units, index, action) in steps {
            let size = units * ALIGNMENT;
            match action {
                0..2 => {
                    let start = (1 + index.index(40)) * GRANULE;
                    let page = start..start + (1 + units % 3) * GRANULE;
                    if !mapped.iter().any(|other| overlap(other, &page)) {
                        let large_pages = Vec::from_iter((page.len() > GRANULE).then(|| page.clone()));
                        tlsf.insert(Extent::new(Memory::Pages(Run { addresses: page.clone(), large_pages })));
                        mapped.push(page);
                    }
                }
                2..4 => if let Some(node) = take(&mut tlsf, size) {
                    let range = tlsf.range(node);
                    prop_assert!(!live.iter().any(|(_, other)| overlap(other, &range)));
                    let mut addresses = range.clone().step_by(ALIGNMENT);
                    prop_assert!(addresses.all(|at| mapped.iter().any(|page| page.contains(&at))));
                    live.push((node, range));
                },
                4..6 if !live.is_empty() => _ = tlsf.put(live.swap_remove(index.index(live.len())).0),
                _ if tlsf.cached_count() > 0 => {
                    let node = tlsf.cached(index.index(tlsf.cached_count())).node;
                    let Memory::Pages(run) = tlsf.remove(node, size).memory else { unreachable!() };
                    prop_assert!(!live.iter().any(|(_, block)| overlap(block, &run.addresses)));
                    let gone = mapped.extract_if(.., |page| overlap(page, &run.addresses));
                    prop_assert_eq!(gone.map(|page| page.len()).sum::<usize>(), run.addresses.len());
                }
                _ => {}
            }
            let untouched = mapped.iter().filter(|page| !live.iter().any(|(_, it)| overlap(it, page)));
            prop_assert_eq!(tlsf.cached_bytes(), untouched.map(Range::len).sum::<usize>());
        }
        for (node, _) in live {
            tlsf.put(node);
        }
        prop_assert_eq!(remove_all(&mut tlsf), mapped.iter().map(Range::len).sum::<usize>());
        prop_assert!(tlsf.is_empty() && tlsf.nodes.len() == tlsf.spare_nodes.len());
    }
}
