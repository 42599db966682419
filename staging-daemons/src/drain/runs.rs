//! Publishes consecutive versions with one step of the cursor. They are whole and synced, and have
//! different names in one directory, so after a crash each can tell by itself whether it is done.

use super::{Drain, pfs};
use crate::fault::Outcome;
use crate::ids::Seq;
use crate::metadata::records::{Entry, Shadow};
use crate::metadata::{Sighting, State};
use crate::pause;
use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const LONGEST: usize = 128;
/// Most requests wait while names change.
const TURN: Duration = Duration::from_millis(5);

/// Its paths are relative to the PFS directory.
pub struct Arrival {
    pub seq: Seq,
    shadow: PathBuf,
    path: PathBuf,
    replaces: bool,
}

/// The run at the journal's head, which may be empty.
pub fn next(state: &State) -> Vec<Arrival> {
    let (mut inodes, mut paths, mut directory) = (HashSet::new(), HashSet::new(), None);
    let arrival = |(seq, entry): (&Seq, &Entry)| {
        let Entry::Publish { ino, layer: id, at } = entry else { return None };
        let layer = state.layer(*id).filter(|layer| layer.shadow == Shadow::Complete)?;
        let known = state.path(*ino);
        let replaces = known.is_some();
        let path = known.or_else(|| state.path_of(at))?;
        let parent = path.parent()?;
        let joins = !layer.version?.in_place
            && layer.positioned
            && directory.get_or_insert_with(|| parent.to_owned()) == parent
            && inodes.insert(*ino)
            && paths.insert(path.clone());
        joins.then(|| Arrival { seq: *seq, shadow: state.shadow_path(*id), path, replaces })
    };
    state.journal().iter().take(LONGEST).map_while(arrival).collect()
}

impl Drain {
    /// Returns whether any was published. Whatever is out of the ordinary is left to `publish`.
    pub(super) fn publish_run(&self, cut: Seq) -> Outcome<bool> {
        let mut run = self.ledger.read(next);
        run.retain(|arrival| arrival.seq <= cut);
        let [first, _, ..] = &run[..] else { return Ok(false) };
        let mut published = false;
        self.changing_names(&[&self.dir.join(&first.path)], || {
            let started = Instant::now();
            let rename = |arrival: &Arrival| {
                let (shadow, path) = (self.dir.join(&arrival.shadow), self.dir.join(&arrival.path));
                if arrival.replaces {
                    pfs::copy_extended_attributes(&path, &shadow);
                }
                fs::rename(shadow, &path).ok()?;
                pause::at("amid-run");
                Some(fs::symlink_metadata(path).ok().as_ref().map(Sighting::from))
            };
            let in_time = run.iter().take_while(|_| started.elapsed() < TURN);
            let seen: Vec<_> = in_time.map_while(rename).collect();
            published = !seen.is_empty();
            let _cursor = self.ledger.cursor.write();
            self.ledger
                .0
                .change(|state| seen.into_iter().for_each(|seen| state.head_applied(seen)));
            Ok(())
        })?;
        self.ledger.store();
        Ok(published)
    }
}
