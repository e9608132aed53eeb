//! The links: for each shard of TO, a connection to it and one to FROM, between which bytes are
//! copied both ways. TO writes the commands and reads the replies, and the tool looks at neither.

use std::io::{self, Cursor, ErrorKind};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use super::remote::Remote;
use crate::client::Error;

const BUFFER_BYTES: usize = 256 << 10;

type ReadHalf = Box<dyn AsyncRead + Send + Unpin>;
type WriteHalf = Box<dyn AsyncWrite + Send + Unpin>;

/// Each link has a thread, so that a source with many cores is not held to the speed of one.
#[derive(Default)]
pub struct LinkThreads {
    threads: Vec<JoinHandle<()>>,
    /// Why the first link that ended did so.
    first_end: Arc<OnceLock<String>>,
}

impl LinkThreads {
    /// Copies between the two connections until either closes, and then closes the other.
    pub fn carry(&mut self, from: Remote, to: Remote) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let first_end = Arc::clone(&self.first_end);
        self.threads.push(thread::Builder::new().name("link".into()).spawn(move || {
            let cause = runtime.block_on(relay(from, to)).unwrap_or_else(|error| error.to_string());
            let _ = first_end.set(cause);
        })?);
        Ok(())
    }

    /// Fails once any link has ended.
    pub fn check(&self) -> Result<(), Error> {
        self.first_end.get().map_or(Ok(()), |cause| Err(Error(cause.clone())))
    }

    pub fn wait_until_closed(self) {
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

/// Returns why it ended.
async fn relay(from: Remote, to: Remote) -> io::Result<String> {
    let names = [from.name.clone(), to.name.clone()];
    let ((from_input, from_output), (to_input, to_output)) = (split(from).await?, split(to).await?);
    let mut directions = JoinSet::new();
    directions.spawn(pump(from_input, to_output, names.clone()));
    let [from, to] = names;
    directions.spawn(pump(to_input, from_output, [to, from]));
    Ok(directions.join_next().await.transpose()?.unwrap_or_default())
}

/// Copies one way, and returns why it could not go on. `tokio::io::copy` has too small a buffer,
/// and `copy_bidirectional` would wait for a stopped server to close its half.
async fn pump(mut input: ReadHalf, mut output: WriteHalf, [source, sink]: [String; 2]) -> String {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let len = match input.read(&mut buffer).await {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
                return format!("a link to {source} broke ({error})");
            }
            Ok(0) | Err(_) => return format!("{source} closed a link"),
            Ok(len) => len,
        };
        let written = output.write_all(&buffer[..len]).await;
        if let Err(error) = written.and(output.flush().await) {
            return format!("a link to {sink} broke ({error})");
        }
    }
}

/// Turns a blocking connection, which has done its TLS handshake and login, into async halves.
async fn split(remote: Remote) -> io::Result<(ReadHalf, WriteHalf)> {
    let (transport, unread) = remote.connection.into_parts();
    let ((socket, tls), unread) = (transport.into_parts(), Cursor::new(unread));
    socket.set_nonblocking(true)?;
    // A Unix socket does as well as a TCP one here, since it is only read and written.
    let socket = tokio::net::TcpStream::from_std(socket.into())?;
    let Some((session, peer)) = tls else {
        let (input, output) = socket.into_split();
        return Ok((Box::new(unread.chain(input)), Box::new(output)));
    };
    // Replace the new TLS session by the one that has already done its handshake.
    let adopt = |fresh: &mut _| *fresh = session;
    let stream = TlsConnector::from(peer.config).connect_with(peer.name, socket, adopt).await?;
    let (input, output) = tokio::io::split(stream);
    Ok((Box::new(unread.chain(input)), Box::new(output)))
}
