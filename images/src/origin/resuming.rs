//! A body that picks up where a dropped connection left off.

use std::io::{self, Read};

use nodeboot_api::Cause;

use super::{Answer, Body, Origin, Origins, ReadMode};
use crate::failure::{root_of, unreachable};

pub(crate) struct Resuming<'a> {
    origins: &'a Origins<'a>,
    origin: &'a Origin,
    body: Body,
    position: u64,
    /// The download broke off and only starting over can help.
    pub must_start_over: bool,
}

impl<'a> Resuming<'a> {
    pub fn new(origins: &'a Origins<'a>, origin: &'a Origin, body: Body) -> Self {
        Self { origins, origin, position: body.offset, body, must_start_over: false }
    }

    fn resume(&mut self, error: &io::Error) -> Result<(), Cause> {
        let position = self.position;
        let why = match root_of(error) {
            why if why.contains("timed out") => {
                format!("nothing came for {}", self.origins.options.stall_timeout)
            }
            why => why,
        };
        let broke_off = unreachable(format!("the download broke off at byte {position}: {why}"));
        // A connection that brought nothing is not worth another.
        if position == self.body.offset {
            return Err(broke_off);
        }
        let answer = match &self.body.validator {
            Some(version) => self.origins.open(self.origin, ReadMode::Rest(position, version)),
            None => Ok(Answer::Unchanged),
        };
        match answer {
            Ok(Answer::Body(body)) if body.offset == position => self.body = body,
            Ok(_) => {
                self.must_start_over = true;
                return Err(broke_off);
            }
            Err(cause) => {
                return Err(unreachable(format!("{}; then {}", broke_off.message, cause.message)));
            }
        }
        Ok(())
    }
}

impl Read for Resuming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.body.reader.read(buffer) {
                Ok(count) => {
                    self.position += count as u64;
                    return Ok(count);
                }
                Err(error) => self.resume(&error).map_err(io::Error::other)?,
            }
        }
    }
}
