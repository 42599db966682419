//! Finds the manager, and repeats a request while the manager restarts.

use super::manager::{AreaRequest, FileRequest, Request, RequestId};
use crate::config::Config;
use crate::fault::{Fault, Outcome};
use crate::ids;
use crate::wire::{Connection, Credentials, Pool, Seeker};
use serde::de::DeserializeOwned;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// An application waits this long for a manager that has gone, and then gets EIO.
const FILE_PATIENCE: Duration = Duration::from_secs(120);

pub struct ManagerClient {
    node: String,
    whereabouts: Whereabouts,
    credentials: Credentials,
    callers: Pool<Caller>,
}

enum Whereabouts {
    Here { socket: PathBuf },
    Elsewhere(Seeker),
}

struct Caller {
    id: RequestId,
    connection: Option<Connection>,
}

impl ManagerClient {
    pub fn new(config: &Config) -> Self {
        let node = config.node_at(config.manager_node);
        let whereabouts = if config.hosts_manager() {
            Whereabouts::Here { socket: config.manager_socket() }
        } else {
            Whereabouts::Elsewhere(Seeker::new(
                config,
                config.manager_node,
                Credentials::manager(config),
            ))
        };
        let credentials = Credentials::manager(config);
        Self { node: node.name.clone(), whereabouts, credentials, callers: Pool::default() }
    }

    pub fn file<T: DeserializeOwned>(&self, request: FileRequest) -> Outcome<T> {
        self.call(&Request::File(request), FILE_PATIENCE)
    }

    /// Fails with ENOTCONN if the manager stays out of reach for `patience`.
    pub fn area<T: DeserializeOwned>(
        &self,
        request: AreaRequest,
        patience: Duration,
    ) -> Outcome<T> {
        self.call(&Request::Area(request), patience)
    }

    fn call<T: DeserializeOwned>(&self, request: &Request, patience: Duration) -> Outcome<T> {
        let new =
            || Caller { id: RequestId { caller: ids::random(), serial: 0 }, connection: None };
        let mut caller = self.callers.take().unwrap_or_else(new);
        caller.id.serial += 1;
        let mut lost_at = None;
        let outcome = loop {
            let error = match self.attempt(&mut caller, request) {
                Ok(outcome) => break outcome,
                Err(error) => error,
            };
            let waited = lost_at.get_or_insert_with(Instant::now).elapsed();
            if waited >= patience {
                let message = format!("cannot reach the manager on {}: {error}", self.node);
                break Err(Fault::new(libc::ENOTCONN, message));
            }
            std::thread::sleep(
                (waited / 8).clamp(Duration::from_millis(5), Duration::from_millis(500)),
            );
        };
        self.callers.give(caller);
        outcome
    }

    fn attempt<T: DeserializeOwned>(
        &self,
        caller: &mut Caller,
        request: &Request,
    ) -> io::Result<Outcome<T>> {
        let mut connection = caller.connection.take().map_or_else(|| self.connect(), Ok)?;
        connection.send(&(caller.id, request), [&[]; 2])?;
        if let Whereabouts::Here { .. } = self.whereabouts {
            connection.await_reply();
        }
        let outcome = connection.receive(&mut [])?;
        caller.connection = Some(connection);
        Ok(outcome)
    }

    fn connect(&self) -> io::Result<Connection> {
        match &self.whereabouts {
            Whereabouts::Here { socket } => Connection::open_local(socket, &self.credentials),
            Whereabouts::Elsewhere(seeker) => seeker.connect(),
        }
    }
}
