//! A set of namespaces that stands for one machine.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::{
    process::{Pid, Signal, kill_process},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use crate::{Ran, Run, eventually_some, programs, repository};

/// All its processes end when it is dropped, or when the test's own process dies.
pub struct Machine {
    holder: Child,
    pub(crate) pid: u32,
    pub(crate) folder: PathBuf,
}

/// A process that runs in the background on a machine.
pub struct Process {
    outer: Child,
    kill: Command,
    /// Its id on that machine.
    pub pid: String,
}

impl Machine {
    pub(crate) fn boot(script: &str, folder: &Path, name: &str) -> Self {
        fs::create_dir_all(folder).unwrap();
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"]);
        unshare.arg(repository().join("tests/lab").join(script)).arg(folder).arg(name);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let pid = line.trim().parse().expect("the lab needs root and its packages; use tests/run");
        Self { holder, pid, folder: folder.to_owned() }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// A path as the machine's own processes see it, mounts included.
    pub fn inside(&self, path: impl AsRef<Path>) -> PathBuf {
        format!("/proc/{}/root{}", self.pid, path.as_ref().display()).into()
    }

    /// Runs with none of the caller's variables, so no proxy or kubeconfig of theirs is used.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let tools = programs::lab_folder().join("kubernetes/bin");
        let path = format!(
            "{}:{}:{}",
            programs::built().display(),
            std::env::var("PATH").unwrap(),
            tools.display()
        );
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", path).env("HOME", &self.folder).env("LC_ALL", "C.UTF-8");
        command.env("NODEBOOT_DATA_DIR", self.data_dir());
        command.env("NODEBOOT_TIMEOUT", format!("{}s", crate::run::patience().as_secs()));
        command.args([
            "--net",
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--target",
            &self.pid.to_string(),
        ]);
        command.arg(format!("--wdns={}", self.folder.display())).arg(program);
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.command("bash").args(["-euo", "pipefail", "-c", script]).run()
    }

    /// Its output goes to `NAME.log` in the machine's folder.
    pub fn spawn(&self, name: &str, script: &str) -> Process {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.folder.join(format!("{name}.log")))
            .unwrap();
        let pid_file = tempfile::NamedTempFile::new_in(&self.folder).unwrap();
        let mut command = self.command("bash");
        command.args(["-c", &format!("echo $$ >\"$0\"; exec env {script}")]).arg(pid_file.path());
        let outer = command
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let read = || fs::read_to_string(&pid_file).ok()?.strip_suffix('\n').map(str::to_owned);
        let pid = eventually_some("a process to start", read);
        let mut kill = self.command("bash");
        kill.args(["-c", "kill -KILL \"$0\"", &pid]);
        Process { outer, kill, pid }
    }

    /// The same as `spawn`, with all that a terminal was sent in the log.
    pub fn on_a_terminal(&self, name: &str, command: &str) -> Process {
        self.spawn(
            name,
            &format!("TERM=xterm script -qefc 'stty cols 110 rows 30; {command}' /dev/null"),
        )
    }

    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(format!("{name}.log"))).unwrap_or_default()
    }

    /// Sockets that `open` makes belong to this machine's network.
    pub fn on_network<T: Send>(&self, open: impl FnOnce() -> T + Send) -> T {
        let network = File::open(format!("/proc/{}/ns/net", self.pid)).unwrap();
        let enter = || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
                .map(|()| open())
        };
        std::thread::scope(|scope| scope.spawn(enter).join()).unwrap().unwrap()
    }

    /// Ends every process at once.
    pub(crate) fn halt(&mut self) {
        drop(self.holder.stdin.take());
        self.holder.wait().unwrap();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.halt();
        if std::thread::panicking() {
            for name in ["controller", "daemon", "data/daemon"] {
                eprint!("{}", self.log(name));
            }
            // Only there does a QEMU that has crashed say why.
            for file in
                std::fs::read_dir(self.folder.join("log/qemu")).into_iter().flatten().flatten()
            {
                let log = std::fs::read_to_string(file.path()).unwrap_or_default();
                let lines = Vec::from_iter(log.lines().filter(|line| !line.ends_with('\\')));
                eprintln!(
                    "{}:\n{}",
                    file.path().display(),
                    lines[lines.len().saturating_sub(10)..].join("\n")
                );
            }
        }
    }
}

impl Process {
    pub fn has_ended(&mut self) -> bool {
        self.outer.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    /// As `kill -9`.
    fn drop(&mut self) {
        if !self.has_ended() {
            self.kill.run();
            // nsenter stops when its child does, and does not go on with it.
            let _ = kill_process(Pid::from_child(&self.outer), Signal::CONT);
            let _ = self.outer.wait();
        }
    }
}
