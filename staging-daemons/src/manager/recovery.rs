//! What the manager does differently for a dead area.

use super::Manager;
use crate::drain::rescue;
use crate::fault::{Fault, Outcome};
use crate::ids::NodeId;
use crate::metadata::Maker;
use crate::protocol::attributes::Time;
use crate::protocol::{Benefactors, ManagerClient};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The files that were not delivered, and why.
pub(super) type Rescued = Outcome<Vec<(String, Fault)>>;

impl Manager {
    /// Absent nodes will never say that their files are closed.
    pub(super) fn release_dead_nodes(&self) {
        if self.config.recovering {
            let nodes = (0..self.config.nodes.len() as u16).map(NodeId);
            self.ledger.change(|state| nodes.for_each(|node| state.release_node(node)));
        }
    }

    pub(super) fn drain_or_rescue(&self) {
        // A benefactor that is slow to start must not count as a failure of the drain.
        let all_up = self.config.recovering.then(|| self.roster.await_verdict(Duration::MAX));
        let Some(to) = &self.config.rescue_to else { self.drain.run() };
        let all_up = all_up.flatten().unwrap_or(Ok(())).map_err(Fault::io);
        let rescued = all_up.and_then(|()| self.rescue(to));
        *self.rescued.lock() = Some(rescued);
    }

    fn rescue(&self, to: &Path) -> Rescued {
        self.ledger.change(|state| state.settle_pending());
        for (ino, beside) in self.ledger.read(|state| state.abandoned()) {
            let _names = self.ledger.pfs_names.read();
            // The PFS may be out of reach, and then has no such name to replace.
            let _ = self.check_name(&beside);
            let maker = Maker { gid: self.user.gid, now: Time::now() };
            self.ledger.change(|state| state.publish_partial(ino, &beside, maker))?;
        }
        // Only a client of the manager reads twins.
        let manager = Arc::new(ManagerClient::new(&self.config));
        rescue(&self.ledger, &Benefactors::through(&self.config, manager), &self.config.dir, to)
    }

    /// Fails unless every file was delivered, so that the nodes keep their data.
    pub(super) fn await_rescue(&self, wait: Duration) -> Outcome<bool> {
        let started = Instant::now();
        while started.elapsed() < wait {
            match &*self.rescued.lock() {
                Some(Ok(failures)) if failures.is_empty() => return Ok(true),
                Some(Ok(_)) => return Err(Fault::io("not every file could be delivered")),
                Some(Err(fault)) => return Err(Fault::io(fault.to_string())),
                None => {}
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(false)
    }
}
