//! How far and how fast the drain is going, and the cap on its rate.

use crate::fault::{Fault, Outcome};
use crate::ids::Seq;
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The drain never stops trying. These are the times after which others stop waiting for it.
const FLUSH_PATIENCE: Duration = Duration::from_secs(15);
/// Enough for a second attempt, in which each file goes alone.
const FINAL_PATIENCE: Duration = Duration::from_millis(500);
const WRITER_PATIENCE_WHEN_FULL: Duration = Duration::from_secs(60);
const WRITER_PATIENCE: Duration = Duration::from_secs(600);
const RATE_WINDOW: Duration = Duration::from_secs(10);
/// A rate over less time than this says little.
const SHORTEST_SAMPLE: Duration = Duration::from_secs(2);

pub struct Progress {
    cap: Option<f64>,
    inner: Mutex<Inner>,
    changed: Condvar,
    awaited: Condvar,
    lifted: Condvar,
}

struct Inner {
    /// Entries up to here are applied and synced.
    durable: Seq,
    failure: Option<Failure>,
    busy_since: Instant,
    recent: VecDeque<(Instant, u64)>,
    /// When the bytes allowed so far are paid for.
    paid_until: Instant,
    hurrying: bool,
    uncapped: bool,
    /// Somebody has waited for the entries up to here.
    wanted: Seq,
}

#[derive(Clone)]
struct Failure {
    fault: Fault,
    first: Instant,
    last: Instant,
}

impl Failure {
    fn is_hopeless(&self) -> bool {
        self.outlasts(if self.fault.is_final() { FINAL_PATIENCE } else { FLUSH_PATIENCE })
    }

    /// An old failure does not count: the attempt after it may be long, and going well.
    fn outlasts(&self, patience: Duration) -> bool {
        self.last - self.first > patience && self.last.elapsed() < Duration::from_secs(3)
    }
}

impl Progress {
    pub(super) fn new(cap: Option<f64>) -> Self {
        let now = Instant::now();
        let inner = Inner {
            durable: Seq(0),
            failure: None,
            busy_since: now,
            recent: VecDeque::new(),
            paid_until: now,
            hurrying: false,
            uncapped: false,
            wanted: Seq(0),
        };
        Self {
            cap: cap.filter(|rate| *rate > 0.0),
            inner: inner.into(),
            changed: Condvar::new(),
            awaited: Condvar::new(),
            lifted: Condvar::new(),
        }
    }

    /// Idle time earns no credit under the cap.
    pub(super) fn resume(&self) {
        let mut inner = self.inner.lock();
        inner.paid_until = Instant::now();
        if inner.recent.back().is_none_or(|(at, _)| at.elapsed() > Duration::from_secs(1)) {
            inner.busy_since = Instant::now();
            inner.recent.clear();
        }
    }

    /// Lets entries gather, unless somebody waits for them.
    pub(super) fn linger(&self, wait: Duration) {
        self.awaited.wait_while_for(
            &mut self.inner.lock(),
            |inner| inner.wanted <= inner.durable,
            wait,
        );
    }

    /// The rate is measured anew, as the one under the cap says nothing about the PFS.
    pub(super) fn hurry(&self, hurry: bool, lifts_cap: bool) {
        let mut inner = self.inner.lock();
        (inner.hurrying, inner.uncapped) = (hurry, hurry && lifts_cap);
        if lifts_cap {
            (inner.paid_until, inner.busy_since) = (Instant::now(), Instant::now());
            inner.recent.clear();
            self.lifted.notify_all();
        }
    }

    /// `None` unless the drain has been hurrying for a while, and works.
    pub fn hurried_rate(&self) -> Option<f64> {
        let inner = self.inner.lock();
        let telling = inner.hurrying
            && inner.failure.is_none()
            && inner.busy_since.elapsed() > SHORTEST_SAMPLE;
        drop(inner);
        self.bytes_per_second().filter(|_| telling)
    }

    /// Waits until the cap allows these bytes.
    pub(super) fn pace(&self, bytes: u64) {
        let Some(cap) = self.cap else { return };
        let mut inner = self.inner.lock();
        let oldest_credit =
            Instant::now().checked_sub(Duration::from_millis(500)).unwrap_or(inner.paid_until);
        inner.paid_until =
            inner.paid_until.max(oldest_credit) + Duration::from_secs_f64(bytes as f64 / cap);
        let until = inner.paid_until;
        self.lifted.wait_while_until(&mut inner, |inner| !inner.uncapped, until);
    }

    pub(super) fn wrote(&self, bytes: u64) {
        let mut inner = self.inner.lock();
        inner.recent.push_back((Instant::now(), bytes));
        while inner.recent.front().is_some_and(|(at, _)| at.elapsed() > RATE_WINDOW) {
            inner.recent.pop_front();
        }
    }

    pub(super) fn reached(&self, cursor: Seq) {
        let mut inner = self.inner.lock();
        inner.durable = cursor;
        if inner.failure.take().is_some() {
            tracing::info!("the drain works again");
        }
        self.changed.notify_all();
    }

    pub(super) fn failed(&self, fault: Fault) {
        let mut inner = self.inner.lock();
        if inner.failure.as_ref().is_none_or(|before| before.fault != fault) {
            tracing::warn!("the drain will try again: {fault}");
        }
        let last = Instant::now();
        let first = inner.failure.as_ref().map_or(last, |before| before.first);
        inner.failure = Some(Failure { fault, first, last });
    }

    pub fn bytes_per_second(&self) -> Option<f64> {
        let inner = self.inner.lock();
        let recent = inner.recent.iter().filter(|(at, _)| at.elapsed() <= RATE_WINDOW);
        let bytes: u64 = recent.map(|(_, bytes)| bytes).sum();
        (bytes > 0)
            .then(|| bytes as f64 / inner.busy_since.elapsed().min(RATE_WINDOW).as_secs_f64())
    }

    pub fn failure(&self) -> Option<Fault> {
        self.inner.lock().failure.as_ref().map(|failure| failure.fault.clone())
    }

    /// Fails when writers that wait for room should give up.
    pub fn health(&self) -> Outcome<()> {
        let Some(failure) = self.inner.lock().failure.clone() else { return Ok(()) };
        match failure.fault.errno {
            libc::ENOSPC | libc::EDQUOT if failure.outlasts(WRITER_PATIENCE_WHEN_FULL) => {
                Err(failure.fault)
            }
            _ if failure.outlasts(WRITER_PATIENCE) => Err(Fault::io(failure.fault.message)),
            _ => Ok(()),
        }
    }

    /// False if it is not there yet.
    pub fn await_durable(&self, seq: Seq, wait: Duration) -> Outcome<bool> {
        let mut inner = self.inner.lock();
        inner.wanted = inner.wanted.max(seq);
        self.awaited.notify_one();
        self.changed.wait_while_for(&mut inner, |inner| inner.durable < seq, wait);
        match &inner.failure {
            _ if inner.durable >= seq => Ok(true),
            Some(failure) if failure.is_hopeless() => Err(Fault::io(failure.fault.to_string())),
            _ => Ok(false),
        }
    }
}
