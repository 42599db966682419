//! Tells the manager of sealed segments, and hears from it which are no longer needed. The
//! manager does not store what it was told, so after any hitch it is told everything again.

use super::{Gate, Intake, Store};
use crate::ids::{BenefactorId, SegmentId};
use crate::pace::Pace;
use crate::protocol::ManagerClient;
use crate::protocol::benefactor::Address;
use crate::protocol::manager::AreaRequest;
use crate::threads;
use std::sync::Arc;
use std::time::Duration;

pub fn start(
    benefactor: BenefactorId,
    address: Address,
    pace: Pace,
    store: Arc<Store>,
    intake: Arc<Intake>,
    manager: Arc<ManagerClient>,
) -> Arc<Gate> {
    let gate = Arc::new(Gate::new(manager.clone(), pace));
    let guarded = gate.clone();
    let shared = (store.clone(), manager.clone());
    threads::spawn("announce", move || announce(benefactor, pace, &shared.0, &intake, &shared.1));
    threads::spawn("reclaim", move || reclaim(benefactor, &address, &store, &guarded, &manager));
    gate
}

fn announce(
    benefactor: BenefactorId,
    pace: Pace,
    store: &Store,
    intake: &Intake,
    manager: &ManagerClient,
) {
    let mut crowded = false;
    loop {
        let (mut sealed, crowded_now) = store.next_announcement(crowded);
        sealed.retain(|segment| !intake.is_uncommitted(*segment));
        if sealed.is_empty() && crowded_now == crowded {
            continue;
        }
        crowded = crowded_now;
        // A twin is needed for as long as its original is.
        sealed.iter_mut().for_each(|segment| *segment = segment.original());
        let request = AreaRequest::Watch { benefactor, sealed, crowded };
        if manager.area::<()>(request, Duration::MAX).is_err() {
            std::thread::sleep(Duration::from_secs(1));
            store.announce_all_again();
        }
        std::thread::sleep(pace.announcement_pause());
    }
}

fn reclaim(
    benefactor: BenefactorId,
    address: &Address,
    store: &Store,
    gate: &Gate,
    manager: &ManagerClient,
) {
    let (session, mut pause) = (crate::ids::random(), Duration::ZERO);
    loop {
        let (usage, crowded) = (store.usage(), store.is_crowded());
        let request = AreaRequest::AwaitClean {
            benefactor,
            session,
            address: address.clone(),
            usage,
            crowded,
        };
        match manager.area::<(Vec<SegmentId>, bool)>(request, Duration::ZERO) {
            Ok((clean, guarded)) => {
                gate.set_guarded(guarded);
                store.mark_clean(&clean);
                pause = Duration::ZERO;
            }
            Err(_) => {
                pause = (pause * 9 / 8).clamp(Duration::from_millis(5), Duration::from_millis(500));
                std::thread::sleep(pause);
                store.announce_all_again();
            }
        }
    }
}
