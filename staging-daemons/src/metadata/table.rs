//! A map that remembers which of its records have yet to be stored.

use crate::wire::{decode, encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Deref;

/// One record to store, or with no value to delete.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub table: Cow<'static, str>,
    #[serde(with = "serde_bytes")]
    pub key: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
}

pub struct Table<K, V> {
    name: &'static str,
    records: BTreeMap<K, V>,
    changed: BTreeSet<K>,
}

impl<K, V> Deref for Table<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.records
    }
}

impl<K: Ord + Clone, V> Table<K, V> {
    pub fn new(name: &'static str) -> Self {
        Self { name, records: BTreeMap::new(), changed: BTreeSet::new() }
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.changed.insert(key.clone());
        self.records.insert(key, value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let removed = self.records.remove(key)?;
        self.changed.insert(key.clone());
        Some(removed)
    }

    /// The record must exist.
    pub fn edit(&mut self, key: &K) -> &mut V {
        self.changed.insert(key.clone());
        self.edit_unstored(key)
    }

    /// For changes that a restart may forget.
    pub fn edit_unstored(&mut self, key: &K) -> &mut V {
        self.records.get_mut(key).expect("a record that another one names exists")
    }
}

pub trait Stored {
    fn name(&self) -> &'static str;
    fn load(&mut self, key: &[u8], value: &[u8]) -> io::Result<()>;
    fn take_changes(&mut self, into: &mut Vec<Change>);
}

impl<K, V> Stored for Table<K, V>
where
    K: Ord + Serialize + DeserializeOwned,
    V: Serialize + DeserializeOwned,
{
    fn name(&self) -> &'static str {
        self.name
    }

    fn load(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.records.insert(decode(key)?, decode(value)?);
        Ok(())
    }

    fn take_changes(&mut self, into: &mut Vec<Change>) {
        for key in std::mem::take(&mut self.changed) {
            into.push(Change {
                table: self.name.into(),
                key: encode(&key),
                value: self.records.get(&key).map(encode),
            });
        }
    }
}
