//! Registries and buckets.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nodeboot_tests::{Registry, Reply, SITE_ADDRESS, sha256};
use serde_json::json;

use crate::{assert_is_the_disk, disk, pull, pull_anew, site, trust::make_certificates};

/// Pushes `os:disk`, a containerDisk for two architectures, and `os:file`, an artifact. Gives the first's digest.
fn fill(registry: &Registry) -> String {
    let config = registry.blob("application/vnd.example.disk+json", "{}");
    registry.push(
        "os:file",
        registry.manifest(config, &[registry.blob("application/octet-stream", disk())]),
    );
    registry.push(
        "os:disk",
        registry.index(json!({}), &[registry.layer("mkdir disk; cp ../disk.raw disk/os.img")]),
    )
}

#[test]
fn a_registry_gives_container_disks_and_artifacts_by_tag_or_digest() {
    let site = site();
    let server = Registry::new(&site);
    let by_digest = format!("oci://localhost:5000/os@{}", fill(&server));
    assert_is_the_disk(pull_anew(&site, "docker://127.0.0.1:5000/os:disk").says(&["unverified"]));
    assert_is_the_disk(pull_anew(
        &site,
        &format!("oci://127.0.0.1:5000/os:file --hash {}", sha256(disk())),
    ));
    assert_is_the_disk(pull_anew(
        &site,
        "oci://far.invalid/os:file --mirror oci://far.invalid=oci://localhost:5000",
    ));
    pull_anew(&site, "oci://localhost:5000/os:absent").fails(&["404"]);
    pull(&site, &format!("oci://{SITE_ADDRESS}:5000/os:file")).fails(&["OriginUnreachable"]);
    assert_is_the_disk(pull(
        &site,
        &format!("oci://{SITE_ADDRESS}:5000/os:file --insecure-registry {SITE_ADDRESS}:5000"),
    ));
    assert_is_the_disk(pull(&site, &by_digest).says(&["fetched, verified"]));
    drop(server);
    assert_is_the_disk(pull(&site, &by_digest).says(&["cached, verified"]));
}

#[test]
fn a_private_registry_takes_a_password_or_a_docker_config() {
    let site = site();
    make_certificates(&site);
    site.sh("htpasswd -Bbc passwords me sesame").ok();
    let config = "http: {addr: ':5000', tls: {certificate: server.pem, key: server.key}}\nauth: {htpasswd: {realm: lab, path: passwords}}";
    let server = Registry::with(&site, config);
    fill(&server);
    let image = format!("oci://{SITE_ADDRESS}:5000/os:disk --ca-file ca.pem");
    pull(&site, &image).fails(&["401", "credentials"]);
    assert_is_the_disk(pull(
        &site,
        &format!("{image} --credential username=me --credential password=sesame"),
    ));
    let auths = json!({"other.invalid": {"auth": "eDp5"}, format!("https://{SITE_ADDRESS}:5000/v1/"): {"auth": "bWU6c2VzYW1l"}});
    site.write("config.json", json!({"auths": auths}).to_string());
    assert_is_the_disk(pull_anew(
        &site,
        &format!("{image} --credential-file .dockerconfigjson=config.json"),
    ));
}

#[test]
fn a_registrys_token_is_fetched_and_its_manifest_is_checked() {
    let site = site();
    let realm = site.origin.handle("token", |_| Reply::plain(r#"{"token": "pass"}"#));
    let manifest = json!({"layers": [{"digest": sha256(disk()), "size": 1}]}).to_string();
    let guarded = |name: &str, body: Vec<u8>| {
        let challenge =
            format!("Bearer realm=\"{realm}\",service=\"lab\",scope=\"repository:os:pull\"");
        site.origin.handle(name, move |request| match request.header("authorization") {
            Some("Bearer pass") => Reply::plain(body.clone()),
            _ => Reply::status(401).with("www-authenticate", &challenge),
        });
    };
    guarded(&format!("v2/os/blobs/{}", sha256(disk())), disk());
    let by = |digest: String| {
        guarded(&format!("v2/os/manifests/{digest}"), manifest.clone().into());
        pull(&site, &format!("oci://{0}/os@{digest} --insecure-registry {0}", site.origin.address))
    };
    by(sha256("another manifest")).fails(&["HashMismatch", "its manifest"]);
    assert_is_the_disk(by(sha256(&manifest)));
    site.write(&format!("os@{}", sha256("a")), disk());
    pull(&site, &format!("oci://far.invalid/os@{} --mirror oci://far.invalid=$PWD", sha256("a")))
        .fails(&["proves nothing"]);
    assert_eq!(site.origin.requests("token")[0].query, "service=lab&scope=repository%3Aos%3Apull");
}

#[test]
fn an_s3_request_carries_a_signature_that_openssl_arrives_at_too() {
    let site = site();
    site.origin.publish("bucket/my%20os/disk", disk());
    let object = format!("'s3://bucket/my os/disk' --s3-endpoint {}", site.origin.url(""));
    assert_is_the_disk(pull(&site, &object));
    site.write("key", "sesame\n");
    assert_is_the_disk(pull_anew(
        &site,
        &format!(
            "{object} --credential accessKeyId=me --credential-file secretAccessKey=key --credential region=north"
        ),
    ));

    let requests = site.origin.requests("bucket/my%20os/disk");
    assert_eq!(requests[0].query, "");
    let (signed, signature) = requests[1].query.split_once("&X-Amz-Signature=").unwrap();
    let time = &signed.split_once("X-Amz-Date=").unwrap().1[..16];
    let canonical = format!(
        "GET\n{}\n{signed}\nhost:{}\n\nhost\nUNSIGNED-PAYLOAD",
        requests[1].path, site.origin.address
    );
    let text = format!(
        "AWS4-HMAC-SHA256\n{time}\n{}/north/s3/aws4_request\n{}",
        &time[..8],
        &sha256(canonical)[7..]
    );
    let sign = |key: String, text: &str| {
        site.sh(&format!(
            "printf %s '{text}' | openssl mac -digest sha256 -macopt hexkey:{key} hmac"
        ))
        .ok()
    };
    let expected = [&time[..8], "north", "s3", "aws4_request", &text]
        .into_iter()
        .fold(hex::encode("AWS4sesame"), sign);
    assert_eq!(signature, expected.to_lowercase());
}

#[test]
fn a_google_service_account_is_traded_for_a_token() {
    let site = site();
    let key = site.sh("openssl genrsa 2048 | tee key.pem").ok();
    let token_uri = site.origin.handle("token", |_| Reply::plain(r#"{"access_token": "pass"}"#));
    site.write(
        "account.json",
        json!({"client_email": "me@example.com", "private_key": key, "token_uri": token_uri})
            .to_string(),
    );
    site.origin.handle("bucket/a/disk", |request| match request.header("authorization") {
        Some("Bearer pass") => Reply::plain(disk()),
        _ => Reply::status(403),
    });
    let object = format!("gs://bucket/a/disk --gs-endpoint {}", site.origin.url(""));
    pull(&site, &object).fails(&["403"]);
    assert_is_the_disk(pull(
        &site,
        &format!("{object} --credential-file serviceAccount=account.json"),
    ));

    let body = site.origin.requests("token").remove(0).body;
    let (signed, signature) = body.split_once("assertion=").unwrap().1.rsplit_once('.').unwrap();
    site.write("signature", BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap());
    site.sh(&format!("printf %s {signed} | openssl sha256 -prverify key.pem -signature signature"))
        .ok();
}
