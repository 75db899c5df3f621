use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use nodeboot_exposure::{Frontend, Remote, Settings};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::{caller::get, frontend, guest, open, soon};

#[tokio::test]
async fn another_host_takes_its_turns_and_no_caller_waits_for_it_twice_while_it_is_down() {
    let (far, is_up, dials) = (
        guest::http("far").await.address,
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicUsize::new(0)),
    );
    let remote = Remote::new({
        let (is_up, dials) = (is_up.clone(), dials.clone());
        move || {
            dials.fetch_add(1, SeqCst);
            let address = is_up.load(SeqCst).then_some(far);
            async move { TcpStream::connect(address?).await.ok() }
        }
    });
    let frontends = [frontend("a", guest::http("near").await.address)];
    let (mut gateway, at) = open(Settings::default(), &frontends).await;
    gateway.set_remotes([("a".into(), vec![remote.clone(), remote])].into());
    gateway.apply(&frontends).await;
    let answerer = async || get(at, "a", "/", &[]).await.1["guest"].clone();

    for _ in 0..60 {
        assert_eq!(answerer().await, "near");
    }
    assert!(dials.load(SeqCst) < 20, "it is tried once a second, not by each caller");
    is_up.store(true, SeqCst);
    soon(async { while answerer().await != "far" {} }).await;
    let mut turns =
        [answerer().await, answerer().await, answerer().await].map(|one| one.to_string());
    turns.sort();
    assert_eq!(turns, [r#""far""#, r#""far""#, r#""near""#]);
}

#[tokio::test]
async fn a_get_that_a_replica_drops_is_sent_to_one_other() {
    let mute = || guest::server(|mut stream| async move { stream.read(&mut [0; 1024]).await });
    let good = guest::http("good").await.address;
    for (backends, code) in
        [(vec![mute().await, good], 200), (vec![mute().await, mute().await, good], 502)]
    {
        let (_gateway, at) =
            open(Settings::default(), &[Frontend { backends, ..frontend("a", good) }]).await;
        assert_eq!(get(at, "a", "/", &[]).await.0, code);
    }
}
