//! Serves `/metrics`, `/healthz` and `/readyz`, for the controller and the daemon alike.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use http::{Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use tokio::{
    net::TcpListener,
    sync::{Mutex, Semaphore},
    task::spawn_blocking,
    time::{sleep, timeout},
};

/// Far more than scrapers and probes need, and few enough that callers cannot use up descriptors.
const MOST_CONNECTIONS: usize = 64;
const LONGEST_CONNECTION: Duration = Duration::from_secs(10);
/// Running out of file descriptors must not spin the loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// A program, as its monitors see it. It is asked only when they call.
pub trait Subject: Send + Sync + 'static {
    /// Why it cannot do its job now, if it cannot.
    fn unreadiness(&self) -> Option<String>;
    fn metrics(&self) -> Vec<Metric>;
}

/// A gauge, or with a name that ends in `_total`, a counter.
#[derive(Clone)]
pub struct Metric {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    samples: Vec<(Vec<String>, f64)>,
}

impl Metric {
    pub fn single(name: &'static str, help: &'static str, value: f64) -> Self {
        Self::labelled(name, help, &[], [([], value)])
    }

    /// Samples with the same labels are added up.
    pub fn labelled<const N: usize>(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str; N],
        samples: impl IntoIterator<Item = ([String; N], f64)>,
    ) -> Self {
        let mut sums = std::collections::BTreeMap::<_, f64>::new();
        samples.into_iter().for_each(|(values, more)| *sums.entry(values).or_default() += more);
        let samples = sums.into_iter().map(|(values, sum)| (values.into(), sum)).collect();
        Self { name, help, labels, samples }
    }

    fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        let about = Opts::new(self.name, self.help);
        if self.name.ends_with("_total") {
            let family = CounterVec::new(about, self.labels)?;
            self.samples.iter().for_each(|(of, sum)| family.with_label_values(of).inc_by(*sum));
            return registry.register(Box::new(family));
        }
        let family = GaugeVec::new(about, self.labels)?;
        self.samples.iter().for_each(|(of, sum)| family.with_label_values(of).set(*sum));
        registry.register(Box::new(family))
    }
}

/// Listens, and answers for as long as the runtime lives.
pub async fn serve(address: SocketAddr, subject: Arc<dyn Subject>) -> io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let scraping = Arc::new(Mutex::new(()));
    tokio::spawn(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let (subject, scraping) = (subject.clone(), scraping.clone());
            let service = service_fn(move |request| {
                let (subject, scraping) = (subject.clone(), scraping.clone());
                async move {
                    if request.uri().path() != "/metrics" {
                        return Ok(answer(request.uri().path(), &*subject));
                    }
                    // On a thread, as the subject may block; and one at a time, or threads would pile up.
                    let turn = scraping.lock_owned().await;
                    spawn_blocking(move || (answer("/metrics", &*subject), turn).0).await
                }
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move { (timeout(LONGEST_CONNECTION, connection).await, place).0 });
        }
    });
    Ok(())
}

fn answer(path: &str, subject: &dyn Subject) -> Response<String> {
    let ok = || (StatusCode::OK, "ok\n".to_owned());
    let (status, text) = match path {
        "/healthz" => ok(),
        "/readyz" => subject
            .unreadiness()
            .map_or_else(ok, |why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n")),
        "/metrics" => match render(&subject.metrics()) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        },
        _ => (StatusCode::NOT_FOUND, "there are /metrics, /healthz and /readyz\n".to_owned()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(TEXT_FORMAT));
    response
}

fn render(metrics: &[Metric]) -> prometheus::Result<String> {
    let registry = Registry::new();
    metrics.iter().try_for_each(|metric| metric.register(&registry))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
