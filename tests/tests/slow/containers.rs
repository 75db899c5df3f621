//! Containers: ordinary images on both Debians, volumes, and what an earlier release cached.

use nodeboot_api::{Application, Phase};
use nodeboot_tests::{
    AS_DOCKER_HUB, BUSYBOX, Guest, Host, Registry, Site, application, eventually,
};
use serde_json::{Value, json};

/// Where the first service's endpoints are published, as HOST:PORT.
fn addresses(host: &Host) -> Vec<String> {
    let status = host.get::<Application>("applications").remove(0).status.unwrap();
    let plain = |address: &String| address.split_once("://").unwrap().1.to_owned();
    status.services[0].addresses.iter().map(plain).collect()
}

fn logs(host: &Host) -> String {
    host.nodeboot("logs shop-main").ok()
}

fn nginx_and_postgresql_run_as_under_docker(guest: Guest) {
    let site = Site::default();
    let (registry, mut host) = (Registry::new(&site), site.host("a"));
    let nginx = json!({
        "Entrypoint": ["entrypoint"], "Cmd": ["nginx", "-g", "daemon off;"],
        "User": "www-data", "StopSignal": "SIGQUIT",
    });
    let postgres = json!({
        "Entrypoint": ["entrypoint"], "Cmd": ["postgres"],
        "Env": ["PGDATA=/var/lib/postgresql/data"], "StopSignal": "SIGINT",
    });
    for (name, config) in [("nginx", nginx), ("postgres", postgres)] {
        let image = registry.index(config, &[registry.debian_layer(name)]);
        registry.push(&format!("library/{name}:latest"), image);
    }
    let mut shop = application(json!([{
        "name": "main",
        "volumes": [{"name": "data", "size": "256Mi"}],
        "codePackages": [
            {"name": "web", "image": "nginx", "endPoints": [{"name": "http", "port": 80, "expose": {"port": 8080}}]},
            {
                "name": "db", "image": "postgres",
                "env": [{"name": "POSTGRES_PASSWORD", "value": "sesame"}],
                "volumeMounts": [{"name": "data", "mountPath": "/var/lib/postgresql/data"}],
                "endPoints": [{"name": "sql", "port": 5432, "expose": {"port": 5432}}],
            },
        ],
    }]));
    shop["spec"]["services"][0]["memory"] = "768Mi".into();
    shop["spec"]["osImage"] = json!({"url": guest.image()});
    let daemon = host.daemon(AS_DOCKER_HUB);
    host.up(&site.write("shop.json", shop.to_string())).ok();

    let psql = format!("psql -At postgresql://postgres:sesame@{}", host.address());
    let sql = |query: &str| site.sh(&format!("{psql} -c \"{query}\""));
    eventually("the database", || sql("select 1").succeeded());
    sql("create table notes (note text); insert into notes values ('first')").ok();
    site.curl(&format!("http://{}:8080/?logged", host.address())).says(&["Welcome to nginx"]).ok();
    eventually("the access log", || logs(&host).contains("GET /?logged"));
    assert!(logs(&host).contains("[web] starting as www-data, process 1\n"));

    // On SIGTERM, PostgreSQL would wait for this client.
    let _client = site.spawn("psql", &format!("{psql} -c 'select pg_sleep(3600)'"));
    let sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    eventually("the client", || sql(sleepers).stdout == "1\n");
    shop["spec"]["services"][0]["volumes"][0]["size"] = "512Mi".into();
    shop["spec"]["services"][0]["codePackages"][0]["env"] = json!([{"name": "a.b", "value": "c"}]);
    host.replace_with(&site.write("shop.json", shop.to_string())).ok();
    let before = host.nodeboot("logs shop-main --previous").says(&[
        "1#1: signal 3 (SIGQUIT) received",
        "[web] stopped with code 0",
        "received fast shutdown request",
        "[db] stopped with code 0",
    ]);
    assert!(!before.ok().contains("SIGTERM"));
    eventually("the data", || sql("select note from notes").stdout == "first\n");
    assert!(logs(&host).contains("database system was shut down at"), "{}", logs(&host));
    let size = "create temp table size (mib int); \
        copy size from program 'df -m --output=size . | tail -1'; select mib > 400 from size";
    assert!(sql(size).ok().ends_with("\nt"));

    sql("insert into notes values ('second')").ok();
    drop((daemon, registry));
    host.cut_power();
    let _daemon = host.daemon(AS_DOCKER_HUB);
    eventually("the data", || sql("select note from notes").stdout == "first\nsecond\n");
    host.wait_for_phase("shop-main-0", Phase::Ready);
}

#[test]
fn nginx_and_postgresql_run_on_debian_12() {
    nginx_and_postgresql_run_as_under_docker(Guest::Debian);
}

#[test]
fn nginx_and_postgresql_run_on_debian_13() {
    nginx_and_postgresql_run_as_under_docker(Guest::Debian13);
}

/// One small guest, whose container serves what `script` prints.
fn serving_output_of(site: &Site, script: &str) -> Value {
    let command = format!("({script}) >/tmp/index.html; exec httpd -f -h /tmp");
    let package = json!({
        "name": "app", "image": "app", "command": ["sh", "-c", command],
        "endPoints": [{"name": "http", "port": 80}],
    });
    let mut shop = application(json!([{"name": "main", "codePackages": [package]}]));
    shop["spec"]["osImage"] = site.small_image();
    shop
}

#[track_caller]
fn wait_for_output(site: &Site, host: &Host, expected: &str) {
    let output = || site.curl(&format!("http://{}", addresses(host).concat())).stdout;
    eventually(expected, || output().trim_end() == expected);
}

#[test]
fn a_volume_grows_with_its_data_and_one_with_unknown_content_is_left_as_it_is() {
    let site = Site::default();
    let (registry, host) = (Registry::new(&site), site.host("a"));
    registry.push("library/app:latest", registry.index(json!({}), &[registry.layer(BUSYBOX)]));
    let script = "printf x >>/data/starts; sync; cat /data/starts; \
        df -m /data | awk 'END { print ($2 > 100 ? \" large\" : \" small\") }'";
    let mut shop = serving_output_of(&site, script);
    let mut with_size = |size: &str| {
        let service = &mut shop["spec"]["services"][0];
        service["volumes"] = json!([{"name": "data", "size": size}]);
        service["codePackages"][0]["volumeMounts"] =
            json!([{"name": "data", "mountPath": "/data"}]);
        site.write("shop.json", shop.to_string())
    };
    let _daemon = host.daemon(AS_DOCKER_HUB);
    host.up(&with_size("32Mi")).ok();
    wait_for_output(&site, &host, "x small");
    host.replace_with(&with_size("256Mi")).ok();
    wait_for_output(&site, &host, "xx large");

    // Its superblock is lost, as blkid would call it blank, and its files are still there.
    host.nodeboot("stop shop-main").ok();
    let file = host.sh("ls data/volumes/*.raw").ok();
    host.sh(&format!("dd if=/dev/zero of={file} bs=4096 count=1 conv=notrunc")).ok();
    let checksum = || host.sh(&format!("cksum {file}")).ok();
    let (before, why) = (checksum(), "Volume data is not empty, and cannot be mounted as ext4");
    host.nodeboot("start shop-main");
    let crashing = host.wait_for_phase("shop-main-0", Phase::Failed);
    assert!(json!(crashing.status).to_string().contains(why), "{:?}", crashing.status);
    host.nodeboot("replace shop-main").fails(&[why]);
    assert_eq!(checksum(), before);
}

#[test]
fn an_image_that_the_first_release_cached_runs_with_or_without_its_registry() {
    let site = Site::default();
    let (registry, host) = (Registry::new(&site), site.host("a"));
    let image = registry.index(json!({"User": "app"}), &[registry.layer(BUSYBOX)]);
    registry.push("library/app:latest", image);
    let _daemon = host.daemon(AS_DOCKER_HUB);
    host.up(&site.write("shop.json", serving_output_of(&site, "id -G").to_string())).ok();
    wait_for_output(&site, &host, "80 50");

    // This file is all that its entries lack.
    host.sh("rm $(find data/cache -name process.json)").ok();
    drop(registry);
    host.nodeboot("replace shop-main").ok();
    wait_for_output(&site, &host, "80");
    assert!(host.log("daemon").contains("without its image's stop signal and groups"));

    // The layer is not fetched again.
    site.sh("rm $(find registry -name data -size +100k | grep .)").ok();
    let _registry = Registry::new(&site);
    host.nodeboot("replace shop-main").ok();
    wait_for_output(&site, &host, "80 50");
}
