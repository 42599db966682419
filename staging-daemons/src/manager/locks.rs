//! Answers requests for locks. A waiter is held for a moment and then asks again, so the manager
//! has no queue to lose.

use super::Manager;
use crate::fault::Outcome;
use crate::ids::{HandleId, Ino};
use crate::metadata::State;
use crate::metadata::records::Note;
use crate::protocol::locks::{Lock, LockRequest, Obstacle};
use crate::protocol::manager::RequestId;
use parking_lot::{Condvar, Mutex};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A waiter notices a signal within this time.
const MOMENT: Duration = Duration::from_millis(100);
/// A release that has not followed its close by then is not coming.
const DOUBT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LockWaits {
    /// When handles that hold locks last had a descriptor closed. Taken before the state.
    closed_at: Mutex<HashMap<HandleId, Instant>>,
    changed: Condvar,
}

impl LockWaits {
    pub fn wake(&self) {
        let _no_waiter_is_looking = self.closed_at.lock();
        self.changed.notify_all();
    }

    fn note_close(&self, handle: HandleId) {
        let mut closed_at = self.closed_at.lock();
        closed_at.retain(|_, at| at.elapsed() < DOUBT);
        closed_at.insert(handle, Instant::now());
    }

    fn obstacle(&self, lock: Lock) -> Obstacle {
        let closed = self.closed_at.lock().get(&lock.handle).is_some_and(|at| at.elapsed() < DOUBT);
        Obstacle { lock, in_doubt: closed || lock.silent }
    }
}

impl Manager {
    pub(super) fn lock(&self, id: RequestId, ino: Ino, request: LockRequest) -> Outcome<Vec<u8>> {
        let waits = &self.lock_waits;
        let wanted = match request {
            LockRequest::Close { handle, owner } => {
                waits.note_close(handle);
                let reply = self.once(id, |state| {
                    state.close_locks(ino, handle, owner);
                    Ok(None::<Obstacle>)
                });
                waits.wake();
                return reply;
            }
            LockRequest::Set(wanted) | LockRequest::Await(wanted) | LockRequest::Test(wanted) => {
                wanted
            }
        };
        let in_the_way = |state: &State| state.lock_in_the_way(ino, &wanted);
        if let LockRequest::Await(_) = request {
            let blocked = |_: &mut _| self.ledger.read(in_the_way).is_some();
            waits.changed.wait_while_for(&mut waits.closed_at.lock(), blocked, MOMENT);
        }
        while let Some(held) =
            self.ledger.read(in_the_way).filter(|held| self.roster.is_silent(held.node))
        {
            self.break_locks(ino, held);
        }
        // Repeating this changes nothing, so no reply need be stored.
        let held = match request {
            LockRequest::Test(_) => self.ledger.read(in_the_way),
            _ => self.ledger.change(|state| state.set_lock(ino, wanted))?,
        };
        if held.is_none() || matches!(request, LockRequest::Set(_)) {
            waits.wake();
        }
        Ok(super::files::reply(held.map(|held| waits.obstacle(held))))
    }

    fn break_locks(&self, ino: Ino, held: Lock) {
        let node = &self.config.node_at(held.node).name;
        self.ledger.change(|state| {
            state.break_locks(ino, held.node);
            let file = state.display_path(ino);
            state.note(Note::Warning(format!(
                "{node} stopped answering and lost its lock on {file}"
            )));
        });
    }
}
