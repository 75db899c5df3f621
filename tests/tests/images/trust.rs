//! Checksum files, signatures, private CAs and proxies.

use nodeboot_tests::{Reply, SITE_ADDRESS, eventually};

use crate::{assert_is_the_disk, assert_nothing_cached, disk, pull, pull_anew, site};

#[test]
fn what_real_tools_write_is_read() {
    let site = site();
    for (recipe, algorithm) in [
        ("sha256sum -b disk.raw /dev/null", "sha256"),
        ("sha512sum ./disk.raw", "sha512"),
        (
            "md5sum --tag disk.raw; sha512sum --tag disk.raw; b2sum --tag disk.raw; sha256sum --tag disk.raw",
            "sha512",
        ),
        ("openssl sha256 disk.raw", "sha256"),
        ("sha256sum <disk.raw", "sha256"),
    ] {
        site.sh(&format!("({recipe}) >SUMS")).ok();
        assert_is_the_disk(
            pull_anew(&site, "disk.raw --hash SUMS").says(&[&format!("verified: {algorithm}")]),
        );
    }
    site.sh("sha1sum disk.raw >SUMS").ok();
    pull(&site, "disk.raw --hash SUMS").fails(&["SHA-1 is too weak", "SHA-256 or SHA-512"]);
    assert_eq!(
        pull(&site, &format!("disk.raw --hash {}", "a".repeat(32))).says(&["MD5 is too weak"]).code,
        Some(2)
    );
}

#[test]
fn only_a_given_keys_signature_over_these_bytes_counts() {
    let site = site();
    site.sh(
        "gpg() { command gpg --batch --quiet --passphrase '' \"$@\"; }
        gpg --quick-gen-key maker rsa2048 cert; gpg --quick-gen-key stranger ed25519
        gpg --quick-add-key $(gpg --with-colons -k maker | grep -m1 ^fpr | cut -d: -f10) ed25519 sign
        gpg --export maker >maker.gpg; gpg -a --export stranger >stranger.asc; gpg -a --export maker | cat stranger.asc - >both.asc
        sha256sum disk.raw >SUMS; echo other >other.raw
        gpg -u maker --clearsign -o SUMS.clear SUMS; gpg -u maker -ab SUMS; gpg -u maker -b disk.raw
        sed 's/$/\\r/' SUMS.clear >SUMS.crlf; sed s/disk.raw/other.raw/ SUMS.clear >SUMS.edited
        sha256sum other.raw | cat - SUMS.clear >SUMS.padded
        gpg --quick-gen-key old rsa2048; gpg -u old --digest-algo SHA1 -b -o weak.sig SUMS; gpg --export old >old.gpg",
    )
    .ok();
    for good in [
        "--keyring maker.gpg --hash SUMS.clear",
        "--keyring both.asc --hash SUMS.crlf",
        "--keyring both.asc --hash SUMS --signature SUMS.asc",
        "--keyring maker.gpg --signature disk.raw.sig",
        "--keyring maker.gpg --hash SUMS --signature disk.raw.sig",
    ] {
        assert_is_the_disk(pull_anew(&site, &format!("disk.raw {good}")).says(&[", verified"]));
    }
    let hash = nodeboot_tests::sha256(disk());
    pull(&site, &format!("disk.raw --hash {hash} --keyring stranger.asc --signature disk.raw.sig"))
        .fails(&["SignatureInvalid"]);
    for (bad, why) in [
        ("disk.raw --keyring stranger.asc --hash SUMS.clear", "no given key"),
        ("disk.raw --keyring stranger.asc --hash SUMS --signature SUMS.asc", "no given key"),
        ("other.raw --keyring maker.gpg --signature disk.raw.sig", "no given key"),
        ("other.raw --keyring maker.gpg --hash SUMS.edited", "no given key"),
        ("other.raw --keyring maker.gpg --hash SUMS.padded", "does not list other.raw"),
        ("disk.raw --keyring maker.gpg --hash SUMS", "not clear-signed"),
        ("disk.raw --keyring maker.gpg", "give the URL of a signature"),
        ("disk.raw --keyring old.gpg --hash SUMS --signature weak.sig", "SHA-2"),
        ("disk.raw --keyring SUMS --hash SUMS.clear", "not OpenPGP"),
    ] {
        pull_anew(&site, bad).fails(&[why]);
        assert_nothing_cached(&site);
    }
}

/// Makes `ca.pem`, and `server.pem` and `server.key` for the site's address.
pub fn make_certificates(site: &nodeboot_tests::Site) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    site.sh(&format!(
        "{new} -subj /CN=ca -keyout ca.key -out ca.pem
        {new} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:{SITE_ADDRESS} -addext basicConstraints=CA:FALSE"
    ))
    .ok();
}

#[test]
fn one_ca_file_holds_for_every_fetch_and_https_never_falls_to_http() {
    let site = site();
    make_certificates(&site);
    let plain = site.origin.publish("disk.raw", disk());
    let config = format!(
        "daemon off; pid nginx.pid; events {{}} http {{ access_log off; server {{ listen 443 ssl; root .;
        ssl_certificate server.pem; ssl_certificate_key server.key; location /down {{ return 302 {plain}; }} }} }}"
    );
    let _nginx = site
        .spawn("nginx", &format!("nginx -e stderr -p . -c {}", site.write("nginx.conf", config)));
    site.sh("sha256sum disk.raw >SUMS; mkdir bucket; ln disk.raw bucket").ok();
    let base = format!("https://{SITE_ADDRESS}");
    eventually("nginx", || site.sh(&format!("curl -fsk {base}/SUMS")).succeeded());

    pull(&site, &format!("{base}/disk.raw")).fails(&["--ca-file"]);
    pull(&site, &format!("{base}/down --ca-file ca.pem")).fails(&["from https to http"]);
    pull(&site, &format!("{base}/disk.raw --ca-file SUMS")).fails(&["holds no PEM certificate"]);
    for source in [
        format!("{base}/disk.raw --hash {base}/SUMS"),
        format!("s3://bucket/disk.raw --s3-endpoint {base}"),
        format!("gs://bucket/disk.raw --gs-endpoint {base}"),
        format!(
            "https://far.invalid/os/disk.raw --hash https://far.invalid/os/SUMS --mirror https://far.invalid/os={base}"
        ),
        "gs://far/disk.raw --hash gs://far/SUMS --mirror gs://far=$PWD".into(),
    ] {
        assert_is_the_disk(pull_anew(&site, &format!("{source} --ca-file ca.pem")));
    }
}

#[test]
fn proxy_variables_hold() {
    let site = site();
    let (proxy, url) = (site.second_origin(), site.origin.publish("disk", disk()));
    let file = Reply::file(disk());
    proxy.handle("http://far.invalid/disk", move |_| file.clone());
    let with_proxy = |url: &str| {
        let variables =
            format!("HTTP_PROXY={0} HTTPS_PROXY={0} NO_PROXY={SITE_ADDRESS}", proxy.url(""));
        site.sh(&format!("{variables} nodeboot-images pull {url}"))
    };
    assert_is_the_disk(with_proxy("http://far.invalid/disk"));
    with_proxy("https://far.invalid/disk").fails(&["OriginUnreachable"]);
    assert_eq!(proxy.requests("far.invalid:443").len(), 1);
    assert_is_the_disk(with_proxy(&url));
    assert!(proxy.requests(&url).is_empty());
}
