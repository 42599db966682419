//! A benefactor whose answer was lost may still be writing, and that write could land on top of a
//! newer one, or in a file that has been published since. So the drain waits until it has stopped.

use super::Drain;
use crate::fault::{Fault, Outcome};
use crate::ids::BenefactorId;
use crate::protocol::benefactor::Request;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A benefactor starts no write for a connection that has ended, which it knows by then.
const GIVES_UP_WITHIN: Duration = Duration::from_secs(25);

/// Each with when it was lost sight of, and why it is out of reach.
pub struct Strays(Mutex<BTreeMap<BenefactorId, (Instant, Fault)>>);

impl Strays {
    /// These may be writing for an earlier manager.
    pub fn new(inherited: impl Iterator<Item = BenefactorId>) -> Self {
        let unasked = (Instant::now(), Fault::new(libc::ENOTCONN, ""));
        Self(Mutex::new(inherited.map(|id| (id, unasked.clone())).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn add(&self, id: BenefactorId, fault: Fault) {
        self.0.lock().entry(id).or_insert((Instant::now(), fault));
    }

    /// A stray gets no task until it has answered, so the wait for it never begins anew.
    pub fn check(&self, id: BenefactorId) -> Outcome<()> {
        self.0.lock().get(&id).map_or(Ok(()), |(_, fault)| Err(fault.clone()))
    }
}

impl Drain {
    pub(super) fn await_strays(&self) {
        let began = Instant::now();
        loop {
            let strays: Vec<BenefactorId> = self.strays.0.lock().keys().copied().collect();
            if self.in_parallel(&strays, |id| self.quiesce(*id)).is_ok() {
                return;
            }
            let pause = began.elapsed() / 8;
            std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(500)));
        }
    }

    /// Fails if it may still be writing.
    fn quiesce(&self, id: BenefactorId) -> Outcome<()> {
        let Err(fault) = self.benefactors.call::<()>(id, &Request::Quiesce) else {
            self.strays.0.lock().remove(&id);
            return Ok(());
        };
        let since = self.strays.0.lock().get_mut(&id).map(|(since, why)| {
            *why = fault.clone();
            *since
        });
        let gave_up = since.is_none_or(|since| since.elapsed() > GIVES_UP_WITHIN);
        if gave_up || self.benefactors.has_ended(id) { Ok(()) } else { Err(fault) }
    }
}
