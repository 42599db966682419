//! `sync=pfs`: an `fsync` returns only when the PFS has all that the job has synced or closed.

use super::caller;
use super::files::Files;
use crate::config::SyncTier;
use crate::fault::{Fault, Outcome, refuse};
use crate::ids::{Ino, Seq};
use crate::protocol::manager::AreaRequest;
use serde::de::DeserializeOwned;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(120);

impl Files {
    pub(super) fn syncs_to_pfs(&self, ino: Ino) -> bool {
        self.sync_tier == SyncTier::Pfs && !ino.is_scratch()
    }

    pub(super) fn await_pfs(&self, thread: u32) -> Outcome<()> {
        let last: Seq = self.ask_area(AreaRequest::Settle(None))?;
        while !self.ask_area::<bool>(AreaRequest::AwaitDrained(last))? {
            if caller::is_dying(thread) {
                return refuse(libc::EINTR);
            }
        }
        Ok(())
    }

    fn ask_area<T: DeserializeOwned>(&self, request: AreaRequest) -> Outcome<T> {
        self.manager.area(request, PATIENCE).map_err(|fault| Fault::io(fault.message))
    }
}
