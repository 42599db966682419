//! A process cannot die while the mount owes it an answer, and Slurm drains a node that has such
//! a process for too long. So a mount that is stuck ends itself, which fails all its requests.

use super::caller;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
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
                let_go_of_fuse();
                std::process::exit(1);
            }
        }
    }
}

/// On a hung PFS the exit itself may hang, in a write or a close, with the device still open.
fn let_go_of_fuse() {
    let Ok(null) = File::open("/dev/null") else { return };
    for entry in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        if fs::read_link(entry.path()).is_ok_and(|target| target.starts_with("/dev/fuse"))
            && let Ok(fd) = entry.file_name().to_string_lossy().parse()
        {
            // SAFETY: the descriptor stays open for its owner, and only names another file.
            unsafe { libc::dup2(null.as_raw_fd(), fd) };
        }
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.0.requests.lock().remove(&self.1);
    }
}
