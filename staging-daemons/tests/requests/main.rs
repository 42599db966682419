//! Sends a real manager and real benefactors well-formed requests that make no sense.

mod invent;

use invent::Inventor;
use nvm_stagingd::config::Config;
use nvm_stagingd::ids::BenefactorId;
use nvm_stagingd::protocol::ManagerClient;
use nvm_stagingd::protocol::benefactor::{self, Address, Grant, Purpose};
use nvm_stagingd::protocol::manager::{self, AreaRequest, RequestId};
use nvm_stagingd::wire::{Connection, Credentials};
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde::Serialize;
use serde::de::IgnoredAny;
use std::fs::{self, File};
use std::io;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);
/// A huge allocation ends the daemon, and a huge file is an error.
const LIMITED: &str = "trap '' XFSZ; ulimit -f 131072; ulimit -d 3000000; exec \"$@\"";

struct Area {
    daemons: Vec<Child>,
    config: Config,
    dir: tempfile::TempDir,
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "a daemon did not start");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Area {
    fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let [pfs, ssd] = ["pfs", "ssd"].map(|name| dir.path().join(name));
        [&pfs, &ssd].into_iter().for_each(|path| fs::create_dir(path).unwrap());
        fs::write(pfs.join("a"), "old").unwrap();
        let gives =
            [(8, 0), (0, 16)].map(|(m, s)| serde_json::json!({"memory": m << 20, "ssd": s << 20}));
        let fields = serde_json::json!({
            "version": 1, "area": "test", "secret": dir.path(), "node": 0, "manager_node": 0,
            "nodes": [{"name": "n0", "host": "127.0.0.1", "benefactors": gives}],
            "dir": pfs, "run_dir": dir.path(), "mount_point": pfs, "ssd_dirs": [ssd],
            "ports": [20000, 29999], "start_timeout": 60,
        });
        let file = dir.path().join("config.json");
        fs::write(&file, fields.to_string()).unwrap();
        let mut area = Self { daemons: Vec::new(), config: Config::load(&file).unwrap(), dir };

        let redis = "exec $(command -v redis-server || command -v valkey-server) --port 0 --unixsocket redis.sock";
        area.spawn(&["sh", "-c", redis]);
        eventually(|| std::os::unix::net::UnixStream::connect(area.config.redis_socket()).ok());
        for role in [&["manager"][..], &["benefactor", "--id=0"], &["benefactor", "--id=1"]] {
            area.spawn(
                &[&[env!("CARGO_BIN_EXE_nvm-stagingd")], role, &["--config=config.json"]].concat(),
            );
        }
        area
    }

    fn spawn(&mut self, words: &[&str]) {
        let log = File::options().create(true).append(true).open(self.dir.path().join("log"));
        let mut command = Command::new("sh");
        command.args(["-c", LIMITED, "sh"]).args(words).current_dir(self.dir.path());
        self.daemons.push(command.stdout(Stdio::null()).stderr(log.unwrap()).spawn().unwrap());
    }

    fn assert_unharmed(&mut self) {
        let log = fs::read_to_string(self.dir.path().join("log")).unwrap();
        assert!(!log.contains("panicked"), "{log}");
        assert!(self.daemons.iter_mut().all(|it| it.try_wait().unwrap().is_none()), "{log}");
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        for daemon in &mut self.daemons {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
    }
}

/// Returns how many were carried out. A request that waits is left waiting.
fn pester<R: Serialize>(
    count: u64,
    connect: impl Fn() -> io::Result<Connection>,
    mut invent: impl FnMut(u64) -> R,
) -> usize {
    let mut open = None;
    let send = |serial: &u64| {
        let Ok(mut connection) = open.take().map_or_else(&connect, Ok) else { return false };
        connection.limit_waits(Duration::from_millis(10)).unwrap();
        let payload = &[7; 5000][..*serial as usize % 2 * 5000];
        let reply = connection.call::<IgnoredAny>(&invent(*serial), [payload, &[]], &mut []);
        open = reply.is_ok().then_some(connection);
        matches!(reply, Ok(Ok(_)))
    };
    (1..=count).filter(send).count()
}

#[test]
fn no_request_ends_a_daemon() {
    let mut area = Area::start();
    let config = area.config.clone();
    let seed = std::env::var("NVM_FUZZ_SEED").map_or(4, |text| text.parse().expect("0 to 255"));
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let mut inventor = Inventor { rng, known: vec![2] };
    let client = ManagerClient::new(&config);

    for id in [0, 1].map(BenefactorId) {
        let Address { host, port } =
            eventually(|| client.area(AreaRequest::Find(id), PATIENCE).unwrap());
        let connect = || Connection::open(&host, port, &Credentials::benefactor(&config, id));
        let lease = benefactor::Request::Lease {
            wait_ms: 60_000,
            purpose: Purpose::Staging,
            node: config.node,
        };
        let grant = connect().unwrap().call::<Option<Grant>>(&lease, [&[]; 2], &mut []);
        inventor.known.push(grant.unwrap().unwrap().unwrap().segment.0);
        assert!(pester(1500, connect, |_| inventor.invent::<benefactor::Request>()) > 0);
        area.assert_unharmed();
    }

    let connect =
        || Connection::open_local(&config.manager_socket(), &Credentials::manager(&config));
    let request = |serial| (RequestId { caller: 1, serial }, inventor.invent::<manager::Request>());
    assert!(pester(4000, connect, request) > 0);
    area.assert_unharmed();
    assert!(client.area::<Option<Address>>(AreaRequest::Find(BenefactorId(0)), PATIENCE).is_ok());
}
