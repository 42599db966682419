//! Which files the PFS lacks, and which of those need bytes that are out of reach.

use super::Drain;
use super::plan::Task;
use crate::extent::Extent;
use crate::fault::Outcome;
use crate::ids::{Ino, LayerId};
use crate::metadata::State;
use crate::protocol::attributes::Kind;

impl Drain {
    /// Spares the writer a wait for a node that the manager has given up.
    pub(super) fn check_held(&self, task: &Task) -> Outcome<()> {
        let extents = task.parts.iter().flat_map(|(_, extents)| extents);
        let mut segments: Vec<_> = extents.map(|extent| extent.segment).collect();
        segments.dedup();
        segments.into_iter().try_for_each(|segment| {
            self.benefactors
                .check_held(segment, || self.ledger.read(|state| state.is_copied(segment)))
        })
    }

    /// The missing files, and the lost ones among them.
    pub fn missing_files(&self) -> (Vec<String>, Vec<String>) {
        let unreadable = self.unreadable.lock().clone();
        let is_lost = |state: &State, id: &LayerId| {
            let failed = |extent: &Extent| !state.still_dirty(*id, &[*extent]).is_empty();
            let unheld = |Extent { segment, .. }| {
                self.benefactors.check_held(segment, || state.is_copied(segment)).is_err()
            };
            unreadable.get(id).is_some_and(failed)
                || state.layer(*id).is_some_and(|layer| layer.dirty.iter().any(unheld))
        };
        self.ledger.read(|state| {
            let (mut missing, mut lost) = (Vec::new(), Vec::new());
            // Every node asks at every area's end.
            if state.head().is_none() && state.backlog_bytes() == 0 {
                return (missing, lost);
            }
            let file =
                |ino: Ino| state.inode(ino).ok().filter(|it| it.attr.kind != Kind::Directory);
            for (path, ino) in state.undrained() {
                let Some(inode) = file(ino) else { continue };
                let path = path.to_string_lossy().into_owned();
                if inode.layers.iter().any(|id| is_lost(state, id)) {
                    lost.push(path.clone());
                }
                missing.push(path);
            }
            (missing, lost)
        })
    }
}
