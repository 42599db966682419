//! The answering side: a thread for each connection.

use super::{Credentials, Pool, frame};
use crate::size::CHUNK;
use serde::de::DeserializeOwned;
use std::io::{self, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// Peers that have not proved the secret yet cannot tie up more threads than this.
const MOST_STRANGERS: usize = 256;

struct Server<H> {
    credentials: Credentials,
    handler: H,
    strangers: AtomicUsize,
    buffers: Pool<Vec<u8>>,
}

/// Answers requests forever. The handler gets a request, a buffer of one chunk and the length of
/// the payload in it. It returns its encoded reply and the length of the payload it left there.
pub fn serve<R, H>(listener: TcpListener, credentials: Credentials, handler: H) -> !
where
    R: DeserializeOwned,
    H: Fn(R, &mut [u8], usize) -> (Vec<u8>, usize) + Send + Sync + 'static,
{
    let server =
        Arc::new(Server { credentials, handler, strangers: 0.into(), buffers: Pool::default() });
    loop {
        let accepted = (server.strangers.load(Relaxed) < MOST_STRANGERS).then(|| listener.accept());
        let Some(Ok((stream, _))) = accepted else {
            thread::sleep(Duration::from_millis(10));
            continue;
        };
        server.strangers.fetch_add(1, Relaxed);
        let shared = server.clone();
        let conversation = move || {
            let admitted = frame::tune(&stream).and_then(|()| shared.credentials.admit(&stream));
            shared.strangers.fetch_sub(1, Relaxed);
            if let Err(error) = admitted.and_then(|()| converse(&shared, &stream)) {
                tracing::debug!("a connection ended: {error}");
            }
        };
        if let Err(error) = thread::Builder::new().name("peer".into()).spawn(conversation) {
            server.strangers.fetch_sub(1, Relaxed);
            tracing::warn!("cannot start a thread for a peer: {error}");
        }
    }
}

fn converse<R, H>(server: &Server<H>, stream: &TcpStream) -> io::Result<()>
where
    R: DeserializeOwned,
    H: Fn(R, &mut [u8], usize) -> (Vec<u8>, usize),
{
    let mut reader = BufReader::with_capacity(1024, stream);
    loop {
        let (header, len) = frame::receive(&mut reader)?;
        let mut buffer = server.buffers.take().unwrap_or_else(|| vec![0; CHUNK as usize]);
        reader.read_exact(&mut buffer[..len])?;
        let (reply, len) = (server.handler)(frame::decode(&header)?, &mut buffer, len);
        frame::send(stream, &reply, &buffer[..len])?;
        server.buffers.give(buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::Outcome;
    use crate::wire::{Connection, encode};

    #[test]
    fn only_peers_with_the_secret_are_answered() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let echo = |n: u32, _: &mut [u8], len| (encode(&Outcome::Ok(n + 1)), len);
        thread::spawn(move || serve(listener, Credentials::new("right", "area"), echo));
        let open =
            |secret, area| Connection::open("127.0.0.1", port, &Credentials::new(secret, area));

        assert!(open("wrong", "area").is_err());
        assert!(open("right", "other area").is_err());
        let mut echoed = [0; 5];
        let reply = open("right", "area").unwrap().call::<u32>(&1, b"bytes", &mut echoed);
        assert_eq!((reply.unwrap(), &echoed), (Ok(2), b"bytes"));
    }
}
