//! A container's `config.json`, with the defaults of Docker and of a Kubernetes pod.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};

use super::{Container, ContainerOptions};

/// These two are in supervisor.sh too.
const LAYERS: &str = "/var/lib/nodeboot-containers";
const RUN: &str = "/run/nodeboot-containers";

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const OPEN_FILES: u64 = 1 << 20;
const CAPABILITIES: [&str; 14] = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_MKNOD",
    "CAP_NET_BIND_SERVICE",
    "CAP_NET_RAW",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];
const MASKED_PATHS: [&str; 5] =
    ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"];
const READ_ONLY_PATHS: [&str; 5] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// What all containers of a VM have in common.
pub(super) struct Pod<'a> {
    pub host_name: &'a str,
    pub variables: &'a [(&'a str, &'a str)],
}

impl Pod<'_> {
    pub fn config(&self, index: usize, container: &Container, options: &ContainerOptions) -> Value {
        let others = options.groups.iter().filter(|group| **group != container.group);
        let groups: Vec<_> = [&container.group].into_iter().chain(others).collect();
        // As in a pod, the network and System V IPC are shared.
        let namespaces = ["pid", "mount", "uts", "cgroup"].map(|kind| json!({"type": kind}));
        json!({
            "ociVersion": "1.0.2",
            "root": {"path": format!("{LAYERS}/{index}/root")},
            "hostname": self.host_name,
            "process": {
                "args": container.command,
                "env": self.environment(container),
                "cwd": container.working_folder,
                "user": {
                    "uid": container.user,
                    "gid": container.group,
                    "additionalGids": groups,
                    "umask": 0o022,
                },
                // A user who is not root keeps only the bounding set across exec.
                "capabilities": {
                    "bounding": CAPABILITIES,
                    "effective": CAPABILITIES,
                    "permitted": CAPABILITIES,
                },
                "rlimits": [
                    {"type": "RLIMIT_NOFILE", "soft": OPEN_FILES, "hard": OPEN_FILES},
                    {"type": "RLIMIT_NPROC", "soft": u64::MAX, "hard": u64::MAX},
                ],
                // It would inherit the supervisor's protection from the OOM killer.
                "oomScoreAdj": 0,
            },
            "mounts": mounts(index, options),
            "linux": {
                "namespaces": namespaces,
                "maskedPaths": MASKED_PATHS,
                "readonlyPaths": READ_ONLY_PATHS,
            },
        })
    }

    fn environment(&self, container: &Container) -> Vec<String> {
        let defaults = [("PATH", DEFAULT_PATH), ("HOSTNAME", self.host_name)];
        let weakest_first =
            [&defaults[..], &container.image_variables, self.variables, &container.variables];
        let mut by_name = BTreeMap::new();
        by_name.extend(weakest_first.into_iter().flatten().copied());
        by_name.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }
}

fn mounts(index: usize, options: &ContainerOptions) -> Vec<Value> {
    let fresh = |destination: &str, kind: &str, options: &str| {
        let options: Vec<_> = options.split(',').collect();
        json!({"destination": destination, "type": kind, "source": kind, "options": options})
    };
    let bind = |destination: &str, source: &str, read_only: bool| {
        let (source, options) =
            (format!("{RUN}/{source}"), ["bind", if read_only { "ro" } else { "rw" }]);
        json!({"destination": destination, "type": "bind", "source": source, "options": options})
    };
    let system = [
        fresh("/proc", "proc", "nosuid,noexec,nodev"),
        fresh("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        fresh("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        fresh("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        bind("/dev/shm", "shm", false),
        fresh("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
        fresh("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,ro"),
        bind("/etc/hosts", "hosts", false),
        bind("/etc/hostname", "hostname", false),
        bind("/etc/resolv.conf", &format!("resolv.{index}"), false),
    ];
    // A mount would hide those that were made below it earlier.
    let mut volumes: Vec<_> = options.mounts.iter().collect();
    volumes.sort_by_key(|mount| Path::new(mount.path).components().count());
    let volumes = volumes
        .into_iter()
        .map(|mount| bind(mount.path, &format!("volumes/{}", mount.volume), mount.read_only));
    system.into_iter().chain(volumes).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::VolumeMount, *};

    fn config(options: &ContainerOptions) -> Value {
        let container = Container {
            name: "a",
            command: &["run".into()],
            image_variables: vec![("PATH", "/image"), ("A", "image"), ("B", "image")],
            variables: vec![("B", "own\n\""), ("cluster.name", "x=y")],
            working_folder: "/",
            user: 70,
            group: 80,
        };
        let pod = Pod { host_name: "web-0", variables: &[("A", "shared"), ("B", "shared")] };
        pod.config(0, &container, options)
    }

    #[test]
    fn each_variable_is_set_once_by_its_strongest_source() {
        assert_eq!(
            config(&ContainerOptions::default())["process"]["env"],
            json!(["A=shared", "B=own\n\"", "HOSTNAME=web-0", "PATH=/image", "cluster.name=x=y"])
        );
    }

    #[test]
    fn a_volume_is_mounted_before_those_inside_it() {
        let mounts = [("inner", "/a/b"), ("outer", "/a/")].map(|(volume, path)| VolumeMount {
            volume,
            path,
            read_only: false,
        });
        let config = config(&ContainerOptions { mounts: mounts.into(), ..<_>::default() });
        let [.., first, second] = &config["mounts"].as_array().unwrap()[..] else { panic!() };
        assert_eq!([&first["destination"], &second["destination"]], ["/a/", "/a/b"]);
    }
}
