//! The manifest marks a directory that may hold undrained data, and says whose it is.

use crate::config::Config;
use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

pub fn paths(config: &Config) -> impl Iterator<Item = PathBuf> {
    config.ssd_dirs.iter().chain([&config.run_dir]).map(|dir| dir.join("manifest.json"))
}

/// Returns the files, locked.
pub fn write(config: &Config) -> Result<Vec<File>> {
    let mut manifest = serde_json::to_value(config)?;
    if let Some(fields) = manifest.as_object_mut() {
        fields.retain(|key, _| {
            !["secret", "recovering", "absent", "rescue_to"].contains(&key.as_str())
        });
    }
    let write = |path: &PathBuf| -> Result<File> {
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        std::io::Write::write_all(&mut &file, &serde_json::to_vec_pretty(&manifest)?)?;
        Ok(file)
    };
    paths(config)
        .map(|path| write(&path).with_context(|| format!("cannot write {}", path.display())))
        .collect()
}

/// Locks the manifests that exist. `None` if a living keeper has one.
pub fn lock(config: &Config) -> Option<Vec<File>> {
    let existing = paths(config).filter_map(|path| File::open(path).ok());
    existing
        .map(|file| flock(&file, FlockOperation::NonBlockingLockExclusive).ok().map(|()| file))
        .collect()
}
