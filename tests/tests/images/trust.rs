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

#[test]
fn a_checksum_file_names_an_image_by_its_path_from_there() {
    let site = site();
    site.sh("mkdir cloud; mv disk.raw cloud; head -c 1M cloud/disk.raw >disk.raw").ok();
    let sums =
        site.origin.publish("os/SUMS", site.sh("sha256sum ./disk.raw ./cloud/disk.raw").ok());
    let url = site.origin.publish("os/cloud/disk.raw", disk());
    assert_is_the_disk(pull(&site, &format!("{url} --hash {sums}")));
}

/// All of it happens in 2020. Each key is made in January, and what expires does so in February.
const KEYS_WITH_A_PAST: &str = r#"
at() { gpg --batch --quiet --yes --pinentry-mode loopback --passphrase '' --faked-system-time 2020$1T000000! "${@:2}"; }
id() { gpg --with-colons -k $1 | grep ^fpr | sed -n ${2:-1}p | cut -d: -f10; }
sha256sum disk.raw >SUMS
sign() { at $1 -u $2 -b -o $3.sig "${@:4}" SUMS; }
at 0101 --quick-gen-key brief ed25519 sign 2020-02-01; gpg -a --export brief >brief.asc
sign 0115 brief early
at 0120 --quick-set-expire $(id brief) never; gpg -a --export brief >renewed.asc
sign 0301 brief late; at 0301 -u brief --clearsign -o late.clear SUMS; at 0301 -u brief -b -o image.sig disk.raw
sign 0301 brief lapsing --default-sig-expire 1d
sed 's/^:-/-/' $(gpgconf --list-dirs homedir)/openpgp-revocs.d/$(id brief).rev >revocation.asc
cat renewed.asc revocation.asc >with-certificate.asc
gpg --batch --import revocation.asc; gpg -a --export brief | cat renewed.asc - >with-revoked-copy.asc
cat brief.asc renewed.asc >both.asc

at 0101 --quick-gen-key parent ed25519 cert never
at 0101 --quick-add-key $(id parent) ed25519 sign 2020-02-01; gpg -a --export parent >brief-subkey.asc
at 0120 --quick-set-expire $(id parent) never $(id parent 2); gpg -a --export parent >lasting.asc
sign 0301 parent subkey
at 0125 --quick-set-expire $(id parent) 2020-02-01; gpg -a --export parent >brief-parent.asc
at 0126 --quick-set-expire $(id parent) never
printf 'key 1\nrevkey\ny\n0\n\ny\nsave\n' | at 0401 --command-fd 0 --edit-key parent
gpg -a --export parent | cat lasting.asc - >revoked-subkey.asc
"#;

#[test]
fn a_signature_counts_only_if_its_key_was_valid_and_it_has_not_expired() {
    let site = site();
    site.sh(KEYS_WITH_A_PAST).ok();
    let arguments =
        |keys, by| format!("disk.raw --hash SUMS --keyring {keys}.asc --signature {by}.sig");
    for (keys, by) in
        [("brief", "early"), ("renewed", "late"), ("both", "late"), ("lasting", "subkey")]
    {
        assert_is_the_disk(pull_anew(&site, &arguments(keys, by)));
    }
    for (keys, by, why) in [
        ("brief", "late", "signed at 2020-03-01T00:00:00Z, after key"),
        ("brief", "image", "expired at 2020-02-01"),
        ("brief-subkey", "subkey", "after subkey"),
        ("brief-parent", "subkey", "after key"),
        ("renewed", "lapsing", "the signature expired at 2020-03-02"),
        ("with-certificate", "early", "which is revoked"),
        ("with-revoked-copy", "early", "which is revoked"),
        ("revoked-subkey", "subkey", "which is revoked"),
    ] {
        pull_anew(&site, &arguments(keys, by)).fails(&["SignatureInvalid", why]);
        assert_nothing_cached(&site);
    }
    pull(&site, "disk.raw --hash late.clear --keyring brief.asc").fails(&["expired at"]);

    // As 0.1.0 left it, having accepted the late signature.
    let entry = pull(&site, "disk.raw").ok();
    let mark = nodeboot_api::digest_of([std::fs::read(site.path("brief.asc")).unwrap()]);
    site.sh(&format!("touch $(dirname {entry})/signed.{mark}")).ok();
    let hash = nodeboot_tests::sha256(disk());
    let cached = format!("disk.raw --hash {hash} --keyring brief.asc --signature image.sig");
    pull(&site, &cached).fails(&["expired at"]);
    site.sh("rm image.sig").ok();
    assert_is_the_disk(pull(&site, &cached));
}
