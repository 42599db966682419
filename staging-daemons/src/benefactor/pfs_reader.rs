//! Reads this benefactor's share of stage-in from the PFS into one segment.

use super::Store;
use crate::fault::{Fault, Outcome};
use crate::protocol::benefactor::{Fingerprint, Loaded, Source};
use crate::segment::direct::AlignedBuffer;
use crate::size::{CHUNK, PAGE};
use rustix::fs::{Advice, OFlags, fadvise, fcntl_setfl};
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// `None` if the tiers have no room.
pub fn load(dir: &Path, store: &Store, sources: &[Source]) -> Outcome<Option<Loaded>> {
    let len = |source: &Source| source.range.end.saturating_sub(source.range.start);
    let Some(mut loading) =
        store.begin_load(sources.iter().map(len).fold(0, u64::saturating_add))?
    else {
        return Ok(None);
    };
    let (mut buffer, mut end) = (AlignedBuffer::new(CHUNK as usize), 0);
    let place = |source| {
        let at = end;
        end += len(source);
        let keep = |skip, bytes: &[u8]| store.fill(&mut loading, at + skip, bytes);
        read(dir, source, buffer.bytes(), keep).map(|()| at)
    };
    let places = sources.iter().map(place).collect();
    Ok(Some(Loaded { segment: store.end_load(loading)?, places }))
}

/// Shows `keep` the bytes, each run with its distance from the range's start.
fn read(
    dir: &Path,
    Source { path, fingerprint, range }: &Source,
    buffer: &mut [u8],
    mut keep: impl FnMut(u64, &[u8]),
) -> Outcome<()> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(dir.join(path.as_path()))?;
    let changed = || Fault::io("it has changed");
    let check = || {
        let stat = file.metadata()?;
        let same = Fingerprint::new(stat.ino(), &(&stat).into()) == *fingerprint;
        if same { Ok(()) } else { Err(changed()) }
    };
    check()?;
    // The page cache would be a second copy, and its read-ahead would run on into another
    // benefactor's part.
    let mut direct = fcntl_setfl(&file, OFlags::DIRECT).is_ok();
    let _ = fadvise(&file, 0, None, Advice::Random);
    let mut offset = range.start;
    while offset < range.end {
        let wanted = CHUNK.min(range.end - offset);
        match file.read_at(&mut buffer[..wanted.next_multiple_of(PAGE) as usize], offset) {
            Ok(0) => return Err(changed()),
            Ok(len) => {
                keep(offset - range.start, &buffer[..len.min(wanted as usize)]);
                offset += len as u64;
            }
            Err(_) if std::mem::take(&mut direct) => fcntl_setfl(&file, OFlags::empty())?,
            Err(error) => return Err(error.into()),
        }
    }
    check()
}
