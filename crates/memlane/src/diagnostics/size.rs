//! Byte counts as people read them.

#![forbid(unsafe_code)]

use std::fmt;

/// Prints the exact count, and a rounded one where that helps: `1572864 bytes (1.5 MiB)`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bytes(pub(crate) usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0)?;
        let power = self.0.checked_ilog(1024).unwrap_or(0);
        let Some(unit) = power
            .checked_sub(1)
            .map(|index| ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][index as usize])
        else {
            return Ok(());
        };
        write!(f, " ({:.1} {unit})", self.0 as f64 / 1024_usize.pow(power) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::Bytes;

    #[test]
    fn sizes_print_exactly_and_rounded() {
        assert_eq!(Bytes(0).to_string(), "0 bytes");
        assert_eq!(Bytes(3 << 19).to_string(), "1572864 bytes (1.5 MiB)");
        assert_eq!(Bytes(usize::MAX).to_string(), "18446744073709551615 bytes (16.0 EiB)");
    }
}
