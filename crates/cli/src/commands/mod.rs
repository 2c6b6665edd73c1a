//! The subcommands, a module each.

mod exec;
mod module;
mod patch;
mod sum;
mod verify;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Exec(exec::Exec),
    Patch(patch::Patch),
    Module(module::Module),
    Sum(sum::Sum),
    Verify(Box<verify::Verify>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Exec(command) => command.run(),
            Self::Patch(command) => command.run(),
            Self::Module(command) => command.run(),
            Self::Sum(command) => command.run(),
            Self::Verify(command) => command.run(),
        }
    }
}
