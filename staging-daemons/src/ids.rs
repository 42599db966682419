//! One type for each kind of identifier.

use serde::{Deserialize, Serialize};
use std::fmt;

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[serde(transparent)]
        pub struct $name(pub $inner);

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
    NodeId(u16)
);
identifier!(
    /// An index into the area's benefactors, counted over all nodes.
    BenefactorId(u16)
);
identifier!(
    /// The benefactor that leased a segment, and a serial number. Never reused.
    SegmentId(u64)
);

impl Ino {
    pub const ROOT: Self = Self(1);
}

impl SegmentId {
    const SERIAL_BITS: u32 = 48;
    pub const NONE: Self = Self(0);

    pub fn new(home: BenefactorId, serial: u64) -> Self {
        Self(u64::from(home.0) << Self::SERIAL_BITS | serial & ((1 << Self::SERIAL_BITS) - 1))
    }

    pub fn home(self) -> BenefactorId {
        BenefactorId((self.0 >> Self::SERIAL_BITS) as u16)
    }
}

pub fn random() -> u64 {
    getrandom::u64().expect("the kernel supplies random numbers")
}
