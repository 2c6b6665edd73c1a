//! Words the mongosh commands that give the target the source's definitions. None is ever run here:
//! they can lock a collection, build an index for hours, or drop data.

use anyhow::Result;
use bsonhash::elements;
use bsonhash_verify::endpoint::{Content, Metadata};
use bsonhash_verify::model::{Aspect, Namespace, Sides, Value, raw};
use bsonhash_verify::suspects::{Listed, Lookup, Suspects};

use crate::refusals::option;
use crate::report::Definition;

/// The listed properties that stand for documents without naming their keys.
const WITHOUT_KEYS: [&str; 3] = ["digest", "document count", "document order"];
const VERIFY_AGAIN: &str = "verify again to list its documents";

/// What still differs of the definitions that a diff file lists for a collection.
pub fn to_put_right(
    suspects: &Suspects,
    listed: &Listed,
    lookups: Sides<&Lookup>,
    is_sharded_cluster: bool,
) -> Result<Vec<Definition>> {
    let commands = Commands { name: &listed.names.target, is_sharded_cluster };
    let content = Sides::new(|side| match lookups[side].listing()?.content {
        Content::Buckets => Some(Content::Measurements),
        content => Some(content),
    });
    let metadata = Sides::new(|side| lookups[side].table().map(|table| &*table.facts().metadata));
    let view_on = view_on_target(suspects, listed, metadata);
    let renamed = metadata.source.zip(view_on).map(|(source, name)| Metadata {
        view_on: Some(Namespace::new(&listed.names.source.database, &name.collection)),
        ..source.clone()
    });
    let doubt = match metadata.source.and_then(|source| source.view_on.as_ref()) {
        Some(_) if view_on.is_none() => "; change viewOn if that collection was renamed",
        _ => "",
    };
    let metadata = Sides { source: renamed.as_ref().or(metadata.source), ..metadata };
    let only = |what: String, commands| Ok(vec![Definition { what, commands }]);
    let metadata = match (metadata.source, metadata.target) {
        (None, None) => return Ok(Vec::new()),
        (None, Some(_)) => return only("only the target has it".into(), vec![commands.drop()]),
        (Some(source), None) => {
            let what = format!("the target lacks it; create it, and {VERIFY_AGAIN}{doubt}");
            return only(what, commands.create(source)?);
        }
        (Some(source), Some(_)) if content.source != content.target => {
            let what =
                format!("the target has another type; create it anew, and {VERIFY_AGAIN}{doubt}");
            return only(what, [vec![commands.drop()], commands.create(source)?].concat());
        }
        (Some(source), Some(target)) => Sides { source, target },
    };

    let (mut definitions, mut drops, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for property in listed.differing_properties(metadata)? {
        let Alteration { drop, set } = commands.alter(&property, metadata)?;
        let hint = match (&drop, &set) {
            (None, None) => ", and no one command can change that",
            _ => doubt,
        };
        definitions
            .push(Definition { what: format!("{property} differs{hint}"), commands: Vec::new() });
        drops.extend(drop);
        others.extend(set);
    }
    // An index cannot be created while one of another name has its key.
    if let Some(last) = definitions.last_mut() {
        last.commands = [drops, others].concat();
    }
    let has_documents = content.source != Some(Content::Nothing);
    for property in listed.properties.iter().filter(|_| has_documents) {
        let what = match &**property {
            "collection" => format!("both sides have it now; {VERIFY_AGAIN}"),
            _ if WITHOUT_KEYS.contains(&&**property) => {
                format!("its {property} differed, and that line names no key to repair")
            }
            _ => continue,
        };
        definitions.push(Definition { what, commands: Vec::new() });
    }
    Ok(definitions)
}

/// The target's name for the collection that a view of the source reads, if the diff file shows it.
fn view_on_target<'a>(
    suspects: &'a Suspects,
    view: &Listed,
    metadata: Sides<Option<&'a Metadata>>,
) -> Option<&'a Namespace> {
    let on_source = metadata.source?.view_on.as_ref()?;
    let is_on_both_sides = |listed: &Listed| !listed.properties.contains("collection");
    if is_on_both_sides(view)
        && !view.properties.contains("option viewOn")
        && let Some(on_target) = metadata.target.and_then(|target| target.view_on.as_ref())
    {
        return Some(on_target);
    }
    // A stray collection of the target can have the name of one that was renamed.
    let mut namesakes = suspects.collections().iter().filter(|it| it.names.source == *on_source);
    let pair = namesakes.find(|it| it.names.target != *on_source || is_on_both_sides(it))?;
    Some(&pair.names.target)
}

/// The commands for one property.
#[derive(Default)]
struct Alteration {
    /// Drops the target's index.
    drop: Option<String>,
    /// Gives the target what the source has.
    set: Option<String>,
}

/// Words the commands for one collection of the target.
struct Commands<'a> {
    name: &'a Namespace,
    is_sharded_cluster: bool,
}

/// An aspect's properties, by their names after a prefix such as "index ".
fn properties<'a>(
    metadata: &'a Metadata,
    aspect: Aspect,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let all = metadata.aspects.get(&aspect).into_iter().flatten().flatten();
    all.filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value)))
}

/// An object's fields, without the mark on an index that is being built.
fn fields(object: &Value) -> Result<Vec<(String, Value)>> {
    let mut fields = Vec::new();
    for field in elements(&object.bytes)? {
        let field = field?;
        fields.push((String::from_utf8_lossy(field.name).into_owned(), Value::from(field).owned()));
    }
    fields.retain(|(name, _)| name != "incomplete");
    Ok(fields)
}

/// A JavaScript string, in which no character can end the string or the line.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '\\' | '\'' => format!("\\{character}"),
        ' '..='~' => character.into(),
        _ => character.escape_unicode().to_string(),
    });
    format!("'{}'", String::from_iter(escaped))
}

/// Names and definitions only ever stand inside strings. Extended JSON keeps their types.
fn mongosh(database: &str, command: &Value) -> String {
    let (database, command) = (quoted(database), quoted(&command.to_string()));
    format!("db.getSiblingDB({database}).runCommand(EJSON.parse({command}, {{relaxed: false}}))")
}

impl Commands<'_> {
    fn on_collection<N: Into<String>>(
        &self,
        command: &str,
        arguments: impl IntoIterator<Item = (N, Value)>,
    ) -> String {
        let first = (command.to_owned(), Value::of(&*self.name.collection));
        let arguments = arguments.into_iter().map(|(name, value)| (name.into(), value));
        mongosh(&self.name.database, &raw::object([first].into_iter().chain(arguments)))
    }

    fn on_cluster(&self, command: &str, shard_key: &Value) -> Result<String> {
        let first = (command.to_owned(), Value::of(self.name.to_string()));
        Ok(mongosh("admin", &raw::object([first].into_iter().chain(fields(shard_key)?))))
    }

    fn drop(&self) -> String {
        self.on_collection::<&str>("drop", [])
    }

    fn create(&self, source: &Metadata) -> Result<Vec<String>> {
        let options = properties(source, Aspect::Options, "option ");
        let options = options.map(|(name, value)| (name, value.clone()));
        let view_on = source.view_on.iter().map(|name| ("viewOn", Value::of(&*name.collection)));
        let mut commands = vec![self.on_collection("create", view_on.chain(options))];
        for (name, index) in properties(source, Aspect::Indexes, "index ") {
            commands.extend(self.create_index(name, index, source)?);
        }
        for (_, key) in properties(source, Aspect::ShardKey, "").filter(|_| self.is_sharded_cluster)
        {
            commands.push(self.on_cluster("shardCollection", key)?);
        }
        Ok(commands)
    }

    /// There is no command for the index on `_id`, nor for one that the source's shards disagree on.
    fn create_index(&self, name: &str, index: &Value, on: &Metadata) -> Result<Option<String>> {
        let mut fields = fields(index)?;
        let has = |wanted: &str| fields.iter().any(|(name, _)| name == wanted);
        if name == "_id_" || has("clustered") || !has("key") {
            return Ok(None);
        }
        // An index would otherwise inherit the collection's collation.
        if option(on, "collation").is_some() && !has("collation") {
            fields.push(("collation".into(), Value::of(bson::rawdoc! { "locale": "simple" })));
        }
        fields.push(("name".into(), Value::of(name)));
        let indexes = raw::array([raw::object(fields)]);
        Ok(Some(self.on_collection("createIndexes", [("indexes", indexes)])))
    }

    /// The commands for a property that differs between two existing collections.
    fn alter(&self, property: &str, metadata: Sides<&Metadata>) -> Result<Alteration> {
        let values = Sides::new(|side| {
            metadata[side].aspects.values().flatten().find_map(|aspect| aspect.get(property))
        });
        if let Some(name) = property.strip_prefix("index ") {
            let create = values.source.map(|index| self.create_index(name, index, metadata.target));
            let drop = values
                .target
                .map(|_| self.on_collection("dropIndexes", [("index", Value::of(name))]));
            return Ok(match create.transpose()? {
                // `dropIndexes` takes "*" for every index.
                _ if name == "_id_" || name == "*" => Alteration::default(),
                Some(None) => Alteration::default(),
                create => Alteration { drop, set: create.flatten() },
            });
        }
        if let Some(name) = property.strip_prefix("option ") {
            let arguments = modification(name, metadata.source);
            let set = arguments.map(|it| self.on_collection("collMod", it));
            return Ok(Alteration { drop: None, set });
        }
        let set = match (values.source, values.target) {
            (Some(key), None) => self.on_cluster("shardCollection", key)?,
            (Some(key), Some(_)) => self.on_cluster("reshardCollection", key)?,
            (None, _) => self.on_cluster("unshardCollection", &Value::of(bson::rawdoc! {}))?,
        };
        Ok(Alteration { drop: None, set: Some(set) })
    }
}

/// The arguments with which `collMod` sets an option as the source has it, if it can.
fn modification<'a>(name: &'a str, source: &Metadata) -> Option<Vec<(&'a str, Value)>> {
    let or = |name, default| option(source, name).cloned().unwrap_or(default);
    let argument = match name {
        "validator" => (name, or(name, Value::of(bson::rawdoc! {}))),
        "validationLevel" => (name, or(name, Value::of("strict"))),
        "validationAction" => (name, or(name, Value::of("error"))),
        "expireAfterSeconds" => (name, or(name, Value::of("off"))),
        "changeStreamPreAndPostImages" => {
            (name, or(name, Value::of(bson::rawdoc! { "enabled": false })))
        }
        "viewOn" | "pipeline" => {
            let view_on = Value::of(&*source.view_on.as_ref()?.collection);
            let pipeline = or("pipeline", raw::array::<Vec<u8>>([]));
            return Some(vec![("viewOn", view_on), ("pipeline", pipeline)]);
        }
        _ => return None,
    };
    Some(vec![argument])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_string() {
        let name = Namespace::new("a'b", "c');\\\n\u{2028}\"");
        assert_eq!(
            Commands { name: &name, is_sharded_cluster: false }.drop(),
            r#"db.getSiblingDB('a\'b').runCommand(EJSON.parse('{"drop":"c\');\\\\\\n\u{2028}\\""}', {relaxed: false}))"#
        );
    }
}
