//! What the job's coming end asks of the drain and of the writers. No I/O.

/// The drain hurries once it would need this share of the time, and until it needs half of that.
const HURRY_SHARE: f64 = 0.5;
/// Writers may fill this share of the time. The rest is for a PFS that slows down.
const WRITERS_SHARE: f64 = 0.9;
/// Bytes a second that a PFS is trusted with before it has been measured.
const ASSUMED_RATE: f64 = 10e6;
/// In the job's last seconds, a writer that waits for the cap may be writing its last checkpoint.
const LAST_SECONDS: f64 = 300.0;

#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    pub backlog: u64,
    /// Seconds until the job ends; infinite if no end is known.
    pub left: f64,
    /// Seconds for which the drain goes on after that.
    pub grace: f64,
    pub cap: Option<f64>,
    /// Of the drain at full speed, when it last hurried.
    pub rate: Option<f64>,
    /// Whether that was measured just now.
    pub rate_is_fresh: bool,
    pub crowded: bool,
    pub hurrying: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Urgency {
    /// The cap is lifted, and open files drain too.
    pub hurry: bool,
    /// Writers wait while the backlog is larger.
    pub most_backlog: Option<u64>,
}

impl Outlook {
    pub fn urgency(&self) -> Urgency {
        let seconds = self.left.max(0.0) + self.grace;
        let pace = self.cap.into_iter().chain(self.rate).reduce(f64::min).unwrap_or(ASSUMED_RATE);
        let share = match (self.hurrying, self.left > 0.0) {
            (false, _) => HURRY_SHARE,
            (true, true) => HURRY_SHARE / 2.0,
            (true, false) => 0.0,
        };
        let cap_slows_writers = self.cap.is_some() && self.crowded && self.left < LAST_SECONDS;
        let hurry = cap_slows_writers || self.backlog as f64 > pace * seconds * share;
        // Only a drain that is seen to move holds writers, so nobody waits for one that is stuck.
        let rate = self.rate.filter(|_| hurry && self.rate_is_fresh);
        Urgency { hurry, most_backlog: rate.map(|rate| (rate * seconds * WRITERS_SHARE) as u64) }
    }

    /// If not, the time limit changes nothing, and Slurm need not be asked for it.
    pub fn depends_on_the_end(&self) -> bool {
        Self { left: 0.0, ..*self }.urgency().hurry
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const CAPPED: Outlook = Outlook {
        backlog: 0,
        left: 700.0,
        grace: 300.0,
        cap: Some(10.0),
        rate: None,
        rate_is_fresh: false,
        crowded: false,
        hurrying: false,
    };

    #[test]
    fn the_cap_is_lifted_only_while_it_is_in_the_way() {
        let hurries =
            |backlog, left, hurrying| Outlook { backlog, left, hurrying, ..CAPPED }.urgency().hurry;
        assert_eq!([hurries(5000, 700.0, false), hurries(5001, 700.0, false)], [false, true]);
        assert_eq!([hurries(2500, 700.0, true), hurries(2501, 700.0, true)], [false, true]);
        assert_eq!([hurries(1500, -99.0, false), hurries(1501, -99.0, false)], [false, true]);
        assert!(hurries(1, 0.0, true));
        assert!(!hurries(u64::MAX, f64::INFINITY, true));
    }

    #[test]
    fn full_tiers_lift_the_cap_in_the_last_minutes() {
        let hurries = |left| Outlook { left, crowded: true, ..CAPPED }.urgency().hurry;
        assert_eq!([hurries(301.0), hurries(299.0)], [false, true]);
    }

    #[test]
    fn writers_are_held_only_by_a_rate_that_is_current() {
        let most = |rate_is_fresh| {
            let outlook = Outlook { backlog: 1 << 30, rate: Some(50.0), rate_is_fresh, ..CAPPED };
            outlook.urgency().most_backlog
        };
        assert_eq!([most(true), most(false)], [Some(45_000), None]);
    }

    #[test]
    fn slurm_is_not_asked_about_a_backlog_that_the_epilog_can_drain() {
        let asks = |backlog| Outlook { backlog, ..CAPPED }.depends_on_the_end();
        assert_eq!([asks(0), asks(1500), asks(1501)], [false, false, true]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn writers_are_held_exactly_when_the_backlog_is_too_large_and_then_open_files_drain(
            backlog in 0..200_000u64,
            left in -100.0..1000.0,
            cap in prop::option::of(1.0..200.0),
            rate in 1.0..200.0,
            (crowded, hurrying) in any::<(bool, bool)>(),
        ) {
            let outlook = Outlook {
                backlog, left, cap, rate: Some(rate), rate_is_fresh: true, crowded, hurrying, ..CAPPED
            };
            let urgency = outlook.urgency();
            let held = urgency.most_backlog.is_some_and(|most| backlog > most);
            prop_assert_eq!(held, backlog as f64 / rate > 0.9 * (left.max(0.0) + 300.0));
            prop_assert!(urgency.hurry || !held);
            prop_assert!(outlook.depends_on_the_end() || !urgency.hurry);
        }
    }
}
