//! A frame is two lengths, a MessagePack header and a raw payload.

use crate::size::{CHUNK, MIB, PAGE};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt;
use serde::{Serialize, de::DeserializeOwned};
use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// Room for the listing of a directory with millions of names.
const LARGEST_HEADER: usize = 256 * MIB as usize;
const TRUSTED_HEADER: usize = 16 * PAGE as usize;
/// FUSE cuts a short tail off each chunk that does not begin on a page. Tails go with a later one.
pub const LARGEST_PAYLOAD: usize = (CHUNK + PAGE) as usize;

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    // Most values fit, and growing would cost more than encoding.
    let mut bytes = Vec::with_capacity(120);
    rmp_serde::encode::write(&mut bytes, value).expect("messages hold only plain data");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(io::Error::other)
}

/// A slow peer is waited for, but a vanished one is noticed in about 20 seconds.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(10))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(3))?;
    sockopt::set_tcp_user_timeout(stream, 20_000)?;
    Ok(())
}

/// Reads, writes and timeouts are the same system calls for both, so one type serves.
pub fn as_stream(socket: UnixStream) -> TcpStream {
    OwnedFd::from(socket).into()
}

/// A thread that sleeps in `read` on a Unix socket is woken for nothing when its peer reads what it
/// has sent. One that sleeps here is not. Errors are left to the `read`.
pub fn await_input(socket: impl AsFd) {
    let _ = poll(&mut [PollFd::new(&socket, PollFlags::IN)], None);
}

pub fn has_ended(socket: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], Some(&Default::default())) == Ok(1)
}

/// The payload may come in two parts.
pub fn send(mut stream: impl Write, header: &[u8], payload: [&[u8]; 2]) -> io::Result<()> {
    let len = payload[0].len() + payload[1].len();
    let lengths = (header.len() as u64 | (len as u64) << 32).to_le_bytes();
    let mut parts = [&lengths, header, payload[0], payload[1]].map(IoSlice::new);
    let mut rest = &mut parts[..];
    while !rest.is_empty() {
        match stream.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(sent) => IoSlice::advance_slices(&mut rest, sent),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Returns the header, and the length of the payload that follows it.
pub fn receive(mut stream: impl Read) -> io::Result<(Vec<u8>, usize)> {
    let mut lengths = [0; 8];
    stream.read_exact(&mut lengths)?;
    let lengths = u64::from_le_bytes(lengths);
    let (header_len, payload_len) = (lengths as u32 as usize, (lengths >> 32) as usize);
    if header_len > LARGEST_HEADER || payload_len > LARGEST_PAYLOAD {
        return Err(io::Error::other("the peer sent a message that is too large"));
    }
    // The length is only a claim: memory is taken as the bytes arrive.
    let mut header = vec![0; header_len.min(TRUSTED_HEADER)];
    stream.read_exact(&mut header)?;
    if header_len > TRUSTED_HEADER {
        stream.take((header_len - TRUSTED_HEADER) as u64).read_to_end(&mut header)?;
    }
    if header.len() < header_len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((header, payload_len))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::frugally;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_frame_takes_memory_only_for_what_arrives(
            claimed in prop_oneof![0..200_000u32, 0..1u32 << 28, any::<u32>()],
            payload in 0..2 * LARGEST_PAYLOAD,
            sent in 0..200_000usize,
        ) {
            let wire = [&claimed.to_le_bytes()[..], &(payload as u32).to_le_bytes(), &vec![7; sent]].concat();
            let whole = claimed as usize <= sent && payload <= LARGEST_PAYLOAD;
            let received = frugally(|| receive(&wire[..])).map(|(header, len)| (header.len(), len));
            prop_assert_eq!(received.ok(), whole.then_some((claimed as usize, payload)));
        }
    }

    #[test]
    fn frames_round_trip_and_are_bounded() {
        let mut wire = Vec::new();
        send(&mut wire, b"head", [b"pay", b"load"]).unwrap();
        assert_eq!(receive(&wire[..]).unwrap(), (b"head".to_vec(), 7));
        assert!(receive(&[0xff; 8][..]).unwrap_err().to_string().contains("too large"));
    }
}
