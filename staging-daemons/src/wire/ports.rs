//! Where daemons listen. The manager's ports follow from the area's secret, so that other
//! nodes find it without asking anybody, and other users cannot tell which ports to take first.

use super::Listener;
use crate::config::Config;
use crate::ids::BenefactorId;
use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, ToSocketAddrs};
use std::os::unix::net::UnixListener;

const MANAGER_PORTS_TRIED: usize = 16;

fn ports_from(config: &Config, seed: &str) -> impl Iterator<Item = u16> + use<> {
    let (first, last) = config.ports;
    let count = u32::from(last - first) + 1;
    let digest = Sha256::digest(seed);
    let start = u32::from(u16::from_le_bytes([digest[0], digest[1]]));
    (0..count).map(move |step| first + ((start + step) % count) as u16)
}

pub fn manager_ports(config: &Config) -> Vec<u16> {
    let wanted = MANAGER_PORTS_TRIED.min(usize::from(config.ports.1 - config.ports.0) + 1);
    let mut ports = Vec::new();
    // Scattered, so that no block of taken ports holds them all.
    for draw in 0..wanted {
        let seed = format!("ports/{draw}/{}/{}", config.area, config.secret);
        ports.extend(ports_from(config, &seed).find(|port| !ports.contains(port)));
    }
    ports
}

fn every_address(config: &Config) -> IpAddr {
    if config.nodes.len() == 1 {
        return Ipv4Addr::LOCALHOST.into();
    }
    let own = (config.node_at(config.node).host.as_str(), 0).to_socket_addrs();
    match own.map(|mut addresses| addresses.all(|address| address.is_ipv6())) {
        Ok(true) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    }
}

fn first_free(address: IpAddr, ports: impl IntoIterator<Item = u16>) -> Result<TcpListener> {
    for port in ports {
        match TcpListener::bind((address, port)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            bound => return bound.with_context(|| format!("cannot listen on {address}:{port}")),
        }
    }
    bail!("no TCP port is free; widen the port range under `network` in the site's file")
}

/// The daemons of its own node use a Unix socket, which is quicker.
pub fn listen_for_manager(config: &Config) -> Result<Listener> {
    let (tcp, path) =
        (first_free(every_address(config), manager_ports(config))?, config.manager_socket());
    let _ = std::fs::remove_file(&path);
    let local = UnixListener::bind(&path)
        .with_context(|| format!("cannot listen on {}", path.display()))?;
    Ok(Listener { tcp, local: Some(local) })
}

/// Returns the listener, and the host that peers should connect to.
pub fn listen_for_data(config: &Config, id: BenefactorId) -> Result<(TcpListener, String)> {
    let address = config.listen.filter(|_| config.nodes.len() > 1);
    let address = address.unwrap_or_else(|| every_address(config));
    let reserved = manager_ports(config);
    let (last_resort, others): (Vec<u16>, Vec<u16>) =
        ports_from(config, &format!("{}/{id}", config.area))
            .partition(|port| reserved.contains(port));
    let listener = first_free(address, others.into_iter().chain(last_resort))?;
    let own_name = || config.node_at(config.node).host.clone();
    Ok((listener, if address.is_unspecified() { own_name() } else { address.to_string() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_managers_ports_follow_from_the_secret_and_differ() {
        let ports = |secret: &str, ports| {
            let config = Config::of_one_node("/".as_ref());
            let mut found = manager_ports(&Config { secret: secret.into(), ports, ..config });
            found.sort_unstable();
            found
        };
        let [one, other] = ["one", "other"].map(|secret| ports(secret, (20000, 29999)));
        assert!(one.iter().all(|port| !other.contains(port)));
        assert!(one[MANAGER_PORTS_TRIED - 1] - one[0] > 5000);
        assert_eq!(ports("one", (7000, 7002)), [7000, 7001, 7002]);
    }
}
