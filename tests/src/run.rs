//! Runs commands and waits for conditions.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

/// By default, long enough for a Debian guest to boot under emulation on a busy machine.
pub(crate) fn patience() -> Duration {
    Duration::from_secs(
        std::env::var("LAB_PATIENCE").map_or(600, |seconds| seconds.parse().unwrap()),
    )
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn run(&mut self) -> Ran;
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        let output =
            self.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Its output, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded(), "exit code {:?}\n{}\n{}", self.code, self.stdout, self.stderr);
        self.stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            let has_it = self.stdout.contains(part) || self.stderr.contains(part);
            assert!(has_it, "`{part}` is missing from:\n{}\n{}", self.stdout, self.stderr);
        }
        self
    }

    #[track_caller]
    pub fn fails(self, parts: &[&str]) -> Self {
        assert_eq!(self.code, Some(1), "{}\n{}", self.stdout, self.stderr);
        self.says(parts)
    }
}

#[track_caller]
pub fn eventually_some<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        let looking = Instant::now();
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < patience(), "waited in vain for {what}");
        // Looking must leave the processors to what is waited for.
        let pause = (began.elapsed() / 10).max(looking.elapsed() * 4);
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_secs(1)));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}
