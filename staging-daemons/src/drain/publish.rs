//! Puts a version of a file in place: by renaming its shadow, or by writing into the file itself.

mod append;

use super::{Drain, pfs, sync_files};
use crate::fault::{During, Fault, Outcome};
use crate::ids::{Ino, LayerId};
use crate::metadata::State;
use crate::metadata::records::{Layer, Shadow, Version};
use crate::pause;
use crate::protocol::attributes::{AttrChange, Place, Time};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

/// What publishing needs of a layer, copied out so that no lock is held during I/O.
struct Outline {
    id: LayerId,
    version: Version,
    shadow: Shadow,
    shadow_path: PathBuf,
    size_before: u64,
    keeps: u64,
    stale_end: u64,
    change: AttrChange,
    has_dirty: bool,
    positioned: bool,
    /// The ranges that the drain has not written.
    gaps: Vec<Range<u64>>,
}

impl Drain {
    fn outline(&self, state: &State, id: LayerId) -> Option<Outline> {
        let layer @ &Layer { shadow, size_before, keeps, stale_end, change, .. } =
            state.layer(id)?;
        let version = layer.version?;
        let (has_dirty, gaps) = (!layer.dirty.is_empty(), layer.drained.gaps(0..version.attr.size));
        let shadow_path = self.dir.join(state.shadow_path(id));
        Some(Outline {
            id,
            version,
            shadow,
            shadow_path,
            size_before,
            keeps,
            stale_end,
            change,
            has_dirty,
            positioned: layer.positioned,
            gaps,
        })
    }

    /// Versions that keep nothing of their predecessors need not wait for their turn to be synced.
    pub(super) fn complete_early(&self, ids: &[LayerId]) -> Outcome<()> {
        let ready = |layer: &Outline| {
            layer.keeps == 0
                && layer.positioned
                && layer.shadow == Shadow::Made
                && !layer.has_dirty
                && !layer.version.in_place
        };
        let layers: Vec<_> = self.ledger.read(|state| {
            ids.iter().filter_map(|id| self.outline(state, *id)).filter(ready).collect()
        });
        self.complete(&layers, None).during(|| format!("cannot write to {}", self.dir.display()))
    }

    /// False if its data is not on the PFS yet.
    pub(super) fn publish(&self, ino: Ino, id: LayerId, at: &Place) -> Outcome<bool> {
        let layer =
            self.ledger.read(|state| self.outline(state, id)).expect("an entry's version exists");
        let known = self.ledger.read(|state| state.path(ino)).map(|path| self.dir.join(path));
        let replaces = known.is_some();
        let path = known.map_or_else(|| self.locate(at), Ok)?;
        let action = || format!("cannot write {}", path.display());
        if layer.version.in_place {
            return self.write_in_place(&layer, &path).during(action);
        }
        let drained = layer.shadow != Shadow::None && !layer.has_dirty;
        if drained
            && !layer.positioned
            && self.publish_appends(&layer, &path, !replaces).during(action)?
        {
            return Ok(true);
        }
        match layer.shadow {
            Shadow::Complete => {}
            Shadow::Made if !layer.has_dirty => {
                self.complete(std::slice::from_ref(&layer), Some(&path)).during(action)?
            }
            _ => return Ok(false),
        }
        if replaces {
            pfs::copy_extended_attributes(&path, &layer.shadow_path);
        }
        match self.step(
            &[&path],
            Some(&path),
            || Ok(self.rename_shadow(&layer.shadow_path, &path)?),
        ) {
            // Another device or project quota, or a directory that the user may not change.
            Err(fault) if [libc::EXDEV, libc::EACCES, libc::EPERM].contains(&fault.errno) => {
                self.copy_shadow(&layer, &path)
            }
            outcome => outcome,
        }
        .during(action)?;
        Ok(true)
    }

    fn is_in_doubt(&self) -> bool {
        self.replaying.load(Relaxed)
            || self.ledger.read(|state| state.area().applied) < self.in_doubt
    }

    fn rename_shadow(&self, shadow: &Path, path: &Path) -> io::Result<()> {
        match self.with_parents(path, || fs::rename(shadow, path)) {
            Err(error) if error.kind() != ErrorKind::NotFound || shadow.exists() => Err(error),
            Err(_) if self.is_in_doubt() && path.exists() => Ok(()),
            Err(_) => Err(io::Error::other(format!(
                "{} was removed from outside the job",
                shadow.display()
            ))),
            Ok(()) => Ok(()),
        }
    }

    fn copy_shadow(&self, layer: &Outline, path: &Path) -> Outcome<()> {
        let beside = pfs::visitor_path(&layer.shadow_path, path.parent().unwrap_or(&self.dir));
        let (copy, draft) = match pfs::create(&beside) {
            Ok(file) => (file, beside.as_path()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied && path.exists() => {
                (pfs::open_to_change(path)?.0, path)
            }
            Err(error) => return Err(error.into()),
        };
        copy.set_len(0)?;
        self.copy(
            &pfs::open_to_change(&layer.shadow_path)?.0,
            &copy,
            0..layer.version.attr.size,
            true,
        )?;
        self.finish(&copy, layer)?;
        copy.sync_all()?;
        self.ledger.change(|state| state.set_shadow(layer.id, Shadow::Made));
        self.step(&[path], Some(path), || Ok(fs::rename(draft, path)?))
    }

    fn copy(&self, from: &File, to: &File, range: Range<u64>, skip_holes: bool) -> io::Result<()> {
        let bytes =
            pfs::copy_range(from, to, range, skip_holes, |bytes| self.progress.pace(bytes))?;
        self.progress.wrote(bytes);
        self.ledger.change(|state| state.edit_area().pfs_bytes += bytes);
        Ok(())
    }

    fn complete(&self, layers: &[Outline], predecessor: Option<&Path>) -> io::Result<()> {
        let shadows = layers.iter().map(|layer| self.fill_in(layer, predecessor));
        sync_files(&shadows.collect::<io::Result<Vec<_>>>()?, File::sync_all)?;
        if !layers.is_empty() {
            pause::at("shadows-synced");
        }
        self.ledger.change(|state| {
            layers.iter().for_each(|layer| state.set_shadow(layer.id, Shadow::Complete))
        });
        Ok(())
    }

    /// Adds to the shadow what the version keeps of its predecessor, and what is zeros in it.
    fn fill_in(&self, layer: &Outline, predecessor: Option<&Path>) -> io::Result<File> {
        let (shadow, _) = pfs::open_to_change(&layer.shadow_path)?;
        let kept = layer
            .gaps
            .iter()
            .map(|gap| gap.start..gap.end.min(layer.keeps))
            .filter(|gap| !gap.is_empty());
        let kept: Vec<_> = kept.collect();
        if let Some(path) = predecessor.filter(|_| !kept.is_empty()) {
            match File::open(path) {
                Ok(old) => {
                    kept.into_iter().try_for_each(|range| self.copy(&old, &shadow, range, true))?
                }
                Err(error) if error.kind() == ErrorKind::NotFound => self.warn_of_removal(path),
                Err(error) => return Err(error),
            }
        }
        for gap in &layer.gaps {
            pfs::zero(&shadow, gap.start.max(layer.keeps)..gap.end.min(layer.stale_end))?;
        }
        self.finish(&shadow, layer).map(|()| shadow)
    }

    fn warn_of_removal(&self, path: &Path) {
        self.warn(format!(
            "{} has only the job's changes, as the file that they were made to is gone",
            path.display()
        ));
    }

    fn finish(&self, file: &File, layer: &Outline) -> io::Result<()> {
        let attr = &layer.version.attr;
        let stat = file.metadata()?;
        if stat.len() != attr.size {
            file.set_len(attr.size)?;
        }
        let change = AttrChange {
            mode: Some(attr.mode),
            uid: Some(attr.uid).filter(|uid| *uid != stat.uid()),
            gid: Some(attr.gid).filter(|gid| *gid != stat.gid()),
            atime: layer.change.atime,
            mtime: Some(attr.mtime),
        };
        pfs::change_open_file(file, &change)
    }

    fn write_in_place(&self, layer: &Outline, path: &Path) -> Outcome<bool> {
        // The file changes from here on, so all that the job did before must be on the disk.
        self.sync_directories()?;
        if !path.exists() {
            self.with_parents(path, || pfs::create(path).map(drop))?;
            self.warn_of_removal(path);
        }
        let (file, lifted_mode) = pfs::open_to_change(path)?;
        if layer.shadow != Shadow::InPlace {
            self.start_in_place(layer, &file)?;
        }
        let relative =
            path.strip_prefix(&self.dir).map_err(|_| Fault::io("it is outside the directory"))?;
        loop {
            let extents = self
                .ledger
                .read(|state| state.layer(layer.id).map(|dirty| self.limits.budget().take(dirty)));
            let Some(extents) = extents.filter(|extents| !extents.is_empty()) else { break };
            self.write(&[(layer.id, extents)], |_, _| relative.into())?;
        }
        pause::at("written-in-place");
        // Only ever longer: another job may have appended meanwhile.
        if file.metadata()?.len() < layer.version.attr.size {
            file.set_len(layer.version.attr.size)?;
        }
        let change = AttrChange {
            mode: lifted_mode,
            mtime: Some(layer.version.attr.mtime),
            ..AttrChange::default()
        };
        pfs::change_open_file(&file, &change.then(layer.change))?;
        file.sync_all()?;
        self.step(&[], Some(path), || Ok(())).map(|()| true)
    }

    /// Truncates, and brings over what drained into a shadow while the file was open.
    fn start_in_place(&self, layer: &Outline, file: &File) -> io::Result<()> {
        if layer.keeps < layer.size_before {
            file.set_len(layer.keeps)?;
        }
        if layer.shadow != Shadow::None {
            let shadow = File::open(&layer.shadow_path)?;
            let size = layer.version.attr.size;
            let mut start = 0;
            for gap in layer.gaps.iter().chain([&(size..size)]) {
                self.copy(&shadow, file, start..gap.start, false)?;
                start = gap.end;
            }
        }
        if layer.keeps < layer.size_before || layer.shadow != Shadow::None {
            file.sync_all()?;
        }
        self.ledger.change(|state| {
            state.set_shadow(layer.id, Shadow::InPlace);
            state.edit_area().wrote_at = Time::now();
        });
        Ok(())
    }
}
