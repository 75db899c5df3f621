use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, atomic::Ordering::SeqCst},
    time::SystemTime,
};

use http::{Request, StatusCode};
use nodeboot_exposure::{Dialer, Fault, Frontend, Gateway, Limits, Outcome, Protocol, Settings};
use nodeboot_proxy::{Body, Tasks, json, serve_http};
use nodeboot_trust::{Authority, Claims, Curve, DidKey};
use serde_json::{Value, json};

use crate::{caller::*, frontend, guest, open, port, tls::served};

async fn call(at: SocketAddr, path: &str, claims: &Claims, key: &DidKey) -> (u16, Value) {
    let bearer = format!("Bearer {}", claims.sign(key).unwrap());
    get(at, "a", path, &[("authorization", &bearer), ("x-nodeboot-did", "did:web:forged")]).await
}

#[tokio::test]
async fn only_a_listed_did_with_a_good_token_reaches_the_guest() {
    let (guest, stranger) = (guest::http("a").await, key());
    let keys = Curve::ALL.map(|curve| DidKey::generate(curve).unwrap());
    let dids = keys.each_ref().map(DidKey::did);
    let listed = guard(&dids.each_ref().map(|did| did.as_str()));
    let frontends = [Frontend { guard: listed, ..frontend("a", guest.address) }];
    let (_gateway, at) = open(Settings::default(), &frontends).await;
    let good = claims(dids[0].clone());
    let (mut expired, mut misdirected) = (good.clone(), good.clone());
    (expired.expires, misdirected.audience) = (1, "did:web:other".into());
    assert_eq!(get(at, "a", "/", &[]).await.0, 401);
    assert_eq!(call(at, "/", &good, &stranger).await.0, 401);
    for bad in [expired, misdirected, good.for_method("a.b.read")] {
        assert_eq!(call(at, "/xrpc/a.b.write", &bad, &keys[0]).await.0, 401);
    }
    assert_eq!(call(at, "/", &claims(stranger.did()), &stranger).await.0, 403);
    assert_eq!(guest.work.load(SeqCst), 0);
    for key in keys {
        let (_, seen) = call(at, "/", &claims(key.did()), &key).await;
        assert_eq!(seen["headers"]["x-nodeboot-did"], key.did().as_str());
        assert_eq!(seen["headers"]["authorization"], Value::Null);
    }
}

#[tokio::test]
async fn a_remembered_token_stops_working_when_its_did_is_unlisted() {
    let (key, plain) = (key(), frontend("a", guest::http("a").await.address));
    let bearer = format!("Bearer {}", claims(key.did()).sign(&key).unwrap());
    let (mut gateway, at) = open(Settings::default(), std::slice::from_ref(&plain)).await;
    for (allowed, status) in [("*", 200), ("*", 200), ("did:web:other.test", 403)] {
        gateway.apply(&[Frontend { guard: guard(&[allowed]), ..plain.clone() }]).await;
        assert_eq!(get(at, "a", "/", &[("authorization", &bearer)]).await.0, status);
    }
}

#[tokio::test]
async fn documents_are_looked_up_once_and_only_for_dids_listed_by_name() {
    let (key, documents) = (key(), Arc::new(Mutex::new((Vec::<String>::new(), String::new()))));
    let method = json!({"id": "#atproto", "publicKeyMultibase": key.did().as_str()[8..]});
    let shared = documents.clone();
    let directory = guest::server(move |stream| {
        let (shared, method) = (shared.clone(), method.clone());
        let answer = move |request: Request<Body>| {
            let (path, (asked, web)) = (request.uri().path(), &mut *shared.lock().unwrap());
            asked.push(path.into());
            let id = if path == "/.well-known/did.json" { web.as_str() } else { &path[1..] };
            std::future::ready(json(
                StatusCode::OK,
                &json!({"id": id, "verificationMethod": [method]}),
            ))
        };
        async move { serve_http(stream, None, Limits::default(), &Tasks::default(), answer).await }
    })
    .await;
    let authority = Authority::generate("web", SystemTime::now()).unwrap();
    let entrance = port(&[], served(&authority, "127.0.0.1", None));
    let (_web, web) =
        open(Settings::default(), &[Frontend { entrance, ..frontend("web", directory) }]).await;
    let (web, plc) =
        (format!("did:web:127.0.0.1%3A{}", web.port()), "did:plc:aaaaaaaaaaaaaaaaaaaaaaaa");
    documents.lock().unwrap().1 = web.clone();
    let settings = Settings {
        dialer: Dialer::trusting(&authority.certificate().chain).unwrap(),
        plc_directory: format!("http://{directory}"),
        ..Settings::default()
    };
    let frontends = [Frontend {
        guard: guard(&["*", &web, plc]),
        ..frontend("a", guest::http("a").await.address)
    }];
    let (_gateway, at) = open(settings, &frontends).await;
    for (did, status) in
        [(&*web, 200), (plc, 200), (plc, 200), ("did:plc:bbbbbbbbbbbbbbbbbbbbbbbb", 403)]
    {
        assert_eq!(call(at, "/", &claims(did.parse().unwrap()), &key).await.0, status, "{did}");
    }
    assert_eq!(call(at, "/", &claims(plc.parse().unwrap()), &crate::caller::key()).await.0, 401);
    assert_eq!(documents.lock().unwrap().0, ["/.well-known/did.json", &format!("/{plc}")]);
}

#[tokio::test]
async fn no_spelling_of_a_path_leaves_its_prefix_or_enters_a_guarded_one() {
    let guest = guest::http("a").await;
    let frontends = [
        Frontend { path: "/app".into(), ..frontend("open", guest.address) },
        Frontend {
            path: "/app/admin".into(),
            guard: guard(&["*"]),
            ..frontend("shut", guest.address)
        },
    ];
    let (_gateway, at) = open(Settings::default(), &frontends).await;
    let escapes = ["../x", "%2e%2E/x", "..%2fx", "..%5cx", "%252e%252e/x", "..;/x"];
    for rest in
        escapes.iter().chain(&["/admin", "%61dmin", "admin%2fx", "admin;x", "ADMIN", "./admin"])
    {
        assert_eq!(get(at, "a", &format!("/app/{rest}"), &[]).await.0, 400, "{rest}");
    }
    assert_eq!(get(at, "a", "/app%2fx", &[]).await.0, 404);
    assert_eq!(guest.work.load(SeqCst), 0);
    assert_eq!(get(at, "a", "/app/a%2Fb?c=..", &[]).await.1["uri"], "/app/a%2Fb?c=..");
}

#[tokio::test]
async fn a_guard_that_cannot_be_enforced_fails_closed() {
    let backend = guest::http("a").await.address;
    let tcp =
        Frontend { protocol: Protocol::Tcp, guard: guard(&["*"]), ..frontend("tcp", backend) };
    let outcomes = Gateway::new(Settings::default()).apply(&[tcp]).await;
    assert!(matches!(outcomes["tcp"], Outcome::Shut(Fault::Unenforceable(_))));
    let nobody =
        Frontend { path: "/admin".into(), guard: guard(&[]), ..frontend("admin", backend) };
    let (_gateway, at) = open(Settings::default(), &[frontend("open", backend), nobody]).await;
    assert_eq!(get(at, "a", "/admin", &[]).await.0, 503);
}
