//! Tells appends from other writes, so that the drain can make them as appends too.

use super::State;
use super::records::Appending;
use crate::extent::{END_OF_FILES, Extent};
use crate::fault::{Outcome, refuse};
use crate::ids::{Ino, LayerId};
use crate::protocol::attributes::Time;
use rangemap::RangeSet;
use std::ops::Range;

/// More appends than this are not in flight at once; older holes are those of dead writers.
const MOST_HOLES: usize = 4096;

impl State {
    /// Returns the offset, which no other node will get. The bytes follow in a commit.
    pub fn append(&mut self, ino: Ino, len: u64, now: Time) -> Outcome<u64> {
        let offset = self.inode(ino)?.attr.size;
        self.lengthen(ino, offset.saturating_add(len), now)?;
        self.inodes.edit(&ino).reserved.extend((len > 0).then_some(offset..offset + len));
        Ok(offset)
    }

    pub fn grow(&mut self, ino: Ino, size: u64, now: Time) -> Outcome<()> {
        if size > self.inode(ino)?.attr.size {
            let id = self.lengthen(ino, size, now)?;
            self.layers.edit(&id).positioned = true;
        }
        Ok(())
    }

    fn lengthen(&mut self, ino: Ino, size: u64, now: Time) -> Outcome<LayerId> {
        if size > END_OF_FILES {
            return refuse(libc::EFBIG);
        }
        let id = self.layer_to_write(ino);
        self.resized(ino, id, size, now);
        Ok(id)
    }

    pub(super) fn note_positions(&mut self, ino: Ino, id: LayerId, extents: &[Extent]) {
        let reserved = &mut self.inodes.edit(&ino).reserved;
        let mut positioned = reserved.is_empty();
        if !positioned {
            let mut left: RangeSet<u64> = reserved.drain(..).collect();
            for range in extents.iter().map(Extent::range).filter(|range| !range.is_empty()) {
                positioned |= left.gaps(&range).next().is_some();
                left.remove(range);
            }
            reserved.extend(left);
        }
        self.layers.edit(&id).positioned |= positioned;
    }

    /// Must be stored before the bytes that it is about are appended.
    pub fn set_appending(&mut self, id: LayerId, appending: Appending) {
        self.edit_area().wrote_at = Time::now();
        self.layers.edit(&id).appending = Some(appending);
    }

    /// For when the rest goes to another file, which should have all of it.
    pub fn restart_appending(&mut self, id: LayerId) {
        let layer = self.layers.edit(&id);
        layer.appending = Some(Appending { next: layer.size_before, after: None });
    }

    /// That range of the layer is on the PFS, starting at `landed`.
    pub fn appended(&mut self, id: LayerId, range: Range<u64>, landed: u64) {
        let layer = &self.layers[&id];
        let (ino, gaps) = (layer.ino, layer.drained.gaps(range.clone()));
        let holes = &mut self.inodes.edit(&ino).holes;
        holes.extend(gaps.into_iter().map(|gap| (gap.clone(), landed + gap.start - range.start)));
        holes.drain(..holes.len().saturating_sub(MOST_HOLES));
        self.edit_area().pfs_bytes += range.end - range.start;
        self.set_appending(id, Appending { next: range.end, after: None });
    }

    /// The appends in this layer that were in flight when an earlier one was frozen, each with
    /// where on the PFS that left room for it.
    pub fn late_appends(&self, id: LayerId) -> Vec<(Range<u64>, u64)> {
        let layer = &self.layers[&id];
        let mut unplaced: RangeSet<u64> =
            layer.drained.within(0..layer.size_before).map(|extent| extent.range()).collect();
        let mut placed = Vec::new();
        for (hole, landed) in self.inodes[&layer.ino].holes.iter().rev() {
            for late in unplaced.overlapping(hole) {
                let part = late.start.max(hole.start)..late.end.min(hole.end);
                placed.push((part.clone(), landed + part.start - hole.start));
            }
            unplaced.remove(hole.clone());
        }
        placed.extend(unplaced.into_iter().map(|range| (range.clone(), range.start)));
        placed
    }
}
