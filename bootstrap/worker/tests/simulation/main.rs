//! The real planner and the real workers, over a model of the API server and of each host.
//!
//! One seed decides a whole history: what users ask for, what fails, and in which order all else
//! happens. `promises` is checked after every step, and `endgame` once the faults have stopped.
//!
//! `SIMULATION_HISTORIES=N` runs that many, from the seed `SIMULATION_FIRST`.
//! `SIMULATION_SEED=N` replays one, and prints its steps.

mod api_server;
mod controller;
mod daemon;
mod driver;
mod endgame;
mod history;
mod images;
mod jobs;
mod machine;
mod promises;
mod user;

use std::{
    panic::catch_unwind,
    sync::atomic::{AtomicU64, Ordering},
};

use history::History;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn no_history_breaks_a_promise_and_each_converges() {
    if let Some(seed) = setting("SIMULATION_SEED") {
        return History::new(seed, Some(&mut |line| println!("{line}"))).run();
    }
    let first = setting("SIMULATION_FIRST").unwrap_or(0);
    let (end, next) =
        (first + setting("SIMULATION_HISTORIES").unwrap_or(2000), AtomicU64::new(first));
    let first_failure = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let mut seeds = seeds.take_while(|seed| *seed < end);
        let failed = seeds.find(|seed| catch_unwind(|| History::new(*seed, None).run()).is_err());
        next.fetch_max(end, Ordering::Relaxed);
        failed
    };
    let failed = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(first_failure)));
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).min()
    });
    if let Some(seed) = failed {
        panic!(
            "replay it: SIMULATION_SEED={seed} cargo test --workspace --test simulation -- --nocapture"
        );
    }
}

#[test]
fn a_seed_gives_the_same_history_each_time() {
    let trace = |seed| {
        let mut lines = Vec::new();
        History::new(seed, Some(&mut |line| lines.push(line))).run();
        lines
    };
    assert!(trace(1) == trace(1) && trace(1) != trace(2));
}
