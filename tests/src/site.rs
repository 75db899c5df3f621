//! A site: one network with an origin server, which hosts and a cluster can join.

use std::{
    fs,
    net::TcpListener,
    ops::Deref,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::{
        OnceLock,
        atomic::{AtomicU8, Ordering},
    },
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{EmulatedHost, Guest, Host, Machine, Origin, Ran, Run, sha256};

pub const SITE_ADDRESS: &str = "10.77.0.1";

pub struct Site {
    machine: Machine,
    pub origin: Origin,
    hosts: AtomicU8,
    small: OnceLock<Value>,
    root: TempDir,
}

impl Deref for Site {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Default for Site {
    fn default() -> Self {
        // On a real disk, and where QEMU's user may enter.
        let open = fs::Permissions::from_mode(0o755);
        let root = tempfile::Builder::new()
            .prefix("nodeboot-lab.")
            .permissions(open)
            .tempdir_in("/var/tmp")
            .unwrap();
        let machine = Machine::boot("site", &root.path().join("site"), "site");
        let origin =
            Origin::new(machine.on_network(|| TcpListener::bind((SITE_ADDRESS, 0))).unwrap());
        Self { machine, origin, hosts: AtomicU8::new(0), small: OnceLock::new(), root }
    }
}

impl Site {
    pub fn host(&self, name: &str) -> Host<'_> {
        Host::new(
            self,
            name,
            self.root.path().join(name),
            10 + self.hosts.fetch_add(1, Ordering::Relaxed),
        )
    }

    /// Boots it, which takes about a minute.
    pub fn emulated_host(&self, name: &str) -> EmulatedHost<'_> {
        EmulatedHost::new(self, name, 10 + self.hosts.fetch_add(1, Ordering::Relaxed), false)
    }

    pub fn emulated_host_with_pci_devices(&self, name: &str) -> EmulatedHost<'_> {
        EmulatedHost::new(self, name, 10 + self.hosts.fetch_add(1, Ordering::Relaxed), true)
    }

    pub fn second_origin(&self) -> Origin {
        Origin::new(self.on_network(|| TcpListener::bind((SITE_ADDRESS, 0))).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Gives its path, which is the same on every host.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// Puts a file on the origin, and gives what a NodeConfig says of it.
    pub fn artifact(&self, name: &str, bytes: impl Into<Vec<u8>>) -> Value {
        let bytes = bytes.into();
        json!({"hash": sha256(&bytes), "url": self.origin.publish(name, bytes)})
    }

    pub fn small_image(&self) -> Value {
        self.small
            .get_or_init(|| self.artifact("small.qcow2", fs::read(Guest::Small.image()).unwrap()))
            .clone()
    }

    /// The flags that have Applications run on the small guest.
    pub fn application_image(&self) -> String {
        let image = self.small_image();
        let [url, hash] = ["url", "hash"].map(|field| image[field].as_str().unwrap());
        format!("--application-image {url} --application-image-hash {hash}")
    }

    /// A NodeConfig for the small guest, with `fields` merged in. A null removes a field.
    pub fn config(&self, name: &str, fields: Value) -> Value {
        let mut config = json!({
            "apiVersion": "bundleext.gke.io/v1alpha1",
            "kind": "NodeConfig",
            "metadata": {"name": name},
            "osImage": self.small_image(),
            "initFile": serving(""),
            "spec": {"memory": "128Mi", "services": [{"name": "http", "port": 80}]},
        });
        merge(&mut config, fields);
        config
    }

    /// Writes `config` to a file, and gives its path.
    pub fn manifest(&self, name: &str, fields: Value) -> String {
        self.write(
            &format!("{}.yaml", &name[..name.len().min(60)]),
            self.config(name, fields).to_string(),
        )
    }

    /// Makes NAME.crt and NAME.key at the site. `names` is as OpenSSL takes a subjectAltName.
    pub fn certificate(&self, name: &str, names: &str) {
        self.sh(&format!(
            "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
[[ -e ca.crt ]] || $new -subj /CN=lab -keyout ca.key -out ca.crt
$new -subj /CN={name} -keyout {name}.key -out {name}.crt -CA ca.crt -CAkey ca.key \
    -addext 'subjectAltName={names}' -addext basicConstraints=CA:FALSE"
        ))
        .ok();
    }

    pub fn curl(&self, url: &str) -> Ran {
        self.command("curl").args(["-fsS", "--max-time", "60", url]).run()
    }
}

/// An init for the small guest that runs `script`, notes each run in `/runs`, and serves /srv.
pub fn serving(script: &str) -> String {
    format!(
        "#!/bin/sh -e
echo ran >>/srv/runs
echo \"${{GREETING-hello}}\" >/srv/index.html
{script}
echo '#!/bin/sh\nhttpd -p 80 -h /srv' >/var/lib/cloud/scripts/per-boot/httpd
chmod +x /var/lib/cloud/scripts/per-boot/httpd
/var/lib/cloud/scripts/per-boot/httpd
"
    )
}

/// For `serving`: /cgi-bin/who gives what the guest was told of its caller, /cgi-bin/bulk the
/// guest's busybox 53 times over, and /cgi-bin/wait a line and then, once /cgi-bin/go is called, another.
pub const CGI: &str = r#"mkdir /srv/cgi-bin; cp /bin/busybox /srv
cgi() { printf '#!/bin/sh\nprintf "Content-Type: application/octet-stream\\r\\n\\r\\n"\n%s\n' "$2" >/srv/cgi-bin/$1; }
cgi who 'echo "$HTTP_X_NODEBOOT_DID,$HTTP_X_FORWARDED_FOR,$HTTP_X_FORWARDED_PROTO"'
cgi bulk 'for _ in $(seq 53); do cat /bin/busybox; done'
cgi wait 'echo begun; until rm /tmp/go 2>/dev/null; do sleep 0.1; done; echo ended'
cgi go 'touch /tmp/go'
chmod +x /srv/cgi-bin/*"#;

/// An Exposure as a user writes it.
pub fn exposure(name: &str, mut spec: Value) -> Value {
    let given = std::mem::replace(&mut spec, json!({"serviceRef": "web/http", "mode": "local"}));
    merge(&mut spec, given);
    json!({"apiVersion": "exposure.socialweb.computer/v1alpha1", "kind": "Exposure", "metadata": {"name": name}, "spec": spec})
}

pub fn operation(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "nodeboot.dev/v1alpha1", "kind": "NodeOperation", "metadata": {"name": name}, "spec": spec})
}

/// The small guest's DHCP sets none. On a busy host, its lease may come after its init has begun.
pub const DEFAULT_ROUTE: &str =
    "until ip route replace default via 192.168.122.1; do sleep 1; done";

/// Counts the VMs that the volume has seen, behind a qcow2 header that names a host file.
pub const COUNT_ON_VOLUME: &str = r#"disk=/dev/$(basename $(dirname $(grep -l data /sys/block/vd*/serial)))
seen=$(dd if=$disk bs=512 skip=1 count=1 2>/dev/null | tr -d '\0')x
printf 'QFI\373\0\0\0\2\0\0\0\0\0\0\0\110\0\0\0\13\0\0\0\20%48s/etc/passwd' | dd of=$disk 2>/dev/null
printf $seen | dd of=$disk bs=512 seek=1 conv=fsync 2>/dev/null
echo $seen $(cat /sys/block/${disk#/dev/}/size) >/srv/seen"#;

pub(crate) fn merge(into: &mut Value, from: Value) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            for (key, value) in from {
                merge(into.entry(key).or_insert(Value::Null), value);
            }
            into.retain(|_, value| !value.is_null());
        }
        (into, from) => *into = from,
    }
}
