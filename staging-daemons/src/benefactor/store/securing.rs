//! The store's part in `sync=ssd` and `copies=2`. Both take their room when a segment is leased:
//! what is not committed cannot drain, so a commit that waited for room could wait for ever.

use super::Store;
use crate::fault::{During, Fault, Outcome, refuse};
use crate::ids::{Content, SegmentId};
use crate::protocol::benefactor::Purpose;
use crate::segment::arena::{Phase, Slot};
use std::ops::Range;
use std::time::Duration;

impl Store {
    /// As opposed to adopted from a partner.
    pub(super) fn is_leased_here(&self, segment: SegmentId) -> bool {
        if segment.holds(Content::Twin) {
            self.mirror_for.contains(&segment.home())
        } else {
            segment.home() == self.member.id
        }
    }

    /// Whether it may still be written to.
    pub fn is_leased(&self, segment: SegmentId) -> bool {
        if self.member.gives.memory > 0 {
            return self.leased_slot(segment).is_some();
        }
        self.is_leased_here(segment) && self.held.lock().filling(segment).is_some()
    }

    pub fn leased_twins(&self) -> Vec<SegmentId> {
        let held = self.held.lock();
        let all = held.in_memory.keys().chain(held.on_ssd.keys());
        let mut twins: Vec<_> = all.copied().filter(|it| it.holds(Content::Twin)).collect();
        drop(held);
        twins.retain(|twin| self.is_leased(*twin));
        twins
    }

    /// False if there is no room now.
    pub fn lease_twin(&self, twin: SegmentId) -> Outcome<bool> {
        if !twin.holds(Content::Twin) || !self.is_leased_here(twin) {
            return refuse(libc::EINVAL);
        }
        let held = self.held.lock();
        let repeated = held.in_memory.contains_key(&twin) || held.on_ssd.contains_key(&twin);
        drop(held);
        Ok(repeated || self.lease_as(twin, Duration::ZERO, Purpose::Staging)?.is_some())
    }

    /// Takes back a lease that no mount has been given.
    pub fn cancel(&self, segment: SegmentId) {
        let mut held = self.held.lock();
        if let Some(slot) = held.in_memory.remove(&segment) {
            self.arena
                .set_slot(slot, Slot { segment: SegmentId::NONE, phase: Phase::Spare, used: 0 });
            held.buffers.free(slot);
        }
        let booked = held.on_ssd.remove(&segment);
        booked.inspect(|entry| held.stop_needing(segment, entry.room));
        drop(held);
        booked.inspect(|_| self.files.remove(segment));
    }

    pub fn writes_through(&self) -> bool {
        self.writes_through
    }

    /// Under `sync=ssd`, returns when these bytes of a leased segment would survive a reboot.
    pub fn write_through(&self, segment: SegmentId, ranges: &[Range<u64>]) -> Outcome<()> {
        if !self.writes_through {
            return Ok(());
        }
        let action = || "cannot write to the SSD".to_owned();
        for range in ranges.iter().filter(|_| self.member.gives.memory > 0) {
            let len = range.end.saturating_sub(range.start);
            self.lend(segment, range.start, len, |bytes| self.put(segment, range.start, bytes))
                .ok_or_else(|| Fault::io("the segment is not leased"))??;
        }
        if !self.is_leased(segment) {
            return Err(Fault::io("the segment is not leased"));
        }
        self.files.sync(segment).during(action)
    }
}
