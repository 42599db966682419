//! Finishes the drain of a dead area: a keeper with no mount, which stops as soon as it is up.

use super::stop::Conclusion;
use super::{Keeper, listen_for_events, manifest};
use crate::config::Config;
use crate::ids;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

const STILL_RUNNING: u8 = 75;

/// Prints the result, and returns the exit code.
pub fn recover(manifest: &Path, redis_server: Option<PathBuf>) -> u8 {
    let refusal = |error: String| Conclusion {
        drained: false,
        error: Some(error),
        summary: None,
        kept: manifest.parent().into_iter().map(Into::into).collect(),
    };
    let (conclusion, code) = match finish(manifest, redis_server) {
        Ok(Some(conclusion)) => (conclusion, None),
        Ok(None) => (refusal("the area is still running".into()), Some(STILL_RUNNING)),
        Err(error) => (refusal(format!("{error:#}")), None),
    };
    println!("{}", serde_json::json!(conclusion));
    code.unwrap_or_else(|| conclusion.exit_code())
}

fn finish(path: &Path, redis_server: Option<PathBuf>) -> Result<Option<Conclusion>> {
    let mut config = Config::load(path)?;
    let Some(locks) = manifest::lock(&config) else { return Ok(None) };
    ensure!(
        config.nodes.len() == 1,
        "the area had {} nodes, and only an area of one can be recovered by this release",
        config.nodes.len()
    );
    let is_empty =
        |dir: &Path| fs::read_dir(dir).map_or(true, |mut entries| entries.next().is_none());
    let has_segments = config
        .members()
        .iter()
        .any(|member| !config.segment_dirs(member.id).iter().all(|dir| is_empty(dir)));
    ensure!(
        !has_segments || !is_empty(&config.redis_dir()),
        "the area's metadata is missing from {}",
        config.redis_dir().display()
    );
    ensure!(
        manifest::paths(&config).any(|own| own.canonicalize().ok() == path.canonicalize().ok()),
        "the area's directories have been moved; put them back where the manifest says"
    );

    // The old run directory is used if it is still there, as it has the DRAM buffers.
    let scratch = tempfile::Builder::new()
        .prefix("nvm-recover-")
        .tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())?;
    if !config.run_dir.join("manifest.json").exists() {
        config.run_dir = scratch.path().into();
    }
    config.secret = format!("{:016x}{:016x}", ids::random(), ids::random());
    config.redis_server = redis_server.or(config.redis_server);
    config.recovering = true;
    (config.fuse_fd, config.drain_rate, config.summary, config.stop_timeout, config.lifeline) =
        Default::default();
    let mut config_file = tempfile::NamedTempFile::new_in(scratch.path())?;
    config_file
        .write_all(&serde_json::to_vec(&config)?)
        .context("cannot write to the temporary directory")?;

    let (sender, events) = listen_for_events(&config)?;
    let keeper = Keeper::new(config, config_file.path());
    *keeper.daemons.manifests.lock() = locks;
    keeper.launch()?;
    keeper.launched.set(Ok(()));
    Ok(Some(keeper.stop(sender, &events)))
}
