//! Finds out which of the protocols that hosts need get from another host to this one.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use nodeboot_network::VXLAN_PORT;
use nodeboot_trust::{SigningKey, pinned_client};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, ipproto, socket_with};
use tokio::{net::UdpSocket, time::timeout};

use super::{Request, dial};

/// They are sent before the answer is.
const ARRIVE_WITHIN: Duration = Duration::from_secs(2);
/// One may be lost.
const COPIES: usize = 3;
const VRRP: Protocol = Protocol::from_raw(std::num::NonZeroU32::new(112).unwrap());

/// It gets a copy of each packet that the firewall lets in, whoever has the port.
fn raw_socket(protocol: Protocol, peer: IpAddr) -> io::Result<std::net::UdpSocket> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = std::net::UdpSocket::from(socket_with(
        AddressFamily::INET,
        SocketType::RAW,
        flags,
        Some(protocol),
    )?);
    socket.connect((peer, 0))?;
    Ok(socket)
}

/// Neither VXLAN nor VRRP takes it for its own.
fn probe(nonce: u64) -> Vec<u8> {
    format!("nodeboot doctor {nonce:016x}").into()
}

pub(super) fn send_probes(to: IpAddr, nonce: u64) {
    let (to, probe) = (to.to_canonical(), probe(nonce));
    for _ in 0..COPIES {
        let _ = std::net::UdpSocket::bind("0.0.0.0:0")
            .and_then(|udp| udp.send_to(&probe, (to, VXLAN_PORT)));
        let _ = raw_socket(VRRP, to).and_then(|raw| raw.send(&probe));
    }
}

/// What does not get through, in words.
pub async fn blocked(own: &SigningKey, peer: SocketAddr, key: &str) -> io::Result<Vec<String>> {
    let listen = |protocol| UdpSocket::from_std(raw_socket(protocol, peer.ip())?);
    // Overlays and floating addresses are IPv4's alone.
    let sockets = peer
        .is_ipv4()
        .then(|| io::Result::Ok([listen(ipproto::UDP)?, listen(VRRP)?]))
        .transpose()?;
    let (tls, nonce) = (
        Arc::new(pinned_client(own, key).map_err(io::Error::other)?),
        uuid::Uuid::new_v4().as_u64_pair().1,
    );
    if let Err(error) = dial::request(peer, tls, &Request::Probe { nonce }).await {
        return Ok(vec![format!("TCP port {} there ({error})", peer.port())]);
    }
    let Some([udp, vrrp]) = sockets else { return Ok(Vec::new()) };
    let is_blocked = async |socket: UdpSocket| {
        let mut packet = [0; 256];
        let arrival = async {
            while !socket
                .recv(&mut packet)
                .await
                .is_ok_and(|length| packet[..length].ends_with(&probe(nonce)))
            {}
        };
        timeout(ARRIVE_WITHIN, arrival).await.is_err()
    };
    let (udp, vrrp) = tokio::join!(is_blocked(udp), is_blocked(vrrp));
    let udp = udp.then(|| format!("UDP port {VXLAN_PORT} here, for overlays"));
    Ok(udp.into_iter().chain(vrrp.then(|| "VRRP here, for floating addresses".into())).collect())
}
