//! By the time that `recover` runs, a later job may have written the same names. Its files are
//! never replaced, moved or removed: the dead area's entries use `NAME.recovered` instead.

use super::Drain;
use crate::fault::Outcome;
use crate::ids::Ino;
use crate::metadata::records::{Entry, Shadow};
use crate::metadata::{Sighting, State};
use crate::protocol::attributes::{Kind, Name, Place};
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// How long after its start one of the drain's own writes may have landed, by the PFS's clock.
const WRITE_SECONDS: i64 = 60;

/// Whether `seen` is the inode's PFS file as the area last knew it, or as the drain left it.
pub(super) fn is_unchanged(state: &State, ino: Ino, seen: &Sighting, half_written: bool) -> bool {
    let Sighting { attr, identity } = seen;
    let by_the_drain =
        half_written && attr.ctime.seconds <= state.area().wrote_at.seconds + WRITE_SECONDS;
    state.inode(ino).is_ok_and(|inode| {
        // Device numbers may change at a reboot.
        inode.identity.is_some_and(|known| known.inode == identity.inode)
            && (inode.stamp == (attr.size, attr.mtime) || by_the_drain)
    })
}

/// When the directory, or anything directly in it, was last changed.
fn last_change(directory: &Path) -> Option<i64> {
    let own = fs::symlink_metadata(directory).ok()?;
    let children = fs::read_dir(directory).ok()?.filter_map(|entry| entry.ok()?.metadata().ok());
    children.map(|stat| stat.ctime()).chain([own.ctime(), own.mtime()]).max()
}

impl Drain {
    /// Keeps a directory that a later job has written into where it is. That can be told only before
    /// the first entry is applied.
    pub(super) fn spare_newer_directories(&self) {
        let (moved, ended) = self.ledger.read(|state| {
            let renames = state.journal().values().filter(|it| matches!(it, Entry::Rename { .. }));
            let inodes = renames.filter_map(|entry| state.inode(entry.ino()).ok());
            let directories = inodes.filter(|inode| inode.attr.kind == Kind::Directory);
            let places = directories.filter_map(|inode| inode.places.first().cloned());
            (places.collect::<BTreeSet<_>>(), state.area().active_at.seconds + WRITE_SECONDS)
        });
        for place in moved {
            if let Ok(path) = self.locate(&place)
                && last_change(&path).is_some_and(|changed| changed > ended)
            {
                self.divert(&place, &path);
            }
        }
    }

    pub(super) fn spare_newer_files(&self, entry: &Entry) -> Outcome<()> {
        match entry {
            Entry::Publish { ino, layer, at } => {
                let (place, shadow, shadow_path) = self.ledger.read(|state| {
                    let place = state.inode(*ino)?.places.first().unwrap_or(at).clone();
                    let shadow = state.layer(*layer).map(|layer| layer.shadow);
                    Outcome::Ok((place, shadow, self.dir.join(state.shadow_path(*layer))))
                })?;
                if shadow == Some(Shadow::Complete) && !shadow_path.exists() {
                    return Ok(());
                }
                let appending = self.ledger.read(|state| state.layer(*layer)?.appending).is_some();
                let before = self.locate(&place)?;
                self.spare(&place, Some(*ino), appending || shadow == Some(Shadow::InPlace))?;
                if appending && self.locate(&place)? != before {
                    self.ledger.change(|state| state.restart_appending(*layer));
                }
                Ok(())
            }
            // Jobs that make the same directory share it.
            Entry::Make { at, attr, .. }
                if attr.kind == Kind::Directory && self.locate(at)?.is_dir() =>
            {
                Ok(())
            }
            Entry::Remove { ino, at } | Entry::Link { ino, at } | Entry::Make { ino, at, .. } => {
                self.spare(at, Some(*ino), false)
            }
            Entry::Rename { ino, from, to, replaced } => {
                self.spare(from, Some(*ino), false)?;
                let pending = fs::symlink_metadata(self.locate(from)?).is_ok();
                self.spare(to, if pending { *replaced } else { Some(*ino) }, false)
            }
            Entry::SetAttr { ino, .. } => {
                let place = self.ledger.read(|state| {
                    state.inode(*ino).map(|inode| {
                        inode.places.first().filter(|_| inode.attr.kind != Kind::Directory).cloned()
                    })
                })?;
                place.map_or(Ok(()), |place| self.spare(&place, Some(*ino), false))
            }
        }
    }

    /// Diverts the name if it has something other than `expected` as the area last knew it.
    fn spare(&self, place: &Place, expected: Option<Ino>, half_written: bool) -> Outcome<()> {
        let path = self.locate(place)?;
        let seen = fs::symlink_metadata(&path).ok().map(|stat| Sighting::from(&stat));
        let Some(seen) = seen else { return Ok(()) };
        let target = fs::read_link(&path).ok().map(Name::of);
        let unchanged = self.ledger.read(|state| {
            let known = expected.and_then(|ino| Some((ino, state.inode(ino).ok()?)));
            known.is_some_and(|(ino, inode)| match seen.attr.kind {
                kind if kind != inode.attr.kind => false,
                Kind::Symlink if inode.target.is_some() => inode.target == target,
                Kind::File | Kind::Symlink => is_unchanged(state, ino, &seen, half_written),
                Kind::Directory => inode.identity.is_some_and(|it| it.inode == seen.identity.inode),
                _ => true,
            })
        });
        if !unchanged {
            self.divert(place, &path);
        }
        Ok(())
    }

    fn divert(&self, place: &Place, path: &Path) {
        let suffixes = std::iter::once(".recovered".into())
            .chain((2..).map(|n: u32| format!(".recovered.{n}")));
        let mut names = suffixes.map(|suffix: String| place.name.with_suffix(&suffix));
        let free = names
            .find(|name| fs::symlink_metadata(path.with_file_name(name.as_path())).is_err())
            .expect("there is no end to the names");
        self.warn(format!("{} has changed since and is left as it is; what the job wrote to it, if anything, is in {}", path.display(), free.as_path().display()));
        self.ledger.change(|state| state.divert(place, free));
    }
}
