//! Brings the journal to the PFS in epochs: benefactors write versions into shadows in parallel,
//! and then every entry is applied, in order.

mod apply;
mod epoch;
mod lost;
mod newer;
mod pfs;
mod plan;
mod progress;
mod publish;
mod rescue;
mod runs;
mod strays;
mod syncing;
mod urgency;

pub use progress::Progress;
pub use rescue::rescue;
pub use syncing::sync_files;
pub use urgency::{Outlook, Urgency};

use crate::config::Config;
use crate::extent::Extent;
use crate::ids::{BenefactorId, LayerId, Seq};
use crate::metadata::{Ledger, StoredLedger};
use crate::protocol::Benefactors;
use crate::protocol::attributes::Time;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// Every epoch costs several syncs, so a trickle of small files gets no more than one in this time.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);

pub struct Drain {
    pub progress: Progress,
    dir: PathBuf,
    recovering: bool,
    ledger: StoredLedger,
    benefactors: Arc<Benefactors>,
    limits: plan::Limits,
    crowded: Mutex<BTreeSet<BenefactorId>>,
    strays: strays::Strays,
    /// The next entry may have been applied by a manager that died before it could say so.
    replaying: AtomicBool,
    /// So may all versions up to here, as one run.
    in_doubt: Seq,
    busy: AtomicBool,
    /// Layers whose writing failed for bytes out of reach, each with an extent of that attempt.
    unreadable: Mutex<BTreeMap<LayerId, Extent>>,
    /// The job's end is near.
    hurrying: AtomicBool,
    /// Directories with changes that are not synced yet.
    unsynced: Mutex<Vec<(PathBuf, std::fs::File)>>,
}

impl Drain {
    pub fn new(config: &Config, ledger: Arc<Ledger>, benefactors: Arc<Benefactors>) -> Self {
        let members = benefactors.members();
        let inherited =
            members.iter().map(|member| member.id).filter(|_| ledger.resumed && !config.recovering);
        Self {
            progress: Progress::new(config.drain_rate),
            dir: config.dir.clone(),
            recovering: config.recovering,
            limits: plan::Limits::new(members, config.drain_rate),
            crowded: Mutex::default(),
            strays: strays::Strays::new(inherited),
            replaying: ledger.resumed.into(),
            in_doubt: ledger.read(runs::next).last().map_or(Seq(0), |arrival| arrival.seq),
            busy: ledger.resumed.into(),
            unreadable: Mutex::default(),
            hurrying: false.into(),
            unsynced: Mutex::default(),
            ledger: StoredLedger(ledger),
            benefactors,
        }
    }

    pub fn set_crowded(&self, benefactor: BenefactorId, crowded: bool) {
        if !crowded {
            self.crowded.lock().remove(&benefactor);
        } else if self.crowded.lock().insert(benefactor) {
            self.ledger.nudge();
        }
    }

    /// Whether the drain has ended its epoch and has nothing of its own left to remove.
    pub fn await_tidy(&self, wait: Duration) -> bool {
        let started = Instant::now();
        while self.ledger.read(|state| state.litter().next().is_some()) || self.busy.load(SeqCst) {
            if started.elapsed() > wait {
                return false;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        true
    }

    pub fn hurry(&self, hurry: bool, lifts_cap: bool) {
        self.hurrying.store(hurry, SeqCst);
        self.progress.hurry(hurry, lifts_cap);
        self.ledger.nudge();
    }

    pub fn tiers_are_crowded(&self) -> bool {
        !self.crowded.lock().is_empty()
    }

    /// Whether open files drain too.
    fn is_crowded(&self) -> bool {
        self.tiers_are_crowded() || self.hurrying.load(SeqCst)
    }

    pub fn run(&self) -> ! {
        let mut pause = Duration::ZERO;
        // After a restart, the first epoch also syncs what the last manager applied.
        let mut must_run = self.ledger.resumed;
        if self.recovering {
            self.spare_newer_directories();
        }
        loop {
            let has_work = |state: &_| plan::has_work(state, self.is_crowded());
            if !must_run && !self.ledger.read(has_work) {
                self.ledger.await_work(has_work);
                self.progress.resume();
            }
            let started = Instant::now();
            self.busy.store(true, SeqCst);
            self.ledger.0.change(|state| state.edit_area().active_at = Time::now());
            let outcome = self.epoch();
            self.ledger
                .change(|state| state.edit_area().drain_seconds += started.elapsed().as_secs_f64());
            self.busy.store(false, SeqCst);
            must_run = outcome.is_err();
            match outcome {
                Ok(cursor) => {
                    self.progress.reached(cursor);
                    pause = Duration::ZERO;
                    if !self.is_crowded() && self.ledger.read(plan::is_trickle) {
                        self.progress.linger(SHORTEST_ROUND.saturating_sub(started.elapsed()));
                    }
                }
                Err(fault) => {
                    self.progress.failed(fault);
                    pause = (pause * 2).clamp(Duration::from_millis(20), Duration::from_secs(1));
                    std::thread::sleep(pause);
                }
            }
        }
    }
}
