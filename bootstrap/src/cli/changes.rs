//! Puts the changes of a dry run into words.

use std::collections::BTreeMap;

use nodeboot_plan::{Change, Effect};

/// How many instances are named in one list. The rest are counted.
pub const LISTED: usize = 20;

/// Each effect is listed up to its own limit, so that many harmless changes hide no deletion.
pub fn describe_all<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<String> {
    let (mut lines, mut counts) = (Vec::new(), BTreeMap::<&str, usize>::new());
    for change in changes {
        let count = counts.entry(words_for(change.effect)).or_default();
        *count += 1;
        if *count <= LISTED {
            lines.push(describe(change));
        }
    }
    let unlisted = counts.into_iter().filter(|(_, count)| *count > LISTED);
    lines.extend(unlisted.map(|(what, count)| format!("and {} more: {what}", count - LISTED)));
    lines
}

fn describe(Change { instance, effect, because }: &Change) -> String {
    let what = words_for(*effect);
    match because.join(", ") {
        because if because.is_empty() => format!("{instance}: {what}"),
        because if *effect == Effect::Refuse => format!("{instance}: {what}: {because}"),
        because if *effect == Effect::Keep => format!("{instance}: {what} (stale: {because})"),
        because => format!("{instance}: {what} (changed: {because})"),
    }
}

fn words_for(effect: Effect) -> &'static str {
    match effect {
        Effect::Create => "create",
        Effect::Adopt => "adopt the orphan",
        Effect::Keep => "unchanged",
        Effect::Hold => "out of date, and held by spec.update",
        Effect::Restart => "restart, keeping its disks",
        Effect::Replace => "replace",
        Effect::Delete => "delete",
        Effect::Refuse => "cannot be run",
    }
}

#[cfg(test)]
mod tests {
    use nodeboot_api::Key;

    use super::*;

    #[test]
    fn a_long_plan_is_counted_and_still_names_its_deletions() {
        let change = |ordinal| Change {
            instance: Key::new("default", format!("web-{ordinal}")),
            effect: if ordinal < 9_999 { Effect::Keep } else { Effect::Delete },
            because: Vec::new(),
        };
        let lines = describe_all(&(0..10_000).map(change).collect::<Vec<_>>());
        assert_eq!(lines[LISTED..], ["web-9999: delete", "and 9979 more: unchanged"]);
    }
}
