//! A benefactor's DRAM: a file on a tmpfs that it and the node's mount both map. A table in the
//! file says what each slot holds, so the data outlives both processes.

use crate::config::Contribution;
use crate::ids::SegmentId;
use crate::size::{HUGE_PAGE, PAGE};
use rustix::fs::FallocateFlags;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

const FORMAT: u64 = u64::from_le_bytes(*b"nvmbuf01");
const HEADER_WORDS: usize = 8;
const SLOT_WORDS: usize = 3;
const MADV_POPULATE_WRITE: i32 = 23;
const MADV_COLLAPSE: i32 = 25;

#[derive(Clone, Copy)]
pub enum Counter {
    NextSerial = 2,
    SsdWritten = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Empty, or a copy of something that is also further down.
    Spare = 0,
    Leased = 1,
    Sealed = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub segment: SegmentId,
    pub phase: Phase,
    pub used: u64,
}

pub struct Arena {
    file: File,
    mapping: (*mut u8, usize),
    start: *mut u8,
    slots: usize,
    segment_size: u64,
}

// SAFETY: the table is only touched through atomics, and a slot's bytes as `write` and `read` say.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    /// Makes the file if it is not there. Its pages are allocated later, by `reserve`.
    pub fn open(path: &Path, gives: Contribution) -> io::Result<Self> {
        let segment_size = gives.segment_size();
        let slots = (gives.memory / segment_size) as usize;
        let data = slots as u64 * segment_size;
        let table = (((HEADER_WORDS + slots * SLOT_WORDS) * 8) as u64).next_multiple_of(PAGE);
        let mut options = File::options();
        let file =
            options.read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        rustix::fs::fallocate(&file, FallocateFlags::empty(), data, table)?;

        let len = (data + table) as usize;
        let room = len + HUGE_PAGE as usize;
        // SAFETY: the fixed mapping lies inside the range that was just reserved for it. Huge
        // pages need the address aligned as the file offset is.
        let (mapping, start) = unsafe {
            let range = mm::mmap_anonymous(
                std::ptr::null_mut(),
                room,
                ProtFlags::empty(),
                MapFlags::PRIVATE,
            )?;
            let aligned = range.map_addr(|address| address.next_multiple_of(HUGE_PAGE as usize));
            let access = ProtFlags::READ | ProtFlags::WRITE;
            (range, mm::mmap(aligned, len, access, MapFlags::SHARED | MapFlags::FIXED, &file, 0)?)
        };
        let arena = Self {
            file,
            mapping: (mapping.cast(), room),
            start: start.cast(),
            slots,
            segment_size,
        };
        for (word, expected) in [(0, FORMAT), (1, segment_size)] {
            if arena
                .word(word)
                .compare_exchange(0, expected, SeqCst, SeqCst)
                .is_err_and(|found| found != expected)
            {
                return Err(io::Error::other("the buffers were made by another release"));
            }
        }
        Ok(arena)
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    pub fn segment_size(&self) -> u64 {
        self.segment_size
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        assert!(index < HEADER_WORDS + self.slots * SLOT_WORDS);
        // SAFETY: the table follows the slots, is page-aligned and has that many words.
        unsafe {
            &*self.start.add(self.slots * self.segment_size as usize).cast::<AtomicU64>().add(index)
        }
    }

    fn field(&self, slot: usize, field: usize) -> &AtomicU64 {
        self.word(HEADER_WORDS + slot * SLOT_WORDS + field)
    }

    fn address(&self, slot: usize, at: u64, len: usize) -> *mut u8 {
        assert!(slot < self.slots && at.saturating_add(len as u64) <= self.segment_size);
        // SAFETY: inside the mapping, as just checked.
        unsafe { self.start.add(slot * self.segment_size as usize + at as usize) }
    }

    pub fn counter(&self, counter: Counter) -> &AtomicU64 {
        self.word(counter as usize)
    }

    pub fn slot(&self, slot: usize) -> Slot {
        let phase = match self.field(slot, 1).load(SeqCst) {
            0 => Phase::Spare,
            1 => Phase::Leased,
            _ => Phase::Sealed,
        };
        let used = self.field(slot, 2).load(SeqCst).min(self.segment_size);
        Slot { segment: self.segment_in(slot), phase, used }
    }

    /// Whether no segment is in two slots, and each sealed slot has one. Only for its benefactor.
    pub fn is_sound(&self) -> bool {
        let mut seen = std::collections::HashSet::new();
        (0..self.slots).map(|slot| self.slot(slot)).all(|Slot { segment, phase, .. }| {
            if segment == SegmentId::NONE { phase != Phase::Sealed } else { seen.insert(segment) }
        })
    }

    /// The phase goes last, so that a crash in between leaves the slot as it was, or spare.
    pub fn set_slot(&self, slot: usize, to: Slot) {
        self.field(slot, 0).store(to.segment.0, SeqCst);
        self.field(slot, 2).store(to.used, SeqCst);
        self.field(slot, 1).store(to.phase as u64, SeqCst);
    }

    fn segment_in(&self, slot: usize) -> SegmentId {
        SegmentId(self.field(slot, 0).load(SeqCst))
    }

    /// Where in the file the word is that names the slot's segment.
    pub fn guard_offset(&self, slot: usize) -> u64 {
        (self.field(slot, 0).as_ptr().addr() - self.start.addr()) as u64
    }

    pub fn find(&self, segment: SegmentId, guess: usize) -> Option<usize> {
        (guess.min(self.slots)..self.slots)
            .chain(0..guess.min(self.slots))
            .find(|&slot| self.segment_in(slot) == segment)
    }

    /// Only the holder of the slot's lease calls this, once for each byte.
    pub fn write(&self, slot: usize, at: u64, bytes: &[u8]) {
        // SAFETY: in bounds, and no extent names these bytes yet, so nobody uses them.
        unsafe { super::copy::into_buffer(self.address(slot, at, bytes.len()), bytes) }
    }

    /// As `write`, for bytes that come from a socket.
    pub fn fill<T>(
        &self,
        slot: usize,
        at: u64,
        len: usize,
        writer: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        // SAFETY: as in `write`. A repeated chunk brings the bytes that are there already.
        writer(unsafe { std::slice::from_raw_parts_mut(self.address(slot, at, len), len) })
    }

    /// False if the slot holds another segment, or came to while it was read.
    pub fn read(&self, slot: usize, segment: SegmentId, at: u64, into: &mut [u8]) -> bool {
        self.lend(slot, segment, at, into.len(), |bytes| into.copy_from_slice(bytes)).is_some()
    }

    /// Lets `reader` see bytes in place. `None` says that the slot was reused meanwhile, and that
    /// whatever was made of them must be thrown away.
    pub fn lend<T>(
        &self,
        slot: usize,
        segment: SegmentId,
        at: u64,
        len: usize,
        reader: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        if self.segment_in(slot) != segment {
            return None;
        }
        // SAFETY: in bounds. The bytes change only after the slot's id has, and ids never come
        // back, so the second check tells whether they were stable.
        let result =
            reader(unsafe { std::slice::from_raw_parts(self.address(slot, at, len), len) });
        fence(SeqCst);
        (self.segment_in(slot) == segment).then_some(result)
    }

    /// Allocates a slot's pages, so that a full tmpfs gives an error here and not SIGBUS later.
    pub fn reserve(&self, slot: usize) -> io::Result<()> {
        let (offset, len) = (slot as u64 * self.segment_size, self.segment_size);
        if len.is_multiple_of(HUGE_PAGE) {
            // One page in each is all that collapsing needs; it allocates the rest at once.
            for huge in (offset..offset + len).step_by(HUGE_PAGE as usize) {
                rustix::fs::fallocate(&self.file, FallocateFlags::empty(), huge, PAGE)?;
            }
            self.advise(slot, MADV_COLLAPSE);
        }
        rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(&self.file, FallocateFlags::empty(), offset, len)
        })?;
        self.map_ahead(slot);
        Ok(())
    }

    /// Enters a slot's pages into this process's page table in one go.
    pub fn map_ahead(&self, slot: usize) {
        self.advise(slot, MADV_POPULATE_WRITE);
    }

    /// Older kernels refuse the advice, and are only slower for it.
    fn advise(&self, slot: usize, advice: i32) {
        // SAFETY: the range is ours, and neither advice changes its contents.
        unsafe {
            libc::madvise(self.address(slot, 0, 0).cast(), self.segment_size as usize, advice)
        };
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: nothing borrowed from the mapping outlives `self`.
        let _ = unsafe { mm::munmap(self.mapping.0.cast(), self.mapping.1) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::MIB;

    #[test]
    fn data_outlives_the_mapping_and_a_reused_slot_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let open = || {
            Arena::open(&dir.path().join("a"), Contribution { memory: 3 * MIB, ssd: 0 }).unwrap()
        };
        let held = Slot { segment: SegmentId(7), phase: Phase::Sealed, used: 15 };
        let first = open();
        first.reserve(2).unwrap();
        first.set_slot(2, held);
        first.write(2, 10, b"bytes");
        drop(first);

        let (arena, mut found) = (open(), [0; 5]);
        assert_eq!((arena.find(held.segment, 0), arena.slot(2)), (Some(2), held));
        assert!(arena.read(2, held.segment, 10, &mut found) && &found == b"bytes");
        let reuse = |_: &[u8]| arena.set_slot(2, Slot { segment: SegmentId(8), ..held });
        assert_eq!(arena.lend(2, held.segment, 10, 5, reuse), None);
    }
}
