//! Shows pulls' progress: bars on a terminal, plain lines otherwise.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use nodeboot_api::{Cause, Size, Transfer};
use nodeboot_images::{Cache, FetchOptions, Pulled, Request};

const LINE_EVERY: Duration = Duration::from_secs(5);
const BAR: &str = "{msg:30!} {wide_bar} {bytes:>10} of {total_bytes:10} {bytes_per_sec:>13}";

#[derive(Default)]
pub struct Meter(MultiProgress);

impl Meter {
    pub fn pull(
        &self,
        cache: &Cache,
        options: &FetchOptions,
        request: &Request,
    ) -> Result<Pulled, Cause> {
        let name = request.source.file_name();
        let style = ProgressStyle::with_template(BAR).unwrap_or(ProgressStyle::default_bar());
        let bar = self.0.add(ProgressBar::no_length().with_style(style).with_message(name.clone()));
        let last_line = Cell::new(Instant::now());
        let pulled =
            nodeboot_images::pull(cache, options, request, &|Transfer { bytes, total }| {
                total.inspect(|total| bar.set_length(*total));
                bar.set_position(bytes);
                if self.0.is_hidden() && last_line.get().elapsed() >= LINE_EVERY {
                    last_line.set(Instant::now());
                    let of = total.map(|total| format!(" of {}", Size(total).approximate()));
                    eprintln!("{name}: {}{}", Size(bytes).approximate(), of.unwrap_or_default());
                }
                true
            });
        bar.finish_and_clear();
        if let Ok(Pulled { entry, verified, downloaded }) = &pulled {
            let how = if *downloaded { "fetched" } else { "cached" };
            let trust = if *verified { "verified" } else { "unverified, as no hash was given" };
            self.say(&format!("{name}: {how}, {trust}: {}", entry.digest));
        }
        pulled
    }

    pub fn say(&self, line: &str) {
        self.0.suspend(|| eprintln!("{line}"));
    }
}
