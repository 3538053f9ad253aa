//! Finds what goes into an Extension's Upgradeable condition.

use super::Pass;
use crate::platform::{update_guard, upgradeable};

impl Pass<'_> {
    pub(super) async fn judge_upgradeable(&mut self) {
        if self.record.installed.is_none() {
            return;
        }
        // The cluster is held back before the status says so, and let go as soon as it does not.
        self.found.warnings.extend(update_guard::sync(self.context).await.err());
        let mut against = upgradeable::against(&self.context.platform.now(), &self.record);
        against.extend(self.record.hold.clone());
        self.found.upgradeable = Some(against);
    }
}
