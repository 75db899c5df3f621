//! Sizes and lengths of time, as manifests write them.

use std::{fmt, str::FromStr, time::Duration};

use crate::text::as_text;

/// A number of bytes, written as Kubernetes writes quantities: `512Mi`, `1.5Gi`, `20G`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }

    /// Rounded, for people to read.
    pub fn approximate(self) -> String {
        bytesize::ByteSize(self.0).to_string()
    }
}

const BINARY_UNITS: [(&str, u32); 5] = [("Pi", 50), ("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // `512m` is half a byte to Kubernetes and 512 MB to the library, so units are held to a list.
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let known = ["", "k", "M", "G", "T", "P"].contains(&unit)
            || BINARY_UNITS.iter().any(|(name, _)| *name == unit);
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if known && size.0 < 1 << 62 => Ok(Self(size.0)),
            _ => Err(format!("`{text}` is not a size; write one like 512Mi, 10Gi or 20G")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |(_, shift): &&(&str, u32)| self.0 != 0 && self.0.trailing_zeros() >= *shift;
        match BINARY_UNITS.iter().find(exact) {
            Some((unit, shift)) => write!(f, "{}{unit}", self.0 >> shift),
            None => write!(f, "{}", self.0),
        }
    }
}

as_text!(Size, {"type": "string", "maxLength": 24, "pattern": r"^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$"});

/// A length of time, such as `90s`, `15m` or `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    /// Longer than anyone waits, and short enough that adding it to a time cannot overflow.
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= Self::LONGEST => Ok(Self(duration)),
            _ => Err(format!("`{text}` is not a length of time; write one like 90s, 15m or 1h30m")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        match self.0.subsec_millis() {
            0 if seconds > 0 && seconds.is_multiple_of(3600) => write!(f, "{}h", seconds / 3600),
            0 if seconds > 0 && seconds.is_multiple_of(60) => write!(f, "{}m", seconds / 60),
            0 => write!(f, "{seconds}s"),
            _ => write!(f, "{}ms", self.0.as_millis()),
        }
    }
}

as_text!(Span, {"type": "string", "maxLength": 24, "pattern": "^([0-9]+(ms|s|m|h|d))+$"});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_kubernetes_reads_them() {
        assert_eq!("1.5Gi".parse(), Ok(Size::mib(1536)));
        assert_eq!("20G".parse(), Ok(Size(20_000_000_000)));
        assert_eq!("4096".parse(), Ok(Size(4096)));
        assert_eq!(Size::mib(1536).to_string(), "1536Mi");
        for wrong in ["512m", "1 GB", "Gi", "", "-1Gi", "99999999Pi", "1.2.3Gi"] {
            assert!(wrong.parse::<Size>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn spans_print_in_a_form_that_the_schema_accepts() {
        for (written, printed) in
            [("1h30m", "90m"), ("2d", "48h"), ("1500ms", "1500ms"), ("0s", "0s")]
        {
            assert_eq!(written.parse::<Span>().unwrap().to_string(), printed);
        }
        assert!("15".parse::<Span>().is_err());
        assert!("9999999d".parse::<Span>().is_err());
    }
}
