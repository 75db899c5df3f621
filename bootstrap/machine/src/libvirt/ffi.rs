//! What the `virt` crate offers only as C functions: events, DHCP leases, backup jobs and statistics.
#![allow(unsafe_code)]

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, c_char, c_int, c_void},
    net::IpAddr,
    ptr,
    sync::{Arc, Once},
};

use virt::{connect::Connect, domain::Domain, error::Error, network::Network, stream::Stream, sys};

use super::Connection;

pub enum Event {
    /// The domain of this name was defined, started, paused, stopped or the like.
    Changed(String),
    /// The guest of this domain has rebooted, and the domain runs on.
    Rebooted(String),
    /// No more events will come.
    Closed,
}

#[derive(Debug)]
pub struct Lease {
    pub address: IpAddr,
    /// In seconds since 1970.
    pub expires: i64,
}

type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// Must come before the first connection, or that connection has no events.
pub(super) fn initialise() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        virt::error::clear_error_callback();
        if virt::event::event_register_default_impl().is_ok() {
            std::thread::spawn(|| while virt::event::event_run_default_impl().is_ok() {});
        }
    });
}

pub(super) struct Subscription {
    connection: Connection,
    callbacks: Vec<c_int>,
}

impl Subscription {
    pub fn new(
        connection: Connection,
        listener: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Result<Self, Error> {
        type Lifecycle = unsafe extern "C" fn(
            sys::virConnectPtr,
            sys::virDomainPtr,
            c_int,
            c_int,
            *mut c_void,
        ) -> c_int;
        type Generic = unsafe extern "C" fn(sys::virConnectPtr, sys::virDomainPtr, *mut c_void);
        let (listener, connect) = (Listener::from(listener), connection.0.as_ptr());
        let share = || Box::into_raw(Box::new(listener.clone())).cast::<c_void>();
        // SAFETY: libvirt takes every callback as the generic type, and calls it as its event's.
        let on_change = unsafe { std::mem::transmute::<Lifecycle, Generic>(on_change) };
        let mut subscription = Self { connection, callbacks: Vec::new() };
        for (event, handler) in [
            (sys::VIR_DOMAIN_EVENT_ID_LIFECYCLE, on_change),
            (sys::VIR_DOMAIN_EVENT_ID_REBOOT, on_reboot),
        ] {
            // SAFETY: the connection is open. Each `share` is released once, by `release`.
            let callback = unsafe {
                sys::virConnectDomainEventRegisterAny(
                    connect,
                    ptr::null_mut(),
                    event as c_int,
                    Some(handler),
                    share(),
                    Some(release),
                )
            };
            if callback < 0 {
                return Err(Error::last_error());
            }
            subscription.callbacks.push(callback);
        }
        // SAFETY: as above.
        let registered = unsafe {
            sys::virConnectRegisterCloseCallback(connect, Some(on_close), share(), Some(release))
        };
        if registered == 0 { Ok(subscription) } else { Err(Error::last_error()) }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // SAFETY: the connection is closed only after this, when its field is dropped.
        unsafe {
            for callback in &self.callbacks {
                sys::virConnectDomainEventDeregisterAny(self.connection.0.as_ptr(), *callback);
            }
            sys::virConnectUnregisterCloseCallback(self.connection.0.as_ptr(), Some(on_close));
        }
    }
}

unsafe extern "C" fn on_change(
    _: sys::virConnectPtr,
    domain: sys::virDomainPtr,
    _: c_int,
    _: c_int,
    listener: *mut c_void,
) -> c_int {
    // SAFETY: the domain lives through the call, and `listener` came from `share`.
    let (name, listener) =
        unsafe { (text(sys::virDomainGetName(domain)), &*listener.cast::<Listener>()) };
    listener(Event::Changed(name));
    0
}

unsafe extern "C" fn on_reboot(
    _: sys::virConnectPtr,
    domain: sys::virDomainPtr,
    listener: *mut c_void,
) {
    // SAFETY: the domain lives through the call, and `listener` came from `share`.
    let (name, listener) =
        unsafe { (text(sys::virDomainGetName(domain)), &*listener.cast::<Listener>()) };
    listener(Event::Rebooted(name));
}

unsafe extern "C" fn on_close(_: sys::virConnectPtr, _: c_int, listener: *mut c_void) {
    // SAFETY: `listener` came from `share`.
    let listener = unsafe { &*listener.cast::<Listener>() };
    listener(Event::Closed);
}

unsafe extern "C" fn release(listener: *mut c_void) {
    // SAFETY: `listener` came from `share`, and libvirt does not use it again.
    drop(unsafe { Box::from_raw(listener.cast::<Listener>()) });
}

unsafe extern "C" {
    fn free(pointer: *mut c_void);
}

pub(super) fn leases(network: &Network, mac: &str) -> Result<Vec<Lease>, Error> {
    let (mac, mut array) = (CString::new(mac).unwrap_or_default(), ptr::null_mut());
    // SAFETY: the network and the string live through the call.
    let count =
        unsafe { sys::virNetworkGetDHCPLeases(network.as_ptr(), mac.as_ptr(), &raw mut array, 0) };
    let count = usize::try_from(count).map_err(|_| Error::last_error())?;
    let mut leases = Vec::new();
    // SAFETY: libvirt made an array of `count` leases, and the caller frees each and the array.
    unsafe {
        for lease in (0..count).map(|index| *array.add(index)) {
            let expires = (*lease).expirytime;
            leases.extend(text((*lease).ipaddr).parse().map(|address| Lease { address, expires }));
            sys::virNetworkDHCPLeaseFree(lease);
        }
        free(array.cast());
    }
    Ok(leases)
}

pub(super) fn begin_backup(domain: &Domain, xml: &str) -> Result<(), Error> {
    let xml = CString::new(xml).unwrap_or_default();
    // SAFETY: the domain and the string live through the call.
    let begun = unsafe { sys::virDomainBackupBegin(domain.as_ptr(), xml.as_ptr(), ptr::null(), 0) };
    if begun == 0 { Ok(()) } else { Err(Error::last_error()) }
}

pub(super) fn backup_xml(domain: &Domain) -> Result<String, Error> {
    // SAFETY: the domain lives through the call, and the caller frees the string.
    unsafe {
        let xml = sys::virDomainBackupGetXMLDesc(domain.as_ptr(), 0);
        let read = if xml.is_null() { Err(Error::last_error()) } else { Ok(text(xml)) };
        free(xml.cast());
        read
    }
}

pub(super) fn abort_job(domain: &Domain) -> Result<(), Error> {
    // SAFETY: the domain lives through the call.
    let aborted = unsafe { sys::virDomainAbortJob(domain.as_ptr()) };
    if aborted == 0 { Ok(()) } else { Err(Error::last_error()) }
}

/// By name, each running domain's statistics that are whole numbers.
pub(super) fn statistics(
    connection: &Connect,
    groups: u32,
) -> Result<BTreeMap<String, BTreeMap<String, u64>>, Error> {
    let flags = sys::VIR_CONNECT_GET_ALL_DOMAINS_STATS_ACTIVE
        | sys::VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT;
    let mut array = ptr::null_mut();
    // SAFETY: the connection lives through the call.
    let count = unsafe {
        sys::virConnectGetAllDomainStats(connection.as_ptr(), groups, &raw mut array, flags)
    };
    let count = usize::try_from(count).map_err(|_| Error::last_error())?;
    // SAFETY: libvirt made an array of `count` records, each with `nparams` parameters whose type says
    // which field of the union is set. The caller frees it.
    unsafe {
        let all = (0..count).map(|index| &**array.add(index)).map(|record| {
            let each = (0..record.nparams as usize).map(|index| &*record.params.add(index));
            let numbers = each.filter(|one| one.type_ == sys::VIR_TYPED_PARAM_ULLONG as c_int);
            (
                text(sys::virDomainGetName(record.dom)),
                numbers.map(|one| (text(one.field.as_ptr()), one.value.ul)).collect(),
            )
        });
        let all = all.collect();
        sys::virDomainStatsRecordListFree(array);
        Ok(all)
    }
}

/// 0 at its end. Absent if nothing has come, and the stream is one that does not block.
pub(super) fn receive(stream: &Stream, buffer: &mut [u8]) -> Result<Option<usize>, Error> {
    // SAFETY: the stream and the buffer live through the call.
    match unsafe { sys::virStreamRecv(stream.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) } {
        -2 => Ok(None),
        count => usize::try_from(count).map(Some).map_err(|_| Error::last_error()),
    }
}

/// An open stream keeps its connection, and so its console, in use.
pub(super) fn abort(stream: &Stream) {
    // SAFETY: the stream lives through the call.
    unsafe { sys::virStreamAbort(stream.as_ptr()) };
}

/// `pointer` must be null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}
