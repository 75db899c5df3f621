//! The Debian 13 guest.
