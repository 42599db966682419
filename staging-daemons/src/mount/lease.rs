//! A segment that this mount is filling. Writers hold its `Lease`, and a file holds its `Claim`
//! until the file's extents are committed. The manager hears of the segment only after the last
//! claim has gone, and so never frees it too early.

use crate::config::Config;
use crate::extent::{Extent, ExtentMap};
use crate::fault::{Fault, Outcome};
use crate::ids::{BenefactorId, Content, SegmentId};
use crate::pace::Pace;
use crate::protocol::benefactor::{Grant, Request};
use crate::protocol::{Benefactors, NO_PAYLOAD};
use crate::segment::arena::Arena;
use crate::size::{CHUNK, PAGE};
use crate::threads;
use crate::wire::{LARGEST_PAYLOAD, Pool};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rangemap::RangeSet;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// Over how many benefactors chunks are striped at most.
pub const WIDEST_STRIPE: usize = 16;
/// Chunks that wait for a sender; also the senders beyond one for each benefactor.
const QUEUE: usize = 4;
/// How many of the mount's own threads may be sending. The others must stay free to answer.
const MOST_BORROWED: usize = 2;

type Errand = Box<dyn FnOnce(&Courier) + Send>;

/// Takes chunks and seals to benefactors, while the application goes on.
pub struct Courier {
    benefactors: Arc<Benefactors>,
    chunks: mpsc::SyncSender<Errand>,
    seals: mpsc::Sender<Errand>,
    buffers: Pool<Vec<u8>>,
    unsealed: AtomicUsize,
    borrowed: AtomicUsize,
    /// By benefactor: the chunks on their way to it.
    queues: Vec<AtomicUsize>,
    pace: Pace,
    secures: bool,
    /// The size of the segments whose commits are in no hurry.
    deferred: AtomicU64,
}

impl Courier {
    pub fn start(benefactors: Arc<Benefactors>, config: &Config) -> Arc<Self> {
        let ((chunks, to_send), (seals, to_seal)) = (mpsc::sync_channel(QUEUE), mpsc::channel());
        let senders = benefactors.members().len().min(WIDEST_STRIPE) + QUEUE;
        let courier = Arc::new(Self {
            queues: benefactors.members().iter().map(|_| 0.into()).collect(),
            benefactors,
            chunks,
            seals,
            buffers: Pool::default(),
            unsealed: 0.into(),
            borrowed: 0.into(),
            pace: Pace::of(config),
            secures: config.secures_writes(),
            deferred: 0.into(),
        });
        for (name, errands, count) in [("send", to_send, senders), ("seal", to_seal, QUEUE)] {
            let errands = Arc::new(Mutex::new(errands));
            for _ in 0..count {
                let (courier, errands) = (courier.clone(), errands.clone());
                let next = move || errands.lock().recv().ok();
                threads::spawn(name, move || {
                    std::iter::from_fn(next).for_each(|errand| errand(&courier))
                });
            }
        }
        courier
    }

    pub fn queued_for(&self, benefactor: BenefactorId) -> usize {
        self.queues[usize::from(benefactor.0)].load(SeqCst)
    }

    /// Whether a segment in this node's DRAM may go on to the SSD before its extents are committed.
    fn defers(&self, grant: &Grant) -> bool {
        let ssd = self.benefactors.members()[usize::from(grant.segment.home().0)].gives.ssd;
        let fits = |total: &u64| *total <= self.pace.most_uncommitted(ssd);
        self.deferred
            .fetch_update(SeqCst, SeqCst, |total| Some(total + grant.size).filter(fits))
            .is_ok()
    }

    /// `keeping` lives until the benefactor has answered.
    fn seal(&self, benefactor: BenefactorId, request: Request, keeping: impl Send + 'static) {
        self.unsealed.fetch_add(1, SeqCst);
        let errand = move |courier: &Courier| {
            if let Err(fault) =
                courier.benefactors.insist::<()>(benefactor, &request, NO_PAYLOAD, &mut [])
            {
                tracing::warn!("a segment stays unsealed: {fault}");
            }
            drop(keeping);
            courier.unsealed.fetch_sub(1, SeqCst);
        };
        self.seals.send(Box::new(errand)).expect("the courier never stops");
    }

    pub fn await_seals(&self, wait: Duration) {
        let started = Instant::now();
        while self.unsealed.load(SeqCst) > 0 && started.elapsed() < wait {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

pub struct Lease(Arc<Claim>);

pub struct Claim {
    pub benefactor: BenefactorId,
    pub segment: SegmentId,
    pub since: Instant,
    size: u64,
    used: AtomicU64,
    retired: AtomicBool,
    deferred: bool,
    /// Set if the segment is in this node's DRAM.
    shared: Option<(Arc<Arena>, usize)>,
    transit: Mutex<Transit>,
    delivered: Condvar,
    courier: Arc<Courier>,
}

#[derive(Default)]
struct Transit {
    /// The segment's last bytes, which wait to make up a chunk.
    batch: Vec<u8>,
    in_flight: usize,
    failure: Option<Fault>,
}

impl Lease {
    pub fn new(grant: Grant, arena: Option<Arc<Arena>>, courier: Arc<Courier>) -> Arc<Self> {
        courier.unsealed.fetch_add(1, SeqCst);
        Arc::new(Self(Arc::new(Claim {
            deferred: arena.is_some()
                && grant.segment.holds(Content::Staged)
                && courier.defers(&grant),
            benefactor: grant.segment.home(),
            segment: grant.segment,
            since: Instant::now(),
            size: grant.size,
            used: 0.into(),
            retired: false.into(),
            shared: arena.zip(grant.slot),
            transit: Mutex::default(),
            delivered: Condvar::new(),
            courier,
        })))
    }

    pub fn claim(&self) -> Arc<Claim> {
        self.0.clone()
    }
}

impl Deref for Lease {
    type Target = Arc<Claim>;

    fn deref(&self) -> &Arc<Claim> {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.deferred && Arc::strong_count(&self.0) > 1 {
            let filled = Request::Filled { segment: self.segment, used: self.used.load(SeqCst) };
            self.courier.seal(self.benefactor, filled, self.claim());
        }
    }
}

impl Claim {
    /// The files that hold it should commit.
    pub fn is_due(&self) -> bool {
        self.is_retired()
            && !(self.deferred && self.since.elapsed() < self.courier.pace.commit_delay())
    }

    /// It should get no more writes.
    pub fn is_retired(&self) -> bool {
        self.retired.load(SeqCst)
    }

    pub fn retire(&self) {
        self.retired.store(true, SeqCst);
    }

    /// Its slot, if it is in this node's DRAM.
    pub fn shared(&self) -> Option<(&Arena, usize)> {
        self.shared.as_ref().map(|(arena, slot)| (&**arena, *slot))
    }

    /// As much of `len` as is left.
    pub fn reserve(&self, len: u64) -> Range<u64> {
        let grown = |used: u64| self.size.min(used + len);
        let at = self
            .used
            .fetch_update(SeqCst, SeqCst, |used| Some(grown(used)))
            .unwrap_or_else(|used| used);
        if grown(at) == self.size {
            self.retire();
        }
        at..grown(at)
    }

    /// The unused end of a reservation is free again, unless another came after it.
    pub fn give_back(&self, rest: Range<u64>) {
        let _ = self.used.compare_exchange(rest.end, rest.start, SeqCst, SeqCst);
    }

    fn place(&self, offset: u64, len: usize) -> Extent {
        let Range { start: at, end } = self.reserve(len as u64);
        Extent { offset, len: end - at, segment: self.segment, at }
    }

    /// Takes as much of `bytes` as fits, which may be nothing. `placed` hears where they go
    /// before they are there, which `await_delivery` waits for.
    pub fn write(self: &Arc<Self>, offset: u64, bytes: &[u8], placed: impl FnOnce(Extent)) {
        if let Some((arena, slot)) = &self.shared {
            let extent = self.place(offset, bytes.len());
            self.transit.lock().in_flight += 1;
            placed(extent);
            arena.write(*slot, extent.at, &bytes[..extent.len as usize]);
            self.transit.lock().in_flight -= 1;
            self.delivered.notify_all();
            return;
        }
        let mut transit = self.transit.lock();
        let extent = self.place(offset, bytes.len().min(LARGEST_PAYLOAD - transit.batch.len()));
        let (fitting, borrowed) = (&bytes[..extent.len as usize], &self.courier.borrowed);
        let borrow = |count| (count < MOST_BORROWED).then_some(count + 1);
        // With bytes left to place, the writer would wait for this link while the others idle.
        let frees_the_writer = fitting.len() == bytes.len();
        if frees_the_writer
            && extent.len >= CHUNK / 2
            && borrowed.fetch_update(SeqCst, SeqCst, borrow).is_ok()
        {
            // The writer goes on, while this thread sends from where the bytes are.
            let batch = std::mem::take(&mut transit.batch);
            self.depart(transit);
            placed(extent);
            self.deliver(extent.at - batch.len() as u64, batch, fitting);
            borrowed.fetch_sub(1, SeqCst);
            return;
        }
        if transit.batch.capacity() == 0 {
            transit.batch =
                self.courier.buffers.take().unwrap_or_else(|| Vec::with_capacity(LARGEST_PAYLOAD));
        }
        transit.batch.extend_from_slice(fitting);
        if transit.batch.len() as u64 >= CHUNK - PAGE || self.is_retired() {
            self.dispatch(transit);
        } else {
            drop(transit);
        }
        placed(extent);
    }

    fn dispatch(self: &Arc<Self>, mut transit: MutexGuard<Transit>) {
        if transit.batch.is_empty() {
            return;
        }
        let batch = std::mem::take(&mut transit.batch);
        let (claim, at) = (self.clone(), self.used.load(SeqCst) - batch.len() as u64);
        self.depart(transit);
        let errand = move |_: &Courier| claim.deliver(at, batch, &[]);
        self.courier.chunks.send(Box::new(errand)).expect("the courier never stops");
    }

    fn depart(&self, mut transit: MutexGuard<Transit>) {
        transit.in_flight += 1;
        self.courier.queues[usize::from(self.benefactor.0)].fetch_add(1, SeqCst);
    }

    /// Sends a chunk that has departed: `batch`, and then `rest`.
    fn deliver(&self, at: u64, mut batch: Vec<u8>, rest: &[u8]) {
        let (courier, put) = (&self.courier, Request::Put { segment: self.segment, at });
        let failure = self.transit.lock().failure.clone();
        let failure = failure.or_else(|| {
            courier.benefactors.insist::<()>(self.benefactor, &put, [&batch, rest], &mut []).err()
        });
        courier.queues[usize::from(self.benefactor.0)].fetch_sub(1, SeqCst);
        if batch.capacity() > 0 {
            batch.clear();
            courier.buffers.give(batch);
        }
        let mut transit = self.transit.lock();
        transit.in_flight -= 1;
        if failure.is_some() {
            transit.failure = failure;
            self.retire();
        }
        self.delivered.notify_all();
    }

    /// Returns when the segment's part of `extents` is as safe as the area promises.
    pub fn settle(self: &Arc<Self>, extents: &ExtentMap) -> Outcome<()> {
        self.await_delivery()?;
        if !self.courier.secures || !self.segment.drains() {
            return Ok(());
        }
        let own = extents.iter().filter(|extent| extent.segment == self.segment);
        let ranges: RangeSet<u64> = own.map(|extent| extent.at..extent.at + extent.len).collect();
        let request =
            Request::Secure { segment: self.segment, ranges: ranges.into_iter().collect() };
        self.courier.benefactors.insist(self.benefactor, &request, NO_PAYLOAD, &mut [])
    }

    /// Returns when the benefactor has all that was written so far.
    pub fn await_delivery(self: &Arc<Self>) -> Outcome<()> {
        self.dispatch(self.transit.lock());
        let mut transit = self.transit.lock();
        self.delivered.wait_while(&mut transit, |transit| transit.in_flight > 0);
        transit.failure.clone().map_or(Ok(()), Err)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (segment, used) = (self.segment, *self.used.get_mut());
        let request = if self.deferred {
            self.courier.deferred.fetch_sub(self.size, SeqCst);
            Request::Committed { segment, used }
        } else {
            Request::Seal { segment, used }
        };
        self.courier.seal(self.benefactor, request, ());
        self.courier.unsealed.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_with_bytes_left_to_place_does_not_wait_for_the_link() {
        // The benefactor never answers, so the chunk stays on its way.
        let config = Config::of_one_node("/nonexistent".as_ref());
        let benefactors = Arc::new(Benefactors::new(&config, |_| None));
        let courier = Courier::start(benefactors, &config);
        let segment = SegmentId::new(BenefactorId(0), 1);
        let grant = Grant { segment, size: CHUNK - PAGE, slot: None, free: 0 };
        let mut taken = 0;

        let lease = Lease::new(grant, None, courier.clone());
        lease.write(0, &vec![1; CHUNK as usize], |extent| taken = extent.len);
        assert_eq!((taken, courier.queued_for(lease.benefactor)), (grant.size, 1));
    }
}
