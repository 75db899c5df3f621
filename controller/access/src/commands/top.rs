//! `top`

use std::{collections::BTreeMap, time::Duration};

use nodeboot_api::Size;
use nodeboot_terminal::{print, table};

use super::Instances;
use crate::Usage;

const BETWEEN_SAMPLES: Duration = Duration::from_secs(1);

pub(super) fn run(site: &impl Instances) -> anyhow::Result<()> {
    let earlier =
        BTreeMap::from_iter(site.usage()?.into_iter().map(|one| (one.instance.clone(), one)));
    if earlier.is_empty() {
        eprintln!("No VM is running.");
        return Ok(());
    }
    std::thread::sleep(BETWEEN_SAMPLES);
    let rows = site.usage()?.into_iter().map(|now| row(earlier.get(&now.instance), &now));
    print(&table(
        &["INSTANCE", "CPU", "MEMORY", "DISK", "READ/S", "WRITTEN/S", "RECEIVED/S", "SENT/S"],
        rows,
    ))
}

fn row(earlier: Option<&Usage>, now: &Usage) -> Vec<String> {
    // A VM that has restarted or moved meanwhile has none.
    let rate = |counter: fn(&Usage) -> Option<f64>| {
        let (more, seconds) = (counter(now)? - counter(earlier?)?, now.time - earlier?.time);
        (more >= 0.0 && seconds > 0.0).then(|| more / seconds)
    };
    let cpu = rate(|one| one.cpu_seconds).map(|cores| format!("{:.0}m", cores * 1000.0));
    let bytes = [
        now.memory_bytes,
        now.disk_bytes,
        rate(|one| one.read_bytes),
        rate(|one| one.written_bytes),
        rate(|one| one.received_bytes),
        rate(|one| one.sent_bytes),
    ];
    let figures =
        [cpu].into_iter().chain(bytes.map(|count| Some(Size(count? as u64).approximate())));
    [now.instance.to_string()]
        .into_iter()
        .chain(figures.map(|one| one.unwrap_or("-".into())))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counters_become_rates_unless_they_have_started_anew() {
        let [earlier, now] = [(10, 4, 100, 900), (12, 5, 4196, 7)].map(|(time, cpu, read, sent)| {
            let instance = json!({"namespace": "default", "name": "a"});
            serde_json::from_value(json!({"instance": instance, "time": time, "cpuSeconds": cpu, "readBytes": read, "sentBytes": sent})).unwrap()
        });
        assert_eq!(row(Some(&earlier), &now), ["a", "500m", "-", "-", "2.0 KiB", "-", "-", "-"]);
    }
}
