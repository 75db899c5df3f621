//! Compatibility with Debian 12 and its unmodified cloud-init.

#[path = "../common/cloud_init.rs"]
pub mod cloud_init;

use nodeboot_tests::Guest;

#[test]
fn cloud_config_sees_the_variables_and_its_failure_can_be_debugged() {
    cloud_init::cloud_config_sees_the_variables_and_its_failure_can_be_debugged(Guest::Debian);
}

#[test]
fn gzipped_multi_part_user_data_runs_once_and_ssh_passes_a_relay() {
    cloud_init::gzipped_multi_part_user_data_runs_once_and_ssh_passes_a_relay(Guest::Debian);
}
