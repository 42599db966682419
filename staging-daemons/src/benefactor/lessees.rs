//! Seals the segments that a dead mount had leased, so that they are freed once they have drained.

use super::{Intake, Store};
use crate::ids::{NodeId, SegmentId};
use crate::pace::Pace;
use crate::protocol::ManagerClient;
use crate::protocol::manager::AreaRequest;
use crate::threads;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// Longer than a lease's life, and than the manager holds a commit back.
const ROUND: Duration = Duration::from_secs(3);

pub struct Lessees(mpsc::Sender<Leased>);

struct Leased {
    segment: SegmentId,
    node: NodeId,
    since: Instant,
    /// The mount was dead at `since`. Its last commit may have been on its way then.
    deserted: bool,
}

impl Lessees {
    pub fn start(
        pace: Pace,
        store: Arc<Store>,
        intake: Arc<Intake>,
        manager: Arc<ManagerClient>,
    ) -> Self {
        let (sender, leases) = mpsc::channel::<Leased>();
        let again = sender.clone();
        threads::spawn("lessees", move || {
            for Leased { segment, node, since, deserted } in leases {
                std::thread::sleep((ROUND + pace.commit_delay()).saturating_sub(since.elapsed()));
                let open = store.is_leased(segment) || intake.is_uncommitted(segment);
                if !open || (deserted && intake.committed(segment, u64::MAX).is_ok()) {
                    continue;
                }
                let unmounted = manager.area(AreaRequest::IsUnmounted(node), Duration::ZERO);
                let (since, deserted) = (Instant::now(), unmounted == Ok(true));
                let _ = again.send(Leased { segment, node, since, deserted });
            }
        });
        Self(sender)
    }

    pub fn note(&self, segment: SegmentId, node: NodeId) {
        let _ = self.0.send(Leased { segment, node, since: Instant::now(), deserted: false });
    }
}
