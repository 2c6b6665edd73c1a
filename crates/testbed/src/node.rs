//! One server process.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bsonhash_module::Preload;
use mongodb::sync::Client;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::process::{Port, spawn_tethered};
use crate::{Build, scratch_folder, usage, wait_for};

const CLUSTER_KEY: &str = "testbedkey";

/// How to start servers.
#[derive(Clone, Debug)]
pub struct Setup {
    build: Build,
    preload: bool,
    arguments: Vec<OsString>,
    mongod_arguments: Vec<OsString>,
    environment: Vec<(String, OsString)>,
    uri_options: Vec<String>,
    key_file: Option<Arc<NamedTempFile>>,
}

impl Setup {
    /// Servers of `build`, as they come, with test commands enabled.
    pub fn new(build: &Build) -> Self {
        Self {
            build: build.clone(),
            preload: false,
            arguments: Vec::new(),
            mongod_arguments: Vec::new(),
            environment: Vec::new(),
            uri_options: Vec::new(),
            key_file: None,
        }
    }

    /// Preloads the module.
    pub fn with_operator(self) -> Self {
        Self { preload: true, ..self }
    }

    /// Demands authentication. A [`Node`]'s own client then logs in as a member would.
    pub fn with_key_file(self) -> Result<Self> {
        let file = NamedTempFile::new()?;
        fs::write(&file, CLUSTER_KEY)?;
        let setup = self.args(["--keyFile".as_ref(), file.path().as_os_str()]);
        Ok(Self { key_file: Some(Arc::new(file)), ..setup })
    }

    /// Adds arguments for both `mongod` and `mongos`.
    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Adds arguments for `mongod` alone.
    pub fn mongod_args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.mongod_arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable for the servers.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.to_owned(), value.into()));
        self
    }

    /// Adds `name=value` to every URI, for servers that demand TLS, say.
    pub fn uri_option(mut self, option: &str) -> Self {
        self.uri_options.push(option.to_owned());
        self
    }

    pub(crate) fn uri(&self, hosts: &str, option: &str) -> String {
        let options: Vec<_> = self.uri_options.iter().map(String::as_str).chain([option]).collect();
        format!("mongodb://{hosts}/?{}", options.join("&"))
    }

    fn command(&self, program: &Path) -> Result<Command> {
        let mut command = if self.preload {
            let (module, program) = (&bsonhash_module::install()?, program.as_os_str());
            Preload { module, program, allowed_series: None }.command()
        } else {
            Command::new(program)
        };
        command.envs(self.environment.iter().cloned()).args(&self.arguments);
        Ok(command)
    }
}

/// A running or stopped server, with its port and data.
pub struct Node {
    setup: Setup,
    role: Role,
    child: Child,
    port: Port,
    folder: TempDir,
}

/// The program, and the arguments that place it in a deployment.
#[derive(Clone)]
pub(crate) enum Role {
    Mongod(Vec<String>),
    Mongos { config_servers: String },
}

impl Node {
    /// Starts the process, without waiting for it, so that several can start at once.
    pub(crate) fn spawn(setup: &Setup, role: Role) -> Result<Self> {
        let (port, folder) = (Port::reserve()?, scratch_folder()?);
        let child = spawn(setup, &role, port.number, folder.path())?;
        Ok(Self { setup: setup.clone(), role, child, port, folder })
    }

    pub(crate) fn wait_until_listening(&mut self) -> Result<()> {
        let exit = wait_for("a server to listen", || match self.child.try_wait()? {
            None => Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number)).map(|_| None)?),
            exit => Ok(exit),
        })?;
        if let Some(exit) = exit {
            bail!("a server ended with {exit}:\n{}", self.log_tail());
        }
        Ok(())
    }

    pub(crate) fn setup(&self) -> &Setup {
        &self.setup
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("{}:{}", Ipv4Addr::LOCALHOST, self.port.number)
    }

    /// A URI for this server alone.
    pub fn uri(&self) -> String {
        let address = self.address();
        match self.setup.key_file {
            Some(_) => self.setup.uri(
                &format!("__system:{CLUSTER_KEY}@{address}"),
                "directConnection=true&authSource=local",
            ),
            None => self.setup.uri(&address, "directConnection=true"),
        }
    }

    /// A client of this server alone.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::with_uri_str(self.uri())?)
    }

    /// The process's id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The CPU time that the process has used.
    pub fn cpu_time(&self) -> Result<Duration> {
        usage::cpu_time(self.pid())
    }

    /// What every run of this server has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(log_path(self.folder.path())).unwrap_or_default()).into()
    }

    /// The end of [`Self::log`], for an error message.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(30)..].join("\n")
    }

    /// Whether the process is alive.
    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Ends the server as a crash would.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Shuts the server down cleanly.
    pub fn stop(&mut self) -> Result<()> {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        self.child.wait()?;
        Ok(())
    }

    /// Deletes a stopped server's data, so that a member's next start is an initial sync.
    pub fn erase_data(&mut self) -> Result<()> {
        Ok(fs::remove_dir_all(data_path(self.folder.path()))?)
    }

    /// Starts the server again on the same port and data, killing it first if it still runs.
    pub fn restart(&mut self, setup: &Setup) -> Result<()> {
        self.kill()?;
        self.setup = setup.clone();
        self.child = spawn(setup, &self.role, self.port.number, self.folder.path())?;
        self.wait_until_listening()
    }

    /// Restarts a replica set's member as a standalone for as long as `work` takes, and then as a
    /// member again. What `work` writes is not replicated.
    pub fn while_standalone(&mut self, work: impl FnOnce(&Self)) -> Result<()> {
        // A standalone would make its own `config.system.sessions`, and abort when it is a member
        // again and the primary makes one.
        let no_sessions = ["--setParameter", "disableLogicalSessionCacheRefresh=true"];
        self.restart_cleanly(&Role::Mongod(no_sessions.map(str::to_owned).into()))?;
        work(self);
        self.restart_cleanly(&self.role.clone())
    }

    fn restart_cleanly(&mut self, role: &Role) -> Result<()> {
        // After a signal a member waits for 15 seconds. The server closes the connection instead of
        // answering this.
        let shutdown = bson::doc! { "shutdown": 1, "force": true, "timeoutSecs": 0 };
        let _ = self.client()?.database("admin").run_command(shutdown).run();
        self.stop()?;
        self.child = spawn(&self.setup, role, self.port.number, self.folder.path())?;
        self.wait_until_listening()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // It can only fail if the process is already gone.
        let _ = self.kill();
    }
}

fn log_path(folder: &Path) -> PathBuf {
    folder.join("log")
}

fn data_path(folder: &Path) -> PathBuf {
    folder.join("data")
}

fn spawn(setup: &Setup, role: &Role, port: u16, folder: &Path) -> Result<Child> {
    let mut command = match role {
        Role::Mongod(arguments) => {
            let mut command = setup.command(&setup.build.mongod())?;
            fs::create_dir_all(data_path(folder))?;
            command.arg("--dbpath").arg(data_path(folder));
            command.args(arguments).args(&setup.mongod_arguments);
            command
        }
        Role::Mongos { config_servers } => {
            let mut command = setup.command(&setup.build.mongos())?;
            command.args(["--configdb", config_servers]);
            command
        }
    };
    let log = File::options().create(true).append(true).open(log_path(folder))?;
    command
        .args(["--bind_ip", "127.0.0.1", "--port", &port.to_string(), "--nounixsocket"])
        .args(["--setParameter", "enableTestCommands=1"])
        .args(["--setParameter", "diagnosticDataCollectionEnabled=false"])
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    spawn_tethered(command)
}
