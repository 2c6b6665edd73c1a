//! Makes Cargo notice a new jstest, which `include_dir!` alone does not.

fn main() {
    println!("cargo::rerun-if-changed=../../jstests");
}
