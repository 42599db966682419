//! Connections that have not proved the secret yet. They are few, and the oldest gives way to a
//! new one, so that holding connections open neither ties up threads nor keeps peers out.

use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const SEATS: usize = 256;
/// Enough for a peer to answer. A full listen queue of 4,096 passes through in under 3 s.
const SHORTEST_STAY: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct Lobby {
    seated: Mutex<VecDeque<(Instant, Arc<TcpStream>)>>,
    left: Condvar,
}

/// Given up when dropped.
pub struct Seat(Arc<Lobby>, Arc<TcpStream>);

impl Lobby {
    pub fn seat(self: &Arc<Self>, stream: &Arc<TcpStream>) -> Seat {
        let mut seated = self.seated.lock();
        while seated.len() >= SEATS {
            let due = seated[0].0 + SHORTEST_STAY;
            if Instant::now() < due {
                self.left.wait_until(&mut seated, due);
            } else if let Some((_, oldest)) = seated.pop_front() {
                let _ = oldest.shutdown(Shutdown::Both);
            }
        }
        seated.push_back((Instant::now(), stream.clone()));
        Seat(self.clone(), stream.clone())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.seated.lock().retain(|(_, stream)| !Arc::ptr_eq(stream, &self.1));
        self.0.left.notify_one();
    }
}
