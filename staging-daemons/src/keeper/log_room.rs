//! Keeps room allocated beyond the end of Redis's log. Others may fill the SSD, and a drain that
//! cannot record its progress frees nothing.

use crate::size::MIB;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

const ROOM: u64 = 32 * MIB;

/// Looks again and again, as the log grows and Redis starts a new one now and then.
pub fn keep(redis_dir: PathBuf) {
    let _ = reserve(&redis_dir);
    crate::threads::spawn("log room", move || {
        loop {
            std::thread::sleep(Duration::from_secs(2));
            let _ = reserve(&redis_dir);
        }
    });
}

/// Since Redis 7, only the incremental part is appended to.
fn is_log(name: &str) -> bool {
    name == "appendonly.aof" || name.ends_with(".incr.aof")
}

fn reserve(dir: &Path) -> io::Result<()> {
    let device = statvfs(dir)?;
    let room = ROOM.min(device.f_blocks * device.f_frsize / 32);
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            reserve(&path)?;
        } else if is_log(&path.file_name().unwrap_or_default().to_string_lossy()) {
            let log = File::options().write(true).open(path)?;
            fallocate(&log, FallocateFlags::KEEP_SIZE, log.metadata()?.len(), room)?;
        }
    }
    Ok(())
}
