//! A process cannot die while the mount owes it an answer, and Slurm drains a node that has such
//! a process for too long. So a mount that is stuck ends itself, which fails all its requests.

use super::caller;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

const ROUND: Duration = Duration::from_secs(5);
/// Well inside the default `UnkillableStepTimeout` of 60 seconds.
const ROUNDS_ALLOWED: u32 = 5;

#[derive(Default)]
pub struct Watchdog {
    /// By request: its thread, and the rounds for which that has been dying.
    requests: Mutex<HashMap<u64, (u32, u32)>>,
}

pub struct Watched<'a>(&'a Watchdog, u64);

impl Watchdog {
    pub fn start() -> Arc<Self> {
        let watchdog = Arc::new(Self::default());
        let shared = watchdog.clone();
        crate::threads::spawn("watchdog", move || {
            loop {
                std::thread::sleep(ROUND);
                shared.check();
            }
        });
        watchdog
    }

    pub fn watch(&self, request: u64, thread: u32) -> Watched<'_> {
        self.requests.lock().insert(request, (thread, 0));
        Watched(self, request)
    }

    fn check(&self) {
        for (thread, rounds) in self.requests.lock().values_mut() {
            *rounds += u32::from(caller::is_dying(*thread));
            if *rounds > ROUNDS_ALLOWED {
                tracing::error!(
                    "ending the mount: process {thread} cannot die while it waits for an answer"
                );
                std::process::exit(1);
            }
        }
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.0.requests.lock().remove(&self.1);
    }
}
