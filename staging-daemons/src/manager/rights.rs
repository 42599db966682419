//! What the user may do. A change is accepted long before the PFS sees it, so one that the PFS
//! would refuse has to be refused here.

use crate::fault::{Outcome, refuse};
use crate::protocol::attributes::{Attr, AttrChange, Kind};
use rustix::process;

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const SEARCH: u32 = 1;

pub struct User {
    uid: u32,
    pub gid: u32,
    groups: Vec<u32>,
}

impl User {
    pub fn current() -> std::io::Result<Self> {
        let gid = process::getegid().as_raw();
        let groups =
            process::getgroups()?.into_iter().map(|group| group.as_raw()).chain([gid]).collect();
        Ok(Self { uid: process::geteuid().as_raw(), gid, groups })
    }

    /// For an owner the mode decides. For others an ACL may, which only the PFS knows.
    pub fn owns(&self, attr: &Attr) -> bool {
        self.uid == 0 || self.uid == attr.uid
    }

    pub fn check_mode(&self, attr: &Attr, mask: u32) -> Outcome<()> {
        let granted = match self.uid {
            0 => READ | WRITE | u32::from(attr.kind == Kind::Directory || attr.mode & 0o111 != 0),
            uid if uid == attr.uid => attr.mode >> 6,
            _ if self.groups.contains(&attr.gid) => attr.mode >> 3,
            _ => attr.mode,
        };
        if mask & 7 & !granted == 0 { Ok(()) } else { refuse(libc::EACCES) }
    }

    pub fn check_change(&self, attr: &Attr, change: &AttrChange, touch: bool) -> Outcome<()> {
        let times = !touch && change.atime.or(change.mtime).is_some();
        let for_owner = times || change.mode.or(change.uid).or(change.gid).is_some();
        let for_root = change.uid.is_some_and(|uid| uid != attr.uid)
            || change.gid.is_some_and(|gid| gid != attr.gid && !self.groups.contains(&gid));
        if (for_owner && !self.owns(attr)) || (for_root && self.uid != 0) {
            refuse(libc::EPERM)
        } else {
            Ok(())
        }
    }
}
