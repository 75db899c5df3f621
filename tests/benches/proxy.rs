//! Frontends beside nginx and haproxy, under wrk, against one nginx backend. Each proxy has one
//! thread. Rounds are interleaved and the median counts.

use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, ExitCode},
    sync::mpsc,
    thread,
    time::{Duration, Instant, SystemTime},
};

use nodeboot_exposure::{
    Bind, Frontend, Gateway, Guard, Ingress, Outcome, Protocol, Settings, SubscriberState, Tls,
};
use nodeboot_relay::{Relay, RelayAddress, RelaySettings};
use nodeboot_tests::{Target::AtLeast, compare, side_by_side, verdict};
use nodeboot_trust::{AllowList, Authority, Claims, Curve, DidKey};
use tokio::runtime::{Builder, Runtime};

const ROUNDS: usize = 9;
const ROUND: &str = "1s";
const BULK_MIB: usize = 16;

struct Program(Child);

impl Program {
    fn start(name: &str, flag: &str, file: &Path, config: &str, port: SocketAddr) -> Self {
        fs::write(file, config).unwrap();
        let child = Command::new(name).arg(flag).arg(file).spawn();
        let program = Self(child.unwrap_or_else(|error| panic!("cannot run {name}: {error}")));
        let deadline = Instant::now() + Duration::from_secs(10);
        while TcpStream::connect(port).is_err() {
            assert!(Instant::now() < deadline, "{name} does not listen");
            thread::sleep(Duration::from_millis(10));
        }
        program
    }

    fn nginx(folder: &Path, name: &str, servers: &str, port: SocketAddr) -> Self {
        let base = folder.join(name).display().to_string();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {base}-{kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid {base}.pid; error_log stderr; events {{}}
             http {{ {temporary} access_log off; sendfile on; keepalive_requests 100000000; {servers} }}"
        );
        Self::start("nginx", "-c", &folder.join(format!("{name}.conf")), &config, port)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn free_port() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// As the daemon runs its proxy with `--proxy-threads 1`.
fn on_own_thread(work: impl Future<Output = ()> + Send + 'static) -> Runtime {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    runtime.spawn(work);
    runtime
}

/// Requests a second, or MiB a second for the bulk file.
fn wrk((url, header): &(String, String)) -> f64 {
    let is_bulk = url.ends_with("bulk");
    let arguments = ["-t1", "-d", ROUND, "-c", if is_bulk { "4" } else { "64" }, "-H", header, url];
    let output = Command::new("wrk").args(arguments).output().expect("cannot run wrk");
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let name = if is_bulk { "Transfer/sec:" } else { "Requests/sec:" };
    let figure = report.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    let units = [("GB", 1024.0), ("MB", 1.0), ("", 1.0)];
    units
        .iter()
        .find_map(|(unit, by)| Some(figure.strip_suffix(unit)?.parse::<f64>().ok()? * by))
        .unwrap()
}

fn main() -> ExitCode {
    let folder = tempfile::tempdir().unwrap();
    let (root, now) = (folder.path(), SystemTime::now());
    let [backend, nginx, nginx_tls, haproxy, http, tls, tcp, guarded, relay] =
        [(); 9].map(|()| free_port());
    let authority = Authority::generate("bench", now).unwrap();
    let certificate = authority.issue(&["127.0.0.1".into()], now).unwrap();
    fs::write(root.join("tls.pem"), certificate.chain.clone() + &certificate.key).unwrap();
    fs::write(root.join("bulk"), vec![7; BULK_MIB << 20]).unwrap();
    let at = root.display();
    let files =
        format!("server {{ listen {backend}; root {at}; location = / {{ return 200 hello; }} }}");
    let proxy = format!(
        "upstream guest {{ server {backend}; keepalive 128; keepalive_requests 100000000; }}
         server {{ listen {nginx}; listen {nginx_tls} ssl; ssl_protocols TLSv1.3;
           ssl_certificate {at}/tls.pem; ssl_certificate_key {at}/tls.pem;
           location / {{ proxy_pass http://guest; proxy_http_version 1.1;
             proxy_set_header Connection ''; proxy_set_header Host $http_host;
             proxy_set_header X-Forwarded-For $remote_addr;
             proxy_set_header X-Forwarded-Host $http_host;
             proxy_set_header X-Forwarded-Proto $scheme; }} }}"
    );
    let stream = format!(
        "global\n nbthread 1\n maxconn 256\nlisten tcp\n mode tcp\n bind {haproxy}\n \
         timeout connect 5s\n timeout client 1m\n timeout server 1m\n server guest {backend}\n"
    );
    let _programs = [
        Program::nginx(root, "backend", &files, backend),
        Program::nginx(root, "proxy", &proxy, nginx),
        Program::start("haproxy", "-f", &root.join("haproxy.conf"), &stream, haproxy),
    ];

    let key = DidKey::generate(Curve::Secp256k1).unwrap();
    let token = Claims::new(key.did(), "bench", now, Duration::from_secs(3600)).sign(&key).unwrap();
    let public_host = format!("Host: {}.relay.test", key.did().label());
    let frontend = |address: SocketAddr, protocol, tls| Frontend {
        name: address.to_string(),
        entrance: Bind::Port { address, hostnames: Vec::new(), tls },
        protocol,
        path: String::new(),
        guard: None,
        backends: vec![backend],
    };
    let guard = Some(Guard { allowed: AllowList::anybody(), audience: "bench".into() });
    let address: RelayAddress = format!("relay.test:{}", relay.port()).parse().unwrap();
    let entrance = Bind::Relay(Ingress { relay: address.dialling("127.0.0.1").unwrap(), key });
    let frontends = [
        frontend(http, Protocol::Http, None),
        frontend(tls, Protocol::Http, Some(Tls { certificate, client_cas: None })),
        frontend(tcp, Protocol::Tcp, None),
        Frontend { guard, ..frontend(guarded, Protocol::Http, None) },
        Frontend { entrance, ..frontend(relay, Protocol::Http, None) },
    ];
    let _relay = on_own_thread(async move {
        let _relay = Relay::start(RelaySettings::new(relay, "relay.test", AllowList::anybody()));
        std::future::pending().await
    });
    let (registered, is_registered) = mpsc::channel();
    let _proxy = on_own_thread(async move {
        let mut gateway = Gateway::new(Settings::default());
        loop {
            if let Outcome::Subscribing(status) =
                &gateway.apply(&frontends).await[&relay.to_string()]
                && status.state == SubscriberState::Registered
            {
                let _ = registered.send(());
            }
            gateway.changed().await;
        }
    });
    is_registered.recv_timeout(Duration::from_secs(10)).unwrap();

    let with =
        |address, path, header: &str| (format!("http://{address}/{path}"), header.to_owned());
    let plain = |address, path| with(address, path, "Accept: */*");
    let secure = |address| (format!("https://{address}/"), "Accept: */*".to_owned());
    let bearer = format!("Authorization: Bearer {token}");
    let rows = [
        ("http, requests/s", plain(http, ""), "nginx", plain(nginx, ""), 0.9),
        ("tls, requests/s", secure(tls), "nginx", secure(nginx_tls), 0.9),
        ("tcp, MiB/s", plain(tcp, "bulk"), "haproxy", plain(haproxy, "bulk"), 0.9),
        ("token, requests/s", with(guarded, "", &bearer), "no guard", plain(http, ""), 0.9),
        ("relay, MiB/s", with(relay, "bulk", &public_host), "local", plain(http, "bulk"), 0.4),
    ];
    for (figure, ours, peer, theirs, least) in rows {
        let [ours, theirs] = side_by_side(ROUNDS, [&|| wrk(&ours), &|| wrk(&theirs)]);
        compare(figure, ours, (peer, theirs), AtLeast(least));
    }
    verdict()
}
