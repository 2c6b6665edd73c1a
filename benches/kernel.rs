//! Each FNV-1a kernel against the `fnv` crate. Every call waits for the result of
//! the one before, so this measures latency, as a server that hashes one document
//! between other work would see it.

use std::hash::Hasher;
use std::hint::black_box;
use std::time::Duration;

use bsonhash::fnv::{Kernel, fnv1a_64};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput};

/// Lengths, each with its distance from a cache line's start.
const INPUTS: [(usize, usize); 18] = [
    (0, 0),
    (7, 1),
    (64, 0),
    (101, 5),
    (128, 0),
    (137, 9),
    (191, 33),
    (256, 0),
    (300, 7),
    (513, 63),
    (1024, 0),
    (1025, 1),
    (2001, 19),
    (4096, 0),
    (4099, 3),
    (6211, 47),
    (50_021, 11),
    (1 << 20, 0),
];

fn fnv_crate(bytes: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

fn dependent_calls(
    group: &mut BenchmarkGroup<WallTime>,
    name: &str,
    input: &[u8],
    hash: impl Fn(&[u8]) -> u64,
) {
    let expected = fnv_crate(input);
    group.bench_function(name, |bencher| {
        let mut last = expected;
        // The offset is zero while the answers are right, but the CPU cannot know that.
        bencher.iter(|| last = hash(&black_box(input)[(last ^ expected) as usize..]));
        assert_eq!(last, expected, "{name} gave a wrong hash");
    });
}

fn kernels(criterion: &mut Criterion) {
    for (len, misalignment) in INPUTS {
        let buffer: Vec<u8> = (0..len + 128).map(|index| (index % 251) as u8).collect();
        let input = &buffer[buffer.as_ptr().align_offset(64) + misalignment..][..len];

        let mut group = criterion.benchmark_group(format!("kernel/{len}"));
        group.throughput(Throughput::Bytes(len as u64));
        dependent_calls(&mut group, "fnv crate", input, fnv_crate);
        dependent_calls(&mut group, "fnv1a_64", input, fnv1a_64);
        for kernel in Kernel::available().filter(|kernel| kernel.name() != c"scalar") {
            let name = kernel.name().to_string_lossy();
            dependent_calls(&mut group, &name, input, |bytes| kernel.hash(bytes));
        }
        group.finish();
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500))
        .nresamples(2000)
        .configure_from_args();
    kernels(&mut criterion);
    criterion.final_summary();
}
