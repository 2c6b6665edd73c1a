//! Every target that needs no sanitiser, in one binary because each takes long to link.
//!
//! `BSONHASH_FUZZ_TARGET` chooses one. Without it, this prints their names.
#![no_main]

mod arguments;
mod checks;
mod dump;

use std::sync::LazyLock;
use std::{env, process};

static CHOSEN: LazyLock<checks::Check> = LazyLock::new(|| {
    let checks = checks::all();
    let Ok(wanted) = env::var("BSONHASH_FUZZ_TARGET") else {
        checks.iter().for_each(|(name, _)| println!("{name}"));
        process::exit(0);
    };
    checks.into_iter().find(|(name, _)| *name == wanted).expect("there is no such target").1
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&CHOSEN); }, |input: &[u8]| CHOSEN(input));
