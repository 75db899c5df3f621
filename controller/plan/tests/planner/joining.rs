use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use nodeboot_api::*;
use nodeboot_plan::{ClusterAction, ClusterNode, Drain, must_leave};

use crate::fleet::{Fleet, web};

fn workers(init: &str) -> String {
    web(&format!("initFile: echo {init}\nspec: {{replicas: 3, joinCluster: {{}}}}"))
}

impl Fleet {
    /// Plans and acts until nothing changes. No budget refuses an eviction.
    fn settle_with_chores(&mut self) -> &mut Self {
        while let [action, ..] = &self.settle().next_plan().chores[..] {
            let (nodes, tokens) =
                (&mut self.snapshot.kubernetes.nodes, &mut self.snapshot.kubernetes.tokens);
            match action.clone() {
                ClusterAction::Mint { token, expires, .. } => {
                    _ = tokens.insert(token.secret_name(), expires)
                }
                ClusterAction::Revoke { secret } => _ = tokens.remove(&secret),
                ClusterAction::Label { node, with, .. } => {
                    let node = nodes.get_mut(&node).unwrap();
                    (node.is_labelled, node.topology) =
                        (true, Some(ClusterNode::topology_in(&with.labels)));
                }
                ClusterAction::Drain { node, vm } => {
                    nodes.get_mut(&node).unwrap().drain = Some(Drain { vm, waits_for: None })
                }
                ClusterAction::Uncordon { node } => nodes.get_mut(&node).unwrap().drain = None,
                ClusterAction::Remove { node, .. } => _ = nodes.remove(&node),
                other => panic!("{other:?} for a NodeConfig with no service"),
            }
        }
        self
    }

    fn node(&self, ordinal: usize) -> String {
        self.each(|one| one.spec.vm.clone().unwrap().join.unwrap().node).remove(ordinal)
    }

    fn register(&mut self, ordinal: usize, is_ready: bool) -> &mut Self {
        let node = ClusterNode { ready_since: is_ready.then_some(self.now), ..<_>::default() };
        self.snapshot.kubernetes.nodes.insert(self.node(ordinal), node);
        self.settle_with_chores()
    }
}

fn joined() -> Fleet {
    let mut fleet = Fleet::cluster(&["a", "b"]);
    fleet
        .declare(&workers("one"))
        .settle_with_chores()
        .register(0, true)
        .register(1, true)
        .register(2, true);
    fleet
}

#[test]
fn each_vm_has_a_token_of_its_own_until_it_registers_or_has_had_long_enough() {
    let mut fleet = Fleet::cluster(&["a"]);
    assert_eq!(fleet.declare(&workers("one")).plan().next_plan().chores, []);
    assert_eq!(
        (fleet.settle_with_chores().snapshot.kubernetes.tokens.len(), fleet.reason()),
        (3, Reason::NodeNotReady)
    );
    assert_eq!(fleet.register(0, false).snapshot.kubernetes.tokens.len(), 2);
    fleet.now += Duration::from_secs(15 * 60);
    assert_eq!(fleet.settle_with_chores().snapshot.kubernetes.tokens.len(), 0);
}

#[test]
fn a_roll_out_drains_one_node_at_a_time_and_waits_for_the_new_one() {
    let mut fleet = joined();
    assert_eq!(fleet.declare(&workers("two")).settle().incarnations(), [1, 1, 1]);
    assert!(
        matches!(&fleet.next_plan().chores[..], [ClusterAction::Drain { node, .. }] if *node == fleet.node(2))
    );
    assert_eq!(
        (fleet.settle_with_chores().incarnations(), fleet.snapshot.kubernetes.nodes.len()),
        (vec![1, 1, 2], 2)
    );
    assert_eq!(fleet.register(2, false).incarnations(), [1, 1, 2]);
    assert_eq!(fleet.register(2, true).incarnations(), [1, 2, 2]);
    // Its Node never comes, and the revert mends it before it touches the one that did.
    assert_eq!(fleet.declare(&workers("one")).settle_with_chores().incarnations(), [1, 3, 2]);
}

#[test]
fn nodes_that_all_turn_not_ready_are_still_replaced_one_at_a_time() {
    let mut fleet = joined();
    fleet.register(0, false).register(1, false).register(2, false);
    assert_eq!(fleet.declare(&workers("two")).settle_with_chores().incarnations(), [1, 1, 2]);
}

#[test]
fn a_delete_drains_first_and_an_orphan_keeps_its_node() {
    let mut fleet = joined();
    assert_eq!(
        fleet.delete(Kind::NodeConfig, "web").settle().each(|one| one.spec.state),
        [State::Present; 3]
    );
    assert_eq!(
        (
            fleet.settle_with_chores().snapshot.kubernetes.nodes.len(),
            fleet.snapshot.objects.instances.len()
        ),
        (0, 0)
    );

    let mut fleet = joined();
    fleet.delete(Kind::NodeConfig, "web").snapshot.kubernetes.uninstalling = true;
    assert!(
        fleet
            .settle_with_chores()
            .snapshot
            .kubernetes
            .nodes
            .values()
            .map(|node| node.drain.is_none())
            .eq([true; 3])
    );
}

#[test]
fn asking_to_join_replaces_no_vm_and_needs_a_cluster() {
    let mut fleet = Fleet::cluster(&["a"]);
    fleet.declare(&web("")).settle().declare(&web("spec: {joinCluster: {}}")).settle();
    assert_eq!((fleet.incarnations(), fleet.reason()), (vec![1], Reason::Ready));
    assert_eq!(Fleet::of(&["a"]).declare(&workers("one")).settle().reason(), Reason::Invalid);
}

#[test]
fn a_drain_passes_over_pods_that_cannot_or_need_not_leave() {
    let leaves = |pod, is_ready| must_leave(&serde_json::from_value::<Pod>(pod).unwrap(), is_ready);
    let evicted = serde_json::json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}});
    assert_eq!([true, false].map(|is_ready| leaves(evicted.clone(), is_ready)), [true, false]);
    for stays in [
        serde_json::json!({"metadata": {}, "status": {"phase": "Succeeded"}}),
        serde_json::json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": ""}}}),
        serde_json::json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "apiVersion": "", "name": "", "uid": ""}]}}),
    ] {
        assert!(!leaves(stays, true));
    }
}

#[test]
fn a_node_has_its_hosts_topology_labels_as_they_change() {
    let mut fleet = joined();
    let labels = [("topology.kubernetes.io/zone", "east"), ("rack", "1")];
    fleet.host("a").metadata.labels =
        Some(labels.map(|(key, value)| (key.into(), value.into())).into());
    let topology = |fleet: &Fleet, ordinal| {
        Vec::from_iter(
            fleet.snapshot.kubernetes.nodes[&fleet.node(ordinal)]
                .topology
                .clone()
                .unwrap()
                .into_values(),
        )
    };
    assert_eq!(topology(fleet.settle_with_chores(), 0), ["east", "a"]);
    assert_eq!(topology(&fleet, 1), ["b"]);
}

#[test]
fn a_kubelet_cannot_have_another_label_taken_for_topology() {
    let mut node = k8s_openapi::api::core::v1::Node::default();
    let claimed =
        r#"{"node-restriction.kubernetes.io/untrusted": "", "topology.kubernetes.io/zone": "z"}"#;
    node.metadata.annotations = Some([(ClusterNode::TOPOLOGY.into(), claimed.into())].into());
    assert_eq!(Vec::from_iter(ClusterNode::of(&node).topology.unwrap().into_values()), ["z"]);
}
