//! The daemon's side of a job.

use std::{
    io::{self, BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, PoisonError, mpsc},
    time::Duration,
};

use nodeboot_api::Cause;
use nodeboot_machine::Identity;
use nodeboot_worker::JobStatus;

use super::{Task, child::Order};
use crate::{context::HostContext, status_store::Authority};

/// For a job to release its lock on the repository. Its worker waits meanwhile.
const KILL_AFTER: Duration = Duration::from_secs(3);

/// Dropping it ends the job, and waits for that.
pub struct JobProcess {
    status: Arc<Mutex<JobStatus>>,
    /// The receiver is closed when its output is.
    child: Option<(Child, mpsc::Receiver<()>)>,
}

impl JobProcess {
    /// `wake` is called at each change of its status.
    pub fn start(
        host: &HostContext,
        identity: &Identity,
        task: Task,
        wake: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let order = Order {
            daemon_pid: std::process::id(),
            data_dir: host.data_dir.clone(),
            libvirt_uri: host.settings.options.connect.clone(),
            identity: identity.clone(),
            // Each report is a write to disk, or two to etcd.
            report_every: match host.authority(&identity.site) {
                Authority::Standalone => Duration::from_millis(500),
                Authority::Cluster => Duration::from_secs(2),
            },
            task,
        };
        let line = [serde_json::to_vec(&order)?, b"\n".into()].concat();
        // The daemon's own program, even if the package has been upgraded since.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("nodeboot").arg("job").process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (output, (reading, ended)) = (child.stdout.take(), mpsc::channel());
        let written = child.stdin.as_mut().map_or(Ok(()), |input| input.write_all(&line));
        let status =
            Arc::new(Mutex::new(JobStatus::Running { percent: 0, message: "starting".into() }));
        let process = Self { status: status.clone(), child: Some((child, ended)) };
        std::thread::Builder::new().spawn(move || {
            let (_reading, lock) =
                (reading, || status.lock().unwrap_or_else(PoisonError::into_inner));
            let lines = output
                .into_iter()
                .flat_map(|output| BufReader::new(output).lines())
                .map_while(Result::ok);
            for new in lines.filter_map(|line| serde_json::from_str(&line).ok()) {
                *lock() = new;
                wake();
            }
            if matches!(*lock(), JobStatus::Running { .. } | JobStatus::AwaitsShutdown) {
                *lock() = JobStatus::Killed;
                wake();
            }
        })?;
        written.map(|()| process)
    }

    /// One that has failed before it could start.
    pub fn refused(cause: Cause) -> Self {
        Self { status: Arc::new(Mutex::new(JobStatus::Failed(cause))), child: None }
    }

    pub fn status(&self) -> JobStatus {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for JobProcess {
    fn drop(&mut self) {
        if let Some((mut child, ended)) = self.child.take() {
            drop(child.stdin.take());
            let _ = ended.recv_timeout(KILL_AFTER);
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
