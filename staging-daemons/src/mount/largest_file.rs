//! A size that the PFS cannot hold must be refused now: in the journal it would stop the drain.

use crate::extent::END_OF_FILES;
use crate::fault::{Outcome, refuse};
use std::io::{Seek, SeekFrom};
use std::path::Path;
use std::sync::OnceLock;

/// Any file system that a cluster would use holds this much, so most jobs never ask.
const SURELY_FITS: u64 = 1 << 40;

#[derive(Default)]
pub struct LargestFile(OnceLock<u64>);

impl LargestFile {
    pub fn check(&self, dir: &Path, size: u64) -> Outcome<()> {
        let fits = size <= SURELY_FITS || size <= *self.0.get_or_init(|| measure(dir));
        if fits { Ok(()) } else { refuse(libc::EFBIG) }
    }
}

/// File systems refuse to seek beyond their limit.
fn measure(dir: &Path) -> u64 {
    let Ok(mut file) = tempfile::tempfile_in(dir) else { return END_OF_FILES };
    let (mut fits, mut too_large) = (SURELY_FITS, END_OF_FILES + 1);
    while too_large - fits > 1 {
        let middle = fits.midpoint(too_large);
        if file.seek(SeekFrom::Start(middle)).is_ok() { fits = middle } else { too_large = middle }
    }
    fits
}
