//! Near the job's end, keeps writers from staging more than can still drain.

use crate::pace::Pace;
use crate::protocol::ManagerClient;
use crate::protocol::manager::AreaRequest;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub struct Gate {
    manager: Arc<ManagerClient>,
    pace: Pace,
    /// Otherwise a lease costs no question to the manager.
    guarded: AtomicBool,
    shut_until: Mutex<Instant>,
}

impl Gate {
    pub fn new(manager: Arc<ManagerClient>, pace: Pace) -> Self {
        Self { manager, pace, guarded: false.into(), shut_until: Instant::now().into() }
    }

    pub fn set_guarded(&self, guarded: bool) {
        self.guarded.store(guarded, Relaxed);
    }

    /// Whether a segment may be leased for bytes that must drain. If not, it first waits.
    pub fn admits(&self, wait: Duration) -> bool {
        if !self.guarded.load(Relaxed) {
            return true;
        }
        if Instant::now() >= *self.shut_until.lock() {
            if self.manager.area(AreaRequest::MayStage, Duration::ZERO).unwrap_or(true) {
                return true;
            }
            *self.shut_until.lock() = Instant::now() + self.pace.heartbeat() / 40;
        }
        std::thread::sleep(wait);
        false
    }
}
