//! Writing past the page cache, which would take memory from the job and cost a copy.

use crate::size::PAGE;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub struct AlignedBuffer {
    bytes: Vec<u8>,
    len: usize,
}

impl AlignedBuffer {
    pub fn new(len: usize) -> Self {
        Self { bytes: vec![0; len + PAGE as usize], len }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let skip = self.bytes.as_ptr().align_offset(PAGE as usize);
        &mut self.bytes[skip..skip + self.len]
    }
}

/// An existing file. Whole aligned pages are written directly where the file system allows it.
pub struct DirectWriter {
    cached: File,
    direct: Option<File>,
}

impl DirectWriter {
    /// Below this, a wait for the device costs more than the copy.
    const SMALLEST: usize = 64 << 10;

    pub fn open(path: &Path) -> io::Result<Self> {
        let open =
            |flags| File::options().write(true).custom_flags(flags | libc::O_NOFOLLOW).open(path);
        Ok(Self { cached: open(0)?, direct: open(libc::O_DIRECT).ok() })
    }

    pub fn file(&self) -> &File {
        &self.cached
    }

    pub fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let page = PAGE as usize;
        let head = ((offset.next_multiple_of(PAGE) - offset) as usize).min(bytes.len());
        let body = &bytes[head..head + (bytes.len() - head) / page * page];
        let suits = body.len() >= Self::SMALLEST && body.as_ptr().addr().is_multiple_of(page);
        let Some(direct) = self.direct.as_ref().filter(|_| suits) else {
            return self.cached.write_all_at(bytes, offset);
        };
        match direct.write_all_at(body, offset + head as u64) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                self.direct = None;
                return self.cached.write_all_at(bytes, offset);
            }
            written => written?,
        }
        let tail = head + body.len();
        self.cached.write_all_at(&bytes[..head], offset)?;
        self.cached.write_all_at(&bytes[tail..], offset + tail as u64)
    }
}
