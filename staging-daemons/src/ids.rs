//! One type for each kind of identifier.

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use std::fmt;
use std::sync::OnceLock;

/// How many nodes and benefactors the area has that this process serves.
static COUNTS: OnceLock<(usize, usize)> = OnceLock::new();

/// From now on an index beyond these does not decode, so no request can bring one.
pub fn limit_to(nodes: usize, benefactors: usize) {
    let _ = COUNTS.set((nodes, benefactors));
}

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident($inner:ty) $(, $exists:expr)?) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize,
        )]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let id = Self(<$inner>::deserialize(from)?);
                $(
                    let exists: fn(Self, (usize, usize)) -> bool = $exists;
                    if COUNTS.get().is_some_and(|counts| !exists(id, *counts)) {
                        return Err(D::Error::custom("an index is out of range"));
                    }
                )?
                Ok(id)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

identifier!(
    /// A file or directory as the job sees it. Never reused.
    Ino(u64)
);
identifier!(
    /// One set of changes to a file, and its shadow. Never reused.
    LayerId(u64)
);
identifier!(
    /// One `open` of a file.
    HandleId(u64)
);
identifier!(
    /// A position in the journal. The first entry is 1.
    Seq(u64)
);
identifier!(
    /// An index into the area's nodes.
    NodeId(u16),
    |id, (nodes, _)| usize::from(id.0) < nodes
);
identifier!(
    /// An index into the area's benefactors, counted over all nodes.
    BenefactorId(u16),
    |id, (_, benefactors)| usize::from(id.0) < benefactors
);
identifier!(
    /// The benefactor that leased a segment, its content, and a serial number. Never reused.
    SegmentId(u64),
    |id, (_, benefactors)| usize::from(id.home().0) < benefactors
);

impl Ino {
    pub const ROOT: Self = Self(1);
    /// The top of the scratch tree. Its bit is set in all numbers there.
    pub const SCRATCH: Self = Self(1 << 48);

    pub fn is_scratch(self) -> bool {
        self >= Self::SCRATCH
    }
}

/// What a segment holds. It is never mixed, so that each kind can have its share of the tiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Bytes on their way to the PFS.
    Staged = 0,
    Scratch = 1,
    /// Bytes that stage-in has copied from the PFS.
    Loaded = 2,
    /// The bytes of the staged segment with the same home and serial number, on another node.
    Twin = 3,
}

impl SegmentId {
    const SERIAL_BITS: u32 = 46;
    const HOME_SHIFT: u32 = 48;
    pub const NONE: Self = Self(0);

    pub fn new(home: BenefactorId, serial: u64) -> Self {
        Self(u64::from(home.0) << Self::HOME_SHIFT | serial & ((1 << Self::SERIAL_BITS) - 1))
    }

    pub fn home(self) -> BenefactorId {
        BenefactorId((self.0 >> Self::HOME_SHIFT) as u16)
    }

    /// A new id, for that content instead of staged bytes.
    pub fn of(self, content: Content) -> Self {
        Self(self.0 | (content as u64) << Self::SERIAL_BITS)
    }

    /// The staged segment that a twin stands for; any other is its own.
    pub fn original(self) -> Self {
        if self.holds(Content::Twin) { Self(self.0 & !(3 << Self::SERIAL_BITS)) } else { self }
    }

    /// Whether it may hold the only copy of bytes for the PFS.
    pub fn drains(self) -> bool {
        self.original().holds(Content::Staged)
    }

    pub fn holds(self, content: Content) -> bool {
        (self.0 >> Self::SERIAL_BITS) & 3 == content as u64
    }
}

pub fn random() -> u64 {
    getrandom::u64().expect("the kernel supplies random numbers")
}
