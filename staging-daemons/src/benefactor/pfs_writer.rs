//! Writes this benefactor's blocks of a file to the PFS, gathering their extents from peers.

use super::Store;
use crate::drain::sync_files;
use crate::extent::Extent;
use crate::fault::{During, Fault, Outcome};
use crate::pause;
use crate::protocol::Benefactors;
use crate::protocol::attributes::Name;
use crate::segment::direct::{AlignedBuffer, DirectWriter};
use crate::size::{MIB, PAGE};
use crate::wire::Pool;
use parking_lot::RwLock;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// The size and alignment of one write to the PFS.
const STRIDE: u64 = 4 * MIB;

pub struct PfsWriter {
    dir: PathBuf,
    store: Arc<Store>,
    peers: Arc<Benefactors>,
    buffers: Pool<AlignedBuffer>,
    /// Held for reading by each write in progress.
    running: RwLock<()>,
}

impl PfsWriter {
    pub fn new(dir: PathBuf, store: Arc<Store>, peers: Arc<Benefactors>) -> Self {
        Self { dir, store, peers, buffers: Pool::default(), running: RwLock::default() }
    }

    pub fn quiesce(&self) {
        drop(self.running.write());
    }

    /// A file's extents are in order and do not overlap. Once the manager has stopped waiting, the
    /// bytes may be outdated, so `is_awaited` is asked before each write.
    pub fn write(
        &self,
        files: &[(Name, Vec<Extent>)],
        is_awaited: impl Fn() -> bool,
    ) -> Outcome<()> {
        let _running = self.running.read();
        let mut buffer = self.buffers.take().unwrap_or_else(|| AlignedBuffer::new(STRIDE as usize));
        let written = files
            .iter()
            .map(|(target, extents)| self.write_file(target, extents, &mut buffer, &is_awaited));
        let written: Vec<File> = written.collect::<Outcome<_>>()?;
        self.buffers.give(buffer);
        sync_files(&written, File::sync_data).during(|| self.action())
    }

    fn action(&self) -> String {
        format!("cannot write to {}", self.dir.display())
    }

    fn write_file(
        &self,
        target: &Name,
        extents: &[Extent],
        buffer: &mut AlignedBuffer,
        is_awaited: impl Fn() -> bool,
    ) -> Outcome<File> {
        if !extents.iter().all(Extent::is_in_a_segment) {
            return crate::fault::refuse(libc::EINVAL);
        }
        let action = || self.action();
        let mut file = DirectWriter::open(&self.dir.join(target.as_path())).during(action)?;
        for (run, parts) in runs(extents) {
            // Starting at the same place in a page keeps the buffer aligned as the file is.
            let bytes = &mut buffer.bytes()[(run.start % PAGE) as usize..]
                [..(run.end - run.start) as usize];
            for part in parts {
                self.fetch(
                    &part,
                    &mut bytes[(part.offset - run.start) as usize..][..part.len as usize],
                )?;
            }
            pause::at("block-gathered");
            if !is_awaited() {
                return Err(Fault::io("the manager has stopped waiting"));
            }
            file.write_at(bytes, run.start).during(action)?;
            pause::at("block-written");
        }
        Ok(file.into_file())
    }

    fn fetch(&self, extent: &Extent, into: &mut [u8]) -> Outcome<()> {
        // After a failure too, as there may be a twin. If not, the failure comes again.
        if self.store.read(extent.segment, extent.at, into) == Ok(true) {
            return Ok(());
        }
        self.peers.read_needed(extent, into)
    }
}

/// Groups extents into runs with no gap, each inside one stride.
fn runs(extents: &[Extent]) -> Vec<(Range<u64>, Vec<Extent>)> {
    let mut runs: Vec<(Range<u64>, Vec<Extent>)> = Vec::new();
    for extent in extents {
        for stride in extent.offset / STRIDE..extent.end().div_ceil(STRIDE) {
            let part = extent.clip(&(stride * STRIDE..(stride + 1) * STRIDE));
            match runs.last_mut() {
                Some((run, parts)) if run.end == part.offset && run.start / STRIDE == stride => {
                    run.end = part.end();
                    parts.push(part);
                }
                _ => runs.push((part.range(), vec![part])),
            }
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::SegmentId;

    #[test]
    fn runs_end_at_gaps_and_strides() {
        let extent = |offset, len| Extent { offset, len, segment: SegmentId(1), at: 0 };
        let found = runs(&[extent(0, 10), extent(10, 5), extent(20, STRIDE)]);
        let ranges: Vec<_> = found.iter().map(|(run, parts)| (run.clone(), parts.len())).collect();
        assert_eq!(ranges, [(0..15, 2), (20..STRIDE, 1), (STRIDE..STRIDE + 20, 1)]);
        assert_eq!(found[2].1[0].at, STRIDE - 20);
    }
}
