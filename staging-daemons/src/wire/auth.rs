//! Both ends prove the secret by challenge. The server speaks first, so a client that is looking
//! for its manager sends nothing to a stranger's port.

use crate::config::Config;
use crate::ids::BenefactorId;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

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

    fn proof(&self, role: &[u8; 6], server: &[u8; 32], client: &[u8; 32]) -> Hmac<Sha256> {
        let mut mac = Hmac::new_from_slice(&self.secret).expect("HMAC takes any key");
        for part in [&role[..], &self.service, server, client] {
            mac.update(part);
        }
        mac
    }

    pub(super) fn admit(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        let ours = nonce()?;
        stream.write_all(&[&GREETING[..], &self.service, &ours].concat())?;
        let theirs = take(stream)?;
        check(self.proof(b"client", &ours, &theirs), take(stream)?)?;
        stream.write_all(&self.proof(b"server", &ours, &theirs).finalize().into_bytes())?;
        stream.set_read_timeout(None)
    }

    pub(super) fn enter(&self, mut stream: &TcpStream, patience: Duration) -> io::Result<()> {
        stream.set_read_timeout(Some(patience))?;
        if take(stream)? != *GREETING || take(stream)? != self.service {
            return Err(io::Error::other("another program has that port"));
        }
        let (theirs, ours) = (take(stream)?, nonce()?);
        let proof = self.proof(b"client", &theirs, &ours).finalize().into_bytes();
        stream.write_all(&[&ours[..], &proof].concat())?;
        check(self.proof(b"server", &theirs, &ours), take(stream)?)?;
        stream.set_read_timeout(None)
    }
}

fn nonce() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

fn take<const N: usize>(mut stream: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn check(expected: Hmac<Sha256>, given: [u8; 32]) -> io::Result<()> {
    expected.verify_slice(&given).map_err(|_| io::Error::other("the peer does not know the secret"))
}
