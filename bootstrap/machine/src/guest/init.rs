//! Tells an init file's form from its content.

use std::io::Read;

use serde::de::IgnoredAny;

use crate::Error;

/// As much as may be downloaded, by default. It bounds what a gzip file can make us hold.
const LARGEST: u64 = 16 << 20;
const CLOUD_INIT_STARTS: [&str; 8] = [
    "#cloud-config",
    "#cloud-boothook",
    "#include",
    "#part-handler",
    "## template:",
    "content-type:",
    "mime-version:",
    "from nobody",
];

/// An init file that has been understood.
pub struct Init(pub(super) Form);

pub(super) enum Form {
    /// A program, which we run.
    Script(Vec<u8>),
    /// User-data, which cloud-init runs.
    CloudInit(Vec<u8>),
    Ignition(serde_json::Value),
}

impl Init {
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let bytes = as_saved_on_linux(file)?;
        let content = bytes.trim_ascii_start();
        let starts = |start: &str| {
            content.get(..start.len()).is_some_and(|s| s.eq_ignore_ascii_case(start.as_bytes()))
        };
        let has_line = |start: &str| {
            content.split(|b| *b == b'\n').any(|line| line.starts_with(start.as_bytes()))
        };
        let form = if CLOUD_INIT_STARTS.into_iter().any(starts) {
            if starts("#cloud-config") {
                check_yaml(content)?;
            }
            Form::CloudInit(content.to_vec())
        } else if content
            .strip_prefix(b"{")
            .is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""))
        {
            let json = serde_json::from_slice(content);
            Form::Ignition(
                json.map_err(|error| Error::Init(format!("is not valid JSON: {error}")))?,
            )
        } else if starts("#!") || starts("\x7fELF") {
            Form::Script(content.to_vec())
        } else if has_line("variant: ") && has_line("version: ") {
            return Err(Error::Init("is Butane; translate it to Ignition with `butane`".into()));
        } else if starts("<!doctype") || starts("<html") {
            return Err(Error::Init("is an HTML page; use the URL of the raw file".into()));
        } else {
            Form::Script([b"#!/bin/sh\n", &bytes[..]].concat())
        };
        Ok(Self(form))
    }
}

/// Without gzip, a byte-order mark or CRLF.
fn as_saved_on_linux(file: &[u8]) -> Result<Vec<u8>, Error> {
    let reader: Box<dyn Read> = match file {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut bytes = Vec::new();
    let read = builder
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader)
        .take(LARGEST + 1)
        .read_to_end(&mut bytes);
    if read.map_err(|error| Error::Init(format!("cannot be unpacked: {error}")))? as u64 > LARGEST {
        return Err(Error::Init(format!("is larger than {} MiB", LARGEST >> 20)));
    }
    // Where the first line ends in LF alone, a CR further down is the script's own data.
    let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
    if !first_line.ends_with(b"\r") || bytes.starts_with(b"\x7fELF") {
        return Ok(bytes);
    }
    let lines =
        bytes.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    Ok(lines.collect::<Vec<_>>().join(&b'\n'))
}

/// cloud-init only warns of YAML that it cannot read, and then reports success.
fn check_yaml(content: &[u8]) -> Result<(), Error> {
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: None,
        ignore_binary_tag_for_string: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let parsed = serde_saphyr::from_slice_with_options::<IgnoredAny>(content, options);
    parsed.map(drop).map_err(|error| Error::Init(format!("is not valid YAML: {error}")))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn read(file: &[u8]) -> String {
        match Init::parse(file) {
            Ok(Init(Form::Script(bytes))) => format!("script {}", String::from_utf8_lossy(&bytes)),
            Ok(Init(Form::CloudInit(bytes))) => {
                format!("cloud-init {}", String::from_utf8_lossy(&bytes))
            }
            Ok(Init(Form::Ignition(json))) => format!("ignition {json}"),
            Err(error) => error.to_string(),
        }
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn a_file_as_people_save_it_gives_the_clean_files_result() {
        for (clean, form) in [
            ("#!/usr/bin/python3\nprint('é')\n", "script #!/usr/bin/python3\n"),
            ("echo a\necho b\n", "script #!/bin/sh\necho a\n"),
            ("{ echo a; }\n", "script #!/bin/sh\n{"),
            (
                "#cloud-config\nruncmd: [a]\nruncmd: [b]\nx: !!binary /w==\ny: .inf\n",
                "cloud-init #cloud-config\n",
            ),
            ("Content-Type: multipart/mixed; boundary=x\n\n--x--\n", "cloud-init Content-Type"),
            ("{\n\"ignition\": {}}\n", "ignition {"),
        ] {
            let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
            let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            assert!(read(clean.as_bytes()).starts_with(form), "{}", read(clean.as_bytes()));
            for saved in [gzip(windows.as_bytes()), windows.into(), utf16] {
                assert_eq!(read(&saved), read(clean.as_bytes()));
            }
        }
    }

    #[test]
    fn a_scripts_own_data_is_untouched() {
        let script = b"#!/bin/sh\nexit\n\xff\r\n\0";
        assert!(matches!(Init::parse(script), Ok(Init(Form::Script(bytes))) if bytes == script));
    }

    #[test]
    fn what_could_not_run_is_refused_with_the_cause() {
        for (file, why) in [
            (b"#cloud-config\na: [b\n".to_vec(), "is not valid YAML"),
            (b"{\"ignition\": ".to_vec(), "is not valid JSON"),
            (b"variant: fcos\nversion: 1.5.0\n".to_vec(), "is Butane"),
            (b"\n<!DOCTYPE html>".to_vec(), "is an HTML page"),
            (gzip(b"abc")[..12].to_vec(), "cannot be unpacked"),
            (gzip(&vec![b'#'; 17 << 20]), "is larger than 16 MiB"),
        ] {
            assert!(read(&file).contains(why), "{why}");
        }
    }
}
