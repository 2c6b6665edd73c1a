//! A source and a target: running `verify` on them, and measuring what work costs them.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use bson::RawDocumentBuf;
use bsonhash_testbed::scratch_folder;

use super::side::{Side, small_cache};

pub struct Pair {
    pub source: Side,
    pub target: Side,
}

/// What some work cost.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The seconds that passed.
    pub elapsed: f64,
    /// The CPU seconds of every server process on both sides.
    pub server_cpu: f64,
    /// The bytes to and from both sides.
    pub traffic: f64,
}

/// Work whose cost is measured.
pub type Rival<'a> = &'a dyn Fn() -> Result<()>;

impl Pair {
    pub fn of(start: fn() -> Result<Side>) -> Result<Self> {
        Ok(Self { source: start()?, target: start()? })
    }

    /// Does the work on both sides at once.
    pub fn on_both<T: Send>(&self, work: impl Fn(&Side) -> Result<T> + Sync) -> Result<[T; 2]> {
        thread::scope(|scope| {
            let target = scope.spawn(|| work(&self.target));
            Ok([work(&self.source)?, target.join().expect("the work does not panic")?])
        })
    }

    /// Replaces the data on both sides with one collection of those documents.
    pub fn load(
        &self,
        documents: impl Iterator<Item = RawDocumentBuf> + Clone + Sync,
    ) -> Result<()> {
        self.on_both(|side| side.load(documents.clone())).map(drop)
    }

    /// Gives both sides the small cache, until they are next loaded.
    pub fn shrink_caches(&self) -> Result<()> {
        self.on_both(|side| side.resize_cache(small_cache())).map(drop)
    }

    pub fn uris(&self) -> [String; 2] {
        [self.source.deployment.uri(), self.target.deployment.uri()]
    }

    /// One run, which must find exactly that many differences.
    pub fn verify(&self, flags: &[&str], differences: usize) -> Result<()> {
        expect(verify_command(self.uris()).args(flags), differences)
    }

    /// Like [`Self::verify`], with a new state folder.
    pub fn verify_with_state(&self, flags: &[&str], differences: usize) -> Result<()> {
        let folder = scratch_folder()?;
        let mut command = verify_command(self.uris());
        expect(command.args(flags).arg("--state").arg(folder.path().join("state")), differences)
    }

    /// Each rival's least costs. They take turns, so that they meet the same noise.
    pub fn least_costs<const N: usize>(
        &self,
        rounds: usize,
        rivals: [Rival; N],
    ) -> Result<[Cost; N]> {
        let mut least = [Cost { elapsed: f64::MAX, server_cpu: f64::MAX, traffic: f64::MAX }; N];
        for _ in 0..rounds {
            for (rival, least) in rivals.iter().zip(&mut least) {
                let cost = self.cost(rival)?;
                least.elapsed = least.elapsed.min(cost.elapsed);
                least.server_cpu = least.server_cpu.min(cost.server_cpu);
                least.traffic = least.traffic.min(cost.traffic);
            }
        }
        Ok(least)
    }

    fn cost(&self, work: Rival) -> Result<Cost> {
        let sides = [&self.source, &self.target];
        let traffic = || sides.iter().map(|side| side.traffic()).sum::<Result<f64>>();
        let cpu = || sides.iter().map(|side| side.deployment.cpu_time()).sum::<Result<Duration>>();
        // Asking for the traffic is traffic too, so that is measured and taken off.
        let (unasked, traffic_before) = (traffic()?, traffic()?);
        let (cpu_before, started) = (cpu()?, Instant::now());
        work()?;
        Ok(Cost {
            elapsed: started.elapsed().as_secs_f64(),
            server_cpu: (cpu()? - cpu_before).as_secs_f64(),
            traffic: traffic()? - traffic_before - (traffic_before - unasked),
        })
    }
}

pub fn verify_command(uris: [String; 2]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
    command.arg("verify").args(uris);
    command
}

/// Runs `verify`, and fails unless it finds exactly that many differences.
pub fn expect(verify: &mut Command, differences: usize) -> Result<()> {
    let folder = scratch_folder()?;
    let diff_file = folder.path().join("diff");
    let output = verify.arg("--diff-file").arg(&diff_file).output()?;
    ensure!(output.status.code() == Some(i32::from(differences > 0)), "verify gave {output:?}");
    let found = fs::read_to_string(diff_file)?.lines().count();
    ensure!(found == differences, "verify found {found} differences of {differences}");
    Ok(())
}
