//! `copies=2`. Each staged segment has a twin at the *mirror*, a benefactor on another node, which
//! gets every range of it before that is committed. A mirror that stays away is done without, and
//! the manager is told which twins lack something.

use super::{Intake, Store};
use crate::config::{Config, mirror_of};
use crate::fault::{Fault, Outcome};
use crate::ids::{BenefactorId, Content, SegmentId};
use crate::pace::Pace;
use crate::protocol::benefactor::{Grant, Purpose, Request, Usage};
use crate::protocol::manager::AreaRequest;
use crate::protocol::{Benefactors, ManagerClient};
use crate::size::CHUNK;
use crate::threads;
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// Chunks in flight for one request, so that the link is busy while an answer is on its way.
const STREAMS: usize = 3;
const ROUND: Duration = Duration::from_secs(1);
const MANAGER_PATIENCE: Duration = Duration::from_secs(60);

pub struct Mirror {
    id: BenefactorId,
    segment_size: u64,
    patience: Duration,
    store: Arc<Store>,
    peers: Arc<Benefactors>,
    manager: Arc<ManagerClient>,
    given_up: AtomicBool,
    /// Leased segments of which the manager knows that they have no whole twin.
    uncopied: Mutex<HashSet<SegmentId>>,
}

impl Mirror {
    /// `None` if the area has one copy, or takes no more writes.
    pub fn start(
        config: &Config,
        own: BenefactorId,
        store: Arc<Store>,
        peers: Arc<Benefactors>,
        manager: Arc<ManagerClient>,
    ) -> Option<Arc<Self>> {
        let id = mirror_of(peers.members(), own).filter(|_| !config.recovering)?;
        let mirror = Arc::new(Self {
            id,
            segment_size: peers.members()[usize::from(id.0)].gives.segment_size(),
            patience: Pace::of(config).patience_for_copy(),
            store,
            peers,
            manager,
            given_up: false.into(),
            uncopied: Mutex::default(),
        });
        let shared = mirror.clone();
        threads::spawn("mirror", move || shared.await_returns());
        Some(mirror)
    }

    fn await_returns(&self) {
        loop {
            std::thread::sleep(ROUND);
            if self.given_up.load(SeqCst)
                && self.peers.call::<Usage>(self.id, &Request::Usage).is_ok()
            {
                tracing::info!("new segments have two copies again");
                self.given_up.store(false, SeqCst);
            }
        }
    }

    /// `None` if the mirror refuses, or has been away for too long.
    fn insist<T>(&self, mut call: impl FnMut() -> Outcome<T>) -> Option<T> {
        let started = Instant::now();
        while !self.given_up.load(SeqCst) {
            match call() {
                Ok(answer) => return Some(answer),
                Err(fault)
                    if fault.errno == libc::ENOTCONN && started.elapsed() < self.patience =>
                {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(fault) => {
                    tracing::warn!("going on with one copy: {fault}");
                    self.given_up.store(true, SeqCst);
                }
            }
        }
        None
    }

    /// Never holds a segment while it waits for a twin: the mirror may be doing the same.
    pub fn lease(&self, wait: Duration) -> Outcome<Option<Grant>> {
        let Some(grant) = self.store.lease(wait, Purpose::Staging)? else { return Ok(None) };
        let request = Request::LeaseTwin(grant.segment.of(Content::Twin));
        if self.insist(|| self.peers.call(self.id, &request)) == Some(false) {
            self.store.cancel(grant.segment);
            std::thread::sleep(wait.min(Duration::from_millis(5)));
            return Ok(None);
        }
        Ok(Some(Grant { size: grant.size.min(self.segment_size), ..grant }))
    }

    pub fn secure(&self, segment: SegmentId, ranges: &[Range<u64>]) -> Outcome<()> {
        if ranges.iter().any(|range| range.end > self.segment_size) {
            return Err(Fault::new(libc::EINVAL, ""));
        }
        if !self.store.writes_through() {
            return self.copy(segment, ranges);
        }
        std::thread::scope(|scope| {
            let own = scope.spawn(|| self.store.write_through(segment, ranges));
            self.copy(segment, ranges).and(own.join().expect("a panic aborts"))
        })
    }

    fn copy(&self, segment: SegmentId, ranges: &[Range<u64>]) -> Outcome<()> {
        let twin = segment.of(Content::Twin);
        let synced = || {
            let request = Request::Secure { segment: twin, ranges: ranges.into() };
            self.insist(|| self.peers.call::<()>(self.id, &request)).is_some()
        };
        if self.uncopied.lock().contains(&segment)
            || (self.send_all(segment, ranges) && (!self.store.writes_through() || synced()))
        {
            return Ok(());
        }
        self.manager
            .area::<()>(AreaRequest::Uncopied(segment), MANAGER_PATIENCE)
            .map_err(|fault| Fault::io(fault.message))?;
        self.uncopied.lock().insert(segment);
        Ok(())
    }

    fn send_all(&self, segment: SegmentId, ranges: &[Range<u64>]) -> bool {
        let parcels = parcels(ranges);
        let (queue, whole) = (Mutex::new(parcels.iter()), AtomicBool::new(true));
        let next = || queue.lock().next().filter(|_| whole.load(SeqCst));
        let stream = || {
            while let Some(parcel) = next() {
                whole.fetch_and(self.insist(|| self.send(segment, parcel)) == Some(true), SeqCst);
            }
        };
        std::thread::scope(|scope| {
            (1..STREAMS.min(parcels.len())).for_each(|_| drop(scope.spawn(stream)));
            stream();
        });
        whole.into_inner()
    }

    fn send(&self, segment: SegmentId, parcel: &[Range<u64>]) -> Outcome<bool> {
        let request = Request::Copy { twin: segment.of(Content::Twin), ranges: parcel.into() };
        let send = |bytes: &[u8]| self.peers.exchange(self.id, &request, [bytes, &[]], &mut []);
        if let [only] = parcel
            && let Some(sent) = self.store.lend(segment, only.start, only.end - only.start, send)
        {
            return sent;
        }
        let mut bytes = Vec::new();
        for range in parcel {
            let at = bytes.len();
            bytes.resize(at + (range.end - range.start) as usize, 0);
            if !self.store.read(segment, range.start, &mut bytes[at..])? {
                return Ok(false);
            }
        }
        send(&bytes)
    }

    /// Tried once: a mirror that misses it finds out by itself.
    pub fn seal(&self, segment: SegmentId, used: u64) {
        self.uncopied.lock().remove(&segment);
        if segment.holds(Content::Staged) && !self.given_up.load(SeqCst) {
            let request = Request::Seal { segment: segment.of(Content::Twin), used };
            let _ = self.peers.call::<()>(self.id, &request);
        }
    }
}

/// The ranges, in groups of at most a chunk.
fn parcels(ranges: &[Range<u64>]) -> Vec<Vec<Range<u64>>> {
    let (mut parcels, mut room) = (Vec::<Vec<_>>::new(), 0);
    for range in ranges {
        let mut start = range.start;
        while start < range.end {
            if room == 0 {
                parcels.push(Vec::new());
                room = CHUNK;
            }
            let len = room.min(range.end - start);
            parcels.last_mut().expect("one was added").push(start..start + len);
            (start, room) = (start + len, room - len);
        }
    }
    parcels
}

/// On the mirror: seals the twins whose originals are sealed or lost, so that they can be freed.
pub fn seal_deserted_twins(pace: Pace, store: &Store, intake: &Intake, peers: &Benefactors) -> ! {
    let mut vouched_at = HashMap::new();
    loop {
        std::thread::sleep(ROUND);
        let before = std::mem::take(&mut vouched_at);
        for twin in store.leased_twins() {
            // Most are sealed within a round, and need no question.
            let is_leased = || peers.call(twin.home(), &Request::IsLeased(twin.original()));
            let vouched =
                before.get(&twin).map_or(Some(Instant::now()), |at: &Instant| match is_leased() {
                    Ok(true) => Some(Instant::now()),
                    Ok(false) => None,
                    Err(_) => Some(*at).filter(|at| at.elapsed() < pace.silence()),
                });
            match vouched {
                Some(at) => vouched_at.extend([(twin, at)]),
                None => drop(intake.seal(twin, u64::MAX)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_ranges_share_a_parcel_and_large_ones_are_split() {
        let found = parcels(&[0..10, 20..30, 100..100 + CHUNK]);
        let cut = 80 + CHUNK;
        assert_eq!(found[0], [0..10, 20..30, 100..cut]);
        assert_eq!((found.len(), found[1].len(), found[1][0].clone()), (2, 1, cut..cut + 20));
    }
}
