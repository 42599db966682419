//! Looks after the file that Redis appends to.

use crate::size::MIB;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const ROOM: u64 = 32 * MIB;
/// A snapshot ends with this byte, and then a checksum of so many.
const SNAPSHOT_END: u8 = 0xff;
const CHECKSUM: usize = 8;

/// Keeps room allocated beyond its end: others may fill the SSD, and a drain that cannot record its
/// progress frees nothing. Looks again and again, as it grows and Redis starts a new one now and then.
pub fn keep_room(redis_dir: PathBuf) {
    let _ = reserve(&redis_dir);
    crate::threads::spawn("log room", move || {
        loop {
            std::thread::sleep(Duration::from_secs(2));
            let _ = reserve(&redis_dir);
        }
    });
}

/// After a power cut, what was appended but not synced can read as zeros. Redis refuses those,
/// though it accepts a log that is cut short. No command ends with one, but before Redis 7 the log
/// can end with a snapshot's checksum, which may.
pub fn trim_unwritten_end(redis_dir: &Path) -> io::Result<()> {
    each_log(redis_dir, &|log| {
        let mut end = log.metadata()?.len();
        while end > 0 {
            let start = end.saturating_sub(MIB);
            let mut bytes = vec![0; (end - start) as usize];
            log.read_exact_at(&mut bytes, start)?;
            end = start + bytes.iter().rposition(|byte| *byte != 0).map_or(0, |at| at as u64 + 1);
            if end > start {
                break;
            }
        }
        let mut last = [0; CHECKSUM + 1];
        let unwritten = log.metadata()?.len() - end;
        let start = log.metadata()?.len().saturating_sub(last.len() as u64);
        let ends_snapshot = log.read_exact_at(&mut last, start).is_ok() && last[0] == SNAPSHOT_END;
        if unwritten > 0 && !ends_snapshot { log.set_len(end) } else { Ok(()) }
    })
}

fn reserve(dir: &Path) -> io::Result<()> {
    let device = statvfs(dir)?;
    let room = ROOM.min(device.f_blocks * device.f_frsize / 32);
    each_log(dir, &|log| {
        Ok(fallocate(log, FallocateFlags::KEEP_SIZE, log.metadata()?.len(), room)?)
    })
}

/// Since Redis 7, only the incremental part is appended to.
fn is_log(name: &str) -> bool {
    name == "appendonly.aof" || name.ends_with(".incr.aof")
}

fn each_log(dir: &Path, action: &dyn Fn(&File) -> io::Result<()>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            each_log(&path, action)?;
        } else if is_log(&path.file_name().unwrap_or_default().to_string_lossy()) {
            action(&File::options().read(true).write(true).open(path)?)?;
        }
    }
    Ok(())
}
