use std::fmt::Write;

use bson::{Bson, rawbson, rawdoc};

use super::*;
use crate::model::raw;
use crate::model::report::{Difference, Key};

const MISSING: &str = r#"{"namespace":"a.b","kind":"missing","key":{"$numberInt":"9"}}"#;
const CHANGED: &str =
    r#"{"namespace":"a.b","kind":"changed","key":"é","fields":[{"path":"n","change":"value"}]}"#;

fn keys(file: impl AsRef<[u8]>) -> Vec<Value> {
    let suspects = Suspects::parse(file.as_ref()).unwrap();
    let page = suspects.keys(&suspects.collections()[0], None, usize::MAX).unwrap();
    page.into_iter().map(|suspect| suspect.key).collect()
}

fn error(file: impl AsRef<[u8]>) -> String {
    format!("{:#}", Suspects::parse(file.as_ref()).err().unwrap())
}

#[test]
fn every_key_comes_back_byte_for_byte() {
    let deep = (0..150).fold(Value::of(1), |inner, _| raw::object([("a", inner)]));
    let written = [
        Value::of(1),
        Value::of(1_i64),
        Value::of(1.0),
        Value::of(-0.0),
        Value::of(f64::from_bits(0x7ff8_0000_0000_0001)),
        Value::of(rawbson!(null)),
        Value::of(bson::RawBson::try_from(Bson::Decimal128("1.10".parse().unwrap())).unwrap()),
        Value::of(bson::DateTime::MAX),
        Value::of(bson::oid::ObjectId::from_bytes([7; 12])),
        Value::of("a\0\n\"b"),
        Value { kind: 2, bytes: b"\x02\0\0\0\xff\0".to_vec() },
        Value::of(rawdoc! { "b": 1, "a": [true] }),
        Value::of(rawdoc! { "a": 1, "a": 2 }),
        Value::of(rawdoc! { "$numberInt": "1" }),
        deep,
    ];
    let names = Sides::new(|_| Namespace::new("a", "b"));
    let line = |key: &Value| Difference::new(&names, Kind::Extra(Key(key.clone())));
    let lines = written.iter().map(|key| serde_json::to_string(&line(key)).unwrap() + "\n");
    assert_eq!(keys(String::from_iter(lines)), written);
}

#[test]
fn a_rewritten_file_reads_as_a_clean_one() {
    let clean = format!("{MISSING}\n{CHANGED}\n");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let pretty = |line| format!("{:#}\n", serde_json::from_str::<serde_json::Value>(line).unwrap());
    let rewritten = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        (pretty(MISSING) + &pretty(CHANGED)).into_bytes(),
        format!("[{MISSING},\n{CHANGED}]").into_bytes(),
        format!("\n{MISSING}\n\n{MISSING}\n{CHANGED}").into_bytes(),
        clean.replace("\"kind\"", "\"key_bson\":null,\"age\":3,\"kind\"").into_bytes(),
    ];
    for file in rewritten {
        assert_eq!(keys(&file), [Value::of(9), Value::of("é")]);
        let mut copy = String::new();
        each_line(&file[..], |line| Ok(writeln!(copy, "{line}")?)).unwrap();
        assert!(copy.lines().all(|line| line.ends_with('}')) && keys(&copy) == keys(&file));
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let mistakes = [
        (&MISSING[..30], "EOF"),
        (r#"{"kind":"missing","key":"x"}"#, "no \"namespace\""),
        (r#"{"namespace":"a","kind":"missing","key":"x"}"#, "DATABASE.COLLECTION"),
        (r#"{"namespace":"a.b","kind":"lost","key":"x"}"#, "\"kind\" is not"),
        (r#"{"namespace":"a.b","kind":"extra"}"#, "no \"key\""),
        (r#"{"namespace":"a.b","kind":"extra","key":9}"#, "$numberInt"),
        (r#"{"namespace":"a.b","kind":"extra","key":"x","key_bson":"1009"}"#, "not a BSON value"),
        (r#"{"key":{"a":"x","b":"y"},"kind":"extra","namespace":"a.b"}"#, "jq -S"),
        (r#""secret""#, "invalid type: a string, expected a difference"),
    ];
    for (line, expected) in mistakes {
        let error = error(format!("{MISSING}\n{line}"));
        assert!(error.contains(expected) && error.contains("line 2"), "{line}: {error}");
    }
}

#[test]
fn pages_cover_each_key_once_with_all_its_kinds() {
    let line = |kind, key| MISSING.replace("missing", kind).replace('9', key);
    let file = [line("changed", "3"), line("missing", "1"), line("extra", "3"), line("extra", "2")];
    let suspects = Suspects::parse(file.concat().as_bytes()).unwrap();
    let listed = &suspects.collections()[0];
    let first = suspects.keys(listed, None, 2).unwrap();
    let second = suspects.keys(listed, first.last(), 2).unwrap();
    assert_eq!(first[0].kinds, Kinds { missing: false, extra: true, changed: true });
    assert_eq!((listed.keys, &first[1].key, &second[0].key), (3, &Value::of(1), &Value::of(2)));
    assert_eq!(suspects.keys(listed, second.last(), 2).unwrap(), []);
}

#[test]
fn a_line_accounts_only_for_the_fields_that_it_lists() {
    let accounts = |line: &str, target: bson::RawDocumentBuf| {
        let suspects = Suspects::parse(line.as_bytes()).unwrap();
        let page = suspects.keys(&suspects.collections()[0], None, 1).unwrap();
        let source = rawdoc! { "n": 1, "x": 1 };
        page[0]
            .accounts_for(Sides { source: source.as_bytes(), target: target.as_bytes() })
            .unwrap()
    };
    assert!(accounts(CHANGED, rawdoc! { "x": 1.0, "n": 2 }));
    let both = || rawdoc! { "n": 2, "x": 2 };
    assert!(!accounts(CHANGED, both()) && !accounts(MISSING, both()));
    assert!(accounts(&MISSING.replace("missing", "changed"), both()));
    assert!(accounts(&CHANGED.replace("}]", r#"},{"path":"","change":"more"}]"#), both()));
}
