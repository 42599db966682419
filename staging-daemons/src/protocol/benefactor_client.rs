//! Connections to all benefactors of an area, made on demand.

use super::ManagerClient;
use super::benefactor::{Address, Request};
use super::manager::AreaRequest;
use crate::config::{Config, Member, mirror_of, partner_of};
use crate::extent::Extent;
use crate::fault::{Fault, LOST, Outcome};
use crate::ids::{BenefactorId, Content, SegmentId};
use crate::size::CHUNK;
use crate::wire::{Connection, Credentials, Pool};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Long enough for a keeper to restart a benefactor, or for a link to come back.
const PATIENCE: Duration = Duration::from_secs(60);

pub const NO_PAYLOAD: [&[u8]; 2] = [&[]; 2];

type Finder = Box<dyn Fn(BenefactorId) -> Option<Address> + Send + Sync>;
type Judge = Box<dyn Fn(BenefactorId) -> bool + Send + Sync>;

pub struct Benefactors {
    members: Vec<Member>,
    peers: Vec<Peer>,
    find: Finder,
    /// Only the manager knows who has fallen silent.
    is_silent: Judge,
    /// Says which twins are whole.
    manager: Option<Arc<ManagerClient>>,
}

struct Peer {
    node: String,
    absent: bool,
    credentials: Credentials,
    address: Mutex<Option<Address>>,
    idle: Pool<Connection>,
    /// After a failure, other ways to its bytes are tried first until then.
    shunned_until: Mutex<Instant>,
}

impl Peer {
    fn loss(&self) -> Fault {
        let state = if self.absent { "is absent" } else { "has stopped answering" };
        Fault::new(LOST, format!("some of the data is on {}, which {state}", self.node))
    }
}

impl Benefactors {
    pub fn new(
        config: &Config,
        find: impl Fn(BenefactorId) -> Option<Address> + Send + Sync + 'static,
    ) -> Self {
        let members = config.members();
        let peer = |member: &Member| Peer {
            node: config.node_at(member.node).name.clone(),
            absent: config.absent.contains(&member.node),
            credentials: Credentials::benefactor(config, member.id),
            address: Mutex::default(),
            idle: Pool::default(),
            shunned_until: Instant::now().into(),
        };
        Self {
            peers: members.iter().map(peer).collect(),
            members,
            find: Box::new(find),
            is_silent: Box::new(|_| false),
            manager: None,
        }
    }

    /// For daemons other than the manager, which ask it for addresses.
    pub fn through(config: &Config, manager: Arc<ManagerClient>) -> Self {
        let asked = manager.clone();
        let find = move |id| asked.area(AreaRequest::Find(id), Duration::from_millis(200)).ok()?;
        Self { manager: Some(manager), ..Self::new(config, find) }
    }

    pub fn judged_by(
        self,
        is_silent: impl Fn(BenefactorId) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { is_silent: Box::new(is_silent), ..self }
    }

    /// Absent or silent. Requests to it fail at once, with `LOST`.
    pub fn is_lost(&self, id: BenefactorId) -> bool {
        self.peers.get(usize::from(id.0)).is_some_and(|peer| peer.absent || (self.is_silent)(id))
    }

    /// Fails if every benefactor that could hold the segment is lost.
    pub fn check_held(&self, segment: SegmentId, is_copied: impl FnOnce() -> bool) -> Outcome<()> {
        let serves = |id| {
            !self.is_lost(id) || partner_of(&self.members, id).is_some_and(|id| !self.is_lost(id))
        };
        let home = segment.home();
        if serves(home) || (mirror_of(&self.members, home).is_some_and(serves) && is_copied()) {
            return Ok(());
        }
        Err(self.peers[usize::from(home.0)].loss())
    }

    /// Who writes this benefactor's blocks. The drain first waits for any write that a lost one
    /// may have under way.
    pub fn writer_for(&self, id: BenefactorId) -> BenefactorId {
        let holders = [Some(id), mirror_of(&self.members, id), partner_of(&self.members, id)];
        let mut all = holders.into_iter().flatten().chain(self.members.iter().map(|each| each.id));
        all.find(|id| !self.is_lost(*id)).unwrap_or(id)
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// One attempt. Fails with ENOTCONN if no answer came.
    pub fn call<T: DeserializeOwned>(&self, id: BenefactorId, request: &Request) -> Outcome<T> {
        self.exchange(id, request, NO_PAYLOAD, &mut [])
    }

    /// For requests that are safe to repeat.
    pub fn insist<T: DeserializeOwned>(
        &self,
        id: BenefactorId,
        request: &Request,
        payload: [&[u8]; 2],
        into: &mut [u8],
    ) -> Outcome<T> {
        let started = Instant::now();
        loop {
            let outcome = self.exchange(id, request, payload, into);
            if !self.pause_for(&outcome, started) {
                return outcome;
            }
        }
    }

    /// Reads at most a chunk from wherever the segment is now, or from its twin. False if it has
    /// been evicted.
    pub fn read(&self, segment: SegmentId, at: u64, into: &mut [u8]) -> Outcome<bool> {
        let started = Instant::now();
        loop {
            let twin_first = self.is_shunned(segment.home());
            if twin_first && self.read_twin(segment, at, into) {
                return Ok(true);
            }
            let outcome = self.get(segment.home(), segment, at, into);
            if outcome == Ok(true) || (!twin_first && self.read_twin(segment, at, into)) {
                return Ok(true);
            }
            if !self.pause_for(&outcome, started) {
                return outcome;
            }
        }
    }

    /// Reads an extent that is not on the PFS yet. Fails with `LOST` if it is gone or damaged.
    pub fn read_needed(&self, extent: &Extent, into: &mut [u8]) -> Outcome<()> {
        let (segment, size) = (extent.segment, CHUNK as usize);
        let node = self.peers.get(usize::from(segment.home().0)).map_or("?", |peer| &peer.node);
        into.chunks_mut(size).zip((extent.at..).step_by(size)).try_for_each(|(chunk, at)| {
            let cause = match self.read(segment, at, chunk) {
                Ok(true) => return Ok(()),
                Err(fault) if [libc::ENOTCONN, LOST].contains(&fault.errno) => return Err(fault),
                Err(fault) => fault.to_string(),
                Ok(false) => format!("segment {:016x} is gone", segment.0),
            };
            Err(Fault::new(LOST, format!("data that {node} held is lost: {cause}")))
        })
    }

    /// One attempt at the original, for when there is another way to the bytes.
    pub fn try_read(&self, segment: SegmentId, at: u64, into: &mut [u8]) -> bool {
        !self.is_shunned(segment.home()) && self.get(segment.home(), segment, at, into) == Ok(true)
    }

    /// From the benefactor that leased it, or the partner that it has moved on to.
    fn get(
        &self,
        from: BenefactorId,
        segment: SegmentId,
        at: u64,
        into: &mut [u8],
    ) -> Outcome<bool> {
        let request = Request::Get { segment, at, len: into.len() as u64 };
        let first = self.exchange(from, &request, NO_PAYLOAD, into);
        match (first != Ok(true)).then(|| partner_of(&self.members, from)).flatten() {
            Some(partner) => self
                .exchange(partner, &request, NO_PAYLOAD, into)
                .and_then(|found| if found { Ok(true) } else { first }),
            None => first,
        }
    }

    fn read_twin(&self, segment: SegmentId, at: u64, into: &mut [u8]) -> bool {
        let mirror = mirror_of(&self.members, segment.home()).filter(|_| segment.drains());
        mirror.zip(self.manager.as_ref()).is_some_and(|(mirror, manager)| {
            manager.area(AreaRequest::IsCopied(segment), PATIENCE) == Ok(true)
                && self.get(mirror, segment.of(Content::Twin), at, into) == Ok(true)
        })
    }

    /// If not, no request has gone to it.
    pub fn has_reported(&self, id: BenefactorId) -> bool {
        (self.find)(id).is_some()
    }

    /// Whether its node says that nothing listens where it last did.
    pub fn has_ended(&self, id: BenefactorId) -> bool {
        let connected = self.connect(id, &self.peers[usize::from(id.0)]);
        connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }

    fn is_shunned(&self, id: BenefactorId) -> bool {
        self.peers
            .get(usize::from(id.0))
            .is_some_and(|peer| *peer.shunned_until.lock() > Instant::now())
    }

    /// Waits a moment and says so, if another attempt is called for.
    fn pause_for<T>(&self, outcome: &Outcome<T>, started: Instant) -> bool {
        let unanswered = outcome.as_ref().is_err_and(|fault| fault.errno == libc::ENOTCONN);
        let again = unanswered && started.elapsed() < PATIENCE;
        if again {
            std::thread::sleep(Duration::from_millis(50));
        }
        again
    }

    pub fn exchange<T: DeserializeOwned>(
        &self,
        id: BenefactorId,
        request: &Request,
        payload: [&[u8]; 2],
        into: &mut [u8],
    ) -> Outcome<T> {
        let peer =
            self.peers.get(usize::from(id.0)).ok_or_else(|| Fault::io("no such benefactor"))?;
        if self.is_lost(id) {
            return Err(peer.loss());
        }
        let asked = Instant::now();
        let answer = peer.idle.take().map_or_else(|| self.connect(id, peer), Ok).and_then(
            |mut connection| {
                let outcome = connection.call(request, payload, into)?;
                peer.idle.give(connection);
                Ok(outcome)
            },
        );
        answer.unwrap_or_else(|error| {
            peer.idle.clear();
            *peer.shunned_until.lock() = Instant::now() + (10 * asked.elapsed()).min(PATIENCE);
            *peer.address.lock() = None;
            let message = format!("cannot reach the benefactor on {}: {error}", peer.node);
            Err(Fault::new(libc::ENOTCONN, message))
        })
    }

    fn connect(&self, id: BenefactorId, peer: &Peer) -> io::Result<Connection> {
        let known = peer.address.lock().clone();
        let address = known.or_else(|| (self.find)(id));
        let address =
            address.ok_or_else(|| io::Error::other("it has not reported to the manager"))?;
        let connection = Connection::open(&address.host, address.port, &peer.credentials)?;
        *peer.address.lock() = Some(address);
        Ok(connection)
    }
}
