//! The steps of one epoch. Each is safe to repeat after a failure or a crash.

use super::plan::{self, Task};
use super::{Drain, pfs};
use crate::extent::Extent;
use crate::fault::{During, Fault, LOST, Outcome};
use crate::ids::{LayerId, Seq};
use crate::metadata::State;
use crate::metadata::records::Shadow;
use crate::pause;
use crate::protocol::attributes::{Name, Time};
use crate::protocol::benefactor::Request;
use parking_lot::Mutex;
use std::fs;
use std::path::PathBuf;

impl Drain {
    /// Returns the cursor, up to which everything is synced.
    pub(super) fn epoch(&self) -> Outcome<Seq> {
        self.await_strays();
        let crowded = self.is_crowded();
        let epoch = self.ledger.read(|state| plan::epoch(state, &self.limits, crowded));
        pause::at("planned");
        let written = self.make_shadows(&epoch.layers).and_then(|()| self.fill(&epoch.layers));
        let smooth = written.is_ok()
            && !self.recovering
            && self.progress.failure().is_none()
            && self.strays.is_empty();
        let mut next = Vec::new();
        if smooth {
            next = self.ledger.read(|state| plan::preview(state, &self.limits, epoch.cut));
        }
        // Shadows are made in the user's directories, which must hold still for that.
        let works_ahead = !next.is_empty() && self.make_shadows(&next).is_ok();
        let applied = std::thread::scope(|scope| {
            if works_ahead {
                // What fails here is tried again, and reported, in its own epoch.
                scope.spawn(|| self.fill(&next).map(|()| pause::at("written-ahead")));
            }
            // Even after a failure, the entries before the one it concerns can arrive.
            self.apply_up_to(epoch.cut)
        });
        pause::at("all-applied");
        self.tidy();
        pause::at("tidied");
        let synced = self.sync_directories();
        written.and(applied).and(synced)?;
        Ok(self.ledger.read(|state| state.area().applied))
    }

    fn fill(&self, layers: &[(LayerId, Vec<Extent>)]) -> Outcome<()> {
        self.write(layers, State::shadow_path)?;
        let ids: Vec<LayerId> = layers.iter().map(|(id, _)| *id).collect();
        let bundles: Vec<_> = ids.chunks(self.bundle(ids.len())).collect();
        self.in_parallel(&bundles, |bundle| self.complete_early(bundle))
    }

    /// How many of so many files share a request and a sync. After a failure each goes alone, so
    /// that one which cannot be written does not hold up those before it.
    fn bundle(&self, files: usize) -> usize {
        if self.progress.failure().is_some() { 1 } else { self.limits.bundle(files) }
    }

    /// Stops at the first failure, unless that concerns only its own file.
    pub(super) fn in_parallel<T: Sync>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> Outcome<()> + Sync,
    ) -> Outcome<()> {
        let shared = Mutex::new((items.iter(), Ok(())));
        let next = || {
            let (items, outcome) = &mut *shared.lock();
            items.next().filter(|_| outcome.as_ref().err().is_none_or(Fault::is_final))
        };
        let worker = || {
            while let Some(item) = next() {
                if let Err(fault) = work(item) {
                    let outcome = &mut shared.lock().1;
                    if outcome.as_ref().err().is_none_or(Fault::is_final) {
                        *outcome = Err(fault);
                    }
                }
            }
        };
        std::thread::scope(|scope| {
            (1..self.limits.workers.min(items.len())).for_each(|_| drop(scope.spawn(worker)));
            worker();
        });
        shared.into_inner().1
    }

    pub(super) fn hidden_dir(&self) -> PathBuf {
        self.dir.join(self.ledger.read(|state| state.area().hidden_dir.clone()).as_path())
    }

    fn make_shadows(&self, layers: &[(LayerId, Vec<Extent>)]) -> Outcome<()> {
        let wanted: Vec<(LayerId, PathBuf, PathBuf)> = self.ledger.read(|state| {
            let lacking = layers
                .iter()
                .filter_map(|(id, _)| Some((*id, state.layer(*id)?)))
                .filter(|(_, layer)| layer.shadow == Shadow::None);
            lacking
                .map(|(id, layer)| {
                    (
                        id,
                        self.dir.join(state.shadow_path(id)),
                        self.dir.join(state.nearest_directory(layer.ino)),
                    )
                })
                .collect()
        });
        if wanted.is_empty() {
            return Ok(());
        }
        let (hidden, action) =
            (self.hidden_dir(), || format!("cannot write to {}", self.dir.display()));
        pfs::make_hidden_dir(&hidden).during(action)?;
        let made = Mutex::new(Vec::new());
        let outcome = self.in_parallel(&wanted, |(id, shadow, near)| {
            pfs::make_shadow(shadow, near).during(action).map(|()| made.lock().push(*id))
        });
        pfs::sync_directory(&hidden).during(action)?;
        pause::at("shadows-made");
        self.ledger.change(|state| {
            made.into_inner().into_iter().for_each(|id| state.set_shadow(id, Shadow::Made))
        });
        outcome
    }

    /// Has the benefactors write the extents, each layer's into the file that `target` names.
    pub(super) fn write(
        &self,
        layers: &[(LayerId, Vec<Extent>)],
        target: impl Fn(&State, LayerId) -> PathBuf + Sync,
    ) -> Outcome<()> {
        let tasks = plan::tasks(layers, &self.limits, self.bundle(layers.len()));
        self.in_parallel(&tasks, |task| self.run_task(task, &target))
    }

    fn run_task(&self, task: &Task, target: impl Fn(&State, LayerId) -> PathBuf) -> Outcome<()> {
        self.check_held(task)?;
        let writer = self.benefactors.writer_for(task.writer);
        self.strays.check(writer)?;
        self.progress.pace(task.bytes);
        let (mut parts, mut files) = (Vec::new(), Vec::new());
        self.ledger.change(|state| {
            for (layer, planned) in &task.parts {
                // An open file may have been overwritten, truncated or removed since the plan.
                let extents = state.still_dirty(*layer, planned);
                let Some(last) = extents.last() else { continue };
                state.extend_shadow(*layer, last.end());
                if state.layer(*layer).is_some_and(|layer| layer.shadow == Shadow::InPlace) {
                    state.edit_area().wrote_at = Time::now();
                }
                files.push((Name::of(target(state, *layer)), extents.clone()));
                parts.push((*layer, extents));
            }
        });
        if parts.is_empty() {
            return Ok(());
        }
        let Err(fault) = self.benefactors.call::<()>(writer, &Request::Drain(files)) else {
            pause::at("task-done");
            let extents = parts.iter().flat_map(|(_, extents)| extents);
            self.progress.wrote(extents.map(|extent| extent.len).sum());
            self.ledger.change(|state| {
                parts.iter().for_each(|(layer, extents)| state.drained(*layer, extents))
            });
            return Ok(());
        };
        let changed = |state: &State| {
            parts.iter().any(|(layer, extents)| state.still_dirty(*layer, extents) != *extents)
        };
        if fault.errno == libc::ENOTCONN {
            if self.benefactors.has_reported(writer) {
                self.strays.add(writer, fault.clone());
            }
        } else if self.ledger.read(changed) {
            // Its segments were rightly evicted. The next epoch has what replaced them.
            return Ok(());
        }
        if let ([(layer, extents)], LOST | libc::ENOTCONN) = (&parts[..], fault.errno) {
            self.unreadable.lock().insert(*layer, extents[0]);
        }
        Err(fault)
    }

    fn tidy(&self) {
        let (litter, idle) = self
            .ledger
            .read(|state| (state.litter().cloned().collect::<Vec<_>>(), state.head().is_none()));
        for name in &litter {
            if let Err(error) = pfs::unless_missing(fs::remove_file(self.dir.join(name.as_path())))
            {
                tracing::warn!("cannot remove {}: {error}", name.as_path().display());
            }
        }
        self.ledger.change(|state| litter.iter().for_each(|name| state.forget_litter(name)));
        // Fails, as it should, while an open file has a shadow or is kept aside.
        let remove = || pfs::unless_missing(fs::remove_dir(self.hidden_dir()));
        if idle && remove().is_err() && self.remove_orphans() > 0 {
            let _ = remove();
        }
    }

    /// Shadows that a dead manager made and never recorded, or that could not be removed before.
    fn remove_orphans(&self) -> usize {
        let found = fs::read_dir(self.hidden_dir()).into_iter().flatten().flatten();
        let is_orphan = |path: &PathBuf| {
            let id = path.file_name().and_then(|name| State::layer_of_shadow(name.to_str()?));
            id.is_some_and(|id| self.ledger.read(|state| state.layer(id).is_none()))
        };
        let orphans = found.map(|entry| entry.path()).filter(is_orphan);
        orphans.filter(|path| fs::remove_file(path).is_ok()).count()
    }
}
