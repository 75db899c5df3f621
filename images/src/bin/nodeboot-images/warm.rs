//! `warm`

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf, sync::Mutex, thread};

use anyhow::ensure;
use nodeboot_api::{Cause, ConditionType, Credentials, Key, NodeConfig, Object, Reason, manifest};
use nodeboot_images::{Cache, Content, FetchOptions, Request, Requester};
use serde_json::{Value, json};

use crate::{
    Output, cluster,
    meter::{Meter, Retry},
    pull::{Login, describe},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("from").required(true))]
pub struct Warm {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short, long, env = "NODEBOOT_FILENAME", value_name = "FILE", num_args = 1.., group = "from")]
    filename: Vec<PathBuf>,
    /// Take the NodeConfigs of the cluster that $KUBECONFIG names
    #[arg(long, env = "NODEBOOT_CLUSTER", group = "from", value_parser = clap::builder::FalseyValueParser::new())]
    cluster: bool,
    /// A folder whose files the cluster's NodeConfigs may name
    #[arg(long, env = "NODEBOOT_FILE_ROOT", value_name = "DIR", value_delimiter = ',')]
    file_root: Vec<PathBuf>,
    /// How many to fetch at once
    #[arg(long, env = "NODEBOOT_JOBS", value_name = "COUNT", default_value = "4")]
    jobs: NonZeroUsize,
    /// Keep them from gc until `unpin`
    #[arg(long, env = "NODEBOOT_PIN", value_parser = clap::builder::FalseyValueParser::new())]
    pin: bool,
    #[command(flatten)]
    retry: Retry,
    #[command(flatten)]
    login: Login,
}

type Job = Result<Request, Cause>;

impl Warm {
    pub fn run(self, cache: &Cache, options: &FetchOptions, output: Output) -> anyhow::Result<()> {
        let jobs = self.jobs()?;
        let (meter, queue) = (Meter::new(self.retry), Mutex::new(jobs.iter().enumerate()));
        let pull = |job: &Job| {
            let request = job.as_ref().map_err(Cause::clone)?;
            let pulled = meter.pull(cache, options, request)?;
            if self.pin {
                pulled.entry.pin()?;
            }
            Ok::<_, Cause>(describe(request, &pulled))
        };
        let work = || {
            let next = std::iter::from_fn(|| queue.lock().ok()?.next());
            let failed = |cause: Cause| {
                meter.say(&format!("error: {cause}"));
                json!({"error": cause})
            };
            next.map(|(index, job)| (index, pull(job).unwrap_or_else(failed))).collect::<Vec<_>>()
        };
        let results: BTreeMap<usize, Value> = thread::scope(|scope| {
            let workers: Vec<_> =
                (0..self.jobs.get().min(jobs.len())).map(|_| scope.spawn(work)).collect();
            workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
        });
        let results: Vec<Value> = results.into_values().collect();
        let paths: Vec<&str> =
            results.iter().filter_map(|result| result["path"].as_str()).collect();
        output.print(&results, || paths.join("\n"))?;
        ensure!(paths.len() == jobs.len(), "{} of {} failed", jobs.len() - paths.len(), jobs.len());
        Ok(())
    }

    /// One job for each distinct file.
    fn jobs(&self) -> anyhow::Result<Vec<Job>> {
        let (objects, mut jobs) = if self.cluster {
            let (objects, unreadable) = cluster::read()?;
            (objects, unreadable.into_iter().map(Err).collect())
        } else {
            let (manifests, errors) = manifest::read_what_is_valid(&self.filename);
            manifests.notes.iter().for_each(|note| eprintln!("note: {note}"));
            (
                manifests.objects,
                errors.iter().map(|why| Err(Cause::new(Reason::Invalid, why))).collect::<Vec<_>>(),
            )
        };
        let secrets = objects.iter().filter_map(|object| match object {
            Object::Secret(secret) => Some((object.key(), Credentials::of(secret))),
            _ => None,
        });
        let (secrets, given) = (secrets.collect(), self.login.credentials()?);
        for object in &objects {
            let configs = match object {
                Object::NodeConfig(config) => vec![NodeConfig::clone(config)],
                Object::Application(one) => {
                    one.spec.services.iter().flat_map(|service| one.node_config(service)).collect()
                }
                _ => Vec::new(),
            };
            for job in configs.iter().flat_map(|config| self.jobs_of(config, &secrets, &given)) {
                if !jobs.contains(&job) {
                    jobs.push(job);
                }
            }
        }
        Ok(jobs)
    }

    fn jobs_of(
        &self,
        config: &NodeConfig,
        secrets: &BTreeMap<Key, Credentials>,
        given: &Credentials,
    ) -> Vec<Job> {
        let key = Key::of(config);
        let requester = match self.cluster {
            true => Requester::Tenant {
                namespace: key.namespace.clone(),
                file_roots: self.file_root.clone(),
            },
            false => Requester::Seeder,
        };
        // A Ready NodeConfig's newest pin is that of the revision that its VMs run.
        let settled = config.status.as_ref().filter(|status| {
            status.observed_generation == config.metadata.generation
                && status.conditions.holds(ConditionType::Ready)
        });
        let pin = settled.and_then(|status| status.pins.first());
        let files = [
            (Content::Image, config.spec.os_image.clone(), pin.map(|pin| &pin.image)),
            (
                Content::File,
                config.spec.external_init_file.clone(),
                pin.and_then(|pin| pin.init_file.as_ref()),
            ),
        ];
        let containers = config.settings().containers.iter().enumerate();
        let containers = containers.map(|(index, one)| {
            (
                Content::Container,
                Some(one.artifact()),
                pin.and_then(|pin| pin.containers.get(index)),
            )
        });
        let jobs =
            files.into_iter().chain(containers).filter_map(|(content, artifact, resolved)| {
                let artifact = &artifact?;
                let credentials = match &artifact.secret_ref {
                    None => Ok(Credentials::default()),
                    // The flags' credentials must not go to a server that a tenant names.
                    Some(to) => {
                        match (
                            secrets.get(&key.sibling(&to.name)),
                            self.cluster || given.0.is_empty(),
                        ) {
                            (Some(secret), _) => Ok(secret.clone()),
                            (None, false) => Ok(given.clone()),
                            (None, true) => Err(Cause::new(
                                Reason::ReferenceMissing,
                                format!("there is no Secret {}", to.name),
                            )),
                        }
                    }
                };
                let request =
                    Request::new(content, artifact, requester.clone()).and_then(|request| {
                        Ok(Request {
                            credentials: credentials?,
                            resolved: resolved.cloned(),
                            ..request
                        })
                    });
                Some(request.map_err(|cause| cause.about(format!("NodeConfig {key}"))))
            });
        jobs.collect()
    }
}
