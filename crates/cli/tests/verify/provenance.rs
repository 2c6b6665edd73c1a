//! What a diff file records of the run that wrote it, and what `repair` refuses by that.

use std::path::Path;
use std::process::Command;

use bson::doc;

use crate::config::Config;
use crate::lasting::{Run, on_sets};
use crate::support::*;

fn repair(source: &Place, target: &Place, diff_file: &Path) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
    command.args(["repair", &source.uri, &target.uri, "--apply", "--delete-extra", "--keys-from"]);
    command.arg(diff_file).arg("--undo-file").arg(diff_file.with_extension("undo"));
    Outcome::read(command.output().unwrap(), "".as_ref())
}

#[test]
fn swapped_sides_ignored_fields_and_filters_are_refused_without_being_repeated() {
    let case = on_sets("provenance");
    for name in ["plain", "ignoring", "filtered"] {
        case.both(|side| side.insert(name, numbered(1)));
    }
    let config = Config::new(
        "[[rule]]\nnamespace = '*.ignoring'\nignore-field = 'own'\n\
         [[rule]]\nnamespace = '*.filtered'\nfilter = '{}'",
    );
    let run = Run::new(&case);
    for name in ["ignoring", "filtered"] {
        case.target.set(name, 0, doc! { "n": 1 });
    }
    for file in ["diff", "open"] {
        case.target.set("plain", 0, doc! { "n": 1 });
        run.verify(&[&config.flag]).exits(1);
        let mut status = run.command("status");
        assert!(status.arg("--diff-file").arg(run.path("open")).output().unwrap().status.success());

        repair(&case.target, &case.source, &run.path(file)).exits(2).says("as its source");
        repair(&case.source, &case.target, &run.path(file))
            .exits(1)
            .says("ignoring is refused: it has ignored fields")
            .says("filtered is refused: it has a filter");
        case.verify(&[]).expect(&["ignoring changed 0", "filtered changed 0"]);
    }
}
