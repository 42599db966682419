//! Which segment holds which bytes of a file.

use crate::ids::SegmentId;
use crate::size::LARGEST_SEGMENT;
use rangemap::RangeMap;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The largest file, as on Linux.
pub const END_OF_FILES: u64 = i64::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(u64, u64, SegmentId, u64)")]
pub struct Extent {
    pub offset: u64,
    pub len: u64,
    pub segment: SegmentId,
    /// Where in the segment the bytes begin.
    pub at: u64,
}

impl TryFrom<(u64, u64, SegmentId, u64)> for Extent {
    type Error = &'static str;

    fn try_from(
        (offset, len, segment, at): (u64, u64, SegmentId, u64),
    ) -> Result<Self, Self::Error> {
        let room = if segment == SegmentId::NONE { END_OF_FILES } else { LARGEST_SEGMENT };
        let fits = offset.saturating_add(len) <= END_OF_FILES && at.saturating_add(len) <= room;
        fits.then_some(Self { offset, len, segment, at }).ok_or("an extent is out of range")
    }
}

impl Extent {
    pub fn is_in_a_segment(&self) -> bool {
        self.segment != SegmentId::NONE
    }

    pub fn end(&self) -> u64 {
        self.offset + self.len
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.end()
    }

    /// The part inside `range`, which must overlap it.
    pub fn clip(&self, range: &Range<u64>) -> Self {
        let offset = self.offset.max(range.start);
        let len = self.end().min(range.end) - offset;
        Self { offset, len, segment: self.segment, at: self.at.wrapping_add(offset - self.offset) }
    }

    /// The same range with no segment, so that it merges with its like.
    pub fn without_segment(&self) -> Self {
        Self { segment: SegmentId::NONE, at: self.offset, ..*self }
    }
}

/// Equal for every byte of a run, so that the map merges runs and splits them for free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Origin {
    segment: SegmentId,
    shift: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExtentMap(RangeMap<u64, Origin>);

impl ExtentMap {
    /// Lays `extent` over whatever is there.
    pub fn insert(&mut self, extent: Extent) {
        if extent.len > 0 {
            let shift = extent.at.wrapping_sub(extent.offset);
            self.0.insert(extent.range(), Origin { segment: extent.segment, shift });
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.0.remove(range);
        }
    }

    /// The extents inside `range`, clipped to it, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Extent> + '_ {
        let window = range.clone();
        self.0.overlapping(range).filter_map(move |(run, origin)| {
            let (offset, end) = (run.start.max(window.start), run.end.min(window.end));
            let at = offset.wrapping_add(origin.shift);
            (offset < end).then(|| Extent {
                offset,
                len: end - offset,
                segment: origin.segment,
                at,
            })
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Extent> + '_ {
        self.within(0..END_OF_FILES)
    }

    /// The parts of `extent` that nothing has replaced.
    pub fn surviving(&self, extent: Extent) -> impl Iterator<Item = Extent> + '_ {
        self.within(extent.range()).filter(move |found| *found == extent.clip(&found.range()))
    }

    pub fn gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        if range.is_empty() { Vec::new() } else { self.0.gaps(&range).collect() }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Extent> for ExtentMap {
    fn from_iter<I: IntoIterator<Item = Extent>>(extents: I) -> Self {
        let mut map = Self::default();
        extents.into_iter().for_each(|extent| map.insert(extent));
        map
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_run_of_writes_is_one_record() {
        let write =
            |n: u64| Extent { offset: 500 + n * 100, len: 100, segment: SegmentId(1), at: n * 100 };
        assert_eq!((0..1000).map(write).collect::<ExtentMap>().len(), 1);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_byte_comes_from_its_last_write(
            writes in prop::collection::vec((0..90u64, 0..20u64, 1..3u64, 0..50u64), 0..30),
            from in 0..60u64,
            len in 0..50u64,
        ) {
            let mut bytes = [None; 110];
            let mut map = ExtentMap::default();
            for (offset, len, segment, at) in writes {
                map.insert(Extent { offset, len, segment: SegmentId(segment), at });
                (0..len).for_each(|n| bytes[(offset + n) as usize] = Some((segment, at + n)));
            }
            let mut found = vec![None; len as usize];
            for e in map.within(from..from + len) {
                (0..e.len).for_each(|n| found[(e.offset - from + n) as usize] = Some((e.segment.0, e.at + n)));
            }
            prop_assert_eq!(&found[..], &bytes[from as usize..(from + len) as usize]);
        }
    }
}
