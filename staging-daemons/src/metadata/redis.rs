//! Keeps the state in the job's Redis: a hash for each table, and one script call for a commit.
//! Small commits in quick succession go to a log instead, which costs Redis a fraction. The next
//! script call files them, and each record only once.

use super::checksum::{checked, with_checksum};
use super::records::FORMAT;
use super::{Change, State};
use crate::wire::{await_input, decode, encode};
use anyhow::{Context, Result, bail, ensure};
use redis::{
    Client, Commands, Connection, ConnectionAddr, IntoConnectionInfo, Parser, RedisResult, Script,
    Value,
};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Long enough for Redis to restart and read a large append-only file.
const PATIENCE: Duration = Duration::from_secs(60);
/// In one command: Lua's stack holds 8,000 values.
const MOST_FIELDS: usize = 1000;
/// The log takes commits of up to `SMALL` records, after `STREAK` with no `PAUSE` between them.
const SMALL: usize = 64;
const STREAK: u64 = 32;
const PAUSE: Duration = Duration::from_millis(10);
const LONGEST_LOG: u64 = 512;

pub struct Redis {
    client: Client,
    connection: Option<Connection>,
    commit: Script,
    commits: u64,
    stored_at: Instant,
    streak: u64,
    log_len: u64,
    path: PathBuf,
    /// Was connected before a script call, so its server is known to have every commit.
    log_socket: Option<UnixStream>,
    parser: Parser,
    /// What the hashes lack, oldest first.
    unfiled: Vec<Change>,
}

impl Redis {
    pub fn connect(socket: &Path) -> Result<Self> {
        let mut redis = Self {
            client: client(socket)?,
            connection: None,
            commit: Script::new(include_str!("commit.lua")),
            commits: 0,
            stored_at: Instant::now(),
            streak: 0,
            log_len: 0,
            path: socket.into(),
            log_socket: None,
            parser: Parser::new(),
            unfiled: Vec::new(),
        };
        let (format, commits): (u32, Option<u64>) = redis.insist(|connection| {
            let _: bool = connection.set_nx("format", FORMAT)?;
            Ok((connection.get("format")?, connection.get("commits")?))
        })?;
        ensure!(
            format == FORMAT,
            "the metadata has format {format}; use the release that wrote it"
        );
        let log: Vec<Vec<u8>> = redis.insist(|connection| connection.lrange("log", 0, -1))?;
        redis.log_len = log.len() as u64;
        redis.commits = commits.unwrap_or(0) + redis.log_len;
        for commit in log {
            let commit = checked("log", &[], commit)?;
            redis.unfiled.extend(decode::<Vec<Change>>(&commit).context("the log is damaged")?);
        }
        if redis.log_len > 0 {
            redis.file()?;
        }
        Ok(redis)
    }

    /// Whether nothing has been stored yet.
    pub fn is_new(&self) -> bool {
        self.commits == 0
    }

    pub fn commits(&self) -> u64 {
        self.commits
    }

    pub fn load(&mut self, state: &mut State) -> Result<()> {
        // A record whose table's name was damaged would never be read, nor its checksum.
        let mut keys: Vec<Vec<u8>> = self.insist(|connection| connection.keys("*"))?;
        let known = [state.table_names(), vec!["format", "commits", "log"]].concat();
        keys.retain(|key| !known.iter().any(|name| name.as_bytes() == key));
        ensure!(keys.is_empty(), "the metadata is damaged: it has an unknown table");
        self.scan(|records| {
            records.iter().try_for_each(|Change { table, key, value }| {
                state
                    .load(table, key, value.as_deref().unwrap_or_default())
                    .with_context(|| format!("a record in {table} is damaged"))
            })
        })?;
        state.finish_loading();
        Ok(())
    }

    /// Shows `reader` all records, some at a time.
    pub fn scan(&mut self, mut reader: impl FnMut(Vec<Change>) -> Result<()>) -> Result<()> {
        if self.log_len > 0 {
            self.file()?;
        }
        for table in State::new(0).table_names() {
            let mut cursor = 0;
            loop {
                let records: Vec<(Vec<u8>, Vec<u8>)>;
                let mut scan = redis::cmd("HSCAN");
                scan.arg(table).arg(cursor).arg("COUNT").arg(1000);
                (cursor, records) = self.insist::<(u64, _)>(|connection| scan.query(connection))?;
                let change = |(key, value): (Vec<u8>, _)| {
                    let value = Some(checked(table, &key, value)?);
                    Ok(Change { table: table.into(), key, value })
                };
                reader(records.into_iter().map(change).collect::<Result<_>>()?)?;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    pub fn store(&mut self, changes: Vec<Change>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        self.commits += 1;
        self.streak = if self.stored_at.elapsed() < PAUSE { self.streak + 1 } else { 0 };
        let suits = self.streak >= STREAK && changes.len() <= SMALL && self.log_len < LONGEST_LOG;
        let logged = suits && self.log(&changes);
        self.unfiled.extend(changes);
        if !logged {
            self.file()?;
        }
        self.stored_at = Instant::now();
        Ok(())
    }

    /// Is tried only once, as it takes the script to tell a repeat.
    fn log(&mut self, changes: &[Change]) -> bool {
        let Some(mut socket) = self.log_socket.take() else { return false };
        self.log_len += 1;
        let commit = with_checksum("log", &[], encode(changes));
        let push = redis::cmd("RPUSH").arg("log").arg(commit).get_packed_command();
        let pushed = socket.write_all(&push).is_ok()
            && {
                await_input(&socket);
                matches!(self.parser.parse_value(&socket), Ok(Value::Int(len)) if len as u64 == self.log_len)
            };
        self.log_socket = pushed.then_some(socket);
        pushed
    }

    /// Brings the hashes up to the last commit, and empties the log.
    fn file(&mut self) -> Result<()> {
        let mut changes = std::mem::take(&mut self.unfiled);
        if std::mem::take(&mut self.log_len) > 0 {
            keep_latest(&mut changes);
        }
        for Change { table, key, value } in &mut changes {
            *value = value.take().map(|value| with_checksum(table, key, value));
        }
        if self.log_socket.is_none() {
            (self.log_socket, self.parser) = (UnixStream::connect(&self.path).ok(), Parser::new());
        }
        let script = self.commit.clone();
        let mut call = script.arg(self.commits);
        for group in
            changes.chunk_by(|a, b| kind(a) == kind(b)).flat_map(|run| run.chunks(MOST_FIELDS))
        {
            let (command, words) = if group[0].value.is_some() { ("HSET", 2) } else { ("HDEL", 1) };
            call.arg(2 + words * group.len()).arg(command).arg(&*group[0].table);
            for change in group {
                call.arg(&change.key[..]).arg(change.value.as_deref());
            }
        }
        self.insist(|connection| call.invoke::<u8>(connection)).map(drop)
    }

    fn insist<T>(
        &mut self,
        mut action: impl FnMut(&mut Connection) -> RedisResult<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let connection =
                self.connection.take().map_or_else(|| self.client.get_connection(), Ok);
            let attempt = connection.and_then(|mut connection| {
                let value = action(&mut connection)?;
                self.connection = Some(connection);
                Ok(value)
            });
            match attempt {
                Ok(value) => return Ok(value),
                Err(error) if error.code() == Some("OUTOFSTEP") || started.elapsed() > PATIENCE => {
                    bail!("Redis cannot store the metadata: {error}")
                }
                Err(_) => std::thread::sleep((started.elapsed() / 8).max(Duration::from_millis(2))),
            }
        }
    }
}

pub(super) fn client(socket: &Path) -> RedisResult<Client> {
    Client::open(ConnectionAddr::Unix(socket.into()).into_connection_info()?)
}

/// Changes of one kind can share a command.
fn kind(change: &Change) -> (&str, bool) {
    (&change.table, change.value.is_some())
}

fn keep_latest(changes: &mut Vec<Change>) {
    changes.reverse();
    changes.sort_by(|a, b| (&a.key, &a.table).cmp(&(&b.key, &b.table)));
    changes.dedup_by(|a, b| a.key == b.key && a.table == b.table);
    changes.sort_by(|a, b| kind(a).cmp(&kind(b)));
}
