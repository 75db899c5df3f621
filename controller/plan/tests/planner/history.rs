use kube::ResourceExt;
use nodeboot_plan::{ClusterAction, RevisionId, reconcile};

use crate::fleet::{Fleet, web};

#[test]
fn the_last_ten_templates_are_kept_and_one_that_comes_back_moves_to_the_end() {
    let mut fleet = Fleet::of(&["a"]);
    let mut kept = std::collections::BTreeMap::new();
    let mut numbers_after = |fields: &str| loop {
        let mut snapshot = fleet.declare(&web(fields)).plan().snapshot.clone();
        snapshot.kubernetes.history = Some(kept.clone());
        match reconcile(&snapshot, fleet.now, &fleet.crypto).chores.pop() {
            Some(ClusterAction::CreateRevision(new)) => kept.insert(
                RevisionId::of(&new.metadata),
                new.annotations()[RevisionId::DIGEST].clone(),
            ),
            Some(ClusterAction::DeleteRevision(id)) => kept.remove(&id),
            _ => return Vec::from_iter(kept.keys().map(|id| id.number)),
        };
    };
    let each = ["initFile: a", "initFile: a\nspec: {replicas: 2}", "initFile: b", "initFile: a"];
    assert_eq!(each.map(&mut numbers_after), [vec![1], vec![1], vec![1, 2], vec![2, 3]]);
    let later =
        Vec::from_iter((0..12).map(|number| numbers_after(&format!("initFile: echo {number}"))));
    assert_eq!(later[11], Vec::from_iter(6..=15));
}
