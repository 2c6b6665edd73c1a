//! The bare kernels through the shared library, against the `fnv` crate.

use std::hash::Hasher;
use std::hint::black_box;

use anyhow::{Result, ensure};
use bsonhash_testbed::figures::Target;

use crate::library::Library;
use crate::score::{Scores, elapsed, least};

/// A call, as ours is.
#[inline(never)]
pub fn fnv_crate(bytes: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

/// Each call starts at an alignment that the last one's result chooses, so they cannot overlap.
#[inline(always)]
fn chain(input: &[u8], length: usize, calls: usize, hash: impl Fn(&[u8]) -> u64) -> u64 {
    (0..calls).fold(0, |last, _| hash(&input[last as usize % 64..][..black_box(length)]))
}

pub fn run(scores: &mut Scores) -> Result<()> {
    let library = Library::build_and_load()?;
    let mut rng = fastrand::Rng::with_seed(1);
    let input: Vec<u8> = (0..(1 << 20) + 64).map(|_| rng.u8(..)).collect();
    // The ratio, and our speed in GB/s.
    let race = |kernel, length: usize| -> Result<(f64, f64)> {
        let calls = 1 + 100_000 / (length + 16);
        let theirs = || chain(&input, length, calls, fnv_crate);
        let ours = || chain(&input, length, calls, |it| library.fnv1a_64(kernel, it));
        ensure!(ours() == theirs(), "kernel {kernel} is wrong at {length} bytes");
        let [theirs, ours] =
            least(40, [&mut || elapsed(|| Ok(theirs())), &mut || elapsed(|| Ok(ours()))])?;
        Ok((theirs / ours, (length * calls) as f64 / ours / 1e9))
    };

    let avx512 = [(128, 2.5), (256, 3.0), (1024, 6.5), (4096, 14.0), (1 << 20, 14.0)];
    let avx2 = [(4096, 6.0), (1 << 20, 6.0)];
    for (name, label, targets) in [(c"avx512", "AVX-512", &avx512[..]), (c"avx2", "AVX2", &avx2)] {
        let Some(kernel) = library.kernel(name) else {
            println!("| Kernel, {label} | | | this CPU lacks it |");
            continue;
        };
        for &(length, target) in targets {
            let (ratio, speed) = race(kernel, length)?;
            let what = format!("Kernel, {label}, {length} B, against the `fnv` crate");
            let score =
                scores.add(what, ratio, Target::AtLeast(target), &format!("{speed:.1} GB/s"));
            score.is_headline = length == 4096;
        }
        // A cliff would show as a length that falls below the target of a shorter one.
        // No kernel is chosen for shorter input, so forcing one there would only time the forcing.
        let shortest = if kernel == 0 { 1 } else { 96 };
        let starts = [(shortest, 1.0)].into_iter().chain(targets.iter().copied());
        for ((from, target), &(to, _)) in starts.zip(targets) {
            let to = to.min(3 * 4096);
            let lengths =
                (from..to).filter(|it| it % 64 == 1 || it % 512 == 511 || *it < 200 && it % 3 == 0);
            let ratios = lengths.map(|length| Ok((race(kernel, length)?.0, length)));
            let ratios = ratios.collect::<Result<Vec<_>>>()?;
            let (ratio, length) =
                ratios.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
            let what = format!("Kernel, {label}, worst odd length from {from} to {to} B");
            scores.add(what, ratio, Target::AtLeast(target), &format!("at {length} B"));
        }
    }
    Ok(())
}
