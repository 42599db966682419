//! Who holds which part of which file.

use super::State;
use crate::fault::{Outcome, refuse};
use crate::ids::{HandleId, Ino, NodeId};
use crate::protocol::locks::{Family, Lock, Mode};

/// A file's locks are stored as one record.
const MOST_LOCKS: usize = 16_384;

impl Lock {
    fn shares_owner(&self, other: &Self) -> bool {
        (self.family, self.node, self.owner) == (other.family, other.node, other.owner)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    fn excludes(&self, wanted: &Self) -> bool {
        let modes = [self.mode, wanted.mode];
        self.family == wanted.family
            && !self.shares_owner(wanted)
            && self.overlaps(wanted)
            && modes.contains(&Mode::Exclusive)
            && !modes.contains(&Mode::Unlocked)
    }
}

/// The new lock replaces what its owner had of that range, and joins neighbours like itself.
fn with_lock(held: &[Lock], wanted: Lock) -> Vec<Lock> {
    let (mut locks, mut joined) = (Vec::new(), wanted);
    let (before, after) = (wanted.first.saturating_sub(1), wanted.last.saturating_add(1));
    for &old in held {
        if !old.shares_owner(&wanted) || old.last < before || old.first > after {
            locks.push(old);
        } else if (old.mode, old.handle) == (wanted.mode, wanted.handle) {
            (joined.first, joined.last) = (joined.first.min(old.first), joined.last.max(old.last));
        } else {
            locks.extend((old.first < wanted.first).then_some(Lock { last: before, ..old }));
            locks.extend((old.last > wanted.last).then_some(Lock { first: after, ..old }));
        }
    }
    locks.extend((wanted.mode != Mode::Unlocked).then_some(joined));
    locks
}

impl State {
    pub fn locks(&self, ino: Ino) -> &[Lock] {
        self.locks.get(&ino).map_or(&[], Vec::as_slice)
    }

    pub fn lock_in_the_way(&self, ino: Ino, wanted: &Lock) -> Option<Lock> {
        self.locks(ino).iter().find(|held| held.excludes(wanted)).copied()
    }

    /// Returns the lock that is in the way, if one is.
    pub fn set_lock(&mut self, ino: Ino, wanted: Lock) -> Outcome<Option<Lock>> {
        // A request may outlive its mount.
        if !self.handles.contains_key(&wanted.handle) {
            return refuse(libc::ENOLCK);
        }
        if let Some(held) = self.lock_in_the_way(ino, &wanted) {
            // As in Linux, or two that convert their shared locks would wait for each other.
            if wanted.family == Family::Flock {
                self.drop_locks(ino, |lock| lock.shares_owner(&wanted));
            }
            return Ok(Some(held));
        }
        let locks = with_lock(self.locks(ino), wanted);
        if locks.len() > MOST_LOCKS {
            return refuse(libc::ENOLCK);
        }
        self.store_locks(ino, locks);
        if self.handles[&wanted.handle].lost_lock && wanted.mode != Mode::Unlocked {
            self.handles.edit(&wanted.handle).lost_lock = false;
        }
        Ok(None)
    }

    /// Closing any descriptor of a file ends the process's `fcntl` locks on it.
    pub fn close_locks(&mut self, ino: Ino, handle: HandleId, owner: u64) {
        let Some(node) = self.handles.get(&handle).map(|handle| handle.node) else { return };
        self.drop_locks(ino, |it| (it.family, it.node, it.owner) == (Family::Fcntl, node, owner));
    }

    /// If the node comes back, its writes must not land on those of the next holder.
    pub fn break_locks(&mut self, ino: Ino, node: NodeId) {
        let held = self.locks(ino).iter().filter(|lock| lock.node == node);
        for handle in held.map(|lock| lock.handle).collect::<Vec<_>>() {
            if self.handles.contains_key(&handle) {
                self.handles.edit(&handle).lost_lock = true;
            }
        }
        self.drop_locks(ino, |lock| lock.node == node);
    }

    pub fn drop_locks(&mut self, ino: Ino, ended: impl Fn(&Lock) -> bool) {
        if self.locks(ino).iter().any(&ended) {
            let left = self.locks(ino).iter().filter(|lock| !ended(lock)).copied().collect();
            self.store_locks(ino, left);
        }
    }

    fn store_locks(&mut self, ino: Ino, locks: Vec<Lock>) {
        if locks.is_empty() {
            self.locks.remove(&ino);
        } else {
            self.locks.insert(ino, locks);
        }
    }
}
