//! `recover --to`: copies what the PFS lacks, as the job last saw it, into another directory. It
//! changes neither the PFS directory nor the journal, so the drain can still be finished later.

use super::newer::is_unchanged;
use super::pfs;
use crate::fault::{During, Fault, Outcome};
use crate::ids::{self, Ino, SegmentId};
use crate::metadata::records::Shadow;
use crate::metadata::{Ledger, Sighting};
use crate::protocol::Benefactors;
use crate::protocol::attributes::{Attr, AttrChange, Kind, Name, Place};
use crate::protocol::manager::{Backing, Piece, View};
use crate::size::CHUNK;
use parking_lot::Mutex;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const WORKERS: usize = 8;

struct Rescue<'a> {
    ledger: &'a Ledger,
    benefactors: &'a Benefactors,
    dir: &'a Path,
    to: &'a Path,
    failures: Mutex<Vec<(String, Fault)>>,
}

/// Returns the files that were not delivered, and why. The others are whole and synced.
pub fn rescue(
    ledger: &Ledger,
    benefactors: &Benefactors,
    dir: &Path,
    to: &Path,
) -> Outcome<Vec<(String, Fault)>> {
    let rescue = Rescue { ledger, benefactors, dir, to, failures: Mutex::default() };
    let is_directory = |(_, ino): &(PathBuf, Ino)| {
        ledger.read(|state| state.inode(*ino).is_ok_and(|it| it.attr.kind == Kind::Directory))
    };
    let (directories, files): (Vec<_>, Vec<_>) =
        ledger.read(|state| state.undrained()).into_iter().partition(is_directory);
    let deliver = |(path, ino): (PathBuf, Ino)| rescue.note(&path, rescue.deliver(&path, ino));
    directories.into_iter().for_each(deliver);
    let files = Mutex::new(files.into_iter());
    let work = || std::iter::from_fn(|| files.lock().next()).for_each(deliver);
    std::thread::scope(|scope| (0..WORKERS).for_each(|_| drop(scope.spawn(work))));
    pfs::sync_file_system(to).during(|| format!("cannot sync {}", to.display()))?;
    let mut failures = rescue.failures.into_inner();
    failures.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(failures)
}

impl Rescue<'_> {
    fn note(&self, path: &Path, outcome: Outcome<()>) {
        if let Err(fault) = outcome {
            self.failures.lock().push((path.to_string_lossy().into_owned(), fault));
        }
    }

    fn deliver(&self, path: &Path, ino: Ino) -> Outcome<()> {
        let (mut attr, target, on_pfs, moved) = self.ledger.read(|state| {
            let inode = state.inode(ino)?;
            let on_pfs = state.path(ino).map(|path| self.dir.join(path));
            Outcome::Ok((inode.attr, inode.target.clone(), on_pfs, !state.is_in_place(&inode.name)))
        })?;
        let new = self.to.join(path);
        pfs::make_directories(new.parent().unwrap_or(self.to))?;
        match (attr.kind, on_pfs) {
            (Kind::File, _) => write_whole(&new, &attr, |file| self.fill(file, ino, attr.size)),
            (Kind::Directory, on_pfs) => {
                attr.mode |= 0o700;
                pfs::make(&new, &attr, None)?;
                on_pfs.filter(|_| moved).map_or(Ok(()), |old| self.copy_rest(&old, path, Some(ino)))
            }
            (Kind::Symlink, Some(old)) if target.is_none() => self.copy(&old, path),
            _ => Ok(pfs::make(&new, &attr, target.as_ref())?),
        }
    }

    /// What had drained into a directory that the job then renamed belongs under the new name.
    fn copy_rest(&self, old: &Path, path: &Path, known_as: Option<Ino>) -> Outcome<()> {
        for entry in fs::read_dir(old).during(|| format!("cannot list {}", old.display()))? {
            let name = entry?.file_name();
            let known = known_as.is_some_and(|parent| {
                self.ledger.read(|state| state.knows(&Place { parent, name: Name::of(&name) }))
            });
            let (old, path) = (old.join(&name), path.join(&name));
            if !known && old != self.to {
                self.note(&path, self.copy(&old, &path));
            }
        }
        Ok(())
    }

    fn copy(&self, old: &Path, path: &Path) -> Outcome<()> {
        let (mut attr, new) =
            (Sighting::from(&fs::symlink_metadata(old)?).attr, self.to.join(path));
        match attr.kind {
            Kind::File => write_whole(&new, &attr, |mut file| {
                Ok(std::io::copy(&mut File::open(old)?, &mut file).map(drop)?)
            }),
            Kind::Directory => {
                attr.mode |= 0o700;
                pfs::make(&new, &attr, None)?;
                self.copy_rest(old, path, None)
            }
            Kind::Symlink => Ok(pfs::make(&new, &attr, Some(&Name::of(fs::read_link(old)?)))?),
            _ => Ok(pfs::make(&new, &attr, None)?),
        }
    }

    fn fill(&self, file: &File, ino: Ino, size: u64) -> Outcome<()> {
        file.set_len(size)?;
        let (mut offset, mut buffer) = (0, vec![0; CHUNK as usize]);
        while offset < size {
            let view = self.ledger.read(|state| state.view(ino, offset))?;
            let mut source: Option<(Backing, Outcome<File>)> = None;
            for &Piece { extent, backing } in &view.pieces {
                if backing != Backing::NotYet && source.as_ref().is_none_or(|it| it.0 != backing) {
                    source = Some((backing, self.open(ino, &view, backing)));
                }
                for start in (extent.offset.max(offset)..extent.end()).step_by(CHUNK as usize) {
                    let part = extent.clip(&(start..start + CHUNK));
                    let bytes = &mut buffer[..part.len as usize];
                    match source.as_ref().filter(|_| backing != Backing::NotYet) {
                        None => self.benefactors.read_needed(&part, bytes)?,
                        Some((_, Ok(old))) => old.read_exact_at(bytes, start)?,
                        // The segment that it drained from may still be there.
                        Some((_, Err(fault))) => {
                            if part.segment == SegmentId::NONE
                                || self.benefactors.read_needed(&part, bytes).is_err()
                            {
                                return Err(fault.clone());
                            }
                        }
                    }
                    if bytes.iter().any(|byte| *byte != 0) {
                        file.write_all_at(bytes, start)?;
                    }
                }
            }
            offset = view.window.end;
        }
        Ok(())
    }

    /// A shadow, or the file's PFS copy if that is still what the job built on.
    fn open(&self, ino: Ino, view: &View, backing: Backing) -> Outcome<File> {
        let name = match backing {
            Backing::Shadow(index) => Some(&view.shadows[index]),
            _ => view.base.as_ref().map(|base| &base.path),
        };
        let path = self.dir.join(name.ok_or(std::io::Error::from(ErrorKind::NotFound))?.as_path());
        let file =
            File::open(&path).during(|| format!("a part of it was in {}", path.display()))?;
        let seen = Sighting::from(&file.metadata()?);
        let is_known = self.ledger.read(|state| {
            let begun = |id: &_| {
                state
                    .layer(*id)
                    .is_some_and(|it| it.shadow == Shadow::InPlace || it.appending.is_some())
            };
            let half_written = state.inode(ino).is_ok_and(|inode| inode.layers.iter().any(begun));
            is_unchanged(state, ino, &seen, half_written)
        });
        if is_known || matches!(backing, Backing::Shadow(_)) {
            return Ok(file);
        }
        Err(Fault::io(format!("a part of it was in {}, which has changed since", path.display())))
    }
}

fn write_whole(path: &Path, attr: &Attr, write: impl FnOnce(&File) -> Outcome<()>) -> Outcome<()> {
    let draft = path.with_file_name(format!(".nvm-staging-{:016x}", ids::random()));
    let file = pfs::create(&draft)?;
    let finish = || {
        let (mode, mtime) = (Some(attr.mode), Some(attr.mtime));
        pfs::change_open_file(&file, &AttrChange { mode, mtime, ..AttrChange::default() })?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write(&file).and_then(|()| Ok(finish()?)).inspect_err(|_| drop(fs::remove_file(&draft)))
}
