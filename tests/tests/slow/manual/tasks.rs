//! The pages about a web tier, a host's retirement and a recovery, run as they are written.

use nodeboot_tests::{Cluster, S3Server, Site, commands_in, documents, eventually_some};

const VARIABLES: &str =
    "PASSWORD=sesame ENDPOINT=http://10.77.0.1:9000 ACCESS_KEY_ID=lab SECRET_ACCESS_KEY=laboratory";

#[test]
fn a_web_tier_is_changed_and_its_database_outlives_two_hosts() {
    let site = Site::default();
    let (cluster, _s3) = (Cluster::new(&site), S3Server::start(&site));
    let mut hosts = ["a", "b", "c"].map(|name| site.host(name));
    let _controller = cluster.controller_with_access(9443, "");
    let mut daemons = hosts.each_ref().map(|host| Some(cluster.join(host, "")));
    cluster.wait_for_hosts(3);
    let update = format!("{}; apt-get update", site.serve_packages());
    let manifest = documents(&site.example("cluster/site.yaml")).replace("apt-get update", &update);
    site.write("deploy/examples/cluster/site.yaml", manifest);
    let run = |blocks: &[String]| site.sh(&format!("{VARIABLES}\n{}", blocks.concat()));
    let visit = || -> u32 {
        eventually_some("a visit to be counted", || {
            site.curl("10.77.0.200/cgi-bin/page").stdout.split(' ').next_back()?.trim().parse().ok()
        })
    };
    let host_of_db = || cluster.instances("db").remove(0).spec.host;

    run(&commands_in("web-and-database.md"))
        .says(&["Hello from web-", "Welcome from web-", "visit 2"])
        .ok();

    let retired = host_of_db();
    run(&commands_in("retiring-a-host.md")).ok();
    assert!(!cluster.kubectl(&format!("get nodehost {retired}")).succeeded());
    hosts.iter().filter(|host| host.name == retired).for_each(|host| host.assert_empty());
    assert_eq!(visit(), 3);

    let recovery = commands_in("recovering.md");
    run(&recovery[..1]).ok();
    assert_eq!([visit(), visit()], [4, 5]);
    run(&recovery[1..2]).ok();
    assert_eq!(visit(), 4);

    let lost = hosts.iter().position(|host| host.name == host_of_db()).unwrap();
    daemons[lost] = None;
    hosts[lost].power_off();
    run(&recovery[2..]).ok();
    assert_eq!(visit(), 4);
}
