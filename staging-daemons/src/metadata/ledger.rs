//! The state behind a lock, with every change in Redis before anybody sees it.

use super::redis::Redis;
use super::watchers::Watchers;
use super::{Sighting, State};
use crate::config::Config;
use crate::ids::{self, BenefactorId, SegmentId};
use crate::protocol::attributes::Name;
use anyhow::{Context, Result, ensure};
use parking_lot::{Condvar, Mutex, RwLock};
use std::time::Duration;

pub struct Ledger {
    inner: Mutex<(State, Redis)>,
    watchers: Watchers,
    /// The drain has something new to look at.
    work: Condvar,
    /// Read while looking at the PFS, and written while the drain changes a name there, so that
    /// what is seen matches the cursor. Taken before the state.
    pub pfs_names: RwLock<()>,
    /// An earlier manager had this area.
    pub resumed: bool,
}

impl Ledger {
    pub fn open(config: &Config) -> Result<Self> {
        let mut redis = Redis::connect(&config.redis_socket())?;
        let mut state = State::new(rustix::process::geteuid().as_raw());
        let resumed = !redis.is_new();
        if resumed {
            redis.load(&mut state)?;
        } else {
            let top = std::fs::metadata(&config.dir)
                .with_context(|| format!("cannot use {}", config.dir.display()))?;
            ensure!(top.is_dir(), "{} is not a directory", config.dir.display());
            let hidden_dir = format!(".nvm-staging-{}-{:08x}", config.area, ids::random() as u32);
            state.found(Name::of(hidden_dir), Sighting::from(&top));
            redis.store(&state.take_changes())?;
        }
        let watchers = Watchers::new(config.members().len());
        Ok(Self {
            inner: (state, redis).into(),
            watchers,
            work: Condvar::new(),
            pfs_names: RwLock::default(),
            resumed,
        })
    }

    pub fn read<T>(&self, reader: impl FnOnce(&State) -> T) -> T {
        reader(&self.inner.lock().0)
    }

    pub fn change<T>(&self, changer: impl FnOnce(&mut State) -> T) -> T {
        let mut inner = self.inner.lock();
        let (state, redis) = &mut *inner;
        let (entries, backlog) = (state.area().last_entry, state.backlog_bytes());
        let result = changer(state);
        if let Err(error) = redis.store(&state.take_changes()) {
            // Nobody has seen the change. The next manager starts from what is stored.
            tracing::error!("{error:#}");
            std::process::exit(1);
        }
        state.take_freed().into_iter().for_each(|segment| self.watchers.unpinned(segment));
        if state.area().last_entry != entries
            || state.backlog_bytes() > backlog
            || state.litter().next().is_some()
        {
            self.work.notify_one();
        }
        result
    }

    pub fn await_work(&self, has_work: impl Fn(&State) -> bool) {
        self.work.wait_while(&mut self.inner.lock(), |inner| !has_work(&inner.0));
    }

    /// For when something outside the state may have given the drain work.
    pub fn nudge(&self) {
        let _inner = self.inner.lock();
        self.work.notify_one();
    }

    pub fn watch(&self, benefactor: BenefactorId, sealed: &[SegmentId]) {
        self.read(|state| {
            for &segment in sealed {
                self.watchers.watch(benefactor, segment);
                if !state.is_pinned(segment) {
                    self.watchers.unpinned(segment);
                }
            }
        });
    }

    pub fn await_clean(
        &self,
        benefactor: BenefactorId,
        session: u64,
        wait: Duration,
    ) -> Vec<SegmentId> {
        self.watchers.await_clean(benefactor, session, wait)
    }
}
