//! Whether the cluster answers the host, and takes its credentials.

use std::error::Error;

use crate::{host::Host, protocol::ClusterLink};

/// Notes how a request went.
pub fn note(host: &Host, error: Option<&(dyn Error + 'static)>) {
    let link = match error {
        None => ClusterLink::Connected,
        Some(error) => match refusal(error) {
            Some(why) => ClusterLink::Refused(why),
            None => ClusterLink::Unreachable(error.to_string()),
        },
    };
    set(host, link);
}

pub fn set(host: &Host, link: ClusterLink) {
    host.context.store.change(|now| std::mem::replace(&mut now.cluster, link) != now.cluster);
}

pub fn is_refused(host: &Host) -> bool {
    host.context.store.read(|now| matches!(now.cluster, ClusterLink::Refused(_)))
}

fn refusal(error: &(dyn Error + 'static)) -> Option<String> {
    std::iter::successors(Some(error), |error| (*error).source()).find_map(|cause| {
        match cause.downcast_ref()? {
            kube::Error::Api(status) if matches!(status.code, 401 | 403) => {
                Some(status.message.clone())
            }
            _ => None,
        }
    })
}
