//! Requests and replies over TCP or a Unix socket, between peers that have proved the area's secret.

mod auth;
mod client;
mod frame;
mod lobby;
mod ports;
mod seeker;
mod server;

pub use auth::Credentials;
pub use client::{Connection, Pool};
pub use frame::{LARGEST_PAYLOAD, await_input, decode, encode};
pub use ports::{listen_for_data, listen_for_manager, manager_ports};
pub use seeker::Seeker;
pub use server::{Listener, Payloads, Postponed, serve};
