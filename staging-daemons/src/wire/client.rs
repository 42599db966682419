//! The calling side: one request at a time on a connection, and a pool of connections.

use super::{Credentials, frame};
use crate::fault::Outcome;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use std::io::{self, BufReader, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(host: &str, port: u16, credentials: &Credentials) -> io::Result<Self> {
        let mut failure = io::Error::other(format!("{host} has no address"));
        for address in (host, port).to_socket_addrs()? {
            let stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)
                .and_then(|stream| frame::tune(&stream).map(|()| stream));
            match stream.and_then(|stream| Self::enter(stream, credentials)) {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn open_local(socket: &Path, credentials: &Credentials) -> io::Result<Self> {
        Self::enter(frame::as_stream(UnixStream::connect(socket)?), credentials)
    }

    fn enter(stream: TcpStream, credentials: &Credentials) -> io::Result<Self> {
        credentials.enter(&stream, CONNECT_TIMEOUT)?;
        Ok(Self(BufReader::with_capacity(1024, stream)))
    }

    /// The outer error is the connection's, the inner one the peer's answer. A reply's payload
    /// must fill `into` exactly.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        payload: [&[u8]; 2],
        into: &mut [u8],
    ) -> io::Result<Outcome<T>> {
        self.send(request, payload)?;
        self.receive(into)
    }

    pub fn send(&mut self, request: &impl Serialize, payload: [&[u8]; 2]) -> io::Result<()> {
        frame::send(self.0.get_ref(), &frame::encode(request), payload)
    }

    /// Without this, a peer that is there but does not answer is waited for.
    pub fn limit_waits(&self, to: Duration) -> io::Result<()> {
        self.0.get_ref().set_read_timeout(Some(to))?;
        self.0.get_ref().set_write_timeout(Some(to))
    }

    pub fn await_reply(&self) {
        frame::await_input(self.0.get_ref());
    }

    pub fn receive<T: DeserializeOwned>(&mut self, into: &mut [u8]) -> io::Result<Outcome<T>> {
        let (header, len) = frame::receive(&mut self.0)?;
        if len > 0 {
            if len != into.len() {
                return Err(io::Error::other("the peer sent a payload of the wrong length"));
            }
            self.0.read_exact(into)?;
        }
        frame::decode(&header)
    }
}

/// Things that are costly to make, kept for the next caller. The last one returned is the first
/// one taken, as it is the likeliest to be in the CPU's caches.
pub struct Pool<T>(Mutex<Vec<T>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::new(Vec::new()))
    }
}

impl<T> Pool<T> {
    const KEPT: usize = 16;

    pub fn take(&self) -> Option<T> {
        self.0.lock().pop()
    }

    pub fn give(&self, item: T) {
        let mut idle = self.0.lock();
        if idle.len() < Self::KEPT {
            idle.push(item);
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
