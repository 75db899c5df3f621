//! The machine library's errors, as status shows them.

use nodeboot_api::{Cause, Reason};
use nodeboot_machine::Error;

pub fn cause_of(error: Error) -> Cause {
    let reason = match error {
        Error::Init(_) => Reason::InitInvalid,
        Error::NameTaken(_) => Reason::NameTaken,
        Error::DiskFull(_) => Reason::DiskFull,
        Error::Host(_) => Reason::HostError,
    };
    Cause::new(reason, error)
}
