use bsonhash_testbed::jstests::{self, Topology};
use bsonhash_testbed::{Build, Setup, tools};

fn assert_suite_passes(setup: &Setup, topologies: &[Topology]) {
    let has_shell = std::env::var_os("BSONHASH_SHELL").is_some();
    if !has_shell && !tools::can_install("the jstests, as BSONHASH_SHELL is not set") {
        return;
    }
    let mut verdicts = Vec::new();
    for &topology in topologies {
        jstests::run(setup, topology, "", |outcome| {
            println!("{outcome}");
            verdicts.push(outcome.passed);
        })
        .unwrap();
    }
    assert!(!verdicts.is_empty() && !verdicts.contains(&false));
}

crate::on_each_series!(the_suite_passes);
fn the_suite_passes(build: &Build) {
    assert_suite_passes(&Setup::new(build).with_operator(), &Topology::ALL);
}

crate::on_each_series!(the_suite_passes_with_all_of_the_slot_based_engine: v7_0 3, v8_0 4, v8_3 5);
fn the_suite_passes_with_all_of_the_slot_based_engine(build: &Build) {
    let setup = Setup::new(build).with_operator().args(["--setParameter=featureFlagSbeFull=true"]);
    assert_suite_passes(&setup, &[Topology::Standalone]);
}
