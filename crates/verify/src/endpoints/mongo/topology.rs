//! Reads what servers say of themselves and of each other.

use bson::{Bson, Document};

pub fn is_router(hello: &Document) -> bool {
    hello.get_str("msg").is_ok_and(|it| it == "isdbgrid")
}

/// What tells a server's process from every other, from 4.4.
pub fn process(hello: &Document) -> Option<String> {
    Some(hello.get_document("topologyVersion").ok()?.get("processId")?.to_string())
}

/// The members of a set that clients can read from, which leaves out hidden and delayed ones.
pub fn visible_members(hello: &Document) -> Vec<String> {
    let lists = ["hosts", "passives"].into_iter().flat_map(|it| hello.get_array(it));
    lists.flatten().flat_map(Bson::as_str).map(Into::into).collect()
}

/// The members in a shard's entry, whose `host` is `SET/HOST,HOST` or a lone host.
pub fn shard_members(shard: &Document) -> Vec<String> {
    let hosts = shard.get_str("host").unwrap_or_default().rsplit('/').next();
    hosts.unwrap_or_default().split(',').map(Into::into).collect()
}

/// The documents in one of a reply's arrays.
pub fn documents<'a>(
    parent: &'a Document,
    array: &str,
) -> impl Iterator<Item = &'a Document> + use<'a> {
    parent.get_array(array).ok().into_iter().flatten().flat_map(Bson::as_document)
}
