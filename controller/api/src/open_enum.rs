//! Enums that tolerate values from later releases.

use std::fmt;

/// A value that this release does not know. It is written back as it was read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UnknownValue {
    // Inline, so that the enums stay `Copy`.
    bytes: [u8; Self::LONGEST],
    length: u8,
}

impl UnknownValue {
    /// No release gives a variant a longer name.
    const LONGEST: usize = 31;

    pub(crate) fn new(text: &str) -> Self {
        let length = text.floor_char_boundary(Self::LONGEST);
        let mut bytes = [0; Self::LONGEST];
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self { bytes, length: length as u8 }
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).unwrap_or_default()
    }
}

impl fmt::Debug for UnknownValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Declares an enum of `Variant = "name"` pairs, with one more variant, `Other`, for any other name.
///
/// The schema lists the known names only. On a field that users write, add
/// `#[serde(deserialize_with = "NAME::deserialize_known")]`, which refuses the rest.
macro_rules! open_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$each:meta])* $variant:ident = $text:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$each])* $variant,)*
            /// A value from a later release.
            Other($crate::UnknownValue),
        }

        impl $name {
            /// As it is serialised.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Other(value) => value.as_str(),
                }
            }

            pub fn deserialize_known<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                #[derive(serde::Deserialize)]
                enum Known { $(#[serde(rename = $text)] $variant),* }
                Ok(match <Known as serde::Deserialize>::deserialize(input)? {
                    $(Known::$variant => Self::$variant),*
                })
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                Ok(match <String as serde::Deserialize>::deserialize(input)?.as_str() {
                    $($text => Self::$variant,)*
                    other => Self::Other($crate::UnknownValue::new(other)),
                })
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "enum": [$($text),*]})
            }
        }
    };
}

pub(crate) use open_enum;

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json, to_value};

    use crate::{Availability, Firmware, InitFormat, Phase, Reclaim, Settings, State, VolumePhase};

    #[test]
    fn a_later_value_is_read_and_written_back_unchanged() {
        type All = (Availability, Firmware, InitFormat, Phase, Reclaim, State, VolumePhase);
        let later = Value::from(vec!["Hibernating"; 7]);
        assert_eq!(to_value(from_value::<All>(later.clone()).unwrap()).unwrap(), later);
    }

    #[test]
    fn a_user_is_told_the_values_to_choose_from() {
        let error = from_value::<Settings>(json!({"firmware": "efi"})).unwrap_err();
        assert_eq!(
            error.to_string(),
            "unknown variant `efi`, expected one of `bios`, `uefi`, `uefi-secure`"
        );
    }
}
