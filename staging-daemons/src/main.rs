//! One binary for all of nvm-staging's daemons. `nvm-staging` starts it; users need not.

use anyhow::Result;
use clap::{Args, Parser};
use nvm_stagingd::config::Config;
use nvm_stagingd::ids::BenefactorId;
use nvm_stagingd::keeper::{self, announce_start};
use nvm_stagingd::metadata::deputy;
use nvm_stagingd::{benefactor, manager, mount};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Parser)]
#[command(version, about)]
enum Role {
    /// Start, watch and stop this node's daemons
    Keeper(Area),
    /// Keep the area's metadata and run the drain
    Manager(Area),
    /// Keep a copy of the area's metadata
    Deputy(Area),
    /// Lend this node's DRAM and SSD
    Benefactor {
        #[command(flatten)]
        area: Area,
        #[arg(long)]
        id: u16,
    },
    /// Serve the staged directory
    Mount(Area),
    /// Finish the drain of a dead area
    Recover(keeper::Recovery),
}

#[derive(Args)]
struct Area {
    #[arg(long)]
    config: PathBuf,
}

fn main() -> ExitCode {
    let role = Role::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(tracing::Level::INFO)
        .log_internal_errors(false)
        .init();
    let supervised = !matches!(role, Role::Keeper(_));
    run(role).map(ExitCode::from).unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        if supervised {
            announce_start(Some(&error));
        }
        ExitCode::FAILURE
    })
}

fn run(role: Role) -> Result<u8> {
    let ready = || announce_start(None);
    match role {
        Role::Keeper(area) => return keeper::run(Config::load(&area.config)?, &area.config),
        Role::Recover(orders) => return Ok(keeper::recover(&orders)),
        Role::Manager(area) => manager::run(&Config::load(&area.config)?, ready)?,
        Role::Deputy(area) => deputy::run(&Config::load(&area.config)?, ready)?,
        Role::Benefactor { area, id } => {
            benefactor::run(&Config::load(&area.config)?, BenefactorId(id), ready)?
        }
        Role::Mount(area) => mount::run(&Config::load(&area.config)?, ready)?,
    }
    Ok(0)
}
