//! Finds the manager, or its deputy, on one of the ports that follow from the area's secret.

use super::{Connection, Credentials, manager_ports};
use crate::config::Config;
use crate::ids::NodeId;
use parking_lot::Mutex;
use std::io;

pub struct Seeker {
    host: String,
    /// The one that worked last comes first.
    ports: Mutex<Vec<u16>>,
    credentials: Credentials,
}

impl Seeker {
    pub fn new(config: &Config, node: NodeId, credentials: Credentials) -> Self {
        let host = config.node_at(node).host.clone();
        Self { host, ports: manager_ports(config).into(), credentials }
    }

    pub fn connect(&self) -> io::Result<Connection> {
        let candidates = self.ports.lock().clone();
        let mut first_failure = None;
        for port in candidates {
            match Connection::open(&self.host, port, &self.credentials) {
                Ok(connection) => {
                    self.ports.lock().sort_by_key(|other| *other != port);
                    return Ok(connection);
                }
                // A host that drops one port's packets would keep us waiting on each. So does a
                // stranger who accepts nothing on this one, and the next try begins after it.
                Err(error) if is_unreachable(&error) => {
                    self.ports.lock().sort_by_key(|other| *other == port);
                    return Err(error);
                }
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.expect("a port range is never empty"))
    }
}

fn is_unreachable(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::HostUnreachable)
}
