//! Named points at which a daemon can be held, so that a test can crash the area just there.
//! `docs/faults.md` lists them. They do nothing unless the configuration turns them on.

use crate::config::Config;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

static RUN_DIR: OnceLock<PathBuf> = OnceLock::new();

pub fn configure(config: &Config) {
    if config.pause_points {
        RUN_DIR.get_or_init(|| config.run_dir.clone());
    }
}

/// Renames the file `pause-POINT`, if there is one, and waits until that has been removed.
pub fn at(point: &str) {
    let Some(dir) = RUN_DIR.get() else { return };
    let paused = dir.join(format!("paused-{}", std::process::id()));
    if std::fs::rename(dir.join(format!("pause-{point}")), &paused).is_ok() {
        while paused.exists() {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
