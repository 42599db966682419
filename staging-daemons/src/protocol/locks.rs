//! Advisory locks, as mounts ask for them and the manager keeps them.

use crate::ids::{HandleId, NodeId};
use serde::{Deserialize, Serialize};

/// The two do not see each other, as on a local file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    Flock,
    Fcntl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Unlocked,
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub family: Family,
    pub node: NodeId,
    /// The kernel's name for a process's table of descriptors, or for one `open`.
    pub owner: u64,
    /// What it was taken through. It ends with that at the latest.
    pub handle: HandleId,
    /// The kernel does not report that handle's closes.
    pub silent: bool,
    pub process: u32,
    pub mode: Mode,
    pub first: u64,
    pub last: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LockRequest {
    /// Takes, changes or gives up a lock, unless another is in its way.
    Set(Lock),
    /// The same, after waiting a moment for the way to clear.
    Await(Lock),
    Test(Lock),
    /// This owner has closed a descriptor of the handle.
    Close {
        handle: HandleId,
        owner: u64,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Obstacle {
    pub lock: Lock,
    /// Its last descriptor may be closed already: the kernel says that only afterwards.
    pub in_doubt: bool,
}
