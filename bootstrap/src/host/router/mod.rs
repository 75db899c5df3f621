//! Serves the host's routes, and posts how each fares.

mod backends;
mod opened;
mod translate;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
};

use nodeboot_api::Route;
use nodeboot_exposure::{Frontend, Gateway, Outcome, Settings};
use nodeboot_network::{FloatingAddresses, Holding};
use tokio::time::sleep;

use self::opened::{Resolved, UnsealedRoute};
use super::Host;
use crate::{context::HostContext, instance::Wake, status_store::Authority};

pub fn gateway(host: &Arc<Host>) -> anyhow::Result<Gateway> {
    let (options, host) = (host.context.settings.options.clone(), host.clone());
    let on_refusal = move |backend: SocketAddr| {
        let thought_to_answer = host.context.store.read(|now| {
            let mut reports = now.reports.iter();
            reports
                .find(|(_, one)| one.answering.get(&backend.port()) == Some(&backend.ip()))
                .map(|(who, _)| who.clone())
        });
        host.tell(
            |identity| Some(identity) == thought_to_answer.as_ref(),
            || Wake::Refused(backend.port()),
        );
    };
    Ok(Gateway::new(Settings {
        on_refusal: Arc::new(on_refusal),
        dialer: crate::options::dialer(options.fetch.ca_file())?,
        plc_directory: options.plc_directory.clone(),
        did_web_reach: Arc::new(move |address| options.fetch.may_reach(address)),
        ..Settings::default()
    }))
}

/// After `stop` it takes no more callers, and returns when those that it has are done.
pub async fn run(host: Arc<Host>, mut gateway: Gateway, stop: impl Future<Output = ()>) {
    let HostContext { store, data_dir, identity, images, .. } = &*host.context;
    let (mut routes, mut changes, mut stop) =
        (host.routes.subscribe(), store.subscribe(), pin!(stop));
    let seed = if let IpAddr::V4(address) = identity.address { address.octets()[3] } else { 0 };
    let mut floating = FloatingAddresses::new(data_dir.join("floating"), seed);
    let mut all = open(&host.context, &routes.borrow_and_update(), Vec::new());
    loop {
        let resolved: Vec<_> = {
            let now = changes.borrow_and_update();
            all.iter().map(|one| one.resolve(&now, host.is_in_maintenance())).collect()
        };
        images.peer_server.routes().set(resolved.iter().filter_map(Resolved::for_peers).collect());
        // Before a port closes, so that no caller of its floating address is refused.
        floating.retain(&resolved.iter().filter_map(Resolved::floating_address).collect());
        gateway.set_remotes(resolved.iter().filter_map(Resolved::remotes).collect());
        let mut outcomes = gateway.apply(&frontends(&resolved)).await;
        let outcomes = Vec::from_iter(resolved.iter().map(|one| outcomes.remove(one.name()?)));
        let listening = resolved
            .iter()
            .zip(&outcomes)
            .filter(|(_, one)| matches!(one, Some(Outcome::Listening(_))));
        let holdings =
            floating.hold(&listening.filter_map(|(one, _)| one.floating_address()).collect());

        let mut statuses = BTreeMap::<_, Vec<_>>::new();
        for (one, outcome) in resolved.iter().zip(outcomes) {
            if let Some(status) = one.status(outcome, &holdings) {
                statuses.entry(one.opened.authority).or_default().push(status);
            }
        }
        let held = holdings.into_iter().filter(|(_, one)| *one == Ok(Holding::Holder));
        let new = (statuses, Vec::from_iter(held.map(|(address, _)| address)));
        store.change(|now| {
            let differs = (&now.routes, &now.floating_addresses) != (&new.0, &new.1);
            (now.routes, now.floating_addresses) = new;
            differs
        });
        let check = floating.next_check();
        tokio::select! {
            _ = routes.changed() => all = open(&host.context, &routes.borrow_and_update(), all),
            _ = changes.changed() => {}
            () = gateway.changed() => {}
            () = sleep(check.unwrap_or_default()), if check.is_some() => {}
            () = &mut stop => break,
        }
    }
    floating.retain(&BTreeSet::new());
    let hand_over = async {
        while let Some(wait) = floating.next_check() {
            sleep(wait).await;
            floating.retain(&BTreeSet::new());
        }
    };
    tokio::join!(gateway.stop(), images.peer_server.routes().stop(), hand_over);
}

fn open(
    host: &HostContext,
    routes: &BTreeMap<Authority, Vec<Route>>,
    earlier: Vec<UnsealedRoute>,
) -> Vec<UnsealedRoute> {
    let mut earlier: BTreeMap<_, _> =
        earlier.into_iter().map(|one| ((one.authority, one.route.exposure.clone()), one)).collect();
    let all = routes
        .iter()
        .flat_map(|(authority, routes)| routes.iter().map(|route| (*authority, route)));
    all.map(|(authority, route)| match earlier.remove(&(authority, route.exposure.clone())) {
        Some(old) if old.route == *route => old,
        old => UnsealedRoute::new(host, authority, route, old),
    })
    .collect()
}

/// A port is open only while a frontend on it has somewhere to lead. A relay is dialled regardless.
fn frontends(all: &[Resolved]) -> Vec<Frontend> {
    let open: BTreeSet<u16> =
        all.iter().filter(|one| one.leads_somewhere()).map(|one| one.opened.route.port).collect();
    let is_open =
        |one: &&Resolved| one.opened.route.port == 0 || open.contains(&one.opened.route.port);
    all.iter().filter(is_open).filter_map(Resolved::frontend).collect()
}
