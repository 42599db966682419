//! A process cannot die while the mount owes it an answer, and Slurm drains a node that has such
//! a process for too long. So a mount that is stuck ends itself, which fails all its requests.

use super::{caller, fuse_threads};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

const ROUND: Duration = Duration::from_secs(5);
/// Well inside the default `UnkillableStepTimeout` of 60 seconds.
const ROUNDS_ALLOWED: u32 = 5;

#[derive(Default)]
pub struct Watchdog {
    /// Each with the thread that made it.
    requests: Mutex<HashMap<(u64, Holder), u32>>,
}

/// Which thread is working on a request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    Fuse,
    Own,
}

pub struct Watched<'a>(&'a Watchdog, (u64, Holder));

impl Watchdog {
    pub fn start() -> Arc<Self> {
        let watchdog = Arc::new(Self::default());
        let shared = watchdog.clone();
        crate::threads::spawn("watchdog", move || shared.run());
        watchdog
    }

    pub fn watch(&self, request: u64, holder: Holder, thread: u32) -> Watched<'_> {
        self.requests.lock().insert((request, holder), thread);
        Watched(self, (request, holder))
    }

    /// The threads that are dying, and that wait for an answer or may do so.
    fn dying(&self, seen_before: &mut HashSet<u64>) -> HashSet<u32> {
        let requests = self.requests.lock().clone();
        let holding = requests.keys().filter(|it| it.1 == Holder::Fuse).map(|it| it.0).collect();
        let stuck = std::mem::replace(seen_before, holding).intersection(seen_before).count();
        // With no thread free, the kernel holds further requests, and nothing says whose.
        let queued = if stuck >= fuse_threads() { caller::unkillable() } else { Vec::new() };
        requests.into_values().chain(queued).filter(|thread| caller::is_dying(*thread)).collect()
    }

    fn run(&self) -> ! {
        let (mut requests, mut rounds) = (HashSet::new(), HashMap::new());
        loop {
            std::thread::sleep(ROUND);
            let count = |thread| (thread, rounds.get(&thread).map_or(1, |before| before + 1));
            rounds = self.dying(&mut requests).into_iter().map(count).collect();
            if let Some((thread, _)) = rounds.iter().find(|(_, rounds)| **rounds > ROUNDS_ALLOWED) {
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
