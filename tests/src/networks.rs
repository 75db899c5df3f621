//! Guests on NodeNetworks, and what a host has for them.

use serde_json::{Value, json};

use crate::{Host, Ran, Run, serving};

/// For `serving`: lets [`Host::in_guest`] run commands.
pub const SHELL: &str = r#"mkdir -p /srv/cgi-bin; cat >/srv/cgi-bin/sh <<'END'
#!/bin/sh
output=$(sh -ec "$(head -c "$CONTENT_LENGTH")" 2>&1)
printf 'Status: %s\r\n\r\n%s\n' "$((200 + 300 * ($? != 0)))" "$output"
END
chmod +x /srv/cgi-bin/sh; hostname >/srv/index.html"#;

pub fn node_network(namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "nodeboot.dev/v1alpha1", "kind": "NodeNetwork", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

/// For `Site::config`: guests on a NodeNetwork, with [`SHELL`] and their name as their page.
pub fn on_network(namespace: &str, network: &str, replicas: u32) -> Value {
    let spec = json!({"replicas": replicas, "networks": [{"nodeNetwork": network}]});
    json!({"metadata": {"namespace": namespace}, "initFile": serving(SHELL), "spec": spec})
}

impl Host<'_> {
    /// Runs a script in one of its own guests.
    pub fn in_guest(&self, address: &str, script: &str) -> Ran {
        let url = format!("http://{address}/cgi-bin/sh");
        let mut curl = self.command("curl");
        curl.args(["-sS", "--fail-with-body", "--max-time", "120", "--data-binary", script, &url])
            .run()
    }

    /// Puts its uplink in a bridge, br0, so that guests can be on the site's network.
    pub fn bridge_the_uplink(&self) {
        let address = self.address();
        self.sh(&format!("ip link add br0 up type bridge; ip link set uplink master br0; ip address flush uplink; ip address add {address}/24 dev br0")).ok();
    }

    /// Our links of one kind: `nbo` for overlays' bridges, `nbx` for VXLAN and `nbt` for taps.
    pub fn links(&self, stem: &str) -> Vec<String> {
        let all = self.sh("ls /sys/class/net").ok();
        all.lines().filter(|name| name.starts_with(stem)).map(Into::into).collect()
    }

    /// The links, tables, libvirt networks, files and processes that networks could leave behind.
    pub fn network_state(&self) -> String {
        self.sh("ls /sys/class/net; nft list tables | grep -E 'nodeboot|theirs' || true; virsh net-list --all --name
ls data | grep -E 'networks|floating' || true; pgrep -l 'dnsmasq|keepalived' -r R,S,D || true")
            .ok()
    }

    pub fn holds(&self, address: &str) -> bool {
        self.sh("ip -o address").ok().contains(&format!(" {address}/32 "))
    }
}
