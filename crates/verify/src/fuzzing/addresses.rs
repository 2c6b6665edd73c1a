//! Checks on what names a store and its collections.

use std::fs;

use arbitrary::{Result, Unstructured};
use futures_util::FutureExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::generate::several;
use crate::endpoint::{Content, Reading};
use crate::endpoints::{dump, mongo};
use crate::model::namespace::Scope;
use crate::model::{Namespace, Pattern, Selection, Side, Sides};

/// Whatever surrounds it in a password, a secret reaches no error and nothing that reports show.
pub fn uri(input: &[u8]) -> Result<()> {
    const SECRET: &str = "hunter2";
    let text = String::from_utf8_lossy(input);
    let [before, after, rest] = lines(&text);
    if text.to_lowercase().contains("hunt") {
        return Ok(());
    }
    let password = format!("{before}{SECRET}{after}");
    let option = password.replace('&', "");
    // The scheme is fixed, because `mongodb+srv` would ask DNS. This one is only parsed.
    for uri in [
        format!("mongodb://user:{password}@{rest}"),
        format!("mongodb://localhost/?tlsCertificateKeyFilePassword={option}&{rest}"),
        format!("mongodb://localhost/?authMechanismProperties=TOKEN:{option}&{rest}"),
    ] {
        let shown = match mongo::uri::parse(&uri).now_or_never().expect("it waits for nothing") {
            // Such a password makes a valid URI with another meaning, and nothing can tell.
            Ok(_) if password.split_once('?').is_some_and(|it| it.1.contains('=')) => continue,
            Ok(it) => format!("{:?} {:?}", it.options.hosts, it.options.default_database),
            Err(error) => format!("{error:#}"),
        };
        assert!(!shown.to_lowercase().contains(SECRET), "{uri:?} gave {shown}");
    }
    Ok(())
}

fn lines<const N: usize>(text: &str) -> [&str; N] {
    let mut lines = text.split('\n');
    [(); N].map(|()| lines.next().unwrap_or_default())
}

/// A pattern matches as a plain matcher says, and a selected collection is looked for on both sides.
pub fn namespaces(input: &[u8]) -> Result<()> {
    // No argument or name holds a NUL.
    let text = String::from_utf8_lossy(input).replace('\0', "");
    let [name, include, exclude, renames, limits] = lines(&text);
    let Some((database, collection)) = name.split_once('.') else { return Ok(()) };
    let name = Namespace::new(database, collection);
    if let (Ok(pattern), Some(globs)) = (include.parse::<Pattern>(), include.split_once('.')) {
        let expected = matches(globs.0, database) && matches(globs.1, collection);
        assert_eq!(pattern.matches(&name), expected);
        assert_eq!(pattern.to_string(), include);
    }

    let selection = Selection {
        include: include.split(' ').flat_map(str::parse).collect(),
        exclude: exclude.split(' ').flat_map(str::parse).collect(),
        rename: renames.split(' ').flat_map(str::parse).collect(),
    };
    let (source, target) = limits.split_once(' ').unwrap_or_default();
    let [source, target] = [source, target].map(|it| Some(it).filter(|it| !it.is_empty()));
    let scope = Scope::new(&selection, Sides { source, target }).unwrap();
    if let Some(renamed) = scope.target_name(Side::Source, &name) {
        for (side, name) in [(Side::Source, &name), (Side::Target, &renamed)] {
            let listed = scope.databases(side, || Ok(vec![name.database.clone()])).unwrap();
            assert!(listed.contains(&name.database), "{side} does not list {name}");
        }
    }
    if let Some(origin) = scope.source_name(Side::Target, &name) {
        assert_eq!(scope.target_name(Side::Source, &origin), Some(name));
    }
    Ok(())
}

fn matches(glob: &str, name: &str) -> bool {
    let name = Vec::from_iter(name.chars());
    // Whether the glob so far matches each of the name's beginnings.
    let mut reached = Vec::from_iter((0..=name.len()).map(|length| length == 0));
    let mut glob = glob.chars().peekable();
    while let Some(next) = glob.next() {
        let literal = glob.next_if(|it| next == '\\' && *it == '*').unwrap_or(next);
        reached = Vec::from_iter((0..=name.len()).map(|length| match next {
            '*' => reached[..=length].contains(&true),
            _ => length > 0 && reached[length - 1] && name[length - 1] == literal,
        }));
    }
    reached[name.len()]
}

/// A dumped collection keeps its name and its documents, whatever its metadata holds.
pub fn dump_folder(input: &[u8]) -> Result<()> {
    const PIECES: [&str; 12] =
        ["c", ".", " ", "+", "%", "%24", "/", "é", ".gz", ".bson", ".metadata.json", "system."];
    let u = &mut Unstructured::new(input);
    let name = format!("c{}", several(u, 5, |u| u.choose(&PIECES).copied())?.concat());
    let stem = utf8_percent_encode(&name, NON_ALPHANUMERIC).to_string();
    let stem = stem.replace("%20", "+").replace("%2E", ".");
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(format!("{stem}.bson")), b"\x05\0\0\0\0").unwrap();
    fs::write(folder.path().join(format!("{stem}.metadata.json")), u.bytes(u.len())?).unwrap();

    let dump = dump::open(folder.path()).unwrap();
    let [listing] = &dump.list(dump.database().unwrap()).unwrap()[..] else { panic!("{stem}") };
    assert_eq!(listing.namespace.collection, name);
    let table = dump.open(listing, &Reading::default()).unwrap();
    assert!(listing.content == Content::Nothing || table.count().unwrap() == 1);
    Ok(())
}
