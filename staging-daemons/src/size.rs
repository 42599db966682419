//! The sizes that the daemons agree on.

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// The most that one message carries, and the aligned block that has one writer on the PFS.
pub const CHUNK: u64 = MIB;
pub const LARGEST_SEGMENT: u64 = 32 * MIB;
/// Alignment that direct I/O accepts on every device.
pub const PAGE: u64 = 4 * KIB;
pub const HUGE_PAGE: u64 = 2 * MIB;
