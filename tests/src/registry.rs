//! A real registry at a site, and the container images that tests build for it.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::{
    Process, Run, SITE_ADDRESS, Site, eventually, programs::lab_folder, repository, sha256,
};

/// For a host's daemon: Docker Hub's names lead to the registry.
pub const AS_DOCKER_HUB: &str =
    "--insecure-registry 10.77.0.1:5000 --mirror oci://docker.io=oci://10.77.0.1:5000";
/// A layer with a shell and its tools.
pub const BUSYBOX: &str = "mkdir -p bin etc; mkdir -m 1777 tmp; cp /bin/busybox bin
for tool in $(bin/busybox --list | grep -vx busybox); do ln -s busybox bin/$tool; done
printf 'root:x:0:0::/root:\\napp:x:70:80::/home/app:\\nnobody:x:65534:65534::/:\\n' >etc/passwd
printf 'staff:x:50:other,app\\nnogroup:x:65534:\\n' >etc/group";
/// One to go over it: this machine's nginx, with its libraries.
const NGINX: &str = "mkdir -p var/{lib,log}/nginx run; ln -s /dev/stderr var/log/nginx/error.log
cp -L --parents /usr/sbin/nginx $(ldd /usr/sbin/nginx | grep -o '/[^ ]*') .";

pub struct Registry<'a> {
    site: &'a Site,
    _server: Process,
}

impl<'a> Registry<'a> {
    /// On port 5000. `settings` is YAML, and says at least where it listens.
    pub fn with(site: &'a Site, settings: &str) -> Self {
        let config = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {}}}}}\n{settings}\n",
            site.path("registry").display()
        );
        let server = site.spawn(
            "registry",
            &format!("docker-registry serve {}", site.write("registry.yaml", config)),
        );
        eventually("the registry", || site.sh(": </dev/tcp/127.0.0.1/5000").succeeded());
        Self { site, _server: server }
    }

    pub fn new(site: &'a Site) -> Self {
        Self::with(site, "http: {addr: ':5000'}")
    }

    /// One that lets in `me`, with the password `sesame`.
    pub fn private(site: &'a Site) -> Self {
        site.sh("htpasswd -Bbc logins me sesame").ok();
        Self::with(site, "http: {addr: ':5000'}\nauth: {htpasswd: {realm: lab, path: logins}}")
    }

    /// Keeps a blob for `push`, and gives its descriptor.
    pub fn blob(&self, kind: &str, bytes: impl AsRef<[u8]>) -> Value {
        let digest = sha256(&bytes);
        self.site.write(&format!("layout/blobs/{}", digest.replace(':', "/")), &bytes);
        json!({"mediaType": kind, "digest": digest, "size": bytes.as_ref().len()})
    }

    pub fn manifest(&self, config: Value, layers: &[Value]) -> Value {
        let kind = "application/vnd.oci.image.manifest.v1+json";
        self.blob(
            kind,
            json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": layers})
                .to_string(),
        )
    }

    /// Of an image for this machine and, before that, a useless one for another.
    pub fn index(&self, config: Value, layers: &[Value]) -> Value {
        let image = |architecture, layers: &[Value]| {
            let platform = json!({"os": "linux", "architecture": architecture});
            let whole = json!({"os": "linux", "architecture": architecture, "config": config});
            let mut image = self.manifest(
                self.blob("application/vnd.oci.image.config.v1+json", whole.to_string()),
                layers,
            );
            image["platform"] = platform;
            image
        };
        let useless = self.blob("application/vnd.oci.image.layer.v1.tar+gzip", b"\x1f\x8b\x08");
        let (kind, images) = (
            "application/vnd.oci.image.index.v1+json",
            [image("s390x", &[useless]), image("amd64", layers)],
        );
        self.blob(
            kind,
            json!({"schemaVersion": 2, "mediaType": kind, "manifests": images}).to_string(),
        )
    }

    /// An image that containerd runs. Its layers are uncompressed, since unpacking is slow to emulate.
    pub fn image_for_pods(&self, mut config: Value, layers: &[Value]) -> Value {
        config["Env"] = json!(["PATH=/usr/local/bin:/usr/bin:/bin"]);
        let unpacked = Vec::from_iter(layers.iter().map(|layer| {
            let packed = layer["digest"].as_str().unwrap().replace(':', "/");
            self.site.sh(&format!("pigz -d <layout/blobs/{packed} >layer.tar")).ok();
            self.blob(
                "application/vnd.oci.image.layer.v1.tar",
                fs::read(self.site.path("layer.tar")).unwrap(),
            )
        }));
        let digests = Vec::from_iter(unpacked.iter().map(|layer| &layer["digest"]));
        let whole = json!({"os": "linux", "architecture": "amd64", "config": config, "rootfs": {"type": "layers", "diff_ids": digests}});
        self.manifest(
            self.blob("application/vnd.oci.image.config.v1+json", whole.to_string()),
            &unpacked,
        )
    }

    /// What `script` leaves in an empty folder.
    pub fn layer(&self, script: &str) -> Value {
        let pack = "tar --xattrs --xattrs-include=* --numeric-owner -c . | pigz -1 >../layer.tgz";
        self.site.sh(&format!("rm -rf layer; mkdir layer; cd layer\n({script}\n)\n{pack}")).ok();
        self.blob(
            "application/vnd.oci.image.layer.v1.tar+gzip",
            fs::read(self.site.path("layer.tgz")).unwrap(),
        )
    }

    /// `debian`, or that with `nginx` or `postgres`, as tests/images/build makes it.
    pub fn debian_layer(&self, name: &str) -> Value {
        let mut build = Command::new(repository().join("tests/images/build"));
        let path = build.arg(name).arg(lab_folder()).run().ok();
        self.blob("application/vnd.oci.image.layer.v1.tar+gzip", fs::read(path).unwrap())
    }

    /// Gives the digest. `name` is as REPOSITORY:TAG.
    pub fn push(&self, name: &str, top: Value) -> String {
        self.site.write(
            "layout/index.json",
            json!({"schemaVersion": 2, "manifests": [top]}).to_string(),
        );
        self.site.write("layout/oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#);
        let copy = "skopeo --insecure-policy copy --all --preserve-digests --dest-tls-verify=false --dest-creds me:sesame";
        self.site.sh(&format!("{copy} oci:layout docker://{SITE_ADDRESS}:5000/{name}")).ok();
        top["digest"].as_str().unwrap().to_owned()
    }

    /// Stand-ins for the two images of the Application in deploy/examples.
    pub fn push_those_of_the_example(&self) {
        let layers = [self.layer(BUSYBOX), self.layer(NGINX)];
        self.push("library/busybox:1.37", self.index(json!({"Cmd": ["sh"]}), &layers[..1]));
        self.push(
            "library/nginx:1.27",
            self.index(json!({"Cmd": ["nginx"], "StopSignal": "SIGQUIT"}), &layers),
        );
    }
}

/// An Application named `shop`, whose services run small guests.
pub fn application(mut services: Value) -> Value {
    for service in services.as_array_mut().unwrap() {
        service["memory"] = "128Mi".into();
    }
    json!({"apiVersion": "sfmesh.k8s.io/v1alpha1", "kind": "Application", "metadata": {"name": "shop"}, "spec": {"services": services}})
}
