//! A dump's collections and views while they are gathered, first from its files and then from its oplog.

use std::collections::BTreeMap;

use anyhow::Result;
use bson::RawDocumentBuf;

use super::oplog::Writes;
use crate::model::Namespace;

/// A collection or a view.
#[derive(Clone)]
pub struct Collection {
    /// Those that were dumped are numbered from 0, in the order of their files. The oplog's follow.
    pub number: usize,
    /// Its options and indexes, or why they cannot be read. Its documents can be compared either way.
    pub metadata: Result<RawDocumentBuf, String>,
    /// The oplog's writes to it, if there are any.
    pub writes: Option<Writes>,
    /// Why it is not known what a restore leaves in it, if that is not known.
    pub doubt: Option<String>,
}

impl Collection {
    /// Leaves the collection unchecked.
    pub fn doubt(&mut self, why: &str) {
        self.doubt.get_or_insert_with(|| why.into());
    }
}

/// Views are kept apart, as a server keeps them. The files can show a name as a view while the
/// oplog's earlier entries still treat it as a collection, or the other way round.
#[derive(Default)]
pub struct Collections {
    pub by_name: BTreeMap<Namespace, Collection>,
    pub views: BTreeMap<Namespace, Collection>,
    /// The databases of which it is not known what collections a restore leaves, and why.
    pub doubts: BTreeMap<String, String>,
    /// How many numbers have been given out.
    count: usize,
}

impl Collections {
    /// Takes the dumped ones, in the order of their files.
    pub fn dumped(all: impl IntoIterator<Item = (Namespace, Result<RawDocumentBuf>)>) -> Self {
        let mut collections = Self::default();
        for (namespace, metadata) in all {
            let options = metadata.as_ref().ok().and_then(|it| it.get_document("options").ok());
            if options.is_some_and(|it| it.get_str("viewOn").is_ok()) {
                collections.create_view(&namespace, metadata);
            } else {
                collections.create(&namespace, metadata);
            }
        }
        collections
    }

    pub fn create(&mut self, namespace: &Namespace, metadata: Result<RawDocumentBuf>) {
        let collection = self.numbered(metadata);
        self.by_name.insert(namespace.clone(), collection);
    }

    pub fn create_view(&mut self, namespace: &Namespace, metadata: Result<RawDocumentBuf>) {
        let view = self.numbered(metadata);
        self.views.insert(namespace.clone(), view);
    }

    /// A collection that the oplog shows to exist. If the dump lacks it, a later entry should drop it.
    pub fn expect(&mut self, namespace: &Namespace) -> &mut Collection {
        let count = &mut self.count;
        self.by_name.entry(namespace.clone()).or_insert_with(|| {
            *count += 1;
            let doubt = Some("the oplog changes it, but the dump has no files for it".into());
            Collection {
                number: *count - 1,
                metadata: Ok(RawDocumentBuf::new()),
                writes: None,
                doubt,
            }
        })
    }

    pub fn drop_database(&mut self, database: &str) {
        let all = Namespace::new(database, "")..Namespace::new(&format!("{database}\0"), "");
        for names in [&mut self.by_name, &mut self.views] {
            names.extract_if(all.clone(), |_, _| true).for_each(drop);
        }
        self.doubts.remove(database);
    }

    /// Leaves a whole database unchecked.
    pub fn doubt_database(&mut self, database: &str, why: String) {
        self.doubts.entry(database.into()).or_insert(why);
    }

    fn numbered(&mut self, metadata: Result<RawDocumentBuf>) -> Collection {
        self.count += 1;
        let metadata = metadata.map_err(|error| format!("{error:#}"));
        Collection { number: self.count - 1, metadata, writes: None, doubt: None }
    }
}
