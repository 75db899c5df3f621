//! An HTTP server that a test can make misbehave.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex, OnceLock},
    thread,
};

use crate::sha256;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub path: String,
    pub query: String,
    /// With names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// How many requests for this path came before.
    pub earlier: usize,
}

#[derive(Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Arc<Vec<u8>>,
    start: usize,
    /// Sends only this much of the body, and then hangs up, or with `stall` goes silent.
    pub cut_at: Option<usize>,
    pub stall: bool,
    /// Sends the body slowly until this is set.
    trickle_until: Option<Arc<OnceLock<()>>>,
}

type Handler = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Default)]
struct State {
    handlers: BTreeMap<String, Handler>,
    requests: Vec<Request>,
}

pub struct Origin {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    /// A body, with no way to tell its version.
    pub fn plain(body: impl Into<Vec<u8>>) -> Self {
        Self { body: Arc::new(body.into()), ..Self::status(200) }
    }

    pub fn file(body: impl Into<Vec<u8>>) -> Self {
        let reply = Self::plain(body);
        let tag = format!("\"{}\"", sha256(&*reply.body));
        reply.with("etag", tag)
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// Honours `Range`, `If-Range` and `If-None-Match`.
    pub fn answering(&self, request: &Request) -> Self {
        let tag =
            self.headers.iter().find(|(name, _)| *name == "etag").map(|(_, tag)| tag.as_str());
        let is_current = |header| tag.is_some() && request.header(header) == tag;
        let start = request
            .header("range")
            .and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
        match start.filter(|_| is_current("if-range")) {
            _ if is_current("if-none-match") => Self::status(304),
            Some(start) if start >= self.body.len() => Self::status(416),
            Some(start) => {
                let range = format!("bytes {start}-{}/{}", self.body.len() - 1, self.body.len());
                Self { status: 206, start, ..self.clone() }.with("content-range", range)
            }
            None => self.clone(),
        }
    }

    pub fn cut(mut self, at: usize) -> Self {
        self.cut_at = Some(at);
        self
    }

    pub fn trickling(self, until: Arc<OnceLock<()>>) -> Self {
        Self { trickle_until: Some(until), ..self }
    }

    pub fn stalled(mut self, at: usize) -> Self {
        self.stall = true;
        self.cut(at)
    }
}

impl Origin {
    pub fn new(listener: TcpListener) -> Self {
        let origin = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::downgrade(&origin.state);
        thread::spawn(move || {
            for (stream, state) in
                listener.incoming().flatten().map_while(|one| Some((one, state.upgrade()?)))
            {
                thread::spawn(move || answer(stream, &state));
            }
        });
        origin
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://{}/{name}", self.address)
    }

    /// Gives the URL.
    pub fn handle(
        &self,
        name: &str,
        handler: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> String {
        self.state.lock().unwrap().handlers.insert(format!("/{name}"), Arc::new(handler));
        self.url(name)
    }

    pub fn publish(&self, name: &str, bytes: impl Into<Vec<u8>>) -> String {
        let file = Reply::file(bytes);
        self.handle(name, move |request| file.answering(request))
    }

    pub fn requests(&self, name: &str) -> Vec<Request> {
        let state = self.state.lock().unwrap();
        state
            .requests
            .iter()
            .filter(|request| request.path == format!("/{name}"))
            .cloned()
            .collect()
    }
}

fn read_request(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return Err(io::Error::other("not HTTP"));
    }
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let target = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    // A request to a proxy has the whole URL as its path.
    let path = format!("/{}", path.trim_start_matches('/'));
    let mut request = Request { path, query: query.into(), headers, ..Request::default() };
    let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_string(&mut request.body)?;
    Ok(request)
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut request = read_request(&stream)?;
    let handler = {
        let mut state = state.lock().unwrap();
        request.earlier =
            state.requests.iter().filter(|earlier| earlier.path == request.path).count();
        state.requests.push(request.clone());
        state.handlers.get(&request.path).cloned()
    };
    let reply = handler.map_or(Reply::status(404), |handler| handler(&request));
    let body = &reply.body[reply.start..];
    let mut headers: BTreeMap<_, _> =
        [("connection", "close".into()), ("content-length", body.len().to_string())].into();
    headers.extend(reply.headers.clone());
    let lines = headers
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name}: {value}\r\n"));
    write!(stream, "HTTP/1.1 {} Lab\r\n{}\r\n", reply.status, lines.collect::<String>())?;
    let mut rest = &body[..reply.cut_at.unwrap_or(usize::MAX).min(body.len())];
    // The end is held back however long it takes.
    while reply.trickle_until.as_ref().is_some_and(|until| until.get().is_none()) {
        stream.write_all(rest.split_off(..(rest.len() / 2).min(16 << 10)).unwrap())?;
        thread::sleep(std::time::Duration::from_millis(100));
    }
    stream.write_all(rest)?;
    if reply.stall {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}
