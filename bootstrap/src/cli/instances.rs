//! The commands for one VM, on this host.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, bail};
use nodeboot_access::{
    LogOptions, Usage,
    commands::{Instances, Progress, attach},
};
use nodeboot_api::{Backup, Key, NodeOperationSpec, Object, OperationAction};
use nodeboot_machine::{Hypervisor, Identity};

use super::client::Client;
use crate::protocol::{Reply, Request};

/// Its data folder.
pub struct ThisHost<'a>(pub &'a Path);

impl ThisHost<'_> {
    /// The daemon says which domain is meant, and libvirt does the rest.
    fn locate(&self, instance: String) -> anyhow::Result<(Hypervisor, Identity)> {
        match Client::ask(self.0, &Request::Locate { instance })?.next()? {
            Reply::Located { identity, uri } => Ok((Hypervisor::new(&uri, None), identity)),
            _ => bail!("the daemon named no domain"),
        }
    }
}

impl Instances for ThisHost<'_> {
    fn logs(
        &self,
        instance: String,
        LogOptions { follow, console, previous }: LogOptions,
    ) -> anyhow::Result<()> {
        let mut client =
            Client::ask(self.0, &Request::Logs { instance, console, previous, follow })?;
        while let Reply::Text(text) = client.next()? {
            if io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()).is_err()
            {
                break;
            }
        }
        Ok(())
    }

    fn exec(&self, instance: String, command: Vec<String>) -> anyhow::Result<u8> {
        let (hypervisor, identity) = self.locate(instance)?;
        let (program, arguments) = command.split_first().context("give a command")?;
        let executed = hypervisor.execute(&identity, program, arguments)?;
        let _ = io::stdout().write_all(&executed.stdout);
        let _ = io::stderr().write_all(&executed.stderr_with_note());
        Ok(executed.exit_code)
    }

    fn console(&self, instance: String) -> anyhow::Result<()> {
        let (hypervisor, identity) = self.locate(instance)?;
        attach(&identity.name, Arc::new(hypervisor.console(&identity)?))
    }

    fn operate(&self, spec: NodeOperationSpec, progress: &Progress) -> anyhow::Result<String> {
        let instance = spec.instance.clone();
        // The first three need no NodeOperation, and so work on a cluster's VMs too.
        let request = match spec.action() {
            Some(OperationAction::Stop) => Request::Stop { instance },
            Some(OperationAction::Start) => Request::Start { instance },
            Some(OperationAction::Restart) => Request::Restart { instance },
            _ => Request::Operate(spec),
        };
        let mut client = Client::ask(self.0, &request)?;
        let Reply::Text(name) = client.next()? else { return Ok(String::new()) };
        loop {
            let Reply::Objects(objects) = client.next()? else { continue };
            let operation = objects.into_iter().find_map(|object| match object {
                Object::NodeOperation(one) if Key::of(&*one) == Key::parse(&name) => Some(*one),
                _ => None,
            });
            if let Some(message) = progress.show(operation)? {
                return Ok(message);
            }
        }
    }

    fn backups(&self, name: String) -> anyhow::Result<Vec<Backup>> {
        match Client::ask(self.0, &Request::Backups { name })?.next()? {
            Reply::Backups(backups) => Ok(backups),
            _ => bail!("the daemon gave no list"),
        }
    }

    fn usage(&self) -> anyhow::Result<Vec<Usage>> {
        match Client::ask(self.0, &Request::Usage)?.next()? {
            Reply::Usage(usage) => Ok(usage),
            _ => bail!("the daemon gave no figures"),
        }
    }
}
