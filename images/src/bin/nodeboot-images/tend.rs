//! `list`, `verify` and `gc`

use anyhow::ensure;
use nodeboot_api::{Size, Span};
use nodeboot_images::{Cache, Collection, Content, Listed};

use crate::Output;

pub fn list(cache: &Cache, output: Output) -> anyhow::Result<()> {
    let entries = cache.list()?;
    let header = ["DIGEST", "FORMAT", "ON DISK", "LAST USED", "KEPT BY", "SOURCE"];
    output.print(&entries, || {
        nodeboot_terminal::table(&header, entries.iter().rev().map(|entry| row(entry).into()))
    })
}

fn row(entry: &Listed) -> [String; 6] {
    let keepers = [(entry.pinned, "pin"), (entry.held, "revision"), (entry.vms > 0, "VM")];
    let keepers: Vec<&str> =
        keepers.iter().filter(|(keeps, _)| *keeps).map(|(_, by)| *by).collect();
    [
        format!("{}:{}", entry.digest.algorithm(), &entry.digest.hex()[..12]),
        match entry.disk.filter(|_| entry.content == Content::Image) {
            Some(disk) => format!("{:?}", disk.format),
            None => format!("{:?}", entry.content),
        }
        .to_lowercase(),
        Size(entry.bytes_on_disk).approximate(),
        format!("{:.0}", entry.last_used),
        keepers.join(","),
        match &entry.member {
            Some(member) => format!("{} ({})", entry.source, member.escape_debug()),
            None => entry.source.clone(),
        },
    ]
}

pub fn verify(cache: &Cache, output: Output) -> anyhow::Result<()> {
    let verdicts =
        cache.list()?.iter().map(|entry| cache.verify(entry)).collect::<Result<Vec<_>, _>>()?;
    let lines = verdicts.iter().map(|verdict| {
        match verdict.damage.as_ref().zip(verdict.moved_to.as_ref()) {
            Some((why, to)) => {
                format!("{}: damaged: {why}; moved to {}", verdict.digest, to.display())
            }
            None => format!("{}: ok", verdict.digest),
        }
    });
    output.print(&verdicts, || lines.collect::<Vec<_>>().join("\n"))?;
    let damaged = verdicts.iter().filter(|verdict| verdict.damage.is_some()).count();
    ensure!(
        damaged == 0,
        "{damaged} of {} entries were damaged\nhint: pull them again, which brings back their pins, and replace any VM that was made from them",
        verdicts.len()
    );
    Ok(())
}

/// Removes entries that are not in use. With no limit given, it removes them all.
#[derive(clap::Args)]
pub struct Gc {
    /// Stop once the cache is this small
    #[arg(long, env = "NODEBOOT_MAX_SIZE", value_name = "SIZE")]
    max_size: Option<Size>,
    /// Remove what has not been used for this long
    #[arg(long, env = "NODEBOOT_MAX_AGE", value_name = "TIME")]
    max_age: Option<Span>,
    /// Only say what would go
    #[arg(long, env = "NODEBOOT_DRY_RUN", value_parser = clap::builder::FalseyValueParser::new())]
    dry_run: bool,
}

impl Gc {
    pub fn run(self, cache: &Cache, output: Output) -> anyhow::Result<()> {
        let Self { max_size, max_age, dry_run } = self;
        let removals =
            cache.collect(Collection { max_size, max_age: max_age.map(|age| age.0), dry_run })?;
        let verb = if dry_run { "would remove" } else { "removed" };
        let lines = removals.iter().map(|gone| {
            format!(
                "{verb} {} {} ({})",
                gone.what,
                gone.path.display(),
                Size(gone.bytes).approximate()
            )
        });
        output.print(&removals, || lines.collect::<Vec<_>>().join("\n"))?;
        let left = cache.bytes_on_disk();
        if let Some(most) = max_size.filter(|most| !dry_run && left > *most) {
            eprintln!(
                "note: {} is left, more than {most}, as it is pinned or in use",
                left.approximate()
            );
        }
        Ok(())
    }
}
