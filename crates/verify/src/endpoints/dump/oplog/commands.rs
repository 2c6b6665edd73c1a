//! The oplog's entries that create, drop, rename and alter collections and views.

use anyhow::{Context, Result, bail};
use bsonhash::elements;

use super::write::Operation;
use super::{Loader, definitions, listed_name, parse_namespace, text};
use crate::endpoints::definition::{BUCKETS_PREFIX, is_user_collection};
use crate::model::{Aspect, Namespace, Value, raw};

/// Commands that change nothing in a restore. An index counts from its `commitIndexBuild`.
const IGNORED: [&str; 5] =
    ["startIndexBuild", "abortIndexBuild", "dbCheck", "dropIdent", "setMultikeyMetadata"];

impl Loader {
    /// Runs a command, whose first field has that name and `subject` for its value.
    pub(super) fn run(
        &mut self,
        database: &str,
        name: &str,
        subject: Value<&[u8]>,
        command: &[u8],
    ) -> Result<()> {
        if name == "renameCollection" {
            let [from, to] = [text(command, name)?, text(command, "to")?];
            self.rename(&parse_namespace(&from), &parse_namespace(&to), command);
            return Ok(());
        }
        if IGNORED.contains(&name) || (database != "admin" && !self.covers(database)) {
            return Ok(());
        }
        let logged = Namespace::new(database, &subject.text().unwrap_or_default());
        let namespace = listed_name(&logged);
        let is_compared = self.is_compared(&namespace);
        match (name, self.collections.by_name.get_mut(&namespace)) {
            ("dropDatabase", _) => self.collections.drop_database(database),
            ("drop", _) if namespace.collection == "system.views" => {
                self.collections.views.retain(|view, _| view.database != database);
            }
            ("drop", _) => drop(self.collections.by_name.remove(&namespace)),
            ("create", None) if is_compared => {
                self.collections.create(&namespace, definitions::of_collection(command));
            }
            ("createIndexes", _) => self.add_index(&logged, command),
            ("commitIndexBuild", _) => {
                let indexes = raw::field(command, "indexes")?.context("it names no indexes")?;
                for index in elements(indexes.bytes)? {
                    self.add_index(&logged, index?.value);
                }
            }
            ("dropIndexes" | "dropIndex" | "deleteIndexes" | "deleteIndex", Some(collection)) => {
                definitions::edit(collection, Aspect::Indexes, command, definitions::drop_index);
            }
            ("collMod", Some(collection)) => {
                if raw::field(command, "cappedSize")?
                    .or(raw::field(command, "cappedMax")?)
                    .is_some()
                {
                    self.resized.insert(collection.number);
                }
                definitions::edit(collection, Aspect::Indexes, command, definitions::alter_index);
                definitions::edit(collection, Aspect::Options, command, definitions::alter_options);
            }
            ("convertToCapped" | "emptycapped", Some(collection)) => {
                collection.doubt(&format!("the oplog runs {name} on it"));
            }
            // A restore passes over these if the collection is already there, or already gone.
            (
                "create" | "dropIndexes" | "dropIndex" | "deleteIndexes" | "deleteIndex"
                | "collMod" | "convertToCapped" | "emptycapped",
                _,
            ) => {}
            // A command on `admin` can change any database.
            _ if database == "admin" => bail!("its command, {name}, is not known"),
            _ => {
                let why = format!("the oplog has a command that is not known, {name}");
                self.collections.doubt_database(database, why);
            }
        }
        Ok(())
    }

    /// `logged` is the collection's name as the oplog has it.
    pub(super) fn add_index(&mut self, logged: &Namespace, specification: &[u8]) {
        let namespace = listed_name(logged);
        if self.is_compared(&namespace) {
            let collection = self.collections.expect(&namespace);
            definitions::edit(collection, Aspect::Indexes, specification, definitions::add_index);
        }
    }

    /// Servers log a change to a view as a write to `system.views`, whose `_id` is its full name.
    pub(super) fn write_view(
        &mut self,
        database: &str,
        operation: Operation,
        id: Value<&[u8]>,
        body: &[u8],
    ) -> Result<()> {
        let name = parse_namespace(&id.text().context("a view's name is not text")?).collection;
        let source = raw::field(body, "viewOn")?.and_then(|it| it.text());
        // A time series is a view on its buckets, and is created and dropped with those.
        let is_time_series = source == Some(format!("{BUCKETS_PREFIX}{name}"));
        let namespace = Namespace::new(database, &name);
        if operation == Operation::Delete {
            self.collections.views.remove(&namespace);
        } else if !is_time_series {
            self.collections.create_view(&namespace, definitions::of_view(body));
        }
        Ok(())
    }

    /// Only the simplest rename is applied. `mongorestore` builds indexes last, under a collection's
    /// old name, and a rename names what it replaces by a UUID, which a restore does not keep.
    fn rename(&mut self, from: &Namespace, to: &Namespace, command: &[u8]) {
        let by_name = &mut self.collections.by_name;
        if from.database == to.database
            && [from, to].iter().all(|it| is_user_collection(&it.collection))
        {
            // Without the old name, the files were listed after the rename.
            let Some(mut collection) = by_name.remove(from) else { return };
            if !by_name.contains_key(to) && !definitions::may_have_secondary_indexes(&collection) {
                definitions::edit(&mut collection, Aspect::Options, command, definitions::rename);
                by_name.insert(to.clone(), collection);
                return;
            }
        }
        for database in [&from.database, &to.database] {
            if self.covers(database) {
                let why = format!("the oplog renames {from} to {to}");
                self.collections.doubt_database(database, why);
            }
        }
    }

    fn is_compared(&self, namespace: &Namespace) -> bool {
        self.covers(&namespace.database) && is_user_collection(&namespace.collection)
    }
}
