//! Finds a file's digest in a checksum file.

use std::{collections::BTreeSet, io::Read};

use nodeboot_api::{Cause, ChecksumError, Digest, Source};
use percent_encoding::percent_decode_str;

use crate::failure::{failed, one_line};

struct Line {
    /// Its segments. Empty for a digest that stands alone.
    path: Vec<String>,
    digest: Result<Digest, ChecksumError>,
}

/// The strongest digest that `file`, which came from `from`, gives for `subject`.
pub(crate) fn find(file: &[u8], from: &Source, subject: &Source) -> Result<Digest, Cause> {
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

    let (file_name, name) = (from.file_name(), subject.file_name());
    let nameless = lines.iter().all(|line| line.path.is_empty());
    let mut ours = if nameless { lines.iter().collect() } else { lines_for(&lines, from, subject) };
    // `NAME.sha256` is about NAME, even where that is a link and the line has the versioned name.
    let is_beside_it = file_name.rsplit_once('.').is_some_and(|(stem, _)| stem == name);
    if ours.is_empty() && is_beside_it && lines.iter().all(|line| line.path == lines[0].path) {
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
            let names: Vec<_> = lines.iter().map(|line| line.path.join("/")).take(5).collect();
            let names = one_line(&names.join(", "), 400);
            Err(failed(format!("it does not list {name}; it starts with {names}")))
        }
    }
}

/// The server, and the path on it.
fn place_of(source: &Source) -> (String, Vec<String>) {
    let (server, path) = match source {
        Source::Http(url) => {
            let path = percent_decode_str(url.path()).decode_utf8_lossy();
            (url.origin().ascii_serialization(), path.into())
        }
        Source::File(path) => (String::new(), path.to_string_lossy().into()),
        Source::S3 { bucket, object } => (format!("s3://{bucket}"), object.clone()),
        Source::Gcs { bucket, object } => (format!("gs://{bucket}"), object.clone()),
        Source::Registry(reference) => ("oci://".into(), reference.clone()),
    };
    (server, resolved(path.split('/')))
}

fn resolved<'a>(segments: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut path = Vec::new();
    for segment in segments {
        match segment {
            "" | "." => {}
            ".." => drop(path.pop()),
            name => path.push(name.to_owned()),
        }
    }
    path
}

/// The lines whose path leads from the checksum file to the subject. Failing that, as for a file
/// that lists the paths of a build machine, those that end most like the subject's path.
fn lines_for<'a>(lines: &'a [Line], from: &Source, subject: &Source) -> Vec<&'a Line> {
    let ((server, mut folder), (its_server, path)) = (place_of(from), place_of(subject));
    folder.pop();
    let fit = |line: &Line| {
        let pairs = line.path.iter().rev().zip(path.iter().rev());
        let shared = pairs.take_while(|(one, other)| one == other).count();
        let leads_there = shared > 0
            && server == its_server
            && resolved(folder.iter().chain(&line.path).map(String::as_str)) == path;
        (
            leads_there,
            if leads_there { 0 } else { shared },
            leads_there || shared == line.path.len(),
        )
    };
    let best = lines.iter().map(fit).filter(|(exact, shared, _)| *exact || *shared > 0).max();
    lines.iter().filter(|line| Some(fit(line)) == best).collect()
}

fn parse(line: &str) -> Option<Line> {
    // GNU starts a line with a backslash where it has doubled those in the name.
    let line = line.trim().trim_start_matches('\\');
    let tagged = line.split_once('(').and_then(|(label, rest)| {
        let (name, hex) = rest.rsplit_once(')')?;
        let label = label.trim().to_ascii_lowercase().replace("sha2-", "sha").replace('-', "");
        Some((format!("{label}:{}", hex.trim().strip_prefix('=')?), name))
    });
    let (digest, name) = tagged.unwrap_or_else(|| {
        let (hex, name) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        (hex.to_owned(), name.trim_start().trim_start_matches('*'))
    });
    let segments = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | "-"));
    let path = segments.map(String::from).collect();
    match digest.parse() {
        digest @ (Ok(_) | Err(ChecksumError::Weak(_))) => Some(Line { path, digest }),
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_by(file: &[u8], from: &str, subject: &str) -> Result<Digest, Cause> {
        find(file, &from.parse().unwrap(), &subject.parse().unwrap())
    }

    #[test]
    fn a_line_is_matched_by_its_path_from_the_checksum_file() {
        let paths =
            ["./disk.img", "./cloud/disk.img", "a b/disk.img", "../old/disk.img", "win\\disk.img"];
        let digit = |index: usize| index.to_string().repeat(64);
        let line = |(index, path)| format!("{}  {path}\n", digit(index));
        let file: String = paths.into_iter().enumerate().map(line).collect();
        for (from, subject, index) in [
            ("https://a.example/v1/SUMS", "https://a.example/v1/disk.img", 0),
            ("https://a.example/v1/SUMS", "https://a.example/v1/cloud/disk.img?key=1", 1),
            ("https://a.example/cloud/SUMS", "https://a.example/cloud/disk.img", 0),
            ("https://a.example/v1/SUMS", "https://a.example/v1/a%20b/disk.img", 2),
            ("/usb/v1/SUMS", "/usb/v1/../old/disk.img", 3),
            ("s3://bucket/SUMS", "s3://bucket/win/disk.img", 4),
            ("./SUMS", "https://mirror.example/pub/cloud/disk.img", 1),
            ("./SUMS", "https://mirror.example/pub/disk.img", 0),
        ] {
            let found = find_by(file.as_bytes(), from, subject).unwrap();
            assert_eq!(found.hex(), digit(index), "{subject}");
        }
    }

    fn found(text: &str) -> Result<String, String> {
        let text = text.replace("AA", &"a".repeat(64)).replace("BB", &"b".repeat(64));
        let digest =
            find_by(text.as_bytes(), "SUMS", "my disk (1).img").map_err(|cause| cause.message)?;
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
        assert_eq!(find_by(&bytes, "SUMS", "a.img").unwrap().hex(), "ab".repeat(32));
    }

    #[test]
    fn the_file_beside_an_image_may_give_it_another_name() {
        let line = format!("{}  a-snapshot7.img", "ab".repeat(32));
        assert_eq!(
            find_by(line.as_bytes(), "a.img.sha256", "a.img").unwrap().hex(),
            "ab".repeat(32)
        );
        assert!(find_by(line.as_bytes(), "b.img.sha256", "a.img").is_err());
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
