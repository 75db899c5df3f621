//! A NodeOperation's progress, as a bar where there is a terminal.

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nodeboot_api::{ConditionType, NodeOperation, OperationPhase};

pub struct Progress(ProgressBar);

impl Progress {
    pub(super) fn new(instance: &str) -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{prefix:20} {bar:30} {pos:>3}% {wide_msg}")?;
        let bar = ProgressBar::new(100).with_style(style).with_prefix(instance.to_owned());
        Ok(Self(bar.with_finish(ProgressFinish::AndClear)))
    }

    /// Gives its message once it has succeeded. One that is gone was cancelled.
    pub fn show(&self, operation: Option<NodeOperation>) -> anyhow::Result<Option<String>> {
        let status = operation.context("it was cancelled")?.status.unwrap_or_default();
        self.0.set_position(status.progress.into());
        self.0.set_message(status.message);
        if !status.phase.is_finished() {
            return Ok(None);
        }
        let cause =
            status.conditions.cause(ConditionType::Complete).context("it gives no reason")?;
        ensure!(status.phase == OperationPhase::Succeeded, cause.about(self.0.prefix()));
        Ok(Some(cause.message))
    }
}
