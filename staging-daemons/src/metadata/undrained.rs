//! The names at which the PFS does not yet show what the job saw.

use super::State;
use crate::ids::Ino;
use crate::protocol::attributes::Place;
use std::path::PathBuf;

impl State {
    /// Each with its path as the job saw it, a directory before what is in it. Files that the
    /// manager has forgotten, in a directory whose rename is pending, are not among them.
    pub fn undrained(&self) -> Vec<(PathBuf, Ino)> {
        let applied = self.area().applied;
        let differs = |place: &Place| {
            let ino = self.find(place).filter(|ino| !ino.is_scratch() && *ino != Ino::ROOT)?;
            let inode = &self.inodes[&ino];
            let settled =
                inode.layers.is_empty() && inode.until <= applied && self.is_in_place(place);
            (!settled).then(|| (self.job_path(place), ino))
        };
        let mut found: Vec<_> = self.names.keys().filter_map(differs).collect();
        found.sort_unstable();
        found
    }

    fn job_path(&self, place: &Place) -> PathBuf {
        let above: Vec<_> = self.lineage(place.parent).map(|(_, dir)| &dir.name.name).collect();
        above.into_iter().rev().chain([&place.name]).map(|name| name.as_path()).collect()
    }

    /// Whether the job's view decides about this name, and not the PFS.
    pub fn knows(&self, place: &Place) -> bool {
        self.names.get(place).is_some_and(|dentry| dentry.ino.is_none())
            || self.find(place).is_some()
    }
}
