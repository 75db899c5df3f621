//! Servers that ask to wait, say why they refuse, and let tokens expire.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use nodeboot_tests::{Reply, sha256};
use serde_json::json;

use crate::{assert_is_the_disk, disk, pull, pull_anew, site};

#[test]
fn pull_waits_as_long_as_it_is_asked_to_up_to_a_limit() {
    let site = site();
    let file = Reply::file(disk());
    let url = site.origin.handle("disk", move |request| match request.earlier {
        0 => Reply::status(429).with("retry-after", "1"),
        1 => file.clone().cut(3 << 20),
        2 => Reply::status(503)
            .with("date", "Tue, 02 Jan 2024 12:00:00 GMT")
            .with("retry-after", "Tue, 02 Jan 2024 12:00:02 GMT"),
        _ => file.answering(request),
    });
    let began = std::time::Instant::now();
    let said = ["429 Too Many Requests; it asks to wait 1s", "503", "it asks to wait 2s"];
    assert_is_the_disk(pull(&site, &url).says(&said));
    assert!(began.elapsed().as_secs() >= 3);
    assert!(site.origin.requests("disk")[3].header("range").is_some());

    let sums = site.origin.handle("SUMS", |request| match request.earlier {
        0 => Reply::status(403).with("retry-after", "0"),
        _ => Reply::plain(sha256(disk())),
    });
    assert_is_the_disk(pull(&site, &format!("{url} --hash {sums}")).says(&["waiting"]));

    for (name, wait, flag, requests) in
        [("long", "3600", "", 1), ("ever", "1", "--max-retry-wait 1s", 2)]
    {
        let url = site.origin.handle(name, move |_| Reply::status(429).with("retry-after", wait));
        pull(&site, &format!("{url} {flag}"))
            .fails(&["OriginUnreachable", "raise --max-retry-wait"]);
        assert_eq!(site.origin.requests(name).len(), requests);
    }
}

#[test]
fn a_registrys_or_a_buckets_own_message_is_shown_and_no_other_page() {
    let site = site();
    let refuse = |path: &str, status, body: String| {
        let mut reply = Reply::plain(body);
        reply.status = status;
        site.origin.handle(path, move |_| reply.clone())
    };
    let registry = |status, message: &str| {
        let errors = json!({"errors": [{"code": "TOOMANYREQUESTS", "message": message}]});
        refuse("v2/os/manifests/1", status, errors.to_string());
        let flags = "--credential token=sesame --insecure-registry";
        pull(&site, &format!("oci://{0}/os:1 {flags} {0}", site.origin.address))
    };
    registry(429, "You have reached your pull rate limit.").fails(&[
        "OriginUnreachable",
        "429",
        "TOOMANYREQUESTS You have reached your pull rate limit.",
    ]);
    let said =
        registry(403, &format!("sesame\x1b[2J\n{}", "x".repeat(9000))).fails(&["403"]).stderr;
    assert!(said.len() < 600 && !said.contains("sesame") && !said.contains('\x1b'), "{said}");

    let error = "<Error><Code>NoSuchKey</Code><Key>disk</Key></Error>";
    pull(&site, &refuse("bucket/disk", 404, error.into())).fails(&["404 Not Found: NoSuchKey"]);
    let other = pull(&site, &refuse("admin", 403, "internal notes".into())).fails(&["403"]);
    assert!(!other.stderr.contains("internal notes"));
}

#[test]
fn an_expired_token_is_renewed_and_the_manifest_is_not_fetched_again() {
    let site = site();
    site.sh(
        "mkdir disk; cp disk.raw disk/os.img; tar cf upper disk; echo a >notes; tar cf lower notes",
    )
    .ok();
    let config = json!({"os": "linux", "architecture": "amd64", "config": {"Cmd": ["sh"]}});
    let read = |name| std::fs::read(site.path(name)).unwrap();
    let blobs = [config.to_string().into_bytes(), read("lower"), read("upper")];
    let described =
        blobs.each_ref().map(|bytes| json!({"digest": sha256(bytes), "size": bytes.len()}));
    let mut manifest = json!({"config": described[0], "layers": described[1..]});
    manifest["config"]["mediaType"] = "application/vnd.oci.image.config.v1+json".into();

    // Each token is good for one request, and no connection lasts for the whole of the large layer.
    let current = Arc::new(AtomicUsize::new(0));
    let issued = current.clone();
    let realm = site.origin.handle("token", move |_| {
        Reply::plain(json!({"token": issued.load(Ordering::SeqCst).to_string()}).to_string())
    });
    let guard = |path: String, body: Vec<u8>| {
        let (current, file) = (current.clone(), Reply::file(body));
        let challenge = format!("Bearer realm=\"{realm}\"");
        site.origin.handle(&format!("v2/os/{path}"), move |request| {
            let good = format!("Bearer {}", current.load(Ordering::SeqCst));
            if request.header("authorization") != Some(&good) {
                return Reply::status(401).with("www-authenticate", &challenge);
            }
            current.fetch_add(1, Ordering::SeqCst);
            file.answering(request).cut(4 << 20)
        });
    };
    guard("manifests/1".into(), manifest.to_string().into());
    blobs.into_iter().for_each(|bytes| guard(format!("blobs/{}", sha256(&bytes)), bytes));

    let address = site.origin.address;
    assert_is_the_disk(pull_anew(
        &site,
        &format!("oci://{address}/os:1 --insecure-registry {address}"),
    ));
    let spec = json!({"containers": [{"name": "a", "image": format!("{address}/os:1")}]});
    let fields = json!({"osImage": site.artifact("disk", disk()), "initFile": null, "spec": spec});
    let node = site.write("node.json", site.config("a", fields).to_string());
    site.sh(&format!("nodeboot-images warm -f {node} --insecure-registry {address}")).ok();
    // For each of the two pulls: the challenge, and the manifest.
    assert_eq!(site.origin.requests("v2/os/manifests/1").len(), 4);
}
