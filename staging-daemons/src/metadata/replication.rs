//! The manager's side of `copies=2`. A commit counts as stored when the deputy has it too, or else
//! when a marker on the PFS says that the deputy's copy is out of date.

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

const MARKER: &str = "deputy-is-behind";

pub struct Replication {
    deputy: String,
    seeker: Arc<Seeker>,
    patience: Duration,
    hidden_dir: PathBuf,
    /// To a deputy that has every commit.
    link: Option<Link>,
    /// To one that has come back.
    offered: Option<Connection>,
    marked: bool,
    duty: Duty,
}

#[derive(PartialEq)]
enum Duty {
    Copying,
    /// The deputy has stopped, and may have kept its copy.
    Dismissed,
    /// Nothing is left to lose.
    Done,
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
    /// `None` if there is no deputy, or this manager runs in its place.
    pub fn new(config: &Config, area: &Area) -> Result<Option<Self>> {
        let Some(node) = config.deputy_node else { return Ok(None) };
        let hidden_dir = config.dir.join(area.hidden_dir.as_path());
        let (deputy, marked) =
            (config.node_at(node).name.clone(), hidden_dir.join(MARKER).exists());
        if node == config.manager_node {
            ensure!(
                !marked,
                "the copy of the metadata on {deputy} is out of date, as the area went on without it; bring back the node that ran the manager"
            );
            return Ok(None);
        }
        Ok(Some(Self {
            deputy,
            seeker: Seeker::new(config, node, Credentials::deputy(config)).into(),
            patience: Pace::of(config).patience_for_copy(),
            hidden_dir,
            link: None,
            offered: None,
            marked,
            duty: if config.recovering { Duty::Dismissed } else { Duty::Copying },
        }))
    }

    pub fn seeker(&self) -> Arc<Seeker> {
        self.seeker.clone()
    }

    pub fn is_alone(&self) -> bool {
        self.marked && self.duty == Duty::Copying
    }

    pub fn offer(&mut self, connection: Connection) {
        self.offered = Some(connection);
    }

    pub fn dismiss(&mut self, drained: bool) {
        self.link = None;
        if drained {
            self.duty = Duty::Done;
            self.unmark();
        } else if self.duty == Duty::Copying {
            self.duty = Duty::Dismissed;
        }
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
            Duty::Dismissed if !is_empty => self.mark(),
            _ => {}
        }
        Ok(None)
    }

    fn restore(&mut self, redis: &mut Redis, lost_at: Instant) -> Option<String> {
        if self.marked {
            let connection = self.offered.take()?;
            self.link = Some(self.copy_all(connection, redis).ok()?);
            tracing::info!("the metadata has two copies again");
            self.unmark();
            return None;
        }
        while lost_at.elapsed() < self.patience {
            self.link = self.seeker.connect().ok().and_then(|to| self.copy_all(to, redis).ok());
            if self.link.is_some() {
                return None;
            }
            std::thread::sleep((lost_at.elapsed() / 8).max(Duration::from_millis(5)));
        }
        self.mark();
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

    /// A PFS that refuses it must not stop the job as well.
    fn mark(&mut self) {
        if !std::mem::replace(&mut self.marked, true) {
            // The drain removes the directory whenever it is empty.
            let made = write_marker(&self.hidden_dir).or_else(|_| write_marker(&self.hidden_dir));
            if let Err(error) = made {
                tracing::error!("cannot record that the deputy is behind: {error}");
            }
        }
    }

    fn unmark(&mut self) {
        if std::mem::take(&mut self.marked) {
            let _ = fs::remove_file(self.hidden_dir.join(MARKER));
            if self.duty == Duty::Done {
                let _ = fs::remove_dir(&self.hidden_dir);
            }
        }
    }
}

fn write_marker(dir: &Path) -> io::Result<()> {
    let _ = DirBuilder::new().mode(0o700).create(dir);
    File::create(dir.join(MARKER))?.sync_all()?;
    dir.ancestors().take(2).try_for_each(|dir| File::open(dir)?.sync_all())
}
