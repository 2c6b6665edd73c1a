//! Collections against files that pyarrow wrote to MinIO.

use std::sync::LazyLock;

use bson::{doc, rawdoc};
use bsonhash_testbed::aws::{KEY_ID, Minio, SECRET_KEY};
use bsonhash_testbed::{scratch_folder, tools};
use serde_json::json;

use super::confined;
use super::gateway::Gateway;
use super::parquet::{changes, load};
use crate::support::{Outcome, Place, STOCK, numbered, verify_with};

pub static SERVER: LazyLock<Minio> = LazyLock::new(|| Minio::start().unwrap());

/// Ten documents, and their full load in a bucket of the database's name.
pub fn exported(name: &str) -> Option<Place> {
    tools::can_install("S3").then(|| {
        let source = Place::new(&STOCK, name);
        source.insert("c", numbered(10));
        SERVER
            .write(&format!("{name}/to here/{name}"), [load("c/LOAD00000001.parquet", 0..10)])
            .unwrap();
        source
    })
}

fn verify(address: &str, source: &Place) -> Outcome {
    verify_with(confined(address), &source.uri, &format!("s3://{}/to here/", source.name()), &[])
}

fn refusal(status: u16, code: &str) -> Option<(u16, String)> {
    Some((
        status,
        format!(
            "<Error><Code>{code}</Code><Message>no</Message><Token>{SECRET_KEY}</Token></Error>"
        ),
    ))
}

#[test]
fn reads_large_files_in_ranges_and_lists_past_a_page() {
    let Some(source) = exported("large") else { return };
    let mut random = fastrand::Rng::with_seed(1);
    let texts = Vec::from_iter(
        (0..90).map(|_| String::from_iter((0..100_000).map(|_| random.alphanumeric()))),
    );
    source.insert(
        "wide",
        (0..).zip(&texts).map(|(id, text)| rawdoc! { "_id": id, "text": text.as_str() }),
    );
    let wide = json!({
        "path": "wide/LOAD00000001.parquet", "options": { "write_batch_size": 3, "use_dictionary": false },
        "columns": [["_id", "int32", Vec::from_iter(0..90)], ["text", "string", texts]],
    });
    // They sort before the change, which is then on the listing's second page.
    let markers = (0..1000).map(|it| json!({ "path": format!("c/.{it}"), "text": "" }));
    let change = changes("c/2026/01/01/20260101-000000000.parquet", &[("U", 1, -1)]);
    SERVER.write("large/to here/large", markers.chain([wide, change])).unwrap();
    source.set("c", 1, doc! { "n": -1 });

    let gateway = Gateway::new(SERVER.address(), |_| None);
    verify(&gateway.address, &source).is_same();
    assert!((4..10).contains(&gateway.count(&["GET /large/to%20here/large/wide/", "range: "])));
    assert!(gateway.count(&["continuation-token"]) > 0);
    source.set("wide", 77, doc! { "text": "" });
    verify(SERVER.address(), &source).expect(&["wide changed 77"]).says(r#""path": "text""#);
}

#[test]
fn throttling_is_retried_and_denied_access_names_the_object() {
    let Some(source) = exported("refusals") else { return };
    let mut requests = 0;
    let busy = Gateway::new(SERVER.address(), move |_| {
        requests += 1;
        refusal(503, "SlowDown").filter(|_| requests % 3 != 0)
    });
    verify(&busy.address, &source).is_same();

    let denied = Gateway::new(SERVER.address(), |it| {
        refusal(403, "AccessDenied").filter(|_| it.contains("LOAD"))
    });
    let outcome = verify(&denied.address, &source);
    outcome.exits(2).says("s3://refusals/to here/refusals/c/LOAD00000001.parquet: AccessDenied");
    outcome.never_says(SECRET_KEY);

    let mut command = confined(SERVER.address());
    command.env("AWS_SECRET_ACCESS_KEY", "mistaken");
    let outcome = verify_with(command, &source.uri, "s3://refusals/to here", &[]);
    outcome.exits(2).says("cannot list s3://refusals/to here/refusals: SignatureDoesNotMatch");
}

#[test]
fn a_wrong_place_is_named_and_a_profile_is_read() {
    let Some(source) = exported("places") else { return };
    let at = |uri: &str, target| verify_with(confined(SERVER.address()), uri, target, &[]);
    at(&source.uri, "s3://places/to").exits(2).says("there are no files in s3://places/to/places");
    at(&STOCK.uri(), "s3://places/to").exits(2).says("there are no files in s3://places/to;");
    at(&source.uri, "s3://absent").exits(2).says("cannot list s3://absent/places: NoSuchBucket");
    at(&source.uri, "s3://key:secret@places").exits(2).never_says("secret");
    let mut command = confined(SERVER.address());
    command.env("AWS_ENDPOINT_URL", format!("http://:secret@{}", SERVER.address()));
    verify_with(command, &source.uri, "s3://places", &[]).says("must be like").never_says("secret");

    let folder = scratch_folder().unwrap();
    let profiles = folder.path().join("credentials");
    let keys = format!("[lake]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET_KEY}\n");
    std::fs::write(&profiles, keys).unwrap();
    let unused = Gateway::new(SERVER.address(), |_| refusal(403, "AccessDenied"));
    let mut command = confined(&unused.address);
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    command.env("AWS_SHARED_CREDENTIALS_FILE", profiles).env("AWS_PROFILE", "lake");
    command.env("AWS_ENDPOINT_URL_S3", format!("http://{}", SERVER.address()));
    verify_with(command, &source.uri, "s3://places/to here", &[]).is_same();
}

#[test]
fn csv_is_named_with_its_cure() {
    let Some(source) = exported("commas") else { return };
    let csv = json!({ "path": "c/2026/01/31/20260131-235959999.csv.gz", "text": "U,0,0" });
    SERVER.write("commas/to here/commas", [csv]).unwrap();
    let outcome = verify(SERVER.address(), &source);
    outcome.exits(2).says("20260131-235959999.csv.gz: this is CSV").says("DataFormat=parquet");
}

#[test]
fn files_that_arrive_or_are_replaced_during_a_run_are_noticed() {
    let Some(source) = exported("moving") else { return };
    let arriving = changes("c/20260101-000000000.parquet", &[("D", 1, 0)]);
    for (file, code, said) in [
        (load("stray/LOAD00000001.parquet", 0..1), 3, "another collection's files arrived"),
        (arriving, 3, "written to during the run"),
        (load("c/LOAD00000001.parquet", 0..9), 2, "replaced"),
    ] {
        let mut file = Some(file);
        let gateway = Gateway::new(SERVER.address(), move |request| {
            if let Some(file) = file.take_if(|_| request.contains("LOAD")) {
                SERVER.write("moving/to here/moving", [file]).unwrap();
            }
            None
        });
        verify(&gateway.address, &source).exits(code).says(said);
        if said.starts_with("another") {
            source.insert("stray", numbered(1));
        }
    }
}
