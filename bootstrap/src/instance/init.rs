//! An instance's init file, read as its `initFormat` says.

use nodeboot_api::{Cause, InitFormat};
use nodeboot_machine::Init;

use super::machine::cause_of;

pub fn parse(bytes: &[u8], _format: InitFormat) -> Result<Init, Cause> {
    Init::parse(bytes).map_err(cause_of)
}

/// Whether the guest will report how this init went.
pub fn reports(_init: &Init) -> bool {
    true
}
