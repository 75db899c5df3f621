//! Redirects, dropped connections, revalidation and full disks.

use std::fs;

use nodeboot_tests::{Reply, Site, eventually, sha256};

use crate::{assert_is_the_disk, assert_nothing_cached, disk, pull, pull_anew, site};

#[test]
fn a_gzip_served_with_content_encoding_keeps_its_published_hash() {
    let site = site();
    site.sh("gzip -1 disk.raw").ok();
    let packed = fs::read(site.path("disk.raw.gz")).unwrap();
    let hash = sha256(&packed);
    let url = site
        .origin
        .handle("a.gz", move |_| Reply::plain(packed.clone()).with("content-encoding", "gzip"));
    assert_is_the_disk(pull(&site, &format!("{url} --hash {hash}")));
}

#[test]
fn credentials_stay_with_their_origin() {
    let site = site();
    let other = site.second_origin();
    let (there, sums) = (other.publish("disk", disk()), other.publish("SUMS", sha256(disk())));
    site.origin.handle("second", move |_| Reply::status(307).with("location", &there));
    let first = site.origin.handle("first", |_| Reply::status(302).with("location", "/second"));
    site.write("password", "sesame\n");
    assert_is_the_disk(pull(
        &site,
        &format!(
            "{first} --hash {sums} --credential username=me --credential-file password=password"
        ),
    ));
    assert_eq!(
        site.origin.requests("second")[0].header("authorization"),
        Some("Basic bWU6c2VzYW1l")
    );
    assert_eq!(
        ["disk", "SUMS"].map(|name| other.requests(name)[0].headers.contains_key("authorization")),
        [false; 2]
    );

    let to_file = site
        .origin
        .handle("to-file", |_| Reply::status(302).with("location", "file:///etc/passwd"));
    pull(&site, &to_file).fails(&["from http to file"]);
    let circle = site.origin.handle("circle", |_| Reply::status(302).with("location", "/circle"));
    let refused = pull(
        &site,
        &format!("{}?key=hunter2 --max-redirects 3", circle.replace("//", "//me:hunter2@")),
    );
    assert!(!refused.fails(&["more than 3 times"]).stderr.contains("hunter2"));
}

#[test]
fn a_dropped_connection_resumes_or_starts_over_and_never_splices() {
    let site = site();
    let (file, old) = (Reply::file(disk()), Reply::file(vec![9; 6 << 20]));
    let starts = |name| {
        site.origin
            .requests(name)
            .iter()
            .map(|one| one.header("range").unwrap_or("all").to_owned())
            .collect::<Vec<_>>()
    };
    let serve = |name: &str, first: &Reply, then: fn(&Reply, &nodeboot_tests::Request) -> Reply| {
        let (first, file) = (first.clone(), file.clone());
        let url = site.origin.handle(name, move |request| {
            if request.earlier == 0 { first.clone().cut(2_500_000) } else { then(&file, request) }
        });
        assert_is_the_disk(pull_anew(&site, &url));
    };
    serve("flaky", &file, |file, request| file.answering(request).cut(2_500_000));
    assert_eq!(starts("flaky"), ["all", "bytes=2500000-", "bytes=5000000-"]);
    serve("no-ranges", &file, |file, _| file.clone());
    serve("no-version", &Reply::plain(vec![9; 6 << 20]), Reply::answering);
    assert_eq!(starts("no-version"), ["all", "all"]);
    serve("changed", &old, Reply::answering);
    serve("ignores-if-range", &old, |file, request| {
        let mut careless = request.clone();
        careless.headers.insert("if-range".into(), file.headers[0].1.clone());
        file.answering(&careless)
    });
}

#[test]
fn a_killed_pull_leaves_the_cache_whole_and_the_next_resumes() {
    let site = site();
    site.sh("zstd -q disk.raw").ok();
    let packed = fs::read(site.path("disk.raw.zst")).unwrap();
    let (hash, file) = (sha256(&packed), Reply::file(packed));
    for (name, spoil, requests) in [
        ("sound", "true", 2),
        (
            "spoiled",
            "printf xx | dd of=$(echo data/cache/v1/partial/*/download) bs=1 seek=99999 conv=notrunc",
            3,
        ),
    ] {
        let file = file.clone();
        let url = site.origin.handle(name, move |request| {
            if request.earlier == 0 {
                file.clone().stalled(3 << 20)
            } else {
                file.answering(request)
            }
        });
        site.sh("rm -rf data").ok();
        let puller = site.spawn("pull", &format!("nodeboot-images pull {url} --hash {hash}"));
        eventually("some of it", || {
            site.sh("find data -name download -size +1M | grep .").succeeded()
        });
        assert_eq!(site.sh("nodeboot-images gc").ok(), "", "a pull under way is not collected");
        drop(puller);
        assert_eq!(site.sh("nodeboot-images verify; nodeboot-images list -o json").ok(), "[]");
        site.sh(spoil).ok();
        assert_is_the_disk(pull(&site, &format!("{url} --hash {hash}")));
        let seen = site.origin.requests(name);
        assert_eq!((seen[1].header("range").is_some(), seen.len()), (true, requests));
    }
}

#[test]
fn kills_at_any_moment_leave_only_whole_entries() {
    let site = site();
    let script = "gzip -1 -k disk.raw
        for call in mkdir flock openat pwrite64 fsync ftruncate unlink chmod rename renameat; do for count in 1 2 3 4; do
            strace -f -o /dev/null -e inject=$call:signal=KILL:when=$count nodeboot-images pull disk.raw.gz || echo killed
            nodeboot-images verify
            cmp disk.raw $(nodeboot-images pull disk.raw.gz)
            nodeboot-images gc
        done; done";
    assert!(site.sh(script).ok().matches("killed").count() >= 15);
    assert_nothing_cached(&site);
}

#[test]
fn parallel_cold_starts_make_one_download() {
    let site = site();
    for (name, reply, hash) in [
        ("hashed", Reply::file(disk()), format!("--hash {}", sha256(disk()))),
        ("bare", Reply::plain(disk()), String::new()),
    ] {
        let gate = std::sync::Arc::new(std::sync::OnceLock::new());
        let opened = gate.clone();
        let url = site.origin.handle(name, move |_| {
            opened.wait();
            reply.clone()
        });
        site.sh("rm -rf data").ok();
        let mut pullers: Vec<_> = (0..6)
            .map(|_| site.spawn(name, &format!("nodeboot-images pull {url} {hash}")))
            .collect();
        let has_begun =
            |pid: &str| site.sh(&format!("ls -l /proc/{pid}/fd | grep -q partial")).succeeded();
        pullers.iter().for_each(|puller| eventually("a pull to begin", || has_begun(&puller.pid)));
        gate.set(()).unwrap();
        eventually("them all", || pullers.iter_mut().all(|puller| puller.has_ended()));
        assert_eq!(
            (site.log(name).matches("/disk\n").count(), site.origin.requests(name).len()),
            (6, 1)
        );
    }
}

#[test]
fn a_digest_needs_no_network_and_a_bare_url_is_revalidated() {
    let site = site();
    let (url, hash) = (site.origin.url("disk"), sha256(disk()));
    pull(&site, "disk.raw").says(&["unverified"]).ok();
    assert_is_the_disk(pull(&site, &format!("{url} --hash {hash}")).says(&["cached, verified"]));
    assert!(site.origin.requests("disk").is_empty());

    site.origin.publish("disk", vec![1; 999]);
    let first = pull(&site, &url).ok();
    assert_eq!(pull(&site, &url).says(&["cached"]).ok(), first);
    assert!(site.origin.requests("disk")[1].header("if-none-match").is_some());
    site.origin.publish("disk", disk());
    assert_is_the_disk(pull(&site, &url));
}

#[test]
fn an_origin_that_goes_silent_or_never_ends_is_given_up_on() {
    let site = Site::default();
    let silent = site.origin.handle("silent", |_| Reply::file(disk()).stalled(0));
    pull(&site, &format!("{silent} --stall-timeout 1s"))
        .fails(&["OriginUnreachable", "nothing came for 1s"]);
    let endless = site
        .origin
        .handle("endless", |_| Reply::plain(disk()).with("content-length", "").stalled(usize::MAX));
    pull(&site, &format!("{endless} --max-download-size 2Mi")).fails(&["--max-download-size"]);
    assert_nothing_cached(&site);
}

#[test]
fn a_full_disk_is_said_early_and_leaves_the_cache_intact() {
    let site = site();
    site.sh("mkdir data; mount -t tmpfs -o size=8M small data; yes | head -c 32M >big || true; zstd -q big").ok();
    let kept = pull(&site, "disk.raw").ok();
    let files = || site.sh("find data/cache -type f").ok();
    let before = files();
    let announced = site.origin.handle("big", |_| Reply::file(vec![1; 32 << 20]).stalled(0));
    pull(&site, &announced).fails(&["DiskFull", "needs 32"]);
    pull(&site, "big.zst").fails(&["DiskFull"]);
    assert_eq!(files(), before);
    site.sh(&format!("cmp disk.raw {kept}; nodeboot-images verify; cat /dev/zero >data/filler || nodeboot-images gc")).says(&["removed entry"]).ok();
}

#[test]
fn one_server_neither_holds_up_nor_speaks_for_another() {
    let site = site();
    let stuck = site.origin.handle("stuck", |_| Reply::file(disk()).stalled(9));
    let hash = sha256(disk());
    let _stuck = site
        .spawn("stuck", &format!("nodeboot-images pull {stuck} --hash {hash} --stall-timeout 9h"));
    eventually("it to begin", || !site.origin.requests("stuck").is_empty());
    assert_is_the_disk(pull(&site, &format!("disk.raw --hash {hash}")));

    for (endpoint, bytes) in [("liar", vec![1; 999]), ("honest", disk())] {
        let file = Reply::plain(bytes).with("etag", "\"same\"");
        site.origin
            .handle(&format!("{endpoint}/bucket/disk"), move |request| file.answering(request));
    }
    let from = |endpoint| {
        pull(
            &site,
            &format!("s3://bucket/disk --credential endpoint={}", site.origin.url(endpoint)),
        )
    };
    from("liar").ok();
    assert_is_the_disk(from("honest"));
}

#[test]
fn a_file_that_was_rolled_back_is_noticed() {
    let site = site();
    let url = site.origin.handle("disk", |request| {
        match (request.earlier, request.header("if-modified-since")) {
            (0 | 1, _) => {
                Reply::plain(vec![1; 999]).with("last-modified", "Tue, 02 Jan 2024 00:00:00 GMT")
            }
            (_, Some(_)) => Reply::status(304),
            _ => Reply::plain(disk()).with("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT"),
        }
    });
    pull(&site, &url).ok();
    pull(&site, &url).says(&["cached"]).ok();
    assert_is_the_disk(pull(&site, &url));
}
