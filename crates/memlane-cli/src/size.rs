//! Sizes as people type and read them.

#![forbid(unsafe_code)]

const MAX_TEXT: usize = 64;
const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// Reads `512MiB`, `512 mib`, `0.5GiB`, `2GB` or a plain count of bytes.
pub(crate) fn parse(text: &str) -> Result<usize, String> {
    if text.len() > MAX_TEXT {
        return Err(format!("a size has at most {MAX_TEXT} characters"));
    }
    let too_large = || format!("a size is at most {} bytes", usize::MAX);
    match parse_size::parse_size(text.trim()) {
        Ok(bytes) => usize::try_from(bytes).map_err(|_| too_large()),
        Err(parse_size::Error::PosOverflow) => Err(too_large()),
        Err(_) => Err("write a size as 512MiB, 0.5GiB, 2GB or 536870912".to_owned()),
    }
}

/// `4 KiB` where that is exact, and otherwise a rounded `86.7 MiB`.
pub(crate) fn show(bytes: usize) -> String {
    let power = bytes.checked_ilog(1024).unwrap_or(0);
    let (scale, unit) = (1024_usize.pow(power), UNITS[power as usize]);
    match bytes % scale {
        0 => format!("{} {unit}", bytes / scale),
        _ => format!("{:.1} {unit}", bytes as f64 / scale as f64),
    }
}

/// Decimal gigabytes per second, the unit that links are sold in.
pub(crate) fn rate(bytes: usize, seconds: f64) -> f64 {
    if seconds > 0.0 { bytes as f64 / seconds / 1e9 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_spelling_of_a_size_means_the_same() {
        for text in ["512MiB", "512 mib", "0.5GiB", "536870912", " 512 MIB\n", "536_870_912 B"] {
            assert_eq!(parse(text), Ok(512 << 20), "{text:?}");
        }
        assert_eq!(parse("2GB"), Ok(2_000_000_000));
    }

    #[test]
    fn what_is_no_size_is_refused() {
        let long = "0".repeat(MAX_TEXT + 1);
        for text in ["", "MiB", "-1", "1,5GiB", "12 parsecs", "1.2.3", "16EiB", "1e999", &long] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn sizes_show_exactly_where_they_can() {
        assert_eq!([0, 4096, 3 << 19].map(show), ["0 B", "4 KiB", "1.5 MiB"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_count_and_a_unit_multiply_or_are_refused(
            count in prop_oneof![0..5000_usize, any::<usize>()],
            power in 0..7_u32,
            space in " {0,2}",
            upper in any::<bool>(),
        ) {
            let text = format!("{count}{space}{}", UNITS[power as usize]);
            let text = if upper { text.to_uppercase() } else { text.to_lowercase() };
            prop_assert_eq!(parse(&text).ok(), count.checked_mul(1024_usize.pow(power)));
        }

        #[test]
        fn no_text_without_a_digit_is_a_size(text in "[^0-9]{0,12}|[ ._eEkKiIbB+-]{0,6}") {
            prop_assert!(parse(&text).is_err());
        }

        #[test]
        fn no_text_makes_the_parser_panic(text in "[0-9 ._eEgGiIbB+-]{0,70}|\\PC{0,30}") {
            prop_assert_eq!(parse(&text), parse(&text.to_ascii_uppercase()));
        }
    }
}
