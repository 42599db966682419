//! Damaged input gives an error: never a panic, and never a huge allocation.

use crate::benefactor::Store;
use crate::config::Config;
use crate::ids::SegmentId;
use crate::protocol::{benefactor, manager};
use crate::segment::ssd::SegmentFiles;
use crate::size::{MIB, PAGE};
use crate::wire::decode;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Panics if `work` asks for much memory at once.
pub fn frugally<T>(work: impl FnOnce() -> T) -> T {
    LARGEST.set(0);
    let result = work();
    assert!(LARGEST.get() as u64 <= 2 * MIB, "{} bytes were asked for", LARGEST.get());
    result
}

pub fn number() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![0..4u64, (0..64u32).prop_map(|bit| 1 << bit), Just(u64::MAX), any::<u64>()]
}

/// Bytes that MessagePack's decoder gets far into: small values, and marks of long ones.
fn message() -> impl Strategy<Value = Vec<u8>> {
    let marks = select(&[0x81, 0x91, 0x92, 0x93, 0xc6, 0xdb, 0xdd, 0xdf, 0xcf, 0xff][..]);
    prop::collection::vec(prop_oneof![0..30u8, marks, any::<u8>()], 0..40)
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn requests(variant in 0..40u8, rest in message()) {
        let plain = [&[0x81, variant][..], &rest].concat();
        let _ = frugally(|| decode::<benefactor::Request>(&plain));
        for group in 0..2 {
            let _ = frugally(|| decode::<manager::Request>(&[&[0x81, group][..], &plain].concat()));
        }
    }

    #[test]
    fn segment_files(
        (word, value) in (prop_oneof![0..6u64, 0..13_000u64], number()),
        (mends_checksum, length) in (any::<bool>(), prop::option::weighted(0.2, 0..200_000u64)),
        (at, len) in (prop_oneof![0..100_000u64, number()], 0..70_000usize),
    ) {
        let (dir, id, data) = (tempfile::tempdir()?, SegmentId(5), vec![7; 100_000]);
        let files = SegmentFiles::open(vec![dir.path().into()])?;
        files.create(id, 100_000)?;
        files.put(id, 0, &data)?;
        files.seal(id, 100_000)?;
        let path = dir.path().join(format!("{:016x}.seg", id.0));
        let (file, mut page) = (File::options().read(true).write(true).open(path)?, [0; PAGE as usize]);
        file.write_all_at(&value.to_le_bytes(), 8 * word)?;
        if mends_checksum {
            file.read_exact_at(&mut page, 0)?;
            file.write_all_at(&crc_fast::crc32_iscsi(&page[16..]).to_le_bytes(), 8)?;
        }
        length.map(|length| file.set_len(length)).transpose()?;

        let mut found = vec![0; len];
        let _ = frugally(|| files.list());
        if frugally(|| files.read(id, at, &mut found, false)).unwrap_or(false) {
            prop_assert!(found.iter().all(|byte| *byte == 7));
        }
    }

    #[test]
    fn the_buffers_table(words in prop::collection::vec((2..20u64, number()), 1..12)) {
        let dir = tempfile::tempdir()?;
        let config = Config::of_one_node(dir.path());
        let member = config.members()[0];
        drop(Store::open(&config, member).unwrap());
        let file = File::options().write(true).open(config.arena_path(member.id))?;
        for (word, value) in &words {
            file.write_all_at(&value.to_le_bytes(), member.gives.memory + 8 * word)?;
        }
        if let Ok(store) = frugally(|| Store::open(&config, member)) {
            store.is_crowded();
            store.announce_all_again();
            for (_, value) in words {
                let _ = store.read(SegmentId(value), 0, &mut [0; 8]);
                let _ = store.seal(SegmentId(value), value);
                store.mark_clean(&[SegmentId(value)]);
            }
            prop_assert!(store.usage().memory_used <= member.gives.memory);
        }
    }

    #[test]
    fn manifests(
        field in any::<Index>(),
        value in prop_oneof![
            number().prop_map(Value::from),
            select(vec![json!(-1), json!(1e300), json!(1e-300), json!(null), json!(""), json!([])]),
        ],
        cut in prop::option::weighted(0.1, any::<Index>()),
    ) {
        let dir = tempfile::tempdir()?;
        let mut fields = serde_json::to_value(Config::of_one_node(dir.path()))?;
        **field.get_mut(&mut leaves(&mut fields)) = value;
        let (text, path) = (fields.to_string(), dir.path().join("manifest.json"));
        fs::write(&path, &text.as_bytes()[..cut.map_or(text.len(), |cut| cut.index(text.len()))])?;
        if let Ok(config) = frugally(|| Config::load(&path)) {
            config.node_at(config.node.max(config.manager_node));
            let gives = config.members()[0].gives;
            prop_assert!(gives.scratch_share().memory <= gives.memory + gives.ssd);
            let pacing = config.drain_rate.map(|rate| MIB as f64 / rate);
            for seconds in [Some(config.start_timeout), config.stop_timeout, pacing] {
                prop_assert!(Duration::try_from_secs_f64(seconds.unwrap_or(0.0)).is_ok());
            }
        }
    }
}
