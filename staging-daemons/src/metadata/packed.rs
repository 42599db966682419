//! The stored form of a batch of extents. Each is five differences from the one before, so that
//! runs and strides repeat themselves, and LZ4 then leaves little of them.

use super::records::ExtentEdit;
use crate::extent::{END_OF_FILES, Extent};
use crate::ids::SegmentId;
use crate::wire::{decode, encode};
use std::io;

const START: Extent = Extent { offset: 0, len: 0, segment: SegmentId::NONE, at: 0 };

/// Where the bytes would be if they continued `last`.
fn expected_at(last: Extent, segment: SegmentId) -> u64 {
    if segment == last.segment { last.at.wrapping_add(last.len) } else { 0 }
}

pub fn pack(edits: &[ExtentEdit]) -> Vec<u8> {
    let (mut numbers, mut last) = (Vec::with_capacity(5 * edits.len()), START);
    for edit in edits {
        let (kind, extent) = match *edit {
            ExtentEdit::Write(extent) => (0, extent),
            ExtentEdit::Drained(extent) => (1, extent),
            ExtentEdit::Truncate(offset) => (2, Extent { offset, len: 0, ..last }),
        };
        let differences = [
            kind,
            extent.offset.wrapping_sub(last.end()),
            extent.len.wrapping_sub(last.len),
            extent.segment.0.wrapping_sub(last.segment.0),
            extent.at.wrapping_sub(expected_at(last, extent.segment)),
        ];
        numbers.extend(differences.map(u64::cast_signed));
        last = extent;
    }
    lz4_flex::compress_prepend_size(&encode(&numbers))
}

pub fn unpack(bytes: &[u8]) -> io::Result<Vec<ExtentEdit>> {
    // LZ4 shrinks nothing more than 255 times, so a larger size is damage, and gets no memory.
    let (size, _) = lz4_flex::block::uncompressed_size(bytes).map_err(io::Error::other)?;
    if size > 255 * bytes.len() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let plain = lz4_flex::decompress_size_prepended(bytes).map_err(io::Error::other)?;
    let mut last = START;
    let edit = |numbers: &[i64]| {
        let &[kind @ 0..=2, offset, len, segment, at] = numbers else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let segment = SegmentId(last.segment.0.wrapping_add_signed(segment));
        last = Extent {
            offset: last.end().wrapping_add_signed(offset),
            len: last.len.wrapping_add_signed(len),
            segment,
            at: expected_at(last, segment).wrapping_add_signed(at),
        };
        if last.offset.saturating_add(last.len) > END_OF_FILES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(match kind {
            0 => ExtentEdit::Write(last),
            1 => ExtentEdit::Drained(last),
            _ => ExtentEdit::Truncate(last.offset),
        })
    };
    decode::<Vec<i64>>(&plain)?.chunks(5).map(edit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{frugally, number};
    use crate::ids::BenefactorId;
    use crate::size::MIB;
    use proptest::prelude::*;

    #[test]
    fn a_gib_striped_over_sixteen_benefactors_takes_under_a_kib() {
        let chunk = |n: u64| {
            let segment = SegmentId::new(BenefactorId(n as u16 % 16), 77 + n / 512);
            ExtentEdit::Write(Extent { offset: n * MIB, len: MIB, segment, at: n / 16 % 32 * MIB })
        };
        assert!(pack(&(0..1024).map(chunk).collect::<Vec<_>>()).len() < 1024);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn damage_is_an_error_or_gives_extents_of_a_file(
            numbers in prop::collection::vec((0..3u64, [number(), number(), number(), number()]), 0..6),
            flip in prop::option::of(any::<(prop::sample::Index, u8)>()),
        ) {
            let numbers = numbers.iter().flat_map(|(kind, rest)| [kind].into_iter().chain(rest));
            let numbers: Vec<_> = numbers.map(|number| number.cast_signed()).collect();
            let mut bytes = lz4_flex::compress_prepend_size(&encode(&numbers));
            if let Some((at, bits)) = flip {
                *at.get_mut(&mut bytes) ^= bits;
            }
            for edit in frugally(|| unpack(&bytes)).unwrap_or_default() {
                if let ExtentEdit::Write(extent) = edit {
                    prop_assert!(extent.end() <= END_OF_FILES);
                }
            }
        }

        #[test]
        fn edits_come_back(edits in prop::collection::vec((0..3, 0..1u64 << 62, 0..MIB, any::<u64>(), 0..MIB), 0..20)) {
            let edits: Vec<_> = edits.into_iter().map(|(kind, offset, len, segment, at)| {
                let extent = Extent { offset, len, segment: SegmentId(segment << 63), at };
                [ExtentEdit::Write(extent), ExtentEdit::Drained(extent), ExtentEdit::Truncate(offset)][kind as usize]
            }).collect();
            prop_assert_eq!(unpack(&pack(&edits)).unwrap(), edits);
        }
    }
}
