//! Decides which FNV-1a kernels the target gets, and computes the tables that
//! they share. `src/fnv/tables.rs` describes the layout.

use std::path::PathBuf;
use std::{env, fs, io, iter};

const PRIME: u64 = 0x0000_0100_0000_01b3;

/// The most bytes that a kernel hashes with one dot product.
const MAX_STRIDE: usize = 1024;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    select_kernels();

    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let powers: Vec<u64> = powers_of(PRIME).take(MAX_STRIDE + 1).collect();
    fs::write(out_dir.join("powers.rs"), format!("{powers:?}"))?;
    fs::write(out_dir.join("weights.rs"), format!("{:?}", weight_rows()))
}

fn select_kernels() {
    println!("cargo::rustc-check-cfg=cfg(x86_kernels, neon_kernel, vector_kernels)");
    // Unoptimised, a kernel is slower than the byte loop and takes a megabyte of stack.
    if env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        return;
    }
    let target = |key| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    // Soft-float targets lack these baseline features, and must not touch vector registers.
    let has = |feature| target("FEATURE").split(',').any(|name| name == feature);
    let kernels = match target("ARCH").as_str() {
        "x86_64" if has("sse2") => "x86_kernels",
        "aarch64" if has("neon") && target("ENDIAN") == "little" => "neon_kernel",
        _ => return,
    };
    println!("cargo::rustc-cfg={kernels}");
    println!("cargo::rustc-cfg=vector_kernels");
}

fn weight_rows() -> [[Vec<u8>; 4]; 2] {
    // Odd numbers modulo 2^64 form a group of order 2^63, so the inverse is the
    // power 2^63 - 1: the product of the first 63 repeated squares.
    let inverse = iter::successors(Some(PRIME), |square| Some(square.wrapping_mul(*square)))
        .take(63)
        .fold(1, u64::wrapping_mul);

    let mut rows: [[Vec<u8>; 4]; 2] = Default::default();
    for (position, mut weight) in powers_of(inverse).take(MAX_STRIDE).enumerate() {
        for row in &mut rows[position / 8 % 2] {
            let limb = weight as i16;
            row.extend(limb.to_le_bytes());
            // A negative limb borrows from the next one.
            weight = weight.wrapping_sub(limb as u64) >> 16;
        }
    }
    rows
}

fn powers_of(base: u64) -> impl Iterator<Item = u64> {
    iter::successors(Some(1), move |power: &u64| Some(power.wrapping_mul(base)))
}
