use std::{fs, path::Path};

use clap::{Args, FromArgMatches};
use nodeboot_api::{Artifact, Cause, Peer, Reason, Sources};
use nodeboot_images::{Cache, FetchOptions, PeerSource, Pulled, Requester, pull_among};
use nodeboot_trust::SigningKey;
use tempfile::TempDir;

use super::*;

/// A host that serves an image to which only the namespace `owner` has proved access.
struct Site {
    folder: TempDir,
    controller: SigningKey,
    own: SigningKey,
    server: PeerServer,
    peer: Peer,
    served: Pulled,
    _runtime: std::sync::mpsc::Sender<()>,
}

fn pull(
    cache: &Path,
    from: Artifact,
    requester: Requester,
    among: Option<&dyn PeerSource>,
) -> Result<Pulled, Cause> {
    let matches = FetchOptions::augment_args(clap::Command::new("test")).get_matches_from(["test"]);
    let request = nodeboot_images::Request::new(Content::Image, &from, requester)?;
    pull_among(
        &Cache::at(cache),
        &FetchOptions::from_arg_matches(&matches).unwrap(),
        &request,
        &|_| true,
        among,
    )
}

#[test]
fn only_the_controller_opens_a_session() {
    let site = Site::new();
    site.server.serve_sessions(|_, _| ());
    let answers = [&site.controller, &site.own].map(|key| {
        let (instance, request) =
            (nodeboot_api::Key::parse("web-0"), nodeboot_access::SessionRequest::Console);
        let ticket = SessionTicket { site: "site".into(), instance, uid: "1".into(), request };
        client::ask(key, &site.peer, &Request::Session(ticket)).unwrap().0
    });
    assert!(matches!(answers, [Answer::Done, Answer::Refused(_)]), "{answers:?}");
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("disk"), vec![7; 3 << 20]).unwrap();
        Self::serving(folder, None)
    }

    /// Serves what `folder` has as `disk`.
    fn serving(folder: TempDir, member: Option<&str>) -> Self {
        let url = folder.path().join("disk").display().to_string();
        let from = Artifact { url, member: member.map(Into::into), ..<_>::default() };
        let served = pull(folder.path(), from, Requester::Operator, None).unwrap();
        fs::write(served.entry.path().with_file_name("namespace.owner"), "").unwrap();

        let [controller, own, key] = [(); 3].map(|()| SigningKey::generate().unwrap());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let server = PeerServer::default();
        server.trust(&controller.public_key());
        runtime
            .block_on(async { serve(listener, &key, server.clone(), Cache::at(folder.path())) })
            .unwrap();
        let (alive, end) = std::sync::mpsc::channel();
        std::thread::spawn(move || runtime.block_on(runtime.spawn_blocking(move || end.recv())));
        let peer = Peer { host: "a".into(), address, key: key.public_key(), fetching: false };
        Self { folder, controller, own, server, peer, served, _runtime: alive }
    }

    fn sources(&self, signer: &SigningKey, namespace: &str, digest: &Digest) -> Sources {
        let digests = vec![digest.clone()];
        let signature =
            signer.sign(&Ticket::statement(&self.own.public_key(), namespace, &digests));
        Sources { peers: vec![self.peer.clone()], ticket: Ticket { digests, signature } }
    }

    /// Pulls into an empty cache, with the origin at `url`.
    fn fetch(&self, url: &str) -> Result<Pulled, Cause> {
        self.fetch_member(url, None)
    }

    fn fetch_member(&self, url: &str, member: Option<&str>) -> Result<Pulled, Cause> {
        let digest = &self.served.entry.digest;
        let sources = &self.sources(&self.controller, "owner", digest);
        let (hash, member) = (Some(digest.to_string()), member.map(Into::into));
        let from = Artifact { url: url.into(), hash, member, ..<_>::default() };
        let tenant = Requester::Tenant {
            namespace: "owner".into(),
            file_roots: vec![self.folder.path().into()],
        };
        let cache = tempfile::tempdir_in(&self.folder).unwrap().keep();
        pull(
            &cache,
            from,
            tenant,
            Some(&PeerClient { key: &self.own, namespace: "owner", sources }),
        )
    }
}

#[test]
fn an_image_from_a_peer_is_the_same_and_stays_private() {
    let site = Site::new();
    let path = site.fetch("absent").unwrap().entry.path();
    assert!(fs::read(&path).unwrap() == vec![7; 3 << 20]);
    let marks = ["namespace.owner", "public"].map(|mark| path.with_file_name(mark).exists());
    assert_eq!(marks, [true, false]);
}

#[test]
fn a_client_takes_its_own_member_from_a_host_that_has_another() {
    let folder = tempfile::tempdir().unwrap();
    let disks = [("boot.img", 1, 1 << 20), ("a.img", 2, 4096), ("b.img", 3, 4096)];
    for (name, byte, length) in disks {
        fs::write(folder.path().join(name), vec![byte; length]).unwrap();
    }
    let mut tar = std::process::Command::new("tar");
    tar.args(["cf", "disk"]).args(disks.map(|(name, ..)| name)).current_dir(&folder);
    assert!(tar.status().unwrap().success());
    let site = Site::serving(folder, Some("a.img"));
    for (member, byte) in [(None, 1), (Some("a.img"), 2), (Some("b.img"), 3)] {
        let from_peer = site.fetch_member("absent", member).unwrap();
        assert_eq!(fs::read(from_peer.entry.path()).unwrap()[0], byte, "{member:?}");
    }
}

#[test]
fn wrong_bytes_or_a_host_that_is_down_fall_back_to_the_origin() {
    let mut site = Site::new();
    fs::remove_file(site.served.entry.path()).unwrap();
    fs::write(site.served.entry.path(), vec![8; 3 << 20]).unwrap();
    assert_eq!(site.fetch("absent").unwrap_err().reason, Reason::FetchFailed);
    assert!(fs::read(site.fetch("disk").unwrap().entry.path()).unwrap() == vec![7; 3 << 20]);

    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    site.peer.address = closed.local_addr().unwrap();
    assert!(site.fetch("disk").unwrap().downloaded);
}

#[test]
fn only_the_bearer_of_the_controllers_ticket_is_answered() {
    let site = Site::new();
    let (digest, stranger) = (&site.served.entry.digest, SigningKey::generate().unwrap());
    let other = Digest::new(nodeboot_api::Algorithm::Sha256, &[1; 32]);
    let ask = |key, namespace, sources: Sources, digest| {
        PeerClient { key, namespace, sources: &sources }
            .call(&sources.peers[0], Content::Image, digest)
            .map(|(answer, _)| answer)
    };
    let good = || site.sources(&site.controller, "owner", digest);
    assert_eq!(
        ask(&site.own, "owner", good(), digest).unwrap(),
        Answer::Here { length: 3 << 20, public: false }
    );
    for refused in [
        ask(&stranger, "owner", good(), digest),
        ask(&site.own, "owner", site.sources(&stranger, "owner", digest), digest),
        ask(&site.own, "owner", site.sources(&site.controller, "other", digest), digest),
        ask(&site.own, "owner", site.sources(&site.controller, "owner", &other), digest),
    ] {
        assert!(matches!(refused, Ok(Answer::Refused(_))), "{refused:?}");
    }
    let knows_the_digest = site.sources(&site.controller, "other", digest);
    assert_eq!(ask(&site.own, "other", knows_the_digest, digest).unwrap(), Answer::NotHere);

    let mut impostor = good();
    impostor.peers[0].key = stranger.public_key();
    assert!(
        ask(&site.own, "owner", impostor, digest).unwrap_err().to_string().contains("certificate")
    );

    let under_way = site.server.announce(other.clone(), "owner");
    under_way.set(Transfer { bytes: 5, total: None });
    let coming = || {
        ask(&site.own, "owner", site.sources(&site.controller, "owner", &other), &other).unwrap()
    };
    assert_eq!(coming(), Answer::Coming(Transfer { bytes: 5, total: None }));
    drop(under_way);
    assert_eq!(coming(), Answer::NotHere);
}

#[tokio::test]
async fn a_caller_is_taken_only_from_a_host_that_the_route_names() {
    let (site, replica) = (
        tokio::task::spawn_blocking(Site::new).await.unwrap(),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let route = PeerRoute {
        keys: vec![site.own.public_key()],
        backends: vec![replica.local_addr().unwrap()],
    };
    site.server.routes().set([("shop".into(), route)].into());
    let is_taken = async |key: &SigningKey, exposure: &str| {
        let tls = nodeboot_trust::pinned_client(key, &site.peer.key).unwrap().into();
        dial::request(site.peer.address, tls, &Request::Connect { exposure: exposure.into() })
            .await
            .is_ok()
    };
    let stranger = SigningKey::generate().unwrap();
    let taken = [
        is_taken(&site.own, "shop").await,
        is_taken(&stranger, "shop").await,
        is_taken(&site.own, "other").await,
    ];
    assert_eq!(taken, [true, false, false]);
}
