//! Builds the static library and the preloaded module, for the crate to embed.
//!
//! Stable Cargo cannot depend on another crate's artifact, so a nested Cargo builds the library. A
//! Rust `cdylib` would hide the symbols that C++ defines, so the C++ driver links the module.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(variable("OUT_DIR"));
    for input in
        ["build.rs", "Cargo.toml", "crates/capi/src", "include", "mongo-patch/preload", "src"]
    {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    let library = out.join("libbsonhash.a");
    build_static_library(&root, &out, &library);
    link_module(&root, &library, &out.join("module.so"));
}

fn build_static_library(root: &Path, out: &Path, library: &Path) {
    let target = variable("TARGET");
    run(Command::new(variable("CARGO"))
        .current_dir(root)
        .args(["rustc", "--package=bsonhash-capi", "--profile=embedded", "--crate-type=staticlib"])
        .args(["--target", &target, "--target-dir"])
        .arg(out.join("target"))
        .args(["--", "--cfg=freestanding"])
        // The outer build's lints, sanitisers or choice of CPU must not reach servers.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        // Sharing the outer build's folder would wait for its lock for ever.
        .env("CARGO_BUILD_BUILD_DIR", out.join("target")));
    let built = out.join("target").join(target).join("embedded/libbsonhash.a");
    fs::copy(built, library).expect("the nested build makes the static library");

    // Rust adds its own `sqrt`, `fmod` and so on. In a server's link they would displace libm's.
    let archiver = || cc::Build::new().get_archiver();
    let members = archiver().arg("t").arg(library).output().expect("ar runs").stdout;
    let members = String::from_utf8(members).expect("members have plain names");
    let foreign = members.lines().filter(|member| !member.starts_with("bsonhash"));
    run(archiver().arg("ds").arg(library).args(foreign));
}

fn link_module(root: &Path, library: &Path, module: &Path) {
    let folder = root.join("mongo-patch/preload");
    let files = fs::read_dir(&folder).expect("the module's sources are in the repository");
    let mut sources: Vec<_> = files
        .map(|entry| entry.expect("a readable folder").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "cpp"))
        .collect();
    sources.sort();

    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(2).debug(false).pic(true).inherit_rustflags(false);
    // The mirrors read the server's objects through types of their own.
    build.include(root.join("include")).flag("-fvisibility=hidden").flag("-fno-strict-aliasing");
    let objects = build.files(sources).compile_intermediates();
    run(build
        .get_compiler()
        .to_command()
        .args(["-shared", "-o"])
        .arg(module)
        .args(objects)
        .arg(library)
        // Binding everything at load means that no query can meet a missing symbol.
        .args(["-Wl,--gc-sections,--strip-debug,-Bsymbolic,-z,now,-z,defs"])
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .arg(folder.join("exports.map"))
        // A library that the host lacked, or had too old, would stop the server from starting.
        .arg("-static-libstdc++")
        // Before glibc 2.34, dlsym is in this library.
        .args(["-Wl,--no-as-needed", "-l:libdl.so.2"]));
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed: {status}");
}
