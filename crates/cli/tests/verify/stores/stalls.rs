//! Replies from DynamoDB and S3 that stop half way, or never start.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use bson::rawdoc;
use bsonhash_testbed::tools;
use serde_json::json;

use super::{DYNAMODB, confined, dynamodb, s3};
use crate::stalls::{IMPATIENT, hang};
use crate::support::{Place, STOCK, find, verify_with};

/// Where a reply stops.
#[derive(Clone, Copy)]
pub enum Cut {
    BeforeHeaders,
    InBody,
}

/// Stands before a server of HTTP, and cuts off the replies to the first `times` requests that hold
/// `text`. Gives its address, and the count of such requests.
pub fn cutting(
    server: &str,
    text: &'static str,
    cut: Cut,
    times: usize,
) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (server, count) = (server.to_owned(), Arc::new(AtomicUsize::new(0)));
    let seen = count.clone();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            let (replies, back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            let (seen, is_chosen) = (seen.clone(), Arc::new(AtomicBool::new(false)));
            let is_cut = is_chosen.clone();
            thread::spawn(move || {
                copy(client, server, |request| {
                    if find(request, text.as_bytes()).is_some() && seen.fetch_add(1, SeqCst) < times
                    {
                        is_chosen.store(true, SeqCst);
                    }
                    None
                })
            });
            thread::spawn(move || {
                copy(replies, back, |reply| {
                    is_cut.load(SeqCst).then(|| match cut {
                        Cut::BeforeHeaders => 0,
                        Cut::InBody => find(reply, b"\r\n\r\n").map_or(0, |end| end + 10),
                    })
                })
            });
        }
    });
    (address, count)
}

/// Copies bytes until `limit` says how many of a read are the last.
fn copy(
    mut from: TcpStream,
    mut to: TcpStream,
    limit: impl Fn(&[u8]) -> Option<usize>,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = from.read(&mut buffer)? {
        if let Some(limit) = limit(&buffer[..length]) {
            to.write_all(&buffer[..limit.min(length)])?;
            hang();
        }
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}

#[test]
fn a_page_of_dynamodb_that_stalls_is_asked_for_three_times() {
    if !tools::can_install("DynamoDB") {
        return;
    }
    let target = Place::new(&STOCK, "stalled_pages");
    for table in ["stalled_a", "stalled_b"] {
        let items = (0..3).map(|k| json!({ "k": { "S": k.to_string() } }));
        dynamodb::SERVER.fill(table, &[("k", "S")], items).unwrap();
        target.insert(table, (0..3).map(|k| rawdoc! { "k": k.to_string() }));
    }
    let run = |cut, times| {
        let (address, count) = cutting(dynamodb::SERVER.address(), "ExclusiveStartKey", cut, times);
        let flags = [IMPATIENT, "--include=*.stalled_*", "--workers=1", "--page-size=2"];
        let outcome = verify_with(confined(&address), DYNAMODB, &target.uri, &flags);
        outcome.says("source: no answer to Scan on stalled_a for 2 s; trying again");
        (outcome, count.load(SeqCst))
    };
    run(Cut::BeforeHeaders, 1).0.is_same();
    let (outcome, tries) = run(Cut::InBody, usize::MAX);
    outcome.exits(2).says("given up after");
    assert_eq!(tries, 3);
}

#[test]
fn a_reply_of_s3_that_stalls_is_asked_for_three_times() {
    let Some(source) = s3::exported("stalled") else { return };
    let run = |text, cut, times| {
        let (address, count) = cutting(s3::SERVER.address(), text, cut, times);
        let outcome =
            verify_with(confined(&address), &source.uri, "s3://stalled/to here", &[IMPATIENT]);
        outcome.says("for 2 s; trying again");
        (outcome, count.load(SeqCst))
    };
    run("list-type", Cut::BeforeHeaders, 1).0.is_same().says("target: no answer to ListObjectsV2");
    run("LOAD", Cut::InBody, 1).0.is_same().says("no answer to GetObject on s3://stalled/");
    let (outcome, tries) = run("LOAD", Cut::InBody, usize::MAX);
    outcome.exits(2);
    assert_eq!(tries, 3);
}
