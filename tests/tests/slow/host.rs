//! The package on a host as users have one: systemd, KVM, AppArmor and a page cache to lose.

mod package;
mod power_cuts;
mod shutdown;
