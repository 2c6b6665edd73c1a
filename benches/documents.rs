//! Whole documents: our walk and hash beside the `bson` and `fnv` crates, and each option's cost.

use std::hash::Hasher;
use std::hint::black_box;
use std::time::Duration;

use bson::{RawBsonRef, RawDocument};
use bsonhash::{Algorithm, FieldOrder, Options, hash};
use criterion::{Criterion, Throughput};

fn traverse(document: &RawDocument) {
    for field in document {
        match black_box(field.unwrap().1) {
            RawBsonRef::Document(nested) => traverse(nested),
            RawBsonRef::Array(items) => {
                traverse(RawDocument::from_bytes(items.as_bytes()).unwrap())
            }
            RawBsonRef::JavaScriptCodeWithScope(code) => traverse(code.scope),
            _ => {}
        }
    }
}

fn with_other_crates(document: &[u8]) -> [u8; 8] {
    traverse(RawDocument::from_bytes(document).unwrap());
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(document);
    hasher.finish().to_le_bytes()
}

fn real_documents(criterion: &mut Criterion) {
    let Some(data) = bsonhash_testdata::folder("the benchmark on real documents") else { return };
    for sample in bsonhash_testdata::samples(&data) {
        let documents = &sample.documents;
        for document in documents {
            assert_eq!(
                hash(document, Options::default()).unwrap().as_bytes(),
                with_other_crates(document)
            );
        }
        let mut group = criterion.benchmark_group(&sample.name);
        group.throughput(Throughput::Bytes(documents.iter().map(|it| it.len() as u64).sum()));
        group.bench_function("bson and fnv crates", |bencher| {
            bencher.iter(|| documents.iter().for_each(|it| _ = black_box(with_other_crates(it))));
        });
        for algorithm in Algorithm::ALL {
            for field_order in FieldOrder::ALL {
                let options = black_box(Options { algorithm, field_order });
                group.bench_function(format!("{algorithm:?} {field_order:?}"), |bencher| {
                    bencher
                        .iter(|| documents.iter().for_each(|it| _ = black_box(hash(it, options))));
                });
            }
        }
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(300))
        .sample_size(20)
        .configure_from_args();
    real_documents(&mut criterion);
    criterion.final_summary();
}
