//! The package on a host as users have one: systemd, KVM, AppArmor and a page cache to lose.

mod devices;
mod networks;
mod package;
mod power_cuts;
mod shutdown;
