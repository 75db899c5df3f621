//! A tiny database on a volume, and a VM that writes to it over one TCP connection.

use nodeboot_api::{NodeOperation, OperationPhase};
use serde_json::{Value, json};

use crate::{
    Cluster, Host, Ran, SHELL, Site, eventually, eventually_some, node_network, on_network,
    operation, serving,
};

/// It puts each number that it is sent in that sector, and answers once that is on disk.
const SERVER: &str = r#"cat >/bin/db <<'END'
#!/bin/sh -e
while read -r n; do printf '%-511s\n' "$n" | dd of=/dev/vdc bs=512 seek="$n" conv=fsync 2>/dev/null; echo "$n"; done
END
cd /var/lib/cloud/scripts/per-boot; printf '#!/bin/sh\nnc -ll -p 7 -e /bin/db >/dev/null 2>&1 &\n' >db
chmod +x /bin/db db; ./db; sync"#;

/// It connects again only after a failure, and notes each connection.
const WRITER: &str = r#"cat >/bin/write <<'END'
#!/bin/sh -e
echo connected >>/run/connections; n=$(cat /run/acknowledged)
while echo $((n + 1)) && read -t 30 -r n; do echo "$n" >/run/new; mv /run/new /run/acknowledged; sleep 0.2; done
END
chmod +x /bin/write; echo 0 >/run/acknowledged
while sleep 1; do nc -w 5 db 7 -e /bin/write || true; done >/dev/null 2>&1 &"#;

pub struct Database<'a> {
    pub cluster: &'a Cluster<'a>,
}

impl<'a> Database<'a> {
    /// The NodeConfig `db`, on the hosts that do not have the label `writer`.
    pub fn config(site: &Site, spec: Value) -> Value {
        let mut fields = on_network("default", "inside", 1);
        fields["initFile"] = serving(&format!("{SHELL}\n{SERVER}")).into();
        fields["spec"]["volumes"] = json!([{"name": "data", "size": "256Mi"}]);
        fields["spec"]["hostSelector"] =
            json!({"matchExpressions": [{"key": "writer", "operator": "DoesNotExist"}]});
        crate::site::merge(&mut fields["spec"], spec);
        site.config("db", fields)
    }

    /// The writer goes on the host with that label.
    pub fn start(site: &Site, cluster: &'a Cluster, spec: Value) -> Self {
        cluster.apply(&node_network("default", "inside", json!({}))).ok();
        cluster.apply(&Self::config(site, spec)).ok();
        let mut writer = on_network("default", "inside", 1);
        writer["initFile"] = serving(&format!("{SHELL}\n{WRITER}")).into();
        writer["spec"]["hostSelector"] = json!({"matchLabels": {"writer": "yes"}});
        cluster.apply(&site.config("writer", writer)).ok();
        cluster.wait_until_ready("nodeconfig/db nodeconfig/writer");
        Self { cluster }
    }

    pub fn host(&self) -> String {
        self.cluster.instances("db").remove(0).spec.host
    }

    /// Runs a script in `db` or `writer`, once that answers.
    pub fn run(&self, hosts: &[Host], config: &str, script: &str) -> Ran {
        let (host, address) = eventually_some(config, || {
            let instance = self.cluster.instances(config).pop()?;
            let host = hosts.iter().find(|host| host.name == instance.spec.host)?;
            let address = instance.spec.vm?.leases().next()?.address.addr().to_string();
            host.sh(&format!("curl -fsS --max-time 5 {address}"))
                .succeeded()
                .then_some((host, address))
        });
        host.in_guest(&address, script)
    }

    pub fn acknowledged(&self, hosts: &[Host]) -> u32 {
        self.run(hosts, "writer", "cat /run/acknowledged").ok().parse().unwrap()
    }

    #[track_caller]
    pub fn assert_has(&self, hosts: &[Host], count: u32) {
        let intact = format!(
            "dd if=/dev/vdc iflag=direct bs=512 skip=1 count={count} 2>/dev/null | awk '$1 == NR' | wc -l"
        );
        assert_eq!(self.run(hosts, "db", &intact).ok(), count.to_string());
    }

    /// Waits for more writes, and checks that none so far is lost.
    #[track_caller]
    pub fn assert_takes_writes(&self, hosts: &[Host]) -> u32 {
        let before = self.acknowledged(hosts);
        eventually("more writes", || self.acknowledged(hosts) > before + 1);
        self.assert_has(hosts, before + 2);
        before + 2
    }

    pub fn ask(&self, name: &str, action: &str, options: Value) {
        self.cluster.apply(&operation(name, json!({"instance": "db-0", action: options}))).ok();
    }

    /// Whether the operation has succeeded, with its message.
    #[track_caller]
    pub fn outcome(&self, name: &str) -> (bool, String) {
        eventually_some(name, || {
            let mut all = self.cluster.list::<NodeOperation>("nodeoperations").into_iter();
            let status = all.find(|one| one.metadata.name.as_deref() == Some(name))?.status?;
            status
                .phase
                .is_finished()
                .then_some((status.phase == OperationPhase::Succeeded, status.message))
        })
    }

    /// Waits until no move is under way and one of `hosts` has a VM or a volume, and gives its place.
    #[track_caller]
    pub fn wait_for_one_copy(&self, hosts: &[Host]) -> usize {
        eventually_some("one copy", || {
            let has_it = |index: &usize| {
                hosts[*index]
                    .sh("ls data/instances data/volumes; virsh list --all --name")
                    .stdout
                    .contains("-db-0-")
            };
            let [only] = Vec::from_iter((0..hosts.len()).filter(has_it))[..] else { return None };
            let is_clear =
                !self.cluster.kubectl("get nodehosts -o yaml").ok().contains("staleCopies");
            let spec = self.cluster.instances("db").remove(0).spec;
            (is_clear && spec.current_move.is_none() && spec.host == hosts[only].name)
                .then_some(only)
        })
    }
}
