//! The store's side of the agent's work: a sealed segment leaves the DRAM for an SSD.

use super::Store;
use crate::fault::{During, Outcome};
use crate::ids::{Content, SegmentId};
use crate::segment::arena::{Counter, Phase, Slot};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A sealed segment on its way out of the DRAM.
pub struct Move {
    slot: usize,
    pub segment: SegmentId,
    pub used: u64,
}

impl Store {
    pub fn next_move(&self) -> Move {
        let mut held = self.held.lock();
        loop {
            let refused = held.refused;
            let holds = |slot, content| self.arena.slot(slot).segment.holds(content);
            // Scratch never goes to a partner: compaction must free room where it took some.
            let movable = |slot| self.member.gives.ssd > 0 || !holds(slot, Content::Scratch);
            let first = |slot| movable(slot) && !refused.is_some_and(|it| holds(slot, it));
            let buffers = &mut held.buffers;
            if let Some(slot) = buffers.start_move(first).or_else(|| buffers.start_move(movable)) {
                let Slot { segment, used, .. } = self.arena.slot(slot);
                return Move { slot, segment, used };
            }
            self.changed.wait(&mut held);
        }
    }

    /// False if the SSD has no room now.
    pub fn copy_to_ssd(&self, moving: &Move) -> Outcome<bool> {
        let mut held = self.held.lock();
        if self.writes_through && self.seal_file(&mut held, moving.segment, moving.used)? {
            return Ok(true);
        }
        if !self.takes(&held, moving.segment, moving.used)? {
            return Ok(false);
        }
        self.book(held, moving.segment, moving.used);
        let room = self
            .files
            .check_headroom(moving.segment, moving.used)
            .during(|| "cannot write to the SSD".into());
        room.and_then(|()| self.write_out(moving.segment, moving.used))
            .inspect_err(|_| self.unbook(moving.segment))?;
        self.held
            .lock()
            .on_ssd
            .entry(moving.segment)
            .and_modify(|entry| entry.phase = Phase::Sealed);
        Ok(true)
    }

    pub(super) fn write_out(&self, segment: SegmentId, used: u64) -> Outcome<()> {
        let written = self.lend(segment, 0, used, |bytes| self.files.store(segment, bytes));
        written
            .expect("a needed segment keeps its slot")
            .during(|| "cannot write to the SSD".into())?;
        self.arena.counter(Counter::SsdWritten).fetch_add(used, SeqCst);
        Ok(())
    }

    /// If the move failed, also waits until another try makes sense.
    pub fn end_move(&self, moving: Move, outcome: &Outcome<bool>, retry_after: Duration) {
        let mut held = self.held.lock();
        let (moved, was_blocked) = (*outcome == Ok(true), held.blocked);
        if moving.segment.holds(Content::Scratch) {
            held.scratch.stuck = outcome.is_err();
            held.refused = (!moved).then_some(Content::Scratch);
        } else {
            held.blocked = !moved;
            held.refused = if moved { held.refused } else { Some(Content::Staged) };
        }
        let overtaken = held.overtaken.remove(&moving.segment);
        if moved || overtaken {
            self.free_slot(&mut held, moving.slot);
            if overtaken {
                Self::make_evictable(&mut held, moving.segment);
            }
            self.changed.notify_all();
        } else {
            held.buffers.cancel_move(moving.slot);
            if held.blocked && !was_blocked {
                self.changed.notify_all();
            }
            self.changed.wait_for(&mut held, retry_after);
        }
    }
}
