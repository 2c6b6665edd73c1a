//! The subcommands, a module each, and the ticker that two of them share.

mod cutover;
mod doctor;
mod exec;
mod manuals;
mod members;
mod module;
mod options;
mod patch;
mod repair;
mod show;
mod status;
mod sum;
mod ticker;
mod verify;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Verify(Box<verify::Verify>),
    Status(status::Status),
    Cutover(cutover::Cutover),
    Show(show::Show),
    Members(members::Members),
    Repair(repair::Repair),
    Doctor(doctor::Doctor),
    Exec(exec::Exec),
    Module(module::Module),
    Patch(patch::Patch),
    Sum(sum::Sum),
    Completions(manuals::Completions),
    Man(manuals::Man),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Verify(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Cutover(command) => command.run(),
            Self::Show(command) => command.run(),
            Self::Members(command) => command.run(),
            Self::Repair(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Exec(command) => command.run(),
            Self::Module(command) => command.run(),
            Self::Patch(command) => command.run(),
            Self::Sum(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
        }
    }
}
