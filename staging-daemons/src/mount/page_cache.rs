//! The kernel's page cache costs a copy and holds on to other nodes' old bytes, so the mount uses
//! direct I/O. Before Linux 6.6 that rules out shared mappings, and so files that could be mapped
//! go through the cache there.

use super::files::{Caller, Files};
use super::open_file::OpenFile;
use crate::fault::Outcome;
use crate::ids::HandleId;
use crate::protocol::manager::Opening;
use fuser::{INodeNo, InitFlags, Notifier};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

/// Set to 1, it makes any kernel count as one before 6.6.
const FORCE: &str = "NVM_STAGING_PAGE_CACHE";

#[derive(Default)]
pub struct PageCache {
    needed: AtomicBool,
    pub notifier: OnceLock<Notifier>,
}

impl PageCache {
    /// Returns the capability to ask for.
    pub fn negotiate(&self, offered: InitFlags) -> InitFlags {
        let forced = std::env::var_os(FORCE).is_some_and(|value| value == "1");
        if offered.contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP) && !forced {
            return InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP;
        }
        tracing::info!("files that are open for reading go through the page cache");
        self.needed.store(true, SeqCst);
        // Each read then asks for the size and the time, and drops the pages if those have changed.
        InitFlags::FUSE_AUTO_INVAL_DATA
    }

    fn is_needed(&self) -> bool {
        self.needed.load(SeqCst)
    }

    /// The cache would cut an append in two at a page's end, and let another node's in between.
    pub fn serves(&self, how: Opening) -> bool {
        self.is_needed() && how.read && !(how.write && how.append)
    }

    /// Writes the file's dirty pages back, and drops all. That waits for other requests, so it
    /// must not run on one of FUSE's threads.
    pub fn empty(&self, file: &OpenFile) {
        self.empty_range(file, 0, 0);
    }

    /// A length of 0 reaches to the end.
    fn empty_range(&self, file: &OpenFile, offset: u64, len: usize) {
        if let Some(notifier) = self.notifier.get().filter(|_| file.is_paged())
            && let Err(error) = notifier.inval_inode(INodeNo(file.ino.0), offset as i64, len as i64)
        {
            tracing::warn!("cannot drop a file's cached pages: {error}");
        }
    }
}

impl Files {
    /// Whether the handle's writes go past pages that an old kernel would leave as they are.
    pub fn passes_pages(&self, id: HandleId) -> bool {
        self.page_cache.is_needed()
            && self.handle(id).is_ok_and(|handle| !handle.cached && handle.file.is_paged())
    }

    pub fn may_have_stale_pages(&self, file: &OpenFile) -> bool {
        self.page_cache.is_needed() && file.is_paged()
    }

    pub fn write_past_pages(
        &self,
        id: HandleId,
        offset: Option<u64>,
        bytes: &[u8],
        caller: Caller,
        syncs: bool,
    ) -> Outcome<usize> {
        let file = self.handle(id)?.file.clone();
        let (start, len) = offset.map_or((0, 0), |offset| (offset, bytes.len()));
        self.read_logs();
        // A dirty page would later be written over these bytes.
        self.page_cache.empty_range(&file, start, len);
        let caller = Caller { waiting_since: Some(Instant::now()), ..caller };
        let written = self.write(id, offset, bytes, caller, &mut || ())?;
        self.page_cache.empty_range(&file, start, len);
        if syncs {
            self.sync(id)?;
            if self.syncs_to_pfs(file.ino) {
                self.await_pfs(caller.thread)?;
            }
        }
        Ok(written)
    }
}
