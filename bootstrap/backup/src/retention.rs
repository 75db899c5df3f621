//! Forgets an instance's oldest backups, and frees the data that only they had.

use std::collections::BTreeSet;

use nodeboot_api::Cause;
use rustic_core::{LimitOption, PruneOptions};

use crate::{Backup, Repository};

impl Repository {
    /// Keeps `newest` and those before it, `keep` in all. Other sites' backups are never forgotten,
    /// so that a copy of a site cannot push the original's out.
    pub fn retain(&self, newest: &Backup, keep: u32) -> Result<(), Cause> {
        let lock = self.locks.shared(&self.progress)?;
        let session = self.session(Some(&lock))?;
        let all = session.snapshots()?.all;
        let own = all.iter().rev().filter(|(one, _)| {
            (&one.site, &one.instance) == (&newest.site, &newest.instance)
                && one.info.id != newest.info.id
        });
        let old =
            Vec::from_iter(own.skip(keep.saturating_sub(1) as usize).map(|(_, file)| file.id));
        session.backend.explain(session.rustic.delete_snapshots(&old))?;
        drop(lock);

        // Pruning reads all of the repository's metadata, so the instances that share it take turns.
        let instances = BTreeSet::from_iter(all.iter().map(|(one, _)| &one.instance)).len();
        let draw = usize::from_str_radix(&newest.info.id, 16).unwrap_or_default();
        if old.is_empty() || draw.checked_rem(instances).unwrap_or_default() != 0 {
            Ok(())
        } else {
            self.prune()
        }
    }

    /// Does nothing if others keep the repository busy.
    pub fn prune(&self) -> Result<(), Cause> {
        let Some(lock) = self.locks.exclusive(&self.progress)? else { return Ok(()) };
        let session = self.session(Some(&lock))?;
        // The lock does what rustic's delay is for.
        let options =
            PruneOptions::default().instant_delete(true).max_repack(LimitOption::Unlimited);
        let plan = session.rustic.prune_plan(&options);
        session.backend.explain(plan.and_then(|plan| session.rustic.prune(&options, plan)))?;
        session.backend.store.remove_unfinished();
        Ok(())
    }
}
