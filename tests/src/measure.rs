//! Timing for the benchmarks.

use crate::Machine;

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
    std::array::from_fn(|rival| {
        let mut own: Vec<f64> = results[warm_up..].iter().map(|round| round[rival]).collect();
        own.sort_by(f64::total_cmp);
        own[own.len() / 2]
    })
}

pub fn report(what: &str, value: f64, most: f64) {
    let verdict = if value <= most { "met" } else { "MISSED" };
    println!("{what}: {value:.3} (target: at most {most}, {verdict})");
}
