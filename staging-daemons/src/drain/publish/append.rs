//! Publishes a version that has only `O_APPEND` writes by appending them, behind whatever other
//! jobs have added meanwhile. An append cannot be repeated, so after a crash the piece that is in
//! doubt is looked for in the file.

use super::Outline;
use crate::drain::{Drain, pfs};
use crate::fault::Outcome;
use crate::metadata::records::{Appending, Shadow};
use crate::protocol::attributes::AttrChange;
use crate::size::MIB;
use rustix::fs::{Access, CWD, OFlags, RenameFlags, access, fcntl_setfl, renameat_with};
use rustix::io::Errno;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// One `write`. Another job's lines can come between two.
const PIECE: u64 = 4 * MIB;

impl Drain {
    /// False if it is left to be renamed over what is there.
    pub(super) fn publish_appends(
        &self,
        layer: &Outline,
        path: &Path,
        is_new: bool,
    ) -> Outcome<bool> {
        let appending = self.ledger.read(|state| state.layer(layer.id)?.appending);
        if is_new && appending.is_none() {
            if !layer.shadow_path.exists() {
                return Ok(false);
            }
            match fs::symlink_metadata(path) {
                // Linked by a manager that died before it could remove the shadow.
                Ok(stat)
                    if stat.ino() == fs::symlink_metadata(&layer.shadow_path)?.ino()
                        && stat.nlink() > 1 =>
                {
                    fs::remove_file(&layer.shadow_path)?;
                    return Ok(false);
                }
                Ok(stat) if !stat.is_file() || access(path, Access::WRITE_OK).is_err() => {
                    return Ok(false);
                }
                Err(_) if self.arrive_whole(layer, path)? => return Ok(true),
                _ => {}
            }
        }
        self.ledger.change(|state| state.set_shadow(layer.id, Shadow::Made));
        // The file changes from here on, so all that the job did before must be on the disk.
        self.sync_directories()?;
        let made = self.make_if_missing(path, layer.version.attr.mode)?;
        if made && !is_new {
            self.warn_of_removal(path);
        }
        let (file, lifted_mode) = pfs::open_to_change(path)?;
        let (shadow, _) = pfs::open_to_change(&layer.shadow_path)?;
        let attr = layer.version.attr;
        shadow.set_len(attr.size)?;
        for (range, landed) in self.ledger.read(|state| state.late_appends(layer.id)) {
            for start in range.clone().step_by(PIECE as usize) {
                let bytes = read(&shadow, start, range.end.min(start + PIECE))?;
                file.write_all_at(&bytes, landed + start - range.start)?;
            }
        }
        fcntl_setfl(&file, OFlags::APPEND)?;
        let first = Appending { next: layer.size_before, after: None };
        self.append_pieces(layer, &shadow, &file, appending.unwrap_or(first))?;
        let change = AttrChange {
            mode: lifted_mode,
            mtime: (file.metadata()?.len() == attr.size).then_some(attr.mtime),
            ..AttrChange::default()
        };
        pfs::change_open_file(&file, &change.then(layer.change))?;
        file.sync_all()?;
        let paths = if made || is_new { &[path][..] } else { &[] };
        self.step(paths, Some(path), || Ok(())).map(|()| true)
    }

    /// False if another job was quicker, or the PFS can neither link nor rename without replacing.
    fn arrive_whole(&self, layer: &Outline, path: &Path) -> Outcome<bool> {
        self.complete(std::slice::from_ref(layer), None)?;
        let mut refused = false;
        let outcome = self.step(&[path], Some(path), || {
            let renamed = renameat_with(CWD, &layer.shadow_path, CWD, path, RenameFlags::NOREPLACE);
            // NFS has no such rename.
            let linked =
                renamed == Err(Errno::INVAL) && fs::hard_link(&layer.shadow_path, path).is_ok();
            refused = renamed.is_err() && !linked;
            if linked {
                // What cannot be removed now goes later, as an orphan.
                let _ = fs::remove_file(&layer.shadow_path);
                return Ok(());
            }
            Ok(renamed?)
        });
        if refused { Ok(false) } else { outcome.map(|()| true) }
    }

    fn make_if_missing(&self, path: &Path, mode: u32) -> io::Result<bool> {
        let make = || File::options().write(true).create_new(true).mode(mode).open(path).map(drop);
        match self.with_parents(path, make) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            made => made.map(|()| true),
        }
    }

    fn append_pieces(
        &self,
        layer: &Outline,
        shadow: &File,
        mut file: &File,
        from: Appending,
    ) -> io::Result<()> {
        let (Appending { mut next, mut after }, end) = (from, layer.version.attr.size);
        let note = |next, after| {
            self.ledger.change(|state| state.set_appending(layer.id, Appending { next, after }))
        };
        while next < end {
            let mut piece = read(shadow, next, end.min(next + PIECE))?;
            if next + PIECE < end
                && let Some(newline) = piece.iter().rposition(|byte| *byte == b'\n')
            {
                piece.truncate(newline + 1);
            }
            let found = after.take().map(|after| find(file, after, &piece)).transpose()?;
            let (landed, len) = match found.flatten() {
                Some(found) => found,
                None => {
                    self.progress.pace(piece.len() as u64);
                    note(next, Some(file.metadata()?.len()));
                    let len = file.write(&piece).inspect_err(|_| note(next, None))? as u64;
                    self.progress.wrote(len);
                    (file.stream_position()? - len, len)
                }
            };
            file.sync_data()?;
            self.ledger.change(|state| state.appended(layer.id, next..next + len, landed));
            next += len;
        }
        Ok(())
    }
}

fn read(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

/// Where the file has the piece, or ends with the part of it that a killed writer got to, and how
/// much of it that is.
fn find(file: &File, after: u64, piece: &[u8]) -> io::Result<Option<(u64, u64)>> {
    let (end, len) = (file.metadata()?.len(), piece.len() as u64);
    for start in (after..end).step_by(PIECE as usize) {
        let window = read(file, start, end.min(start + PIECE + len))?;
        if start == after && piece.starts_with(&window) {
            return Ok(Some((after, window.len() as u64)));
        }
        // SAFETY: both pointers come with their slices' lengths.
        let at = unsafe {
            libc::memmem(window.as_ptr().cast(), window.len(), piece.as_ptr().cast(), piece.len())
        };
        if !at.is_null() {
            return Ok(Some((start + (at.addr() - window.as_ptr().addr()) as u64, len)));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_in_doubt_is_found_whole_or_begun_and_only_after_its_mark() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"ours\nother\nours\nour").unwrap();
        let found = [0, 5, 16, 19].map(|after| find(&file, after, b"ours\n").unwrap());
        assert_eq!(found, [Some((0, 5)), Some((11, 5)), Some((16, 3)), None]);
    }
}
