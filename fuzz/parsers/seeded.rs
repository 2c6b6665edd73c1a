//! Runs each target's check on seeded inputs, so that `cargo test` holds the parsers to them too.

mod arguments;
mod checks;
mod dump;

use std::fs;
use std::path::Path;

use fastrand::Rng;

const INPUTS: u64 = 300;

/// Random bytes, or one of the target's first inputs with a few bytes changed.
fn input(first_inputs: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let Some(first) = random.choice(first_inputs).filter(|_| random.bool()) else {
        return Vec::from_iter((0..random.usize(..600)).map(|_| random.u8(..)));
    };
    let mut changed = first.clone();
    for _ in 0..random.u8(..4) {
        changed[random.usize(..first.len())] = first[random.usize(..first.len())];
    }
    changed
}

#[test]
fn every_property_holds() {
    for (name, check) in checks::all() {
        let files = fs::read_dir(Path::new("seeds").join(name)).into_iter().flatten();
        let mut first_inputs =
            Vec::from_iter(files.map(|it| fs::read(it.unwrap().path()).unwrap()));
        first_inputs.sort();
        for seed in 0..INPUTS {
            println!("{name}, seed {seed}");
            check(&input(&first_inputs, &mut Rng::with_seed(seed)));
        }
    }
}
