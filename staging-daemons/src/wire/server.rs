//! The answering side: a thread for each connection.

use super::lobby::Lobby;
use super::{Credentials, Pool, frame};
use rustix::net::{AddressFamily, getsockname};
use serde::de::DeserializeOwned;
use std::io::{self, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

pub struct Listener {
    pub(super) tcp: TcpListener,
    pub(super) local: Option<UnixListener>,
}

impl From<TcpListener> for Listener {
    fn from(tcp: TcpListener) -> Self {
        Self { tcp, local: None }
    }
}

/// A reply that another thread sends. It is short, and its peer has no other coming, so the socket
/// has room and sending never waits.
pub struct Postponed(Arc<TcpStream>, Vec<u8>);

impl Postponed {
    pub const LONGEST: usize = 1024;

    /// A peer that has gone asks again.
    pub fn send(self) {
        let _ = frame::send(&*self.0, &self.1, [&[]; 2]);
    }
}

struct Server<H> {
    credentials: Credentials,
    handler: H,
    buffers: Pool<Vec<u8>>,
}

/// The payloads of one request and of its reply. Reading gives the request's, straight from the
/// socket.
pub struct Payloads<'a> {
    incoming: io::Take<&'a mut dyn Read>,
    buffers: &'a Pool<Vec<u8>>,
    buffer: Option<Vec<u8>>,
    /// How much of the buffer goes with the reply.
    pub reply_len: usize,
    /// Taken if the reply is postponed.
    stream: Option<&'a Arc<TcpStream>>,
}

impl Payloads<'_> {
    /// What the handler returns is then not sent.
    pub fn postpone(&mut self, reply: Vec<u8>) -> Postponed {
        Postponed(self.stream.take().expect("a request has one reply").clone(), reply)
    }

    /// Whether the connection still stands, as far as this node knows.
    pub fn is_awaited(&self) -> bool {
        self.stream.is_some_and(|stream| !frame::has_ended(&**stream))
    }

    pub fn unread(&self) -> usize {
        self.incoming.limit() as usize
    }

    /// Has room for a chunk.
    pub fn buffer(&mut self) -> &mut [u8] {
        let new = || vec![0; frame::LARGEST_PAYLOAD];
        self.buffer.get_or_insert_with(|| self.buffers.take().unwrap_or_else(new))
    }

    pub fn read_into_buffer(&mut self) -> io::Result<&[u8]> {
        let len = self.unread();
        self.buffer();
        let bytes = &mut self.buffer.as_mut().expect("it was just taken")[..len];
        self.incoming.read_exact(bytes).map(|()| &*bytes)
    }
}

impl Read for Payloads<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.incoming.read(into)
    }
}

/// Answers requests forever. The handler returns its encoded reply.
pub fn serve<R, H>(listener: impl Into<Listener>, credentials: Credentials, handler: H) -> !
where
    R: DeserializeOwned,
    H: Fn(R, &mut Payloads) -> Vec<u8> + Send + Sync + 'static,
{
    let server = Arc::new(Server { credentials, handler, buffers: Pool::default() });
    let Listener { tcp, local } = listener.into();
    if let Some(local) = local {
        let server = server.clone();
        let accept = move || Ok(frame::as_stream(local.accept()?.0));
        crate::threads::spawn("listen", move || welcome(&server, accept));
    }
    welcome(&server, || tcp.accept().and_then(|(stream, _)| frame::tune(&stream).map(|()| stream)))
}

fn welcome<R, H>(server: &Arc<Server<H>>, accept: impl Fn() -> io::Result<TcpStream>) -> !
where
    R: DeserializeOwned,
    H: Fn(R, &mut Payloads) -> Vec<u8> + Send + Sync + 'static,
{
    let lobby = Arc::new(Lobby::default());
    loop {
        let Ok(stream) = accept().map(Arc::new) else {
            thread::sleep(Duration::from_millis(10));
            continue;
        };
        let seat = lobby.seat(&stream);
        let shared = server.clone();
        let conversation = move || {
            let admitted = shared.credentials.admit(&stream);
            drop(seat);
            if let Err(error) = admitted.and_then(|()| converse(&shared, &stream)) {
                tracing::debug!("a connection ended: {error}");
            }
        };
        if let Err(error) = thread::Builder::new().name("peer".into()).spawn(conversation) {
            tracing::warn!("cannot start a thread for a peer: {error}");
        }
    }
}

fn converse<R, H>(server: &Server<H>, stream: &Arc<TcpStream>) -> io::Result<()>
where
    R: DeserializeOwned,
    H: Fn(R, &mut Payloads) -> Vec<u8>,
{
    let mut reader = BufReader::with_capacity(1024, &**stream);
    let local = getsockname(&**stream)?.address_family() == AddressFamily::UNIX;
    loop {
        if local && reader.buffer().is_empty() {
            frame::await_input(&**stream);
        }
        let (header, len) = frame::receive(&mut reader)?;
        let incoming = Read::take(&mut reader as &mut dyn Read, len as u64);
        let mut payloads = Payloads {
            incoming,
            buffers: &server.buffers,
            buffer: None,
            reply_len: 0,
            stream: Some(stream),
        };
        let reply = (server.handler)(frame::decode(&header)?, &mut payloads);
        if payloads.unread() > 0 {
            payloads.read_into_buffer()?;
        }
        let payload = &payloads.buffer.as_deref().unwrap_or_default()[..payloads.reply_len];
        if let Some(stream) = payloads.stream {
            frame::send(&**stream, &reply, [payload, &[]])?;
        }
        payloads.buffer.into_iter().for_each(|buffer| server.buffers.give(buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::Outcome;
    use crate::wire::lobby::SEATS;
    use crate::wire::{Connection, encode};

    fn on_loopback() -> (TcpListener, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, port)
    }

    fn start_echo() -> u16 {
        let (listener, port) = on_loopback();
        let echo = |n: u32, payloads: &mut Payloads| {
            payloads.reply_len = payloads.read_into_buffer().unwrap().len();
            encode(&Outcome::Ok(n + 1))
        };
        thread::spawn(move || serve(listener, Credentials::new("right", "area"), echo));
        port
    }

    fn open(port: u16, secret: &str, area: &str) -> io::Result<Connection> {
        Connection::open("127.0.0.1", port, &Credentials::new(secret, area))
    }

    #[test]
    fn only_peers_with_the_secret_are_answered() {
        let port = start_echo();
        assert!(open(port, "wrong", "area").is_err());
        assert!(open(port, "right", "other area").is_err());
        let (mut peer, mut echoed) = (open(port, "right", "area").unwrap(), [0; 5]);
        let reply = peer.call::<u32>(&1, [b"by", b"tes"], &mut echoed);
        assert_eq!((reply.unwrap(), &echoed), (Ok(2), b"bytes"));
    }

    #[test]
    fn silent_connections_keep_no_peer_out_and_end_none() {
        let port = start_echo();
        let mut early = open(port, "right", "area").unwrap();
        let connect = |_| TcpStream::connect(("127.0.0.1", port)).unwrap();
        let _silent: Vec<_> = (0..SEATS + 20).map(connect).collect();
        let mut late = open(port, "right", "area").unwrap();
        for peer in [&mut early, &mut late] {
            assert_eq!(peer.call::<u32>(&1, [&[]; 2], &mut []).unwrap(), Ok(2));
        }
    }

    #[test]
    fn a_proof_is_worthless_through_another_port() {
        let (port, (relay, relay_port)) = (start_echo(), on_loopback());
        thread::spawn(move || {
            let near = relay.accept().unwrap().0;
            let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let pass = |mut from: &TcpStream, mut to: &TcpStream| {
                let _ = io::copy(&mut from, &mut to);
                let _ = to.shutdown(std::net::Shutdown::Both);
            };
            thread::scope(|scope| {
                scope.spawn(|| pass(&near, &far));
                pass(&far, &near);
            });
        });
        assert!(open(relay_port, "right", "area").is_err());
    }
}
