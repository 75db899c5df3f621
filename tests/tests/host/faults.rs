//! Kills, power cuts and full disks, against real libvirt.

use nodeboot_api::{NodeConfig, Phase, Reason};
use nodeboot_tests::{
    COUNT_ON_VOLUME, Guest, Host, Moment, Reply, Site, Tripwire, eventually, serving,
};
use serde_json::json;

fn with_volume(site: &Site, greeting: &str) -> String {
    let spec = json!({"volumes": [{"name": "data", "size": "8Mi"}]});
    site.manifest("db", json!({"envVars": [{"name": "GREETING", "value": greeting}], "initFile": serving(COUNT_ON_VOLUME), "spec": spec}))
}

/// One VM, whose init has run once, and no file that one VM does not have.
#[track_caller]
fn assert_whole(host: &Host, greeting: &str, vms_so_far: usize) {
    eventually("the new VM", || host.page("db", "") == greeting);
    assert_eq!(
        (host.page("db", "runs"), host.page("db", "seen")),
        ("ran".into(), format!("{} 16384", "x".repeat(vms_so_far)))
    );
    let domain = host.domain("db-0");
    assert_eq!(
        (host.domains(), host.sh("pgrep -c qemu-system").ok()),
        (vec![domain.clone()], "1".into())
    );
    let files = host
        .files()
        .into_iter()
        .map(|file| file.replace(&domain, "*"))
        .filter(|file| !file.contains("/previous"));
    let vm =
        ["", "/base.qcow2", "/console.log", "/init.log", "/report.log", "/root.qcow2", "/seed.img"]
            .map(|file| format!("instances/*/vm{file}"));
    let expected = format!(
        "instances/* instances/*/record.json {} volumes/*.data.json volumes/*.data.raw",
        vm.join(" ")
    );
    assert_eq!(files.collect::<Vec<_>>().join(" "), expected);
}

/// Runs `command`, kills the daemon at each of `steps` in turn, and leaves a daemon running.
fn kill_at_each(
    host: &Host,
    wire: &Tripwire,
    command: &str,
    steps: &[u32],
) -> nodeboot_tests::Process {
    let mut command = Some(command);
    for moment in steps.iter().flat_map(|step| [Moment::Before(*step), Moment::After(*step)]) {
        wire.arm(moment);
        // A daemon answers only once it has looked at its VMs, which the tripwire may keep it from.
        let arguments = format!("--connect {}", wire.uri);
        let _daemon = match command {
            Some(_) => host.daemon(&arguments),
            None => host.spawn("daemon", &format!("nodeboot daemon {arguments}")),
        };
        let _command =
            command.take().map(|command| host.spawn("command", &format!("nodeboot {command}")));
        eventually(&format!("{moment:?}"), || wire.has_tripped());
    }
    host.daemon("")
}

#[test]
fn a_daemon_killed_at_every_step_converges() {
    let site = Site::default();
    let host = site.host("a");
    let wire = Tripwire::new(&host);
    let up = |greeting| format!("up --replace -f {}", with_volume(&site, greeting));

    let daemon = kill_at_each(&host, &wire, &up("one"), &[Moment::DEFINE, Moment::START]);
    assert_whole(&host, "one", 1);
    drop(daemon);
    let daemon = kill_at_each(
        &host,
        &wire,
        &up("two"),
        &[Moment::SHUTDOWN, Moment::UNDEFINE, Moment::DEFINE, Moment::START],
    );
    assert_whole(&host, "two", 2);
    drop(daemon);

    // Half-way through the new VM's files.
    host.sh(
        "mkdir trap; printf '#!/bin/sh\nkill -KILL $PPID\n' >trap/qemu-img; chmod +x trap/qemu-img",
    )
    .ok();
    let mut doomed = host.spawn("daemon", "PATH=$PWD/trap:$PATH nodeboot daemon");
    eventually("the daemon", || host.nodeboot("get").succeeded());
    host.nodeboot(&up("three")).fails(&["the daemon has gone away"]);
    eventually("its end", || doomed.has_ended());
    let daemon = host.daemon("");
    assert_whole(&host, "three", 3);
    drop(daemon);

    let _daemon = kill_at_each(&host, &wire, "down db", &[Moment::SHUTDOWN, Moment::UNDEFINE]);
    eventually("the NodeConfig to go", || host.get::<NodeConfig>("nodeconfigs").is_empty());
    host.nodeboot("purge db-0.data").ok();
    host.assert_empty();
}

#[test]
fn vms_and_exposures_outlive_libvirtd_and_events_are_heard_again() {
    let site = Site::default();
    let host = site.host("a");
    host.up(&with_volume(&site, "one")).ok();
    let domain = host.domain("db-0");
    let pid = host.qemu_pid(&domain);
    host.kill_libvirtd();
    eventually("the daemon to notice", || {
        host.log("data/daemon").contains("libvirt has gone away")
    });
    assert_eq!(host.page("db", ""), "one");
    host.start_libvirtd();
    eventually("the daemon to reconnect", || host.log("data/daemon").contains("libvirt is back"));
    assert_eq!(host.qemu_pid(&domain), pid);

    host.sh(&format!("virsh suspend {domain}")).ok();
    host.wait_until("db-0", |one| one.cause().reason == Reason::Paused);
    host.sh(&format!("virsh resume {domain}")).ok();
    host.replace_with(&with_volume(&site, "two")).ok();
    assert_whole(&host, "two", 2);
}

#[test]
fn power_cuts_during_a_pull_during_init_and_at_rest() {
    let site = Site::default();
    let mut host = site.host("a");
    let manifest = with_volume(&site, "one");
    let file = Reply::file(std::fs::read(Guest::Small.image()).unwrap());
    site.origin.handle("small.qcow2", move |request| match request.earlier {
        0 => file.clone().stalled(9 << 20),
        _ => file.answering(request),
    });
    let _daemon = host.daemon("");
    let _up = host.spawn("up", &format!("nodeboot up -f {manifest}"));
    eventually("half a download", || {
        host.sh("find data/cache -name download -size +4M | grep .").succeeded()
    });
    host.cut_power();
    let _daemon = host.daemon("");
    assert_whole(&host, "one", 1);
    assert!(site.origin.requests("small.qcow2")[1].header("range").is_some());

    host.up(&format!(
        "{} --wait running",
        site.manifest("slow", json!({"initFile": "echo begun; sleep 9999"}))
    ))
    .ok();
    eventually("the init", || host.nodeboot("logs slow-0").ok() == "begun");
    host.cut_power();
    let _daemon = host.daemon("");
    assert_eq!(
        host.wait_for_phase("slow-0", Phase::Failed).cause().reason,
        Reason::InitInterrupted
    );
    assert_eq!(host.nodeboot("logs slow-0").ok(), "begun");
    host.nodeboot("down slow").ok();
    assert_whole(&host, "one", 1);
    assert_eq!(host.sh("ls data/cache/v1/partial").ok(), "");
}

#[test]
fn a_full_disk_pauses_and_refuses_and_loses_nothing() {
    let site = Site::default();
    let host = site.host("a");
    host.sh("mkdir data; mount -t tmpfs -o size=64M,mode=755 small data").ok();
    let writer =
        "#!/bin/sh\nnc -ll -p 80 -e dd if=/dev/urandom of=/filler bs=1M count=4 conv=fsync &\n";
    let spec = json!({"services": []});
    host.up(&format!(
        "{} {}",
        with_volume(&site, "one"),
        site.manifest("writer", json!({"initFile": writer, "spec": spec}))
    ))
    .ok();
    let address = host.instance("writer-0").status.unwrap().addresses[0];
    let fill = || host.sh("cat /dev/zero >>data/filler").fails(&["No space left"]);
    fill();
    eventually("the writer", || host.sh(&format!(": </dev/tcp/{address}/80")).succeeded());
    host.wait_until("writer-0", |one| one.cause().reason == Reason::DiskFull);

    host.up(&site.manifest("more", json!({}))).fails(&["No space left"]);
    assert_eq!(host.get::<NodeConfig>("nodeconfigs").len(), 2);
    host.sh("rm data/filler").ok();
    assert_eq!(host.wait_for_phase("writer-0", Phase::Ready).status.unwrap().restart_count, 0);

    fill();
    host.nodeboot("down writer").ok();
    host.sh("rm data/filler").ok();
    assert_whole(&host, "one", 1);
}
