//! Both ends prove the secret by challenge. The server speaks first, so a client that is looking
//! for its manager sends nothing to a stranger's port. A proof holds for one address and port, so
//! a stranger who listens on another cannot pass it on and sit between the two.

use crate::config::Config;
use crate::ids::BenefactorId;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

const GREETING: &[u8; 8] = b"nvmstg01";
const PATIENCE: Duration = Duration::from_secs(5);

/// What it takes to be, or to talk to, one daemon of one area.
#[derive(Clone)]
pub struct Credentials {
    secret: Vec<u8>,
    service: [u8; 32],
}

impl Credentials {
    pub fn new(secret: &str, service: &str) -> Self {
        Self { secret: secret.into(), service: Sha256::digest(service).into() }
    }

    pub fn manager(config: &Config) -> Self {
        Self::new(&config.secret, &format!("{}/manager", config.area))
    }

    pub fn deputy(config: &Config) -> Self {
        Self::new(&config.secret, &format!("{}/deputy", config.area))
    }

    pub fn benefactor(config: &Config, id: BenefactorId) -> Self {
        Self::new(&config.secret, &format!("{}/benefactor/{id}", config.area))
    }

    fn proof(&self, role: &[u8; 6], challenge: &Challenge) -> Hmac<Sha256> {
        let mut mac = Hmac::new_from_slice(&self.secret).expect("HMAC takes any key");
        for part in [
            &role[..],
            &self.service,
            &challenge.server,
            &challenge.client,
            challenge.place.as_bytes(),
        ] {
            mac.update(part);
        }
        mac
    }

    pub(super) fn admit(&self, mut stream: &TcpStream) -> io::Result<()> {
        let (deadline, server) = (Instant::now() + PATIENCE, nonce()?);
        stream.write_all(&[&GREETING[..], &self.service, &server].concat())?;
        let challenge = Challenge::new(server, take(stream, deadline)?, stream.local_addr());
        check(self.proof(b"client", &challenge), take(stream, deadline)?)?;
        stream.write_all(&self.proof(b"server", &challenge).finalize().into_bytes())?;
        stream.set_read_timeout(None)
    }

    pub(super) fn enter(&self, mut stream: &TcpStream, patience: Duration) -> io::Result<()> {
        let deadline = Instant::now() + patience;
        if take(stream, deadline)? != *GREETING || take(stream, deadline)? != self.service {
            return Err(io::Error::other("another program has that port"));
        }
        let challenge = Challenge::new(take(stream, deadline)?, nonce()?, stream.peer_addr());
        let proof = self.proof(b"client", &challenge).finalize().into_bytes();
        stream.write_all(&[&challenge.client[..], &proof].concat())?;
        check(self.proof(b"server", &challenge), take(stream, deadline)?)?;
        stream.set_read_timeout(None)
    }
}

struct Challenge {
    server: [u8; 32],
    client: [u8; 32],
    /// The server's address. Empty for a Unix socket, which its directory protects.
    place: String,
}

impl Challenge {
    fn new(server: [u8; 32], client: [u8; 32], address: io::Result<SocketAddr>) -> Self {
        let place = address.map(|it| format!("{} {}", it.ip().to_canonical(), it.port()));
        Self { server, client, place: place.unwrap_or_default() }
    }
}

fn nonce() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// A peer gains no time by sending a byte now and then. What has arrived is taken even if late.
fn take<const N: usize>(mut stream: &TcpStream, deadline: Instant) -> io::Result<[u8; N]> {
    let (mut bytes, mut filled) = ([0; N], 0);
    while filled < N {
        let left = deadline.saturating_duration_since(Instant::now());
        stream.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        match stream.read(&mut bytes[filled..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(bytes)
}

fn check(expected: Hmac<Sha256>, given: [u8; 32]) -> io::Result<()> {
    expected.verify_slice(&given).map_err(|_| io::Error::other("the peer does not know the secret"))
}
