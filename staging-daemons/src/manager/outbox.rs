//! Holds replies back until Redis has what they tell of. Under load, one thread stores for all and
//! sends their replies, which spares each connection's thread a sleep and a wake-up.

use crate::metadata::Ledger;
use crate::threads;
use crate::wire::{Payloads, Postponed};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// Up to this many threads wait for Redis themselves, which is quicker when there are few.
const FEW: usize = 2;
const MOMENT: Duration = Duration::from_millis(1);

/// What a reply waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// All changes so far.
    Stored,
    /// The same, but no application waits for it, so it can share the next request's commit.
    Leisurely,
    /// It says only that a name does not exist.
    Removals,
}

pub struct Outbox {
    ledger: Arc<Ledger>,
    waiting: Arc<AtomicUsize>,
    lingering: AtomicUsize,
    postponed: mpsc::Sender<Postponed>,
}

impl Outbox {
    pub fn start(ledger: Arc<Ledger>) -> Self {
        let (postponed, queue) = mpsc::channel::<Postponed>();
        let outbox = Self {
            ledger: ledger.clone(),
            waiting: Arc::default(),
            lingering: 0.into(),
            postponed,
        };
        let waiting = outbox.waiting.clone();
        threads::spawn("outbox", move || {
            for first in &queue {
                let replies: Vec<_> = std::iter::once(first).chain(queue.try_iter()).collect();
                ledger.store();
                let count = replies.len();
                replies.into_iter().for_each(Postponed::send);
                waiting.fetch_sub(count, Relaxed);
            }
        });
        outbox
    }

    /// Returns what the handler should.
    pub fn release(&self, reply: Vec<u8>, wait: Wait, payloads: &mut Payloads) -> Vec<u8> {
        if wait == Wait::Removals {
            self.ledger.store_removals();
            return reply;
        }
        let join = |others| (others < FEW).then_some(others + 1);
        if wait == Wait::Leisurely && self.lingering.fetch_update(Relaxed, Relaxed, join).is_ok() {
            self.ledger.store_within(MOMENT);
            self.lingering.fetch_sub(1, Relaxed);
            return reply;
        }
        if self.waiting.fetch_add(1, Relaxed) >= FEW && reply.len() <= Postponed::LONGEST {
            self.postponed.send(payloads.postpone(reply)).expect("the outbox never stops");
            return Vec::new();
        }
        self.ledger.store();
        self.waiting.fetch_sub(1, Relaxed);
        reply
    }
}
