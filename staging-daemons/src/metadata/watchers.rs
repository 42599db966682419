//! Which benefactor waits to hear that which segment is no longer needed. Not stored:
//! benefactors say it again after a restart.

use crate::ids::{BenefactorId, SegmentId};
use parking_lot::{Condvar, Mutex};
use std::collections::HashMap;
use std::time::Duration;

#[derive(Default)]
struct Mailbox {
    clean: Mutex<Vec<SegmentId>>,
    arrived: Condvar,
}

pub struct Watchers {
    /// A segment's home, and also its partner once it has moved there.
    waiting: Mutex<HashMap<SegmentId, Vec<BenefactorId>>>,
    mailboxes: Vec<Mailbox>,
}

impl Watchers {
    pub fn new(benefactors: usize) -> Self {
        Self {
            waiting: Mutex::default(),
            mailboxes: (0..benefactors).map(|_| Mailbox::default()).collect(),
        }
    }

    pub fn watch(&self, benefactor: BenefactorId, segment: SegmentId) {
        let mut waiting = self.waiting.lock();
        let watchers = waiting.entry(segment).or_default();
        if !watchers.contains(&benefactor) {
            watchers.push(benefactor);
        }
    }

    /// A segment that nobody watches is not sealed yet, and may be pinned again.
    pub fn unpinned(&self, segment: SegmentId) {
        for benefactor in self.waiting.lock().remove(&segment).unwrap_or_default() {
            let mailbox = &self.mailboxes[usize::from(benefactor.0)];
            mailbox.clean.lock().push(segment);
            mailbox.arrived.notify_all();
        }
    }

    pub fn await_clean(&self, benefactor: BenefactorId, wait: Duration) -> Vec<SegmentId> {
        let mailbox = &self.mailboxes[usize::from(benefactor.0)];
        let mut clean = mailbox.clean.lock();
        mailbox.arrived.wait_while_for(&mut clean, |clean| clean.is_empty(), wait);
        std::mem::take(&mut clean)
    }
}
