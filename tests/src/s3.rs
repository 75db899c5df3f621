//! A real S3 server at a site, and the Secret of a repository.

use serde_json::{Value, json};

use crate::{Process, SITE_ADDRESS, Site, eventually, programs};

pub struct S3Server {
    _process: Process,
}

impl S3Server {
    /// For stock restic, before its arguments.
    pub const RESTIC: &str = "AWS_ACCESS_KEY_ID=lab AWS_SECRET_ACCESS_KEY=laboratory RESTIC_PASSWORD=sesame \
        restic --no-cache -r s3:http://10.77.0.1:9000/backups/site";
    pub const REPOSITORY: &str = "s3://backups/site";

    pub fn start(site: &Site) -> Self {
        let minio = programs::lab_folder().join("s3/bin/minio");
        site.sh("mkdir -p s3/backups").ok();
        let settings =
            "MINIO_ROOT_USER=lab MINIO_ROOT_PASSWORD=laboratory MINIO_BROWSER=off MINIO_UPDATE=off";
        let mut process = site.spawn(
            "s3",
            &format!("{settings} {} server --address {SITE_ADDRESS}:9000 s3", minio.display()),
        );
        eventually("the S3 server", || {
            assert!(!process.has_ended(), "{}", site.log("s3"));
            site.curl(&format!("{SITE_ADDRESS}:9000/minio/health/cluster")).succeeded()
        });
        Self { _process: process }
    }
}

/// Named `backup`. It serves for a folder too.
pub fn backup_secret(password: &str) -> Value {
    let endpoint = format!("http://{SITE_ADDRESS}:9000");
    let data = json!({"password": password, "accessKeyId": "lab", "secretAccessKey": "laboratory", "endpoint": endpoint});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "backup"}, "stringData": data})
}

pub fn backup_to(repository: &str) -> Value {
    json!({"repository": repository, "secretRef": {"name": "backup"}})
}
