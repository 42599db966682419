//! An error that can cross the wire and end as an errno.

use serde::{Deserialize, Serialize};
use std::{fmt, io};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub errno: i32,
    /// Empty where the errno says it all.
    pub message: String,
}

pub type Outcome<T> = Result<T, Fault>;

/// Staged bytes are damaged, or on no node that answers.
pub const LOST: i32 = libc::ENODATA;

impl Fault {
    /// Whether trying again is unlikely to help.
    pub fn is_final(&self) -> bool {
        use libc::{EFBIG, EILSEQ, EISDIR, EMLINK, ENAMETOOLONG, ENOTDIR};
        [LOST, EFBIG, EILSEQ, EISDIR, EMLINK, ENAMETOOLONG, ENOTDIR].contains(&self.errno)
    }

    pub fn new(errno: i32, message: impl Into<String>) -> Self {
        Self { errno, message: message.into() }
    }

    pub fn io(message: impl Into<String>) -> Self {
        Self::new(libc::EIO, message)
    }
}

pub fn refuse<T>(errno: i32) -> Outcome<T> {
    Err(Fault::new(errno, ""))
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.message.is_empty() {
            let text = io::Error::from_raw_os_error(self.errno).to_string();
            out.write_str(text.split(" (os error").next().unwrap_or(&text))
        } else {
            out.write_str(&self.message)
        }
    }
}

impl std::error::Error for Fault {}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => Self::new(errno, ""),
            None => Self::io(error.to_string()),
        }
    }
}

impl From<rustix::io::Errno> for Fault {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::new(errno.raw_os_error(), "")
    }
}

pub trait During<T> {
    /// Says what was being done, and keeps the errno.
    fn during(self, action: impl FnOnce() -> String) -> Outcome<T>;
}

impl<T, E: Into<Fault>> During<T> for Result<T, E> {
    fn during(self, action: impl FnOnce() -> String) -> Outcome<T> {
        self.map_err(|error| {
            let cause: Fault = error.into();
            Fault::new(cause.errno, format!("{}: {cause}", action()))
        })
    }
}
