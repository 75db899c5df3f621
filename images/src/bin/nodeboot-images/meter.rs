//! Shows pulls' progress: bars on a terminal, plain lines otherwise.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use nodeboot_api::{Cause, Size, Span, Transfer};
use nodeboot_images::{Cache, FetchOptions, PullError, Pulled, Request};

const LINE_EVERY: Duration = Duration::from_secs(5);
const BAR: &str = "{msg:30!} {wide_bar} {bytes:>10} of {total_bytes:10} {bytes_per_sec:>13}";

#[derive(Clone, Copy, clap::Args)]
pub struct Retry {
    /// How long to wait in all for a server that sends Retry-After
    #[arg(long, env = "NODEBOOT_MAX_RETRY_WAIT", value_name = "TIME", default_value = "5m")]
    max_retry_wait: Span,
}

pub struct Meter(MultiProgress, Retry);

impl Meter {
    pub fn new(retry: Retry) -> Self {
        Self(MultiProgress::new(), retry)
    }

    /// Tries again for as long as the server asks for waits that fit the limit.
    pub fn pull(
        &self,
        cache: &Cache,
        options: &FetchOptions,
        request: &Request,
    ) -> Result<Pulled, Cause> {
        let mut left = self.1.max_retry_wait.0;
        loop {
            let error = match self.try_pull(cache, options, request) {
                Ok(pulled) => return Ok(pulled),
                Err(error) => error,
            };
            let (Cause { reason, message }, Some(wait)) = (&error.cause, error.retry_after) else {
                return Err(error.cause);
            };
            let too_long =
                || Cause::new(*reason, format!("{message}\nhint: raise --max-retry-wait"));
            left = left.checked_sub(wait).ok_or_else(too_long)?;
            self.say(&format!("waiting: {message}"));
            std::thread::sleep(wait);
        }
    }

    fn try_pull(
        &self,
        cache: &Cache,
        options: &FetchOptions,
        request: &Request,
    ) -> Result<Pulled, PullError> {
        let name = request.source.file_name();
        let style = ProgressStyle::with_template(BAR).unwrap_or(ProgressStyle::default_bar());
        let bar = self.0.add(ProgressBar::no_length().with_style(style).with_message(name.clone()));
        let last_line = Cell::new(Instant::now());
        let progress = |Transfer { bytes, total }| {
            total.inspect(|total| bar.set_length(*total));
            bar.set_position(bytes);
            if self.0.is_hidden() && last_line.get().elapsed() >= LINE_EVERY {
                last_line.set(Instant::now());
                let of = total.map(|total| format!(" of {}", Size(total).approximate()));
                eprintln!("{name}: {}{}", Size(bytes).approximate(), of.unwrap_or_default());
            }
            true
        };
        let pulled = nodeboot_images::try_pull(cache, options, request, &progress, None);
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
