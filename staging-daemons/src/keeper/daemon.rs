//! One child of the keeper, with a thread that restarts it. It dies with the keeper.

use super::latch::Latch;
use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

const READY: &str = "ready";

/// A child's one line to its keeper: that it is ready, or why it cannot be.
pub fn announce_start(failure: Option<&anyhow::Error>) {
    let _ = writeln!(
        std::io::stdout(),
        "{}",
        failure.map_or(READY.into(), |error| format!("{error:#}"))
    );
}

pub fn await_announcement(child: &mut Child) -> Result<()> {
    let mut line = String::new();
    BufReader::new(child.stdout.take().expect("its output is piped")).read_line(&mut line)?;
    match line.trim_end() {
        READY => Ok(()),
        "" => bail!("a daemon died as it started; see daemons.log"),
        failure => bail!("{failure}"),
    }
}

pub enum OnDeath {
    Restart,
    Call(Box<dyn FnOnce() + Send>),
}

#[derive(Default)]
pub struct Daemon {
    life: Mutex<Life>,
    started: Latch<Result<(), String>>,
    ended: Latch<()>,
}

#[derive(Default)]
struct Life {
    /// Set only while the process is ours, so that a signal never reaches a stranger.
    pid: Option<Pid>,
    stopping: bool,
}

impl Daemon {
    pub fn start(
        name: String,
        mut command: Command,
        await_ready: impl Fn(&mut Child) -> Result<()> + Send + 'static,
        on_death: OnDeath,
    ) -> Arc<Self> {
        let keeper = process::getpid();
        // Its own process group keeps a terminal's signals away from it.
        command.stdin(Stdio::null()).current_dir("/").process_group(0);
        // SAFETY: the closure makes system calls and nothing else.
        unsafe {
            command.pre_exec(move || {
                process::set_parent_process_death_signal(Some(Signal::KILL))?;
                if process::getppid() == Some(keeper) {
                    Ok(())
                } else {
                    Err(rustix::io::Errno::SRCH.into())
                }
            });
        }
        let daemon = Arc::new(Self::default());
        let shared = daemon.clone();
        // The death signal is tied to the thread that forked, which therefore outlives the child.
        crate::threads::spawn("supervise", move || {
            shared.supervise(&name, command, await_ready, on_death);
            shared.started.set(Err(format!("{name} was stopped as it started")));
            shared.ended.set(());
        });
        daemon
    }

    fn supervise(
        &self,
        name: &str,
        mut command: Command,
        await_ready: impl Fn(&mut Child) -> Result<()>,
        on_death: OnDeath,
    ) {
        let mut pause = Duration::ZERO;
        loop {
            let began = Instant::now();
            let mut life = self.life.lock();
            if life.stopping {
                return;
            }
            let child = command.spawn().map_err(|error| {
                anyhow!("cannot start {}: {error}", command.get_program().display())
            });
            life.pid = child.as_ref().ok().map(Pid::from_child);
            drop(life);
            let status = child.and_then(|mut child| {
                self.started.set(await_ready(&mut child).map_err(|error| format!("{error:#}")));
                let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                let _ = rustix::io::retry_on_intr(|| {
                    process::waitid(WaitId::Pid(Pid::from_child(&child)), exited)
                });
                self.life.lock().pid = None;
                Ok(child.wait()?)
            });
            let killed = status.as_ref().is_ok_and(|status| status.signal() == Some(libc::SIGKILL));
            let how = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            self.started.set(Err(how.clone()));
            if self.life.lock().stopping || self.started.wait().is_err() {
                return;
            }
            tracing::warn!("{name} ended: {how}");
            if let OnDeath::Call(callback) = on_death {
                return callback();
            }
            let crashing = began.elapsed() < Duration::from_secs(2);
            // One that was killed is likely to work again, and the job is waiting for it.
            let longest = Duration::from_millis(if killed { 40 } else { 2000 });
            pause = if crashing {
                (pause * 2).clamp(Duration::from_millis(20), longest)
            } else {
                Duration::ZERO
            };
            std::thread::sleep(pause);
        }
    }

    pub fn await_start(&self) -> Result<()> {
        self.started.wait().map_err(anyhow::Error::msg)
    }

    pub fn has_started(&self) -> bool {
        self.started.get() == Some(Ok(()))
    }

    /// It is not restarted after this.
    pub fn signal(&self, signal: Signal) {
        let mut life = self.life.lock();
        life.stopping = true;
        life.pid.map(|pid| process::kill_process(pid, signal));
    }

    /// Kills it after `grace`. One that hangs in the kernel is not waited for long.
    pub fn stop(&self, grace: Duration) {
        if !grace.is_zero() {
            self.signal(Signal::TERM);
        }
        if self.ended.wait_for(grace).is_none() {
            self.signal(Signal::KILL);
            self.ended.wait_for(Duration::from_secs(3));
        }
    }
}
