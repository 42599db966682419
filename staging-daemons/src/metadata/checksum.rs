//! Redis's append-only file has no checksums, so each value carries its own.

use anyhow::{Result, ensure};
use crc_fast::crc32_iscsi as crc32c;

fn checksum(table: &str, key: &[u8], value: &[u8]) -> [u8; 4] {
    // Rotated, so that a key and a value which are alike do not cancel out.
    (crc32c(table.as_bytes()) ^ crc32c(key).rotate_left(16) ^ crc32c(value)).to_le_bytes()
}

pub fn with_checksum(table: &str, key: &[u8], mut value: Vec<u8>) -> Vec<u8> {
    value.extend(checksum(table, key, &value));
    value
}

pub fn checked(table: &str, key: &[u8], mut stored: Vec<u8>) -> Result<Vec<u8>> {
    let found = stored.split_off(stored.len().saturating_sub(4));
    ensure!(
        found == checksum(table, key, &stored),
        "the metadata is damaged: a record in {table} does not match its checksum"
    );
    Ok(stored)
}
