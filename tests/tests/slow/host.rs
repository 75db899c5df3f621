//! An emulated host with systemd, KVM and AppArmor.
