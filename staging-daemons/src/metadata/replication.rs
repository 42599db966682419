//! The manager's side of `copies=2`. A commit counts as stored when the deputy has it too, or else
//! when the token that vouches for the deputy's copy has been removed from the PFS.

use super::Change;
use super::deputy::Request;
use super::records::Area;
use super::redis::Redis;
use crate::config::Config;
use crate::ids;
use crate::pace::Pace;
use crate::wire::{Connection, Credentials, Seeker};
use anyhow::{Result, ensure};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

const TOKEN: &str = "deputy-is-current";

pub struct Replication {
    deputy: String,
    seeker: Arc<Seeker>,
    patience: Duration,
    hidden_dir: PathBuf,
    /// To a deputy that has every commit.
    link: Option<Link>,
    /// To one that has come back.
    offered: Option<Connection>,
    given_up: bool,
    /// The token is on the PFS.
    vouched: bool,
    duty: Duty,
}

#[derive(PartialEq)]
enum Duty {
    Copying,
    /// `recover` on the manager's node, which outdates the deputy's copy.
    Outdating,
    /// `recover` on the deputy's node, or nothing is left to lose.
    None,
}

struct Link {
    connection: Connection,
    session: u64,
}

impl Link {
    fn send(&mut self, request: &Request) -> io::Result<()> {
        self.connection.send(&(self.session, request), [&[]; 2])
    }

    fn confirm(&mut self) -> Result<()> {
        Ok(self.connection.receive::<()>(&mut [])??)
    }

    fn call(&mut self, request: &Request) -> Result<()> {
        self.send(request)?;
        self.confirm()
    }
}

impl Replication {
    /// `None` if there is no deputy, or the PFS's names will not be changed.
    pub fn new(config: &Config, area: &Area) -> Result<Option<Self>> {
        let Some(node) = config.deputy_node.filter(|_| config.rescue_to.is_none()) else {
            return Ok(None);
        };
        let hidden_dir = config.dir.join(area.hidden_dir.as_path());
        let (deputy, vouched) =
            (config.node_at(node).name.clone(), hidden_dir.join(TOKEN).exists());
        let duty = if node == config.manager_node {
            ensure!(
                vouched,
                "the metadata on {deputy} is out of date, as the area went on or ended without it; bring back the node that ran the manager, or use --discard"
            );
            Duty::None
        } else if config.recovering {
            Duty::Outdating
        } else {
            Duty::Copying
        };
        Ok(Some(Self {
            deputy,
            seeker: Seeker::new(config, node, Credentials::deputy(config)).into(),
            patience: Pace::of(config).patience_for_copy(),
            hidden_dir,
            link: None,
            offered: None,
            given_up: !vouched && area.verdict.is_some(),
            vouched,
            duty,
        }))
    }

    pub fn seeker(&self) -> Arc<Seeker> {
        self.seeker.clone()
    }

    pub fn is_alone(&self) -> bool {
        self.given_up && self.duty == Duty::Copying
    }

    pub fn is_in_step(&self) -> bool {
        self.link.is_some()
    }

    pub fn offer(&mut self, connection: Connection) {
        self.offered = Some(connection);
    }

    /// Everything has drained. A deputy that has missed the end must never replay its journal.
    pub fn end(&mut self) {
        (self.link, self.duty) = (None, Duty::None);
        self.revoke();
        let _ = fs::remove_dir(&self.hidden_dir);
    }

    /// Stores the changes in both places at once. Returns a warning if the deputy is given up.
    pub fn store(&mut self, redis: &mut Redis, changes: Vec<Change>) -> Result<Option<String>> {
        let (began, is_empty) = (Instant::now(), changes.is_empty());
        let mut link = self.link.take_if(|_| !is_empty);
        link.take_if(|link| {
            link.send(&Request::Commit { number: redis.commits() + 1, changes: changes.clone() })
                .is_err()
        });
        redis.store(changes)?;
        link.take_if(|link| link.confirm().is_err());
        self.link = self.link.take().or(link);
        match self.duty {
            Duty::Copying if self.link.is_none() => return Ok(self.restore(redis, began)),
            Duty::Outdating if !is_empty => self.revoke(),
            _ => {}
        }
        Ok(None)
    }

    fn restore(&mut self, redis: &mut Redis, lost_at: Instant) -> Option<String> {
        if self.given_up {
            self.revoke();
            let connection = self.offered.take()?;
            self.link = Some(self.copy_all(connection, redis).ok()?);
            tracing::info!("the metadata has two copies again");
            self.given_up = false;
            return self.vouch();
        }
        while lost_at.elapsed() < self.patience {
            self.link = self.seeker.connect().ok().and_then(|to| self.copy_all(to, redis).ok());
            if self.link.is_some() {
                return self.vouch();
            }
            std::thread::sleep((lost_at.elapsed() / 8).max(Duration::from_millis(5)));
        }
        self.given_up = true;
        self.revoke();
        Some(format!("{} stopped answering, which left the metadata with one copy", self.deputy))
    }

    /// Always everything: equal counts of commits would not prove that they were the same ones.
    fn copy_all(&self, connection: Connection, redis: &mut Redis) -> Result<Link> {
        connection.limit_waits(self.patience)?;
        let mut link = Link { connection, session: ids::random() };
        link.call(&Request::Begin)?;
        redis.scan(|records| link.call(&Request::Records(records)))?;
        link.call(&Request::Complete { commits: redis.commits() })?;
        Ok(link)
    }

    /// A PFS that refuses the token must not stop the job as well.
    fn vouch(&mut self) -> Option<String> {
        if self.vouched {
            return None;
        }
        // The drain removes the directory whenever it is empty.
        let made = make_token(&self.hidden_dir).or_else(|_| make_token(&self.hidden_dir));
        self.vouched = made.is_ok();
        let error = made.err()?;
        Some(format!(
            "the copy of the metadata on {} is of no use to `recover`, as the PFS refused a file: {error}",
            self.deputy
        ))
    }

    /// If the PFS refuses, the next commit tries again.
    fn revoke(&mut self) {
        if self.vouched {
            let removed = fs::remove_file(self.hidden_dir.join(TOKEN));
            self.vouched = removed.is_err_and(|error| error.kind() != io::ErrorKind::NotFound);
            let _ = File::open(&self.hidden_dir).and_then(|dir| dir.sync_all());
        }
    }
}

fn make_token(dir: &Path) -> io::Result<()> {
    let _ = DirBuilder::new().mode(0o700).create(dir);
    File::create(dir.join(TOKEN))?;
    // Not every file system syncs directories.
    dir.ancestors().take(2).for_each(|dir| drop(File::open(dir).and_then(|dir| dir.sync_all())));
    Ok(())
}
