//! Finds a file's digest in a checksum file.

use std::{collections::BTreeSet, io::Read};

use nodeboot_api::{Cause, ChecksumError, Digest};

use crate::failure::failed;

struct Line<'a> {
    /// Absent for a digest that stands alone.
    name: Option<&'a str>,
    digest: Result<Digest, ChecksumError>,
}

/// The strongest digest that `file`, whose own name is `file_name`, gives for `name`.
pub(crate) fn find(file: &[u8], file_name: &str, name: &str) -> Result<Digest, Cause> {
    let mut bytes = Vec::new();
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
    decoder.read_to_end(&mut bytes).map_err(failed)?;
    let text = String::from_utf8_lossy(&bytes);
    // Gentoo heads each algorithm's lines with `# NAME HASH`, and BLAKE2b is as long as SHA-512.
    let mut is_of_another_kind = false;
    let usable = text.split(['\r', '\n']).filter(|line| {
        if let Some(kind) =
            line.trim().strip_prefix("# ").and_then(|rest| rest.strip_suffix(" HASH"))
        {
            is_of_another_kind = !["MD5", "SHA1", "SHA256", "SHA512"].contains(&kind);
        }
        !is_of_another_kind
    });
    let lines: Vec<Line> = usable.filter_map(parse).collect();

    let nameless = lines.iter().all(|line| line.name.is_none());
    let exactly = |line: &&Line| nameless || line.name == Some(name);
    let in_a_folder = |line: &&Line| line.name.and_then(|n| n.rsplit('/').next()) == Some(name);
    let mut ours: Vec<&Line> = lines.iter().filter(exactly).collect();
    if ours.is_empty() {
        ours = lines.iter().filter(in_a_folder).collect();
    }
    // `NAME.sha256` is about NAME, even where that is a link and the line has the versioned name.
    let is_beside_it = file_name.rsplit_once('.').is_some_and(|(stem, _)| stem == name);
    if ours.is_empty() && is_beside_it && lines.iter().all(|line| line.name == lines[0].name) {
        ours = lines.iter().collect();
    }

    let digests: BTreeSet<&Digest> = ours.iter().filter_map(|l| l.digest.as_ref().ok()).collect();
    let mut neighbours = digests.iter().zip(digests.iter().skip(1));
    if let Some((one, other)) = neighbours.find(|(a, b)| a.algorithm() == b.algorithm()) {
        return Err(failed(format!("it gives two digests for {name}: {one} and {other}")));
    }
    match (digests.last(), ours.first()) {
        (Some(&strongest), _) => Ok(strongest.clone()),
        (None, Some(weak)) => weak.digest.as_ref().cloned().map_err(failed),
        (None, None) if crate::disk::is_markup(file) => Err(failed("it is an HTML page")),
        (None, None) if lines.is_empty() => Err(failed("it holds no SHA-256 or SHA-512 digest")),
        (None, None) => {
            let names: Vec<_> = lines.iter().filter_map(|line| line.name).take(5).collect();
            Err(failed(format!("it does not list {name}; it starts with {}", names.join(", "))))
        }
    }
}

fn parse(line: &str) -> Option<Line<'_>> {
    let line = line.trim();
    let tagged = line.split_once('(').and_then(|(label, rest)| {
        let (name, hex) = rest.rsplit_once(')')?;
        let label = label.trim().to_ascii_lowercase().replace("sha2-", "sha").replace('-', "");
        Some((format!("{label}:{}", hex.trim().strip_prefix('=')?), name))
    });
    let (digest, name) = tagged.unwrap_or_else(|| {
        let (hex, name) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        (hex.to_owned(), name.trim_start().trim_start_matches('*'))
    });
    let name = Some(name.trim_start_matches("./")).filter(|name| !matches!(*name, "" | "-"));
    match digest.parse() {
        digest @ (Ok(_) | Err(ChecksumError::Weak(_))) => Some(Line { name, digest }),
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Result<String, String> {
        let text = text.replace("AA", &"a".repeat(64)).replace("BB", &"b".repeat(64));
        let digest =
            find(text.as_bytes(), "SUMS", "my disk (1).img").map_err(|cause| cause.message)?;
        Ok(digest.to_string().replace(&"a".repeat(64), "AA").replace(&"b".repeat(64), "BB"))
    }

    #[test]
    fn every_published_form_is_read() {
        for text in [
            "AA  my disk (1).img\nBB  my disk (1).img.xz\nBB  other-my disk (1).img",
            "BB *other\r\nAA *my disk (1).img\r\n",
            "AA  ./my disk (1).img",
            "AA\t/build/out/my disk (1).img",
            "BB  old/my disk (1).img\nAA  my disk (1).img",
            "# my disk (1).img: 5 bytes\n# BB  my disk (1).img\nSHA256 (my disk (1).img) = AA",
            "SHA2-256(my disk (1).img)= AA",
            "\u{feff}AA\n",
            "AA  -\n",
            "sha256:AA",
            "# BLAKE2B HASH\nBBBB  my disk (1).img\n# SHA256 HASH\nAA  my disk (1).img",
            "BLAKE2b (my disk (1).img) = BBBB\nSHA256 (my disk (1).img) = AA",
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nAA  my disk (1).img\n-----BEGIN PGP SIGNATURE-----\n\nabcd\n-----END PGP SIGNATURE-----",
        ] {
            assert_eq!(found(text), Ok("sha256:AA".into()), "{text}");
        }
    }

    #[test]
    fn a_file_saved_as_utf_16_is_read() {
        let text = format!("\u{feff}{}  a.img\r\n", "AB".repeat(32));
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(find(&bytes, "SUMS", "a.img").unwrap().hex(), "ab".repeat(32));
    }

    #[test]
    fn the_file_beside_an_image_may_give_it_another_name() {
        let line = format!("{}  a-snapshot7.img", "ab".repeat(32));
        assert_eq!(find(line.as_bytes(), "a.img.sha256", "a.img").unwrap().hex(), "ab".repeat(32));
        assert!(find(line.as_bytes(), "b.img.sha256", "a.img").is_err());
    }

    #[test]
    fn the_strongest_digest_wins() {
        let md5 = "c".repeat(32);
        let text = format!("BBBB  my disk (1).img\n{md5}  my disk (1).img\nAA  my disk (1).img");
        assert_eq!(found(&text), Ok("sha512:BBBB".into()));
    }

    #[test]
    fn doubt_is_an_error_that_says_why() {
        let sha1 = format!("SHA1 (my disk (1).img) = {}", "c".repeat(40));
        for (text, why) in [
            ("AA  my disk (1).img\nBB  my disk (1).img", "two digests"),
            ("AA\nBB", "two digests"),
            ("AA  other.img", "does not list my disk (1).img; it starts with other.img"),
            (&sha1, "SHA-1 is too weak to verify anything; give a SHA-256 or SHA-512"),
            ("<!DOCTYPE html><p>Not found", "HTML page"),
            ("", "holds no"),
        ] {
            assert!(found(text).is_err_and(|error| error.contains(why)), "{:?}", found(text));
        }
    }
}
