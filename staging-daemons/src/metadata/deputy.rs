//! `copies=2`: the deputy keeps a second Redis, on another node, in step with the manager's. It
//! decides nothing. If the manager's node is lost, `recover` runs a manager on this Redis.

use super::Change;
use super::checksum::with_checksum;
use super::records::FORMAT;
use super::redis::{Redis, client};
use crate::config::Config;
use crate::fault::Fault;
use crate::wire::{self, Credentials, encode};
use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::path::Path;

/// Each is answered with `()`, and comes with the number of its session.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Starts a session with a whole new copy. The old one stays until that is complete.
    Begin,
    Records(Vec<Change>),
    Complete {
        commits: u64,
    },
    Commit {
        number: u64,
        changes: Vec<Change>,
    },
}

enum Session {
    /// Has Redis's second database selected.
    Copying(Box<redis::Connection>),
    InStep(Box<Redis>),
}

pub fn run(config: &Config, ready: impl FnOnce()) -> Result<()> {
    let (listener, socket) = (wire::listen_for_manager(config)?, config.redis_socket());
    let current = Mutex::new((0, None));
    ready();
    wire::serve(
        listener,
        Credentials::deputy(config),
        move |(number, request): (u64, Request), _| {
            let (session_number, session) = &mut *current.lock();
            if matches!(request, Request::Begin) {
                *session_number = number;
            }
            let outcome = if number == *session_number {
                advance(session.take(), request, &socket).map(|next| *session = Some(next))
            } else {
                Err(anyhow::anyhow!("the session has ended"))
            };
            encode(&outcome.map_err(|error| Fault::io(format!("{error:#}"))))
        },
    )
}

/// A failure ends the session.
fn advance(session: Option<Session>, request: Request, socket: &Path) -> Result<Session> {
    let mut commands = redis::pipe();
    match (session, request) {
        (_, Request::Begin) => {
            let mut connection = Box::new(client(socket)?.get_connection()?);
            commands.cmd("SELECT").arg(1).cmd("FLUSHDB").exec(&mut *connection)?;
            Ok(Session::Copying(connection))
        }
        (Some(Session::Copying(mut connection)), Request::Records(records)) => {
            for Change { table, key, value } in records {
                let value = with_checksum(&table, &key, value.context("a record has no value")?);
                commands.hset(&*table, key, value);
            }
            commands.cmd("PING").exec(&mut *connection)?;
            Ok(Session::Copying(connection))
        }
        (Some(Session::Copying(mut connection)), Request::Complete { commits }) => {
            commands.atomic().set("format", FORMAT).set("commits", commits);
            commands.cmd("SWAPDB").arg(0).arg(1).cmd("FLUSHDB").exec(&mut *connection)?;
            Ok(Session::InStep(Redis::connect(socket)?.into()))
        }
        (Some(Session::InStep(mut redis)), Request::Commit { number, changes })
            if number == redis.commits() + 1 =>
        {
            redis.store(changes)?;
            Ok(Session::InStep(redis))
        }
        _ => bail!("the deputy is out of step"),
    }
}
