//! The scratch tree. Its inodes are on a device of their own, never get a version or an entry,
//! and keep one live layer for life.

use super::State;
use super::records::{Dentry, ExtentEdit, Inode};
use crate::extent::Extent;
use crate::ids::{Ino, SegmentId, Seq};
use crate::protocol::attributes::{Attr, Kind, Place, Time};
use crate::protocol::manager::{Compaction, Relocation};

const DEVICE: u64 = u64::MAX;

impl State {
    pub(super) fn found_scratch(&mut self) {
        let (at, now) = (Place::scratch(), Time::now());
        let attr = Attr {
            kind: Kind::Directory,
            mode: 0o700,
            uid: self.uid,
            gid: rustix::process::getegid().as_raw(),
            nlink: 2,
            size: 0,
            atime: now,
            mtime: now,
            ctime: now,
        };
        self.inodes.insert(Ino::SCRATCH, Inode::new(&at, attr, DEVICE));
        self.names.insert(at, Dentry { ino: Some(Ino::SCRATCH), until: Seq(0) });
    }

    /// What would make room, if anything would. `size` gives a segment's size.
    pub fn compaction(&self, size: impl Fn(SegmentId) -> u64) -> Compaction {
        let sealed = self.pins.sealed_scratch().map(|(id, live)| (id, live, size(id)));
        let victims = sparsest(sealed.collect());
        let files = self.inodes.range(Ino::SCRATCH..).filter(|_| !victims.is_empty());
        let layers = files.filter_map(|(ino, _)| self.layer(self.live(*ino)?));
        let all = layers.flat_map(|layer| layer.dirty.iter().map(|extent| (layer.ino, extent)));
        Compaction {
            extents: all.filter(|(_, it)| victims.binary_search(&it.segment).is_ok()).collect(),
            changes: self.pins.scratch_changes,
        }
    }

    /// Points extents at their copies, unless they have been overwritten meanwhile. Returns
    /// whether that has emptied a segment.
    pub fn relocate(&mut self, relocations: &[Relocation]) -> bool {
        let mut sources = Vec::new();
        for of_file in relocations.chunk_by(|a, b| a.ino == b.ino) {
            let Some(id) = self.live(of_file[0].ino) else { continue };
            let mut edits = Vec::new();
            for Relocation { from, to, .. } in of_file {
                if from.range() != to.range() || !to.is_in_a_segment() {
                    continue;
                }
                for Extent { offset, len, segment, .. } in self.layers[&id].dirty.surviving(*from) {
                    edits.push(ExtentEdit::Write(to.clip(&(offset..offset + len))));
                    sources.push(segment);
                }
            }
            if !edits.is_empty() {
                self.edit_extents(id, &edits);
            }
        }
        sources.into_iter().any(|segment| !self.is_pinned(segment))
    }
}

/// Of segments with their live bytes and sizes, the emptiest ones of one benefactor whose bytes
/// leave an eighth of a new segment free. Less would not be worth the copying. In order.
fn sparsest(mut segments: Vec<(SegmentId, u64, u64)>) -> Vec<SegmentId> {
    segments.sort_unstable_by_key(|&(id, live, size)| ((live << 20) / size, id));
    let Some(&(first, _, size)) = segments.first() else { return Vec::new() };
    let mut room = size - size / 8;
    let at_home = segments.into_iter().filter(|(id, ..)| id.home() == first.home());
    let mut victims: Vec<_> = at_home
        .map_while(|(id, live, _)| {
            room = room.checked_sub(live)?;
            Some(id)
        })
        .collect();
    victims.sort_unstable();
    victims
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{BenefactorId, Content};

    #[test]
    fn the_emptiest_segments_of_one_benefactor_are_compacted_if_that_pays() {
        let id = |home, serial| SegmentId::new(BenefactorId(home), serial).of(Content::Scratch);
        let lives = [(0, 1, 60), (1, 2, 20), (0, 3, 5), (0, 4, 30)];
        let segments = lives.map(|(home, serial, live)| (id(home, serial), live, 80));
        assert_eq!(sparsest(segments.to_vec()), [id(0, 3), id(0, 4)]);
        assert_eq!(sparsest(vec![(id(0, 1), 70, 80)]), [id(0, 1)]);
        assert_eq!(sparsest(vec![(id(0, 1), 71, 80)]), []);
    }
}
