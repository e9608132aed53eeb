//! The Prometheus endpoint: `/metrics` and `/healthz`.
//!
//! The endpoint has no login, so it shows no part of a key but the prefixes that the operator names.
//! Whatever its clients do, it holds two threads, [`MAX_CONNECTIONS`] sockets with a bounded buffer
//! each, and at most one request to the cores.

pub mod catalogue;
mod exposition;

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::{self, AbortHandle, JoinHandle};
use tokio::time::{sleep, timeout};

use crate::client::{Client, prefixes};

/// A connection beyond these displaces the oldest, so idle clients cannot lock a health check out.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// A connection serves one request, and must have taken the response by then.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const CORES_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause after a failed accept, which would fail again at once if descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves `listener` in the background until the handle aborts that. `server` is a connection
/// to the cores that needs no login.
pub fn spawn(listener: std::net::TcpListener, server: UnixStream) -> io::Result<AbortHandle> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .thread_name("metrics-stats")
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let source = StatsSource(Arc::new(Mutex::new(Client::new(server))));
    let accepting = runtime.spawn(accept(listener, source)).abort_handle();
    thread::Builder::new()
        .name("metrics".to_owned())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(accepting)
}

/// The endpoint's one connection to the cores, which all its clients share.
#[derive(Clone)]
struct StatsSource(Arc<Mutex<Client<UnixStream>>>);

impl StatsSource {
    /// A time-out abandons the question but does not stop it: it keeps the connection until its
    /// reply has come, so that no later question can receive that reply.
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Client<UnixStream>) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let answer = async {
            let mut client = Arc::clone(&self.0).lock_owned().await;
            task::spawn_blocking(move || question(&mut client)).await?
        };
        timeout(CORES_TIMEOUT, answer).await.unwrap_or_else(|_| {
            Err(io::Error::other(format!("not every shard answered within {CORES_TIMEOUT:?}")))
        })
    }

    /// The metrics of `--metrics-prefixes`. Each listing is a question of its own, so that a health
    /// check waits for one at most.
    async fn prefix_metrics(&self) -> io::Result<String> {
        let settings = self.ask(|client| client.stats("settings")).await?;
        let named = settings.get("metrics_prefixes").into_iter().flat_map(|list| list.split(','));
        let named = named.map(|prefix| prefixes::level_above(prefix, &settings));
        let (levels, names): (BTreeSet<_>, BTreeSet<_>) = named.unzip();
        let mut listed = Vec::new();
        for level in levels.into_iter().map(str::to_owned) {
            let list = move |client: &mut Client<_>| prefixes::list(&level, |it| client.stats(it));
            listed.extend(self.ask(list).await?);
        }
        listed.retain(|prefix| names.contains(&*prefix.name));
        Ok(exposition::of_prefixes(listed))
    }
}

async fn accept(listener: TcpListener, source: StatsSource) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            // Its socket is closed only once the task has been dropped.
            let _ = oldest.await;
        }
        connections.push_back(task::spawn(serve(stream, source.clone())));
    }
}

async fn serve(stream: TcpStream, source: StatsSource) {
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(route(request, &source).await) });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // hyper has already told a bad client what was wrong, and a slow one is simply dropped.
    let _ = timeout(CONNECTION_LIFETIME, connection).await;
}

async fn route(request: Request<Incoming>, source: &StatsSource) -> Response<String> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET or HEAD");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match request.uri().path() {
        "/metrics" => {
            let text = match source.ask(exposition::scrape).await {
                // Prefixes take the longest to list. If they are late, the server is still up.
                Ok(text) => match timeout(CORES_TIMEOUT, source.prefix_metrics()).await {
                    Ok(Ok(prefixes)) => text + &prefixes,
                    _ => text,
                },
                Err(_) => exposition::down(),
            };
            respond(StatusCode::OK, PROMETHEUS_TEXT, text)
        }
        // `stats` is a barrier across all shards, so a reply proves that each of them is running.
        "/healthz" => match source.ask(|client| client.stats("")).await {
            Ok(_) => plain(StatusCode::OK, "ok"),
            Err(error) => plain(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
        },
        _ => plain(StatusCode::NOT_FOUND, "not found: use /metrics or /healthz"),
    }
}

fn plain(status: StatusCode, line: &str) -> Response<String> {
    respond(status, PLAIN_TEXT, format!("{line}\n"))
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
