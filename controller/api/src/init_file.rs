use base64::prelude::{BASE64_STANDARD, Engine};

/// The bytes of an `initFile`: base64 when it decodes strictly to text or gzip, otherwise plain.
pub fn decode_init_file(field: &str) -> Vec<u8> {
    // `base64` wraps its output, and YAML block scalars end in a newline.
    let unwrapped: String = field.trim().lines().collect();
    match BASE64_STANDARD.decode(unwrapped) {
        Ok(bytes) if bytes.starts_with(&[0x1f, 0x8b]) || is_text(&bytes) => bytes,
        _ => field.as_bytes().to_vec(),
    }
}

fn is_text(bytes: &[u8]) -> bool {
    let printable = |c: char| !c.is_control() || matches!(c, '\n' | '\r' | '\t' | '\x1b');
    str::from_utf8(bytes).is_ok_and(|text| text.chars().all(printable))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base64_of_text_or_gzip_is_decoded() {
        assert_eq!(decode_init_file("IyEvYmluL3No\nCmVjaG8gaGkK\n"), b"#!/bin/sh\necho hi\n");
        assert_eq!(decode_init_file("H4sIAA=="), [0x1f, 0x8b, 8, 0]);
    }

    #[test]
    fn commands_that_happen_to_be_base64_stay_plain() {
        for plain in ["true", "sync\n", "poweroff", "date\nsync\n", "echo hi", "/bin/foo"] {
            assert_eq!(decode_init_file(plain), plain.as_bytes());
        }
    }
}
