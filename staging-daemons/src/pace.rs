//! How often a node speaks to the manager. There is one manager however many nodes there are, so
//! the nodes of a large area speak less often, and say more at a time.

use crate::config::Config;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Pace {
    nodes: u32,
    secures_writes: bool,
}

impl Pace {
    pub fn of(config: &Config) -> Self {
        Self { nodes: config.nodes.len() as u32, secures_writes: config.secures_writes() }
    }

    /// Between reports that have no news.
    pub fn heartbeat(self) -> Duration {
        (Duration::from_millis(2) * self.nodes).max(Duration::from_secs(2))
    }

    /// A node that has been silent for this long counts as lost.
    pub fn silence(self) -> Duration {
        Duration::from_secs(16) + 2 * self.heartbeat()
    }

    /// How long a second copy is waited for, before the area goes on with one. Heartbeats wait too,
    /// and must not be taken for silence.
    pub fn patience_for_copy(self) -> Duration {
        self.silence() / 2
    }

    /// How long the extents in a full segment may wait for their file's `close`. Securing its bytes
    /// is a part of their commit, and cannot wait.
    pub fn commit_delay(self) -> Duration {
        if self.nodes < 100 || self.secures_writes {
            Duration::ZERO
        } else {
            Duration::from_millis(10) * self.nodes
        }
    }

    /// How much of a benefactor's SSD may wait so, and so cannot drain yet.
    pub fn most_uncommitted(self, ssd: u64) -> u64 {
        if self.commit_delay().is_zero() { 0 } else { ssd / 4 }
    }

    /// Between a benefactor's announcements of sealed segments.
    pub fn announcement_pause(self) -> Duration {
        self.commit_delay() / 40
    }

    /// Undrained entries beyond this slow their makers down. A file for each rank must fit.
    pub fn long_journal(self) -> u64 {
        (256 * u64::from(self.nodes)).max(20_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_area_has_more_than_500_heartbeats_a_second_of_a_kind() {
        for nodes in [1, 999, 18_688, 65_534] {
            let pace = Pace { nodes, secures_writes: false };
            assert!(f64::from(nodes) / pace.heartbeat().as_secs_f64() < 501.0);
            assert!(pace.silence() > 2 * pace.heartbeat());
            assert!(pace.long_journal() > 128 * u64::from(nodes));
        }
    }
}
