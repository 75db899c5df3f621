//! A move's point of no return, on disk. The job writes it, and its worker reads it afterwards.

use std::{io, path::PathBuf};

use nodeboot_api::{Cause, Reason};
use serde::{Deserialize, Serialize};

use crate::{context::InstanceDir, durable};

/// The names are equally long, so that a paused guest waits for one write, which needs no room.
#[derive(PartialEq, Serialize, Deserialize)]
enum State {
    Open,
    Sent,
}

#[derive(Clone)]
pub struct Marker {
    path: PathBuf,
    id: String,
}

impl Marker {
    pub fn of(dir: &InstanceDir, id: &str) -> Self {
        Self { path: dir.0.join("move.json"), id: id.into() }
    }

    pub(super) fn open(&self) -> io::Result<()> {
        durable::write(&self.path, &(&self.id, State::Open))
    }

    pub(super) fn commit(&self) -> io::Result<()> {
        durable::overwrite(&self.path, &(&self.id, State::Sent))
    }

    pub fn is_sent(&self) -> Result<bool, Cause> {
        let stored = durable::read::<(String, State)>(&self.path)
            .map_err(|error| Cause::new(Reason::HostError, format!("{error:#}")))?;
        Ok(stored.is_some_and(|(id, state)| id == self.id && state == State::Sent))
    }
}
