//! Other writers, lost connections and kills, at exact points of a repair.

use std::process::Stdio;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use bson::{Decimal128, RawBson, rawdoc};
use bsonhash_testbed::Node;
use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::documents::wrapped;
use crate::lasting::{Run, on_sets};

/// Only a write command has this text.
const WRITE: &str = "ordered";

fn targets() -> [&'static Node; 2] {
    [&STOCK.nodes[0], &SET.nodes[0]]
}

/// The job, with its target behind a proxy.
fn through(proxy: &Proxy, case: &Case, job: Job) -> Job {
    Job { target: proxy.uri(case.target.name()), ..job }
}

/// Between a repair's read and its write, each document becomes one that a server's `$eq` takes for
/// the same. The repair must see that, and save it before it overwrites it.
pub fn check_lookalike_writes_survive(case: &Case, target: &Node) {
    let decimal = |text: &str| text.parse::<Decimal128>().unwrap();
    let pairs = [
        (rawdoc! { "a": 1 }, rawdoc! { "a": 1_i64 }),
        (rawdoc! { "a": [{ "b.c": [1_i64] }] }, rawdoc! { "a": [{ "b.c": [1.0] }] }),
        (rawdoc! { "a": 0.0 }, rawdoc! { "a": -0.0 }),
        (rawdoc! { "a": decimal("1.0") }, rawdoc! { "a": decimal("1.00") }),
        (rawdoc! { "a": "x" }, rawdoc! { "a": RawBson::Symbol("x".into()) }),
        (rawdoc! { "a": "x" }, rawdoc! { "a": "X" }),
    ];
    let count = pairs.len();
    case.both(|side| {
        side.run(doc! { "create": "c", "collation": { "locale": "en", "strength": 1 } })
    });
    // The first of each pair of keys is to be replaced, and the second deleted.
    let both =
        |(id, fields): (usize, &RawDocumentBuf)| [wrapped(id, fields), wrapped(count + id, fields)];
    case.source.insert("c", (0..count).map(|id| wrapped(id, &rawdoc! { "a": true })));
    case.target.insert("c", pairs.iter().map(|pair| &pair.0).enumerate().flat_map(both));
    let mut later = Vec::from_iter(pairs.iter().map(|pair| &pair.1).enumerate().flat_map(both));
    later.sort_by(|a, b| a.as_bytes().cmp(b.as_bytes()));
    let expected = Vec::from_iter(later.iter().map(|it| it.as_bytes().to_vec()));

    let (job, place) = (Job::of(case), Place::at(&target.uri(), case.target.name()));
    let waiting = Mutex::new([("deletes", count..2 * count), ("updates", 0..count)].map(Some));
    let proxy = Proxy::new(target, move |request| {
        for slot in waiting.lock().unwrap().iter_mut() {
            if let Some((_, ids)) =
                slot.take_if(|(list, _)| find(request, list.as_bytes()).is_some())
            {
                let is_raced =
                    |it: &&RawDocumentBuf| ids.contains(&(it.get_i32("_id").unwrap() as usize));
                ids.clone().for_each(|id| place.delete("c", id as i32));
                place.insert("c", later.iter().filter(is_raced).cloned());
            }
        }
        true
    });
    let job = through(&proxy, case, job);
    job.apply().exits(0);
    job.undo(&["--apply"]).exits(0);
    assert!(contents(&case.target)["c"] == expected, "a write was overwritten unread");
}

#[test]
fn a_write_that_was_not_read_is_never_overwritten() {
    for (case, target) in both_kinds_of_target("repair_raced").iter().zip(targets()) {
        check_lookalike_writes_survive(case, target);
    }
}

#[test]
fn a_source_that_changes_meanwhile_leaves_nothing_stale() {
    for (case, target) in both_kinds_of_target("repair_stale").iter().zip(targets()) {
        case.both(|side| side.insert("c", numbered(1)));
        case.source.insert("c", numbered(3).skip(1));
        let (job, source) = (Job::of(case), Place::new(&OLD, case.source.name()));
        // A copier would find neither document on the target, and drop both writes.
        let proxy = Proxy::once_before(target, WRITE, move || {
            source.set("c", 1, doc! { "later": true });
            source.delete("c", 2);
            true
        });
        through(&proxy, case, job).run(&["--apply"]).exits(0);
        assert!(proxy.has_fired());
        case.verify(&[]).is_same();
    }
}

#[test]
fn a_lost_connection_is_survived() {
    let cases = both_kinds_of_target("repair_cut").map(with_one_of_each);
    for (case, target) in cases.iter().zip(targets()) {
        let (job, planted) = (Job::of(case), contents(&case.target));
        let proxy = Proxy::once_before(target, "updates", || false);
        let job = through(&proxy, case, job);
        job.apply().exits(0).says("reading again");
        case.verify(&[]).is_same();
        job.undo(&["--apply"]).exits(0);
        assert!(contents(&case.target) == planted);
    }
}

/// Signals a repair that has replaced a document and is about to insert one, and gives its status.
fn signalled(case: &Case, target: &Node, signal: Signal) -> (Job, Option<i32>) {
    let ((reached, is_reached), (signalled, is_signalled)) = (mpsc::channel(), mpsc::channel());
    let is_signalled = Mutex::new(is_signalled);
    let proxy = Proxy::once_before(target, "\x04documents\0", move || {
        reached.send(()).unwrap();
        is_signalled.lock().unwrap().recv().unwrap()
    });
    let job = through(&proxy, case, Job::of(case));
    let mut repair = job.repair(&["--apply", "--delete-extra"]);
    let mut repair = repair.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    is_reached.recv_timeout(Duration::from_secs(60)).unwrap();
    kill_process(Pid::from_child(&repair), signal).unwrap();
    signalled.send(signal != Signal::KILL).unwrap();
    (job, repair.wait().unwrap().code())
}

/// On a replica set the transaction stays open, and the next run must not wait for it to time out.
#[test]
fn a_killed_repair_is_finished_and_undone() {
    let cases = both_kinds_of_target("repair_killed").map(with_one_of_each);
    for (case, target) in cases.iter().zip(targets()) {
        let planted = contents(&case.target);
        let (job, _) = signalled(case, target, Signal::KILL);
        job.apply().exits(0).never_says("waiting for another transaction");
        case.verify(&[]).is_same();
        job.undo(&["--apply"]).exits(0);
        assert!(contents(&case.target) == planted);
    }
}

#[test]
fn an_interrupt_lets_the_transaction_under_way_end() {
    let case = with_one_of_each(Case::between(&OLD, &SET, "repair_interrupted"));
    assert_eq!(signalled(&case, &SET.nodes[0], Signal::INT).1, Some(2));
    case.verify(&[]).is_same();
}

#[test]
fn a_run_that_follows_sees_the_repair() {
    let case = with_one_of_each(on_sets("repair_followed"));
    let (job, mut run) = (Job::of(&case), Run::following(&case, &[]));
    run.wait_for_differences(&["c missing 1", "c changed 2", "c extra 10"]);
    job.apply().exits(0);
    run.cutover().is_same();
}
