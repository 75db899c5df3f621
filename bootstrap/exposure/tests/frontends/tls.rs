use std::{io, net::SocketAddr, sync::Arc, time::SystemTime};

use nodeboot_exposure::{Fault, Frontend, Outcome, Protocol, Settings, Tls};
use nodeboot_proxy::{certificates, provider};
use nodeboot_trust::Authority;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{caller::*, frontend, guest, open, port};

pub fn authority(name: &str) -> Authority {
    Authority::generate(name, SystemTime::now()).unwrap()
}

pub fn served(by: &Authority, name: &str, clients: Option<&Authority>) -> Option<Tls> {
    let certificate = by.issue(&[name.into()], SystemTime::now()).unwrap();
    Some(Tls {
        certificate,
        client_cas: clients.map(|clients| clients.certificate().chain.clone()),
    })
}

async fn secure(
    at: SocketAddr,
    name: &'static str,
    trusted: &Authority,
    certified_by: Option<&Authority>,
) -> io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&trusted.certificate().chain).unwrap());
    let builder = ClientConfig::builder_with_provider(provider());
    let builder =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match certified_by.map(|by| by.issue_client("caller", SystemTime::now()).unwrap())
    {
        None => builder.with_no_client_auth(),
        Some(own) => {
            let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
            builder.with_client_auth_cert(certificates(&own.chain).unwrap(), key).unwrap()
        }
    };
    TlsConnector::from(Arc::new(config)).connect(name.try_into().unwrap(), connect(at).await).await
}

#[tokio::test]
async fn each_name_has_its_certificate_and_a_new_one_drops_no_connection() {
    let (old, new, backend) = (authority("old"), authority("new"), guest::http("a").await.address);
    let named = |name, tls| Frontend { entrance: port(&[name], tls), ..frontend(name, backend) };
    let mut frontends = ["a.test", "b.test"].map(|name| named(name, served(&old, name, None)));
    let (mut gateway, at) = open(Settings::default(), &frontends).await;
    let held = secure(at, "b.test", &old, None).await.unwrap();
    frontends[1] = named("b.test", served(&new, "b.test", None));
    gateway.apply(&frontends).await;
    assert!(secure(at, "b.test", &new, None).await.is_ok());
    let (_, seen) = read(send(held, request("b.test", "/", &[])).await).await;
    assert_eq!(seen["headers"]["x-forwarded-proto"], "https");

    let mut mixed = served(&new, "b.test", None).unwrap();
    mixed.certificate.key = new.certificate().key.clone();
    frontends[1] = named("b.test", Some(mixed));
    let fault = Fault::BadCertificate("the private key does not belong to the certificate".into());
    assert_eq!(gateway.apply(&frontends).await["b.test"], Outcome::Shut(fault));
    assert!(secure(at, "a.test", &old, None).await.is_ok());
}

#[tokio::test]
async fn a_client_certificate_opens_only_the_frontend_whose_ca_signed_it() {
    let ([site, one, two], backend) =
        (["site", "1", "2"].map(authority), guest::http("a").await.address);
    let frontends = [("a.test", &one), ("b.test", &two)].map(|(name, clients)| Frontend {
        entrance: port(&[name], served(&site, name, Some(clients))),
        guard: guard(&[]),
        ..frontend(name, backend)
    });
    let (_gateway, at) = open(Settings::default(), &frontends).await;
    for (by, host, status) in [
        (Some(&one), "a.test", 200),
        (Some(&one), "b.test", 401),
        (Some(&two), "a.test", 401),
        (None, "a.test", 401),
    ] {
        let stream = secure(at, "a.test", &site, by).await.unwrap();
        assert_eq!(send(stream, request(host, "/", &[])).await.status(), status);
    }
}

#[tokio::test]
async fn guarded_tcp_takes_a_client_certificate_and_nothing_else() {
    let [site, clients] = ["site", "clients"].map(authority);
    let entrance = port(&[], served(&site, "a.test", Some(&clients)));
    let plain = frontend("a", guest::tcp().await);
    let frontends = [Frontend { entrance, protocol: Protocol::Tcp, guard: guard(&[]), ..plain }];
    let (_gateway, at) = open(Settings::default(), &frontends).await;
    for (by, answer) in [(Some(&clients), "hi"), (Some(&site), ""), (None, "")] {
        let stream = secure(at, "a.test", &site, by).await.unwrap();
        assert_eq!(exchange(stream, b"hi").await, answer.as_bytes());
    }
}
