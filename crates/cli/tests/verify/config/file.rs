//! Reading the file, and combining it with the command line.

use std::fs;

use bson::doc;

use super::{Config, accept};
use crate::support::*;

/// Runs with a file whose mistake is found before anything is opened.
fn refused(config: &Config, flags: &[&str]) -> Outcome {
    let outcome = verify("absent-source", "absent-target", &[&[&*config.flag], flags].concat());
    outcome.exits(2).never_says("absent-source");
    outcome
}

#[test]
fn a_mistake_is_an_error_with_its_line() {
    let rule = |keys: &str| format!("[[rule]]\nnamespace = 'a.b'\n{keys}");
    let accept = |what| accept("a.b", what);
    for (text, line, cause) in [
        ("json = true\n\nworker = 2".into(), 3, "unknown key worker"),
        ("help = true".into(), 1, "unknown key help"),
        ("\n[rules]\na = 1".into(), 2, "unknown key rules"),
        ("\n[rule]\nnamespace = 'a.b'".into(), 2, "begin each rule with [[rule]]"),
        ("\nworkers = ".into(), 2, "not valid TOML"),
        ("workers = 1\nworkers = 2".into(), 2, "not valid TOML"),
        ("json = true\nworkers = 0\nverbose = true".into(), 2, "invalid value '0'"),
        ("workers = [1, 2]".into(), 1, "workers takes no array"),
        ("json = 'yes'".into(), 1, "json takes true or false"),
        ("include = [\n'a.b',\n'c',\n'd.e',\n]".into(), 3, "invalid value 'c'"),
        ("filter = { a = 1 }".into(), 1, "filter takes no TOML table"),
        ("count-only = true\nsample = 5".into(), 2, "the argument '--count-only' cannot be used"),
        ("\nconfig = 'other.toml'".into(), 2, "a config file cannot name another"),
        ("source = ''".into(), 1, "source takes a string"),
        (rule("workers = 2"), 3, "unknown key workers"),
        (rule("ignore-field = '_id'"), 3, "invalid value '_id'"),
        (rule("numbers-by-value = false"), 3, "a table cannot turn numbers-by-value off"),
        (rule("reason = 'none'"), 1, "the rule has no effect"),
        ("\n[[rule]]\nignore-field = 'a'".into(), 2, "it needs a namespace"),
        (rule("ignore-field = 'a'\n") + &accept("indexes = 'a'"), 7, "unknown key indexes"),
        (accept("index = 'a'").replace("it is meant", " "), 1, "it needs a reason"),
        (accept(""), 1, "it must name one thing"),
        (accept("index = 'a'\noption = 'b'"), 1, "it must name one thing"),
        (accept("collection = true"), 1, "collection needs only-on"),
        (accept("missing = [1]\npath = 'a'"), 1, "documents take no only-on or path"),
        (accept("missing = ['text']"), 4, "invalid value 'text'"),
    ] {
        let config = Config::new(text);
        refused(&config, &[]).says(&(config.line(line) + cause));
    }
    let sampling = Config::new("json = true\nsample = 5");
    refused(&sampling, &["--count-only"]).says(&sampling.line(2)).says("cannot be used with");
    refused(&Config::new("workers = 0"), &["--workers=1"]).says("invalid value '0'");
    refused(&Config::new(b"a = '\xff'"), &[]).says("cannot read the config file").says("UTF-8");
    refused(&Config::new(vec![b'#'; 5 << 20]), &[]).says("larger than 4 MiB");
}

#[test]
fn no_error_repeats_an_address_or_a_password() {
    for uri in ["mongodb://me:hunter 2@private-host/a.b", "mongodb://private-host/a.b"] {
        for text in [
            "source = URI",
            "source = \"URI",
            "source = ['URI']",
            "source = 'URI' and more",
            "source = 'URI'\nsource = 'URI'",
            "sorce = 'URI'",
            "'URI' = 1",
            "workers = 'URI'",
            "state = 'URI'",
            "include = 'URI'",
            "filter = '{\"a\": {\"$oid\": \"URI\"}}'",
            "[[rule]]\nnamespace = 'URI'",
            "[[accept]]\nonly-on = 'URI'",
        ] {
            let outcome = refused(&Config::new(text.replace("URI", uri)), &[]);
            outcome.says(", line ").never_says("hunter").never_says("private-host");
        }
    }
    let in_reason = accept("a.b", "index = 'a'").replace("it is", "see mongodb://me:hunter@host");
    refused(&Config::new(in_reason), &[])
        .says("reason cannot hold a password")
        .never_says("hunter");
}

#[test]
fn the_command_line_overrides_a_value_and_adds_to_a_list() {
    let case = Case::new("config_options");
    case.both(|side| ["a", "b", "c"].map(|name| side.insert(name, numbered(3))));
    for (name, id) in [("a", 0), ("b", 0), ("c", 1), ("c", 2)] {
        case.target.set(name, id, doc! { "n": -1 });
    }
    let text = format!(
        "source = '{}'\ntarget = '{}'\nexclude = ['*.a']\njson = true\nclient-hashing = true\n\
        filter = '''\n{{\"_id\":\n{{\"$lt\": 2}}}}'''\nworkers = 0x10\ncount-only = false\n",
        case.source.uri, case.target.uri
    );
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf_16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.clone().into_bytes(), utf_16, windows.into_bytes()] {
        let (config, diff_file) = (Config::new(bytes), tempfile::NamedTempFile::new().unwrap());
        let output = command().arg(&config.flag).arg("--diff-file").arg(diff_file.path()).output();
        let outcome = Outcome::read(output.unwrap(), diff_file.path());
        outcome.expect(&["b changed 0", "c changed 1"]).servers_hashed([false, false]);
    }

    let config = Config::new(text);
    let outcome = case.verify(&[&config.flag, "--exclude=*.b", r#"--filter={"_id": {"$ne": 1}}"#]);
    outcome.expect(&["c changed 2"]);
    let mut to_itself = command();
    let output = to_itself.arg(&config.flag).env("BSONHASH_TARGET", &case.source.uri).output();
    Outcome::read(output.unwrap(), "".as_ref()).exits(2).says("one and the same");

    let mut careless = command();
    let output = careless.args([&config.flag, "--diff-file"]).arg(config.file.path()).output();
    Outcome::read(output.unwrap(), "".as_ref()).exits(2).says("would overwrite the config file");
    assert!(fs::read_to_string(config.file.path()).unwrap().starts_with("source"));
}
