//! Tells when any link, address or nftables rule of the host has changed.

use std::{io, os::fd::AsRawFd};

use nix::{
    libc,
    sys::socket::{AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, socket},
};
use tokio::net::UdpSocket;

/// Only datagrams are read from the sockets, which any `UdpSocket` can do.
#[derive(Default)]
pub struct Changes(Option<[UdpSocket; 2]>);

fn subscribe(protocol: SockProtocol, groups: i32) -> io::Result<UdpSocket> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups as u32))?;
    UdpSocket::from_std(socket.into())
}

/// What changed is not looked at, and an overrun is a change too.
async fn drain(socket: &UdpSocket) {
    let _ = socket.recv(&mut [0]).await;
    while socket.try_recv(&mut [0]).is_ok() {}
}

impl Changes {
    pub fn listen(&mut self, is_on: bool) {
        let open = || {
            let links = subscribe(
                SockProtocol::NetlinkRoute,
                libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR,
            )?;
            let rules =
                subscribe(SockProtocol::NetlinkNetFilter, 1 << (libc::NFNLGRP_NFTABLES - 1))?;
            io::Result::Ok([links, rules])
        };
        // Without events, networks are still verified now and then.
        self.0 = is_on.then(|| self.0.take().or_else(|| open().ok())).flatten();
    }

    pub async fn next(&self) {
        let Some([links, rules]) = &self.0 else { return std::future::pending().await };
        tokio::select! {
            () = drain(links) => {}
            () = drain(rules) => {}
        }
    }
}
