//! Child processes, folders and ports that do not outlive this process, however it ends.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;

/// Repeats `attempt` until it succeeds, for up to two minutes.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(50)),
            outcome => return outcome.with_context(|| format!("waiting for {what}")),
        }
    }
}

/// A new temporary folder, which goes at the end of the process even if it is never dropped.
pub fn scratch_folder() -> Result<TempDir> {
    static ROOT: LazyLock<(PathBuf, Option<ChildStdin>)> = LazyLock::new(|| {
        let root = TempDir::with_prefix("bsonhash-testbed-").expect("a temporary folder").keep();
        #[allow(clippy::zombie_processes, reason = "it ends after we do, when the pipe closes")]
        let mut janitor = Command::new("sh")
            .args(["-c", "read -r _; sleep 1; rm -rf -- \"$0\""])
            .arg(&root)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh runs");
        (root, janitor.stdin.take())
    });
    Ok(TempDir::new_in(&ROOT.0)?)
}

/// Starts a child that the kernel kills when this process ends.
pub(crate) fn spawn_tethered(mut command: Command) -> Result<Child> {
    type Request = (Command, Sender<io::Result<Child>>);
    // The signal comes when the spawning *thread* ends, so one lasting thread spawns them all.
    static SPAWNER: LazyLock<Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = channel::<Request>();
        thread::spawn(move || {
            for (mut command, reply) in requests {
                reply.send(command.spawn()).expect("the caller waits");
            }
        });
        sender
    });
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let program = PathBuf::from(command.get_program());
    let (reply, outcome) = channel();
    SPAWNER.send((command, reply)).expect("the spawner never ends");
    outcome.recv()?.with_context(|| format!("starting {}", program.display()))
}

/// A free loopback port, which no other testbed takes while this value lives.
pub(crate) struct Port {
    pub number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let user = rustix::process::geteuid().as_raw();
        let locks = env::temp_dir().join(format!("bsonhash-ports-{user}"));
        fs::create_dir_all(&locks)?;
        // Below the kernel's range for outgoing connections and the server's default ports. Each
        // process starts elsewhere, so that a lingering client seldom meets a stranger's server.
        const PORTS: std::ops::Range<u16> = 20_000..26_000;
        let start = std::process::id() as usize * 32 % PORTS.len();
        for number in PORTS.cycle().skip(start).take(PORTS.len()) {
            let lock = File::create(locks.join(number.to_string()))?;
            if lock.try_lock().is_ok() && TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok() {
                return Ok(Self { number, _lock: lock });
            }
        }
        anyhow::bail!("no free port in {PORTS:?}")
    }
}
