//! From the package to a page, as the manual has it.

use nodeboot_api::Phase;
use nodeboot_tests::{Site, eventually};

#[test]
fn the_readmes_manifest_serves_its_page_under_kvm_and_again_after_a_power_cut() {
    let site = Site::default();
    let mut host = site.emulated_host("a");
    host.install_packages();
    // The installation returns when the daemon is ready.
    assert_eq!(host.sh("systemctl is-active nodeboot").ok(), "active");
    host.nodeboot("doctor")
        .says(&["ok    KVM: in use", "ok    confinement: the data", "ok    shutdown", "it runs"])
        .ok();
    host.sh_as("outsider", "nodeboot get").fails(&["join the libvirt group"]);

    // As just after a boot, the service has yet to run the daemon.
    host.sh("mkdir /run/systemd/system/nodeboot.service.d; mkfifo /run/go
printf '[Service]\\nExecStartPre=cat /run/go' >/run/systemd/system/nodeboot.service.d/wait.conf
systemctl stop nodeboot; systemctl daemon-reload; systemctl start --no-block nodeboot")
        .ok();
    host.write("/home/member/web.yaml", site.readme_manifest());
    std::thread::scope(|scope| {
        let up = scope.spawn(|| host.nodeboot("up -f web.yaml 2>&1 | tee up.log"));
        eventually("`up` to wait", || {
            up.is_finished() || host.sh("grep Waiting /home/member/up.log").succeeded()
        });
        host.sh("echo >/run/go").ok();
        up.join().unwrap().says(&["Waiting for nodeboot.service", "Ready"]).ok();
    });
    assert_eq!(site.curl(&host.url("web")).ok(), "hello");

    let domain = host.instance("web-0").built().unwrap().domain.clone();
    let qemu = format!("cd /proc/$(cat /run/libvirt/qemu/{domain}.pid)");
    host.sh(&format!("{qemu}; ls -l fd; cat attr/current"))
        .says(&["kvm-vcpu", "libvirt-", "(enforce)"])
        .ok();

    host.cut_power();
    host.boot();
    assert_eq!(site.curl(&host.url("web")).ok(), "hello");
    assert_eq!(host.instance("web-0").phase(), Phase::Ready);
}
