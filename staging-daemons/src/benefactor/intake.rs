//! Takes in what mounts and partners send: chunks, and word that a segment is complete.

use super::Store;
use crate::config::Config;
use crate::fault::{During, Outcome, refuse};
use crate::ids::SegmentId;
use crate::wire::Payloads;
use parking_lot::RwLock;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

const GATES: usize = 64;

pub struct Intake {
    store: Arc<Store>,
    run_dir: PathBuf,
    /// Held while a chunk arrives in a slot. A chunk that its sender has given up on, and has sent
    /// again, must end before its segment is sealed, or it could land in the slot's next segment.
    gates: [RwLock<()>; GATES],
}

impl Intake {
    pub fn new(config: &Config, store: Arc<Store>) -> Self {
        let gates = std::array::from_fn(|_| RwLock::default());
        Self { store, run_dir: config.run_dir.clone(), gates }
    }

    fn gate(&self, segment: SegmentId) -> &RwLock<()> {
        &self.gates[segment.0 as usize % GATES]
    }

    pub fn put(&self, segment: SegmentId, at: u64, payloads: &mut Payloads) -> Outcome<()> {
        let (gate, len) = (self.gate(segment).read(), payloads.unread());
        if let Some(received) =
            self.store.receive(segment, at, len, |room| payloads.read_exact(room))
        {
            return Ok(received?);
        }
        drop(gate);
        self.store.put(segment, at, payloads.read_into_buffer()?)
    }

    pub fn lease_twin(&self, twin: SegmentId) -> Outcome<bool> {
        let _gate = self.gate(twin).write();
        self.store.lease_twin(twin)
    }

    /// False if the twin is not leased.
    pub fn copy(
        &self,
        twin: SegmentId,
        ranges: &[Range<u64>],
        payloads: &mut Payloads,
    ) -> Outcome<bool> {
        let _gate = self.gate(twin).read();
        if !self.store.is_leased(twin) {
            return Ok(false);
        }
        let mut spare = Vec::new();
        for range in ranges {
            let len = range.end.saturating_sub(range.start) as usize;
            if len > payloads.unread() {
                return refuse(libc::EINVAL);
            }
            match self.store.receive(twin, range.start, len, |room| payloads.read_exact(room)) {
                Some(received) => received?,
                None => {
                    spare.resize(len, 0);
                    payloads.read_exact(&mut spare)?;
                    self.store.put(twin, range.start, &spare)?;
                }
            }
        }
        Ok(true)
    }

    pub fn seal(&self, segment: SegmentId, used: u64) -> Outcome<()> {
        let _gate = self.gate(segment).write();
        self.store.seal(segment, used)
    }

    /// A file, as it must outlive this process. It need not outlive the mount, which would commit.
    fn marker(&self, segment: SegmentId) -> PathBuf {
        self.run_dir.join(format!("uncommitted-{:016x}", segment.0))
    }

    pub fn filled(&self, segment: SegmentId, used: u64) -> Outcome<()> {
        let _gate = self.gate(segment).write();
        // One that its sender gave up on may come after `committed`, and nothing would unmark it.
        if self.store.leased_slot(segment).is_none() {
            return Ok(());
        }
        File::create(self.marker(segment)).during(|| "cannot write to the run directory".into())?;
        self.store.seal(segment, used)
    }

    pub fn committed(&self, segment: SegmentId, used: u64) -> Outcome<()> {
        let _gate = self.gate(segment).write();
        let _ = fs::remove_file(self.marker(segment));
        self.store.seal(segment, used).map(|()| self.store.announce(segment))
    }

    /// The manager must not hear of it yet: it would find no extent there, and free it.
    pub fn is_uncommitted(&self, segment: SegmentId) -> bool {
        self.marker(segment).try_exists().unwrap_or(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::benefactor::Purpose;
    use std::time::Duration;

    #[test]
    fn a_late_repeat_of_filled_does_not_hide_a_committed_segment() {
        let dir = tempfile::tempdir().unwrap();
        let config = Config::of_one_node(dir.path());
        let store = Arc::new(Store::open(&config, config.members()[0]).unwrap());
        store.fault_in();
        let segment = store.lease(Duration::ZERO, Purpose::Staging).unwrap().unwrap().segment;
        let intake = Intake::new(&config, store);

        for _ in 0..2 {
            intake.filled(segment, 1).unwrap();
            assert!(intake.is_uncommitted(segment));
        }
        intake.committed(segment, 1).unwrap();
        intake.filled(segment, 1).unwrap();
        assert!(!intake.is_uncommitted(segment));
    }
}
