//! `bsonhash show`.

use std::fs::{self, File};
use std::io::Read;
use std::process::Command;

use bson::{RawDocumentBuf, doc, rawdoc};
use bsonhash_testbed::scratch_folder;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tempfile::NamedTempFile;

use crate::collections::index;
use crate::summaries::dump;
use crate::support::*;

/// Two endpoints, and the diff file that `verify` wrote for them.
struct Listed {
    endpoints: [String; 2],
    diff_file: NamedTempFile,
}

impl Listed {
    fn new(source: &str, target: &str) -> Self {
        let diff_file = NamedTempFile::new().unwrap();
        let mut verify = command();
        verify.args([source, target, NO_WRITES, "--diff-file"]).arg(diff_file.path());
        assert_eq!(verify.output().unwrap().status.code(), Some(1));
        Self { endpoints: [source.into(), target.into()], diff_file }
    }

    fn of(case: &Case) -> Self {
        Self::new(&case.source.uri, &case.target.uri)
    }

    /// The command, without its endpoints.
    fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
        command.env_clear().args(["show", "--keys-from"]).arg(self.diff_file.path());
        command
    }

    fn outcome(&self, command: &mut Command) -> Outcome {
        Outcome::read(command.output().unwrap(), self.diff_file.path())
    }

    fn show(&self, flags: &[&str]) -> Outcome {
        self.outcome(self.command().args(&self.endpoints).args(flags))
    }
}

#[test]
fn each_listed_document_and_definition_is_shown_as_it_is_now() {
    let case = Case::between(&OLD, &STOCK, "shown").filled(6);
    case.source.set("c", 0, doc! { "qty": 5_i64, "items": [{ "sku": "a" }], "gone": true });
    case.target.set("c", 0, doc! { "qty": 5, "items": [{ "sku": "b" }, 7.0] });
    case.source.set("c", 1, doc! { "o": { "x": 1, "y": 2 } });
    case.target.set("c", 1, doc! { "o": { "y": 2, "x": 1 } });
    case.source.delete("c", 2);
    (3..6).for_each(|id| case.target.delete("c", id));
    index(&case.source, "c", doc! { "name": "a: b", "key": { "n": 1 }, "unique": true });
    index(&case.target, "c", doc! { "name": "a: b", "key": { "n": 1 } });
    case.source.insert("lost", numbered(1));
    let listed = Listed::of(&case);
    case.target.insert("c", [rawdoc! { "_id": 4, "n": 4 }]);
    case.source.delete("c", 5);

    let shown = listed.show(&[]);
    let parts = [
        r#"0"} changed
- gone: true
- items.0.sku: "a"
+ items.0.sku: "b"
+ items.1: 7.0
- qty (long): Long(5)
+ qty (int): 5"#,
        "1\"} changed\n- the order of fields in o: x, y\n+ the order of fields in o: y, x",
        "2\"} is extra on the target\n+ _id: 2\n+ n: 2",
        "3\"} is missing from the target\n- _id: 3\n- n: 3",
        "4\"} is now the same",
        "5\"} is now on neither side",
    ];
    for part in parts {
        shown.says(&format!("\nshown.c: {{\"$numberInt\":\"{part}\n\n"));
    }
    shown.says("shown.c: index a: b differs\n- {key: {n: 1}, unique: true}\n+ {key: {n: 1}}\n");
    shown.says("shown.lost: collection is missing from the target");
    shown.exits(0).says("Shown: 6 different, 2 now the same.").never_says("\x1b");

    let lenient = listed.show(&["--ignore-field-order", "--ignore-field=qty"]);
    lenient.says("\"1\"} is now the same").says("gone").never_says("qty");
}

#[test]
fn values_cannot_drive_a_terminal_and_long_ones_are_cut_where_they_differ() {
    let case = Case::new("shown_oddly");
    let odd = "a\x1b[2J\n\u{9b}\u{202e}\u{200f}";
    for (side, mark, nan) in [(&case.source, "a", 1), (&case.target, "\u{430}", 2)] {
        let document = doc! {
            "_id": odd,
            odd: format!("{odd}~{nan}"),
            "long": format!("{}{mark}{}", "x".repeat(5000), "y".repeat(5000)),
            "nan": f64::from_bits(f64::NAN.to_bits() + nan),
            "many": vec![nan as i32; 100],
        };
        side.insert(odd, [patched(RawDocumentBuf::try_from(&document).unwrap(), b"~", b"\xff")]);
    }
    let listed = Listed::of(&case);
    let (cut, full) = (listed.show(&[]), listed.show(&["--full"]));
    for shown in [&cut, &full] {
        let is_plain = |it: char| it.is_ascii_graphic() || " \n\u{430}".contains(it);
        assert!(shown.exits(0).said.chars().all(is_plain), "{:?}", shown.said);
        shown.says(r#": "a\u{1b}[2J\n\u{9b}\u{202e}\u{200f}\xff1""#);
        shown.says("they first differ in U+0061 and U+0430");
        shown.says("+ nan: NaN, stored as 020000000000f87f");
    }
    cut.says("- long: [...4,961 more...]xx").says("xay").says("yy[...4,842 more...]\n");
    cut.says("--full prints them all").never_says("many.99");
    full.says(&"y".repeat(5000)).says("+ many.99: 2").never_says("more");
}

#[test]
fn colour_is_for_a_terminal_that_wants_it() {
    let case = Case::new("shown_in_colour").filled(1);
    case.target.set("c", 0, doc! { "n": 1 });
    let listed = Listed::of(&case);
    let on_terminal = |no_color: &str| {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = openpt(flags).unwrap();
        grantpt(&terminal).and_then(|()| unlockpt(&terminal)).unwrap();
        let name = ptsname(&terminal, []).unwrap();
        let screen = File::options().write(true).open(name.to_str().unwrap()).unwrap();
        let variables = [("TERM", "xterm"), ("NO_COLOR", no_color)];
        let status =
            listed.command().args(&listed.endpoints).envs(variables).stdout(screen).status();
        assert!(status.unwrap().success());
        let mut drawn = Vec::new();
        // Reading fails once the command has closed the terminal.
        File::from(terminal).read_to_end(&mut drawn).unwrap_err();
        String::from_utf8(drawn).unwrap()
    };
    assert!(on_terminal("").contains("\x1b[31m- n: 0\x1b[0m\r\n\x1b[32m+ n: 1\x1b[0m"));
    let plain = on_terminal("1");
    assert!(plain.contains("- n: 0") && !plain.contains('\x1b'), "{plain:?}");
}

#[test]
fn a_dump_can_be_a_side_and_copies_under_one_key_are_paired() {
    let (target, folder) = (Place::new(&NEW, "shown_dump"), scratch_folder().unwrap());
    target.insert("c", numbered(1200));
    let copies = [rawdoc! { "_id": 0, "n": 0 }, rawdoc! { "_id": 0, "n": 9 }];
    let changed = (1..1200).map(|id| rawdoc! { "_id": id, "n": -id });
    dump(folder.path(), "shown_dump.c", copies.into_iter().chain(changed));
    let shown = Listed::new(folder.path().to_str().unwrap(), &target.uri).show(&[]);
    shown.says("2 documents on the source and 1 on the target, with 1 pair the same\n");
    shown.says("  the source has:\n- _id: 0\n- n: 9\n\n");
    for id in 1..1200 {
        shown.says(&format!("\"{id}\"}} changed\n- n: -{id}\n+ n: {id}\n"));
    }
    shown.exits(0).says("Shown: 1,200 different.");
}

#[test]
fn what_cannot_be_told_is_never_called_absent_or_the_same() {
    let case = Case::new("shown_unknown").filled(2);
    case.target.delete("c", 1);
    case.source.insert("late", numbered(1));
    let listed = Listed::of(&case);
    case.target.collection("c").drop().run().unwrap();
    case.target.run(doc! { "create": "c", "timeseries": { "timeField": "at" } });
    case.target.run(doc! { "create": "late" });
    let shown = listed.show(&[]);
    shown.says("cannot be compared\n  unknown on the target: a time series").says("- n: 1");
    shown.says("collection is now on both sides; only `bsonhash verify` can");
    shown.exits(2).says("Shown: 2 unknown.").never_says("missing");

    let twice = listed.outcome(listed.command().args([&case.source.uri; 2]));
    twice.exits(2).says("one and the same collection").never_says("now the same");
}

#[test]
fn endpoints_are_given_as_for_verify() {
    let case = Case::new("shown_endpoints").filled(1);
    case.target.delete("c", 0);
    let listed = Listed::of(&case);
    let [source, target] = &listed.endpoints;
    listed.outcome(listed.command().env("BSONHASH_SOURCE", source).arg(target)).says("- n: 0");
    let with_password = target.replace("://", "://me:hunter2@");
    let refused = listed.outcome(listed.command().args([source, &with_password]));
    refused.exits(2).says("target: ").never_says("hunter2");

    let export = scratch_folder().unwrap();
    File::create(export.path().join("LOAD00000001.parquet")).unwrap();
    let refused = listed.outcome(listed.command().arg(source).arg(export.path()));
    refused.exits(2).says("show cannot read Parquet");
    fs::write(&listed.diff_file, "").unwrap();
    listed.show(&[]).exits(0).says("The diff file lists nothing.");
}
