//! Timing for the benchmarks.

use std::{
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::Machine;

static HAS_MISSED: AtomicBool = AtomicBool::new(false);

impl Machine {
    /// One of the memory figures in a process's status, such as `VmRSS`.
    pub fn mebibytes(&self, pid: &str, figure: &str) -> f64 {
        self.sh(&format!("awk '/^{figure}:/ {{ print $2 / 1024 }}' /proc/{pid}/status"))
            .ok()
            .parse()
            .unwrap()
    }

    pub fn processor_seconds(&self, pid: &str) -> f64 {
        let script =
            format!("awk -v hz=$(getconf CLK_TCK) '{{ print ($14 + $15) / hz }}' /proc/{pid}/stat");
        self.sh(&script).ok().parse().unwrap()
    }

    /// The seconds that `script` takes, after `before`. Entering the machine is not counted.
    pub fn time(&self, before: &str, script: &str) -> f64 {
        let timed = format!(
            "{before}\nsync\nbegan=$EPOCHREALTIME\n{{\n{script}\n}} >/dev/null\necho $began $EPOCHREALTIME"
        );
        let output = self.sh(&timed).ok();
        let (began, ended) = output.lines().last().unwrap().split_once(' ').unwrap();
        ended.parse::<f64>().unwrap() - began.parse::<f64>().unwrap()
    }
}

/// Takes turns between the rivals, so that a busy moment hits them alike, and gives each one's median.
pub fn side_by_side<const N: usize>(rounds: usize, rivals: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let warm_up = 1;
    let results: Vec<[f64; N]> =
        (0..warm_up + rounds).map(|_| rivals.map(|rival| rival())).collect();
    std::array::from_fn(|rival| median(results[warm_up..].iter().map(|round| round[rival])))
}

pub fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(figures);
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

/// Prints a row of the table that `tests/run --bench` lays out.
fn row(figure: &str, ours: f64, peer: &str, ratio: Option<f64>, target: Target) {
    let (judged, program) = (ratio.unwrap_or(ours), std::env::current_exe().unwrap());
    let benchmark = program.file_name().unwrap().to_str().unwrap().split('-').next().unwrap();
    let (target, is_met) = match target {
        Target::AtMost(most) => (format!("at most {most}"), judged <= most),
        Target::AtLeast(least) => (format!("at least {least}"), judged >= least),
    };
    let (ratio, verdict) = (
        ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
        if is_met { "met" } else { "MISSED" },
    );
    HAS_MISSED.fetch_or(!is_met, Ordering::Relaxed);
    println!("{benchmark}\t{figure}\t{}\t{peer}\t{ratio}\t{target}\t{verdict}", rounded(ours));
}

fn rounded(value: f64) -> String {
    format!("{value:.*}", if value < 100.0 { 2 } else { 0 })
}

pub fn report(figure: &str, ours: f64, most: f64) {
    row(figure, ours, "", None, Target::AtMost(most));
}

/// The target is for the ratio of ours to theirs.
pub fn compare(figure: &str, ours: f64, (peer, theirs): (&str, f64), target: Target) {
    row(figure, ours, &format!("{} {peer}", rounded(theirs)), Some(ours / theirs), target);
}

/// A benchmark's exit code: a failure if any figure has missed its target.
pub fn verdict() -> ExitCode {
    if HAS_MISSED.load(Ordering::Relaxed) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
