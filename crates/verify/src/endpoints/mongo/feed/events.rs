//! Parses a change stream's events and resume tokens.

use anyhow::{Context, Result};
use bson::oid::ObjectId;
use bson::raw::{CStr, cstr};
use bson::{RawDocument, RawDocumentBuf};

use super::clock::time_field;
use crate::endpoint::feed::{Change, Effect, Position, Time};
use crate::endpoints::definition::is_user_collection;
use crate::endpoints::mongo::connection::text;
use crate::model::{Namespace, Value, raw};

/// The field that we add to a server's resume token.
const ELECTION: &CStr = cstr!("electionId");

/// What a change stream's position holds.
pub struct Token {
    /// The server's resume token.
    pub resume: RawDocumentBuf,
    /// The last election that a replica set was known to have held.
    pub election: Option<ObjectId>,
}

impl Token {
    pub fn of(position: &Position) -> Result<Option<Self>> {
        let Some(digits) = &position.token else { return Ok(None) };
        let mut token = Self { resume: RawDocumentBuf::new(), election: None };
        for field in &RawDocumentBuf::from_bytes(hex::decode(digits)?)? {
            match field? {
                (name, value) if name == ELECTION => token.election = value.as_object_id(),
                (name, value) => token.resume.append(name, value),
            }
        }
        Ok(Some(token))
    }
}

/// The position after a reply. An idle stream gives its time only in its resume token, which
/// starts with 0x82 and then that time.
pub fn position(reply: &RawDocument, election: Option<ObjectId>) -> Result<Position> {
    let mut token = reply.get_document("cursor")?.get_document("postBatchResumeToken")?.to_owned();
    let digits = token.get_str("_data")?.strip_prefix("82").and_then(|it| it.get(..16));
    let time = u64::from_str_radix(digits.context("a resume token has an unknown form")?, 16)?;
    if let Some(election) = election {
        token.append(ELECTION, election);
    }
    Ok(Position { time: Time(time), token: Some(hex::encode(token.as_bytes())) })
}

/// Adds the changes that an event tells of.
pub fn read(event: &[u8], changes: &mut Vec<Change>) -> Result<()> {
    let namespace = |field| {
        let Some(names) = raw::field(event, field)?.filter(Value::is_nested) else {
            return Ok(None);
        };
        let name = |part| text(names.bytes, part);
        let names = name("db")?.zip(name("coll")?).filter(|it| is_user_collection(&it.1));
        anyhow::Ok(names.map(|(database, collection)| Namespace { database, collection }))
    };
    let time = time_field(event, "clusterTime")?;
    let operation = text(event, "operationType")?;
    let effect = match operation.context("an event has no type")?.as_str() {
        kind @ ("insert" | "update" | "replace" | "delete") => {
            let effect = if kind == "delete" { Effect::Deleted } else { Effect::Document };
            let key = raw::field(event, "documentKey")?.map(|it| raw::field(it.bytes, "_id"));
            key.transpose()?.flatten().map_or(Effect::Replaced, |it| effect(it.owned()))
        }
        "create"
        | "createIndexes"
        | "dropIndexes"
        | "modify"
        | "shardCollection"
        | "refineCollectionShardKey"
        | "reshardCollection" => Effect::Redefined,
        // A drop, a rename, or something that a later server tells of.
        _ => Effect::Replaced,
    };
    if effect == Effect::Replaced {
        let renamed_to = namespace("to")?;
        changes.extend(renamed_to.map(|namespace| Change {
            namespace,
            time,
            effect: Effect::Replaced,
        }));
    }
    changes.extend(namespace("ns")?.map(|namespace| Change { namespace, time, effect }));
    Ok(())
}
