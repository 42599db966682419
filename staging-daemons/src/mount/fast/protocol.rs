//! What the mount shares with the preloaded library. `clients/intercept/protocol.h` is the other
//! side, and `docs/fast-path.md` explains it.

use rustix::ioctl::opcode;
use std::sync::atomic::{AtomicU32, AtomicU64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const FORMAT: u64 = u64::from_le_bytes(*b"nvmbrd01");
pub const PERMITS: usize = 16384;
pub const LOGS: usize = 512;
pub const LOG_RECORDS: usize = 2044;
pub const FIRST_LOG: usize = 512 << 10;
pub const VIEW_RUNS: usize = 84;

pub const MAY_READ: u64 = 1;
pub const MAY_WRITE: u64 = 2;
pub const CLOSES_COUNTED: u64 = 4;
pub const RIGHTS_BITS: u32 = 3;

pub const NO_PIECE: u64 = 0;
pub const PIECE_IDLE: u64 = 1;
pub const PIECE_BUSY: u64 = 2;

pub const ATTACH_LOG: u32 = opcode::write::<u64>(b'N', 0xe0);
pub const READ_LOGS: u32 = opcode::none(b'N', 0xe1);
pub const GRANT_PIECE: u32 = opcode::read_write::<PieceMessage>(b'N', 0xe2);
pub const VIEW_FILE: u32 = opcode::read_write::<ViewMessage>(b'N', 0xe3);
pub const NOTE_MAPPING: u32 = opcode::none(b'N', 0xe4);
pub const CATCH_UP: u32 = opcode::none(b'N', 0xef);

#[repr(C, align(64))]
pub struct Line<T>(pub T);

#[repr(C, align(4096))]
pub struct Page<T>(pub T);

#[repr(C)]
pub struct PermitEntry {
    pub key: AtomicU64,
    pub view: AtomicU64,
}

#[repr(C)]
pub struct Header {
    pub format: AtomicU64,
    pub owner: AtomicU32,
    /// Of the mount's device, whose major number is 0.
    pub minor: AtomicU32,
    pub closes: AtomicU64,
    pub order: Line<AtomicU64>,
    pub permits: Page<[PermitEntry; PERMITS]>,
}

#[repr(C)]
pub struct Record {
    pub order: AtomicU64,
    pub ino: AtomicU64,
    pub offset: AtomicU64,
    pub len: AtomicU64,
}

#[repr(C)]
pub struct Log {
    pub state: AtomicU64,
    pub written: AtomicU64,
    pub read: Line<AtomicU64>,
    pub records: Line<[Record; LOG_RECORDS]>,
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct SlotMessage {
    pub benefactor: u32,
    pub size: u32,
    pub start: u64,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct PieceMessage {
    pub log: u64,
    pub len: u64,
    pub slot: SlotMessage,
    pub at: u64,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct RunMessage {
    pub offset: u64,
    pub segment: u64,
    pub guard: u64,
    pub len: u32,
    pub at: u32,
    pub slot: SlotMessage,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct ViewMessage {
    pub offset: u64,
    pub end: u64,
    pub size: u64,
    pub name: u64,
    pub count: u64,
    pub runs: [RunMessage; VIEW_RUNS],
}

const _: () = assert!(size_of::<Log>() == 65536 && size_of::<Header>() <= FIRST_LOG);
