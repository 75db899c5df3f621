//! Tells an init file's form from its content.

use std::io::Read;

use serde::de::IgnoredAny;

use super::data_file;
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
const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];

/// An init file that has been understood.
pub struct Init(pub(super) Form);

pub(super) enum Form {
    /// A program, which we run.
    Script(Vec<u8>),
    /// One after which the disk becomes an image.
    Bake(Vec<u8>),
    /// User-data, which cloud-init runs.
    CloudInit(Vec<u8>),
    Ignition(serde_json::Value),
    /// User-data of which we know nothing.
    Raw(Vec<u8>),
}

impl Init {
    /// Tells the form from the content.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let bytes = as_saved_on_linux(file)?;
        let content = bytes.trim_ascii_start();
        let starts = |start: &str| {
            content.get(..start.len()).is_some_and(|s| s.eq_ignore_ascii_case(start.as_bytes()))
        };
        let form = if CLOUD_INIT_STARTS.into_iter().any(starts) {
            if starts("#cloud-config") {
                check_yaml(content)?;
            } else if starts("## template:") && !starts("## template: jinja") {
                let why = "is a template that cloud-init would ignore\nhint: make its first line exactly `## template: jinja`";
                return Err(Error::Init(why.into()));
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
        } else if starts("\x7fELF") || names_another_interpreter(content) {
            Form::Script(content.to_vec())
        } else if starts("<!doctype") || starts("<html") {
            return Err(Error::Init("is an HTML page; use the URL of the raw file".into()));
        } else if let Some(why) = data_file::refusal(&String::from_utf8_lossy(&bytes)) {
            return Err(Error::Init(why));
        } else if starts("#!") {
            Form::Script(content.to_vec())
        } else {
            under_sh(&bytes)
        };
        Ok(Self(form))
    }

    /// A script for /bin/sh, whatever it looks like.
    pub fn script(file: &[u8]) -> Result<Self, Error> {
        Ok(Self(under_sh(&as_saved_on_linux(file)?)))
    }

    /// A program with a `#!` line, after which the guest cleans its disk of its identity.
    #[doc(hidden)]
    pub fn bake(file: &[u8]) -> Result<Self, Error> {
        match Self::parse(file)?.0 {
            Form::Script(program) => Ok(Self(Form::Bake(program))),
            _ => Err(Error::Init("of a bake must be a script".into())),
        }
    }

    /// User-data that the guest gets byte for byte, and with nothing of ours to run.
    pub fn raw(file: &[u8]) -> Result<Self, Error> {
        check_size(file.len())?;
        Ok(Self(Form::Raw(file.to_vec())))
    }

    /// Whether the guest will tell how it went.
    pub fn is_reported(&self) -> bool {
        !matches!(self.0, Form::Raw(_))
    }
}

fn under_sh(script: &[u8]) -> Form {
    Form::Script([b"#!/bin/sh\n", script].concat())
}

/// Whether its `#!` line names a program that is no shell, and so may well read YAML.
fn names_another_interpreter(content: &[u8]) -> bool {
    let first_line = content.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let Some(command) = first_line.strip_prefix(b"#!") else { return false };
    let command = String::from_utf8_lossy(command);
    let mut programs = command.split_whitespace().filter_map(|word| word.rsplit('/').next());
    // `#!cloud-config` is a misspelt header. With `#!` alone, a shell runs the file.
    let is_shell = |program| SHELLS.contains(&program) || program == "cloud-config";
    !command.trim().is_empty() && !programs.any(is_shell)
}

fn check_size(length: usize) -> Result<(), Error> {
    if length as u64 > LARGEST {
        return Err(Error::Init(format!("is larger than {} MiB", LARGEST >> 20)));
    }
    Ok(())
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
    check_size(read.map_err(|error| Error::Init(format!("cannot be unpacked: {error}")))?)?;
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
        // The budget's limit on nesting keeps the parser within its stack.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        ignore_binary_tag_for_string: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let parsed = serde_saphyr::from_slice_with_options::<IgnoredAny>(content, options);
    parsed.map(drop).map_err(|error| Error::Init(format!("is not valid YAML: {error}")))
}

#[cfg(test)]
mod tests;
