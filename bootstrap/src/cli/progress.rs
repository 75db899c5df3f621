//! Shows how instances are coming along: bars on a terminal, a line for each change otherwise.

use std::{collections::BTreeMap, time::Duration};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use nodeboot_api::{Key, NodeInstance, Phase, Reason, Transfer};

/// About a screenful.
const MOST_SHOWN: usize = 20;
const SPINNER: &str = "{spinner} {prefix:20} {wide_msg}";
const BAR: &str =
    "{spinner} {prefix:20} {wide_bar} {bytes:>10} of {total_bytes:10} {bytes_per_sec:>13}";

#[derive(Default)]
pub struct Progress {
    all: MultiProgress,
    shown: BTreeMap<Key, (ProgressBar, String)>,
    has_more: bool,
}

impl Progress {
    pub fn show(&mut self, instances: &[NodeInstance]) {
        for instance in instances.iter().filter(|instance| instance.fresh_status().is_some()) {
            let (key, (text, transfer)) = (Key::of(instance), describe(instance));
            if self.shown.len() >= MOST_SHOWN && !self.shown.contains_key(&key) {
                if !std::mem::replace(&mut self.has_more, true) {
                    self.all.suspend(|| {
                        eprintln!("(only {MOST_SHOWN} of {} instances are shown)", instances.len())
                    });
                }
                continue;
            }
            let (bar, last) = self.shown.entry(key.clone()).or_insert_with(|| {
                let bar = self.all.add(ProgressBar::no_length().with_prefix(key.to_string()));
                if !self.all.is_hidden() {
                    bar.enable_steady_tick(Duration::from_millis(120));
                }
                (bar, String::new())
            });
            if self.all.is_hidden() {
                // In tenths, so that a long download is a few lines.
                let tenths =
                    transfer.and_then(|now| (now.bytes.saturating_mul(10)).checked_div(now.total?));
                let line = format!(
                    "{key}: {text}{}",
                    tenths.map(|n| format!(", {}%", n * 10)).unwrap_or_default()
                );
                if *last != line {
                    eprintln!("{line}");
                    *last = line;
                }
                continue;
            }
            let template = if transfer.is_some() { BAR } else { SPINNER };
            bar.set_style(
                ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_spinner()),
            );
            bar.set_message(text);
            if let Some(Transfer { bytes, total }) = transfer {
                bar.set_length(total.unwrap_or(bytes));
                bar.set_position(bytes);
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.shown.values().for_each(|(bar, _)| bar.finish_and_clear());
    }
}

fn describe(instance: &NodeInstance) -> (String, Option<Transfer>) {
    let status = instance.status.clone().unwrap_or_default();
    let next = status.next.unwrap_or_default();
    let transfer = [status.image, status.init_file, next.image, next.init_file]
        .into_iter()
        .find_map(|file| file?.progress);
    let cause = next.failure.unwrap_or_else(|| instance.cause());
    let first_line = cause.message.lines().next().unwrap_or_default();
    let text = match (status.phase, cause.reason) {
        (_, Reason::OriginUnreachable) => {
            format!("retrying: {}", cause.message.replace('\n', "; "))
        }
        _ if instance.spec.next.is_some() && !next.ready => "fetching its replacement".into(),
        (Phase::Ready, _) => "ready".into(),
        (Phase::Failed, reason) => format!("failed: {reason}"),
        (_, Reason::Destroyed) => "removed".into(),
        _ => first_line.into(),
    };
    (text, transfer)
}
