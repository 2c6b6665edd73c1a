//! Which collections a run compares, and which goes with which.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize, Serializer};

use crate::model::{Pattern, Rename, Side, Sides, tool_data};

/// A collection's full name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Namespace {
    /// The database's name.
    pub database: String,
    /// The collection's name within it.
    pub collection: String,
}

impl Namespace {
    /// Joins the two names.
    pub fn new(database: &str, collection: &str) -> Self {
        Self { database: database.into(), collection: collection.into() }
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.collection)
    }
}

impl Serialize for Namespace {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The collections that a user asked for, by their names on the source. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// If there are any, only what matches one.
    pub include: Vec<Pattern>,
    /// Nothing that matches one.
    pub exclude: Vec<Pattern>,
    /// The first that matches applies.
    pub rename: Vec<Rename>,
}

/// A selection, within the databases that the endpoints' addresses name.
pub(crate) struct Scope {
    selection: Selection,
    limits: Sides<Option<Pattern>>,
    /// If the run is limited to a diff file, its collections: by each side's name, the other's.
    listed: Option<Sides<BTreeMap<Namespace, Namespace>>>,
}

/// A scope as a state folder stores it. Exclusions are no part of it, since a state forgets the
/// collections that a run leaves out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ScopeTerms {
    database: Option<String>,
    include: BTreeSet<String>,
    /// The first rule that matches applies, so these keep their order.
    rename: Vec<(String, String)>,
}

impl Scope {
    pub fn new(selection: &Selection, databases: Sides<Option<&str>>) -> Result<Self> {
        let mut selection = selection.clone();
        let source = databases.source.or(databases.target.filter(|_| selection.rename.is_empty()));
        let limits = Sides {
            source: source.map(Pattern::whole_database).transpose()?,
            target: databases.target.map(Pattern::whole_database).transpose()?,
        };
        if let (Some(from), Some(to)) = (&limits.source, &limits.target)
            && source != databases.target
        {
            selection.rename.push(Rename { from: from.clone(), to: to.clone() });
        }
        Ok(Self { selection, limits, listed: None })
    }

    /// Selects only some collections. Their names on the target hold where no rename applies.
    pub fn limit_to<'a>(&mut self, collections: impl Iterator<Item = &'a Sides<Namespace>>) {
        let mut listed = Sides::<BTreeMap<_, _>>::default();
        for Sides { source, target } in collections {
            // A stray collection of the target can have the name of one that was renamed.
            if source != target || !listed.source.contains_key(source) {
                listed.source.insert(source.clone(), target.clone());
            }
            listed.target.insert(target.clone(), source.clone());
        }
        self.listed = Some(listed);
    }

    /// The other side's name for a collection of the diff file.
    fn listed_as(&self, side: Side, name: &Namespace) -> Option<&Namespace> {
        self.listed.as_ref()?[side].get(name)
    }

    /// What a collection of the source is called on the target.
    pub fn renamed(&self, source: &Namespace) -> Namespace {
        let mut renames = self.selection.rename.iter();
        let renamed = renames.find_map(|it| it.from.rewrite(source, &it.to));
        renamed.unwrap_or_else(|| self.listed_as(Side::Source, source).unwrap_or(source).clone())
    }

    /// The source's name for a side's collection, if the run covers it.
    pub fn source_name(&self, side: Side, name: &Namespace) -> Option<Namespace> {
        if side == Side::Source {
            return self.selects(name).then(|| name.clone());
        }
        let origins = self.selection.rename.iter().filter_map(|it| it.to.rewrite(name, &it.from));
        let listed = self.listed_as(side, name).cloned();
        origins
            .chain(listed)
            .chain([name.clone()])
            .find(|it| self.renamed(it) == *name && self.selects(it))
    }

    /// The target's name for a side's collection, if the run reports on it.
    pub fn target_name(&self, side: Side, name: &Namespace) -> Option<Namespace> {
        match side {
            Side::Source => self.selects(name).then(|| self.renamed(name)),
            Side::Target => (self.source_name(side, name).is_some() || self.is_stray(name))
                .then(|| name.clone()),
        }
    }

    /// Whether the run hears of changes to both sides of a collection.
    pub fn covers(&self, names: &Sides<Namespace>) -> bool {
        Side::BOTH.into_iter().all(|side| self.target_name(side, &names[side]).is_some())
    }

    /// Whether a run on everything should report this collection of the target, although a rename
    /// leaves nothing to pair it with.
    fn is_stray(&self, target: &Namespace) -> bool {
        let unlimited = self.limits.source.is_none() && self.limits.target.is_none();
        unlimited && self.selection.include.is_empty() && self.selects(target)
    }

    fn selects(&self, source: &Namespace) -> bool {
        self.matches(source)
            && match &self.listed {
                Some(listed) => listed.source.contains_key(source),
                None => self.left_out_as_a_tool_s(source).is_none(),
            }
    }

    /// The pattern by which a collection is left out although the selection matches it. That holds
    /// for a tool's own data, unless the user has named it.
    pub fn left_out_as_a_tool_s(&self, name: &Namespace) -> Option<&'static Pattern> {
        let tool = tool_data::pattern_of(name).filter(|_| self.matches(name))?;
        let names_it = |wanted: &Pattern| {
            let part =
                if tool.collection.matches_all() { &wanted.database } else { &wanted.collection };
            wanted.matches(name) && !part.matches_all()
        };
        let is_named = self.selection.include.iter().chain(&self.limits.source).any(names_it);
        (!is_named).then_some(tool)
    }

    fn matches(&self, source: &Namespace) -> bool {
        let Selection { include, exclude, .. } = &self.selection;
        (include.is_empty() || include.iter().any(|it| it.matches(source)))
            && !exclude.iter().any(|it| it.matches(source))
            && self.limits.source.iter().all(|it| it.matches(source))
            && self.limits.target.iter().all(|it| it.matches(&self.renamed(source)))
    }

    /// The databases to list on a side. `all` is not called if the user named them, since it takes
    /// a privilege that such a user may lack.
    pub fn databases(
        &self,
        side: Side,
        all: impl FnOnce() -> Result<Vec<String>>,
    ) -> Result<BTreeSet<String>> {
        if let Some(named) = self.named_databases(side) {
            return Ok(named);
        }
        let Selection { include, exclude, rename } = &self.selection;
        let wanted = |name: &String| {
            let included = include.is_empty() || include.iter().any(|it| it.database.matches(name));
            let excluded =
                exclude.iter().any(|it| it.database.matches(name) && it.collection.matches_all());
            let renamed_into = rename.iter().any(|it| it.to.database.matches(name));
            (included && !excluded) || (side == Side::Target && renamed_into)
        };
        Ok(all()?.into_iter().filter(wanted).collect())
    }

    /// The databases that the user named for a side, if the run is limited to some.
    pub fn named_databases(&self, side: Side) -> Option<BTreeSet<String>> {
        if let Some(listed) = &self.listed {
            let selected = listed.source.iter().filter(|(source, _)| self.selects(source));
            let names = selected.flat_map(|(source, target)| match side {
                Side::Source => vec![source.clone()],
                Side::Target => vec![self.renamed(source), target.clone()],
            });
            let names = names.filter(|it| self.limits[side].iter().all(|limit| limit.matches(it)));
            return Some(names.map(|name| name.database).collect());
        }
        if let Some(limit) = &self.limits[side] {
            return Some([limit.database.literal()?.into()].into());
        }
        let patterns = match &self.limits.source {
            Some(limit) => std::slice::from_ref(limit),
            None => &self.selection.include,
        };
        let mut names = BTreeSet::new();
        for pattern in patterns {
            let database = pattern.database.literal()?;
            match (side, pattern.collection.literal()) {
                (Side::Source, _) => names.extend([database.into()]),
                (Side::Target, Some(collection)) => {
                    names.extend([self.renamed(&Namespace::new(database, collection)).database]);
                }
                (Side::Target, None) => names.extend(self.destinations(database)),
            }
        }
        (!names.is_empty()).then_some(names)
    }

    /// The target's databases that a database of the source is spread over.
    fn destinations(&self, database: &str) -> Vec<String> {
        let mut names = Vec::new();
        for Rename { from, to } in &self.selection.rename {
            if let Some(name) = from.database.rewrite(database, &to.database) {
                names.push(name);
                if from.collection.matches_all() {
                    return names;
                }
            }
        }
        names.push(database.into());
        names
    }

    /// The one database that the addresses limit the run to.
    fn database(&self) -> Option<String> {
        Some(self.limits.source.as_ref().or(self.limits.target.as_ref())?.database.to_string())
    }

    pub fn terms(&self) -> ScopeTerms {
        let Selection { include, rename, .. } = &self.selection;
        ScopeTerms {
            database: self.database(),
            include: include.iter().map(Pattern::to_string).collect(),
            rename: rename.iter().map(|it| (it.from.to_string(), it.to.to_string())).collect(),
        }
    }

    /// The scope in words.
    pub fn describe(&self) -> String {
        fn list<T: ToString>(items: &[T]) -> String {
            items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
        }
        let Selection { include, exclude, rename } = &self.selection;
        let mut text =
            if include.is_empty() { "every user collection".into() } else { list(include) };
        if self.listed.is_some() {
            text = format!("what the diff file lists of {text}");
        }
        if let Some(database) = self.database() {
            text += &format!(" in database {database}");
        }
        if !exclude.is_empty() {
            text += &format!(", except {}", list(exclude));
        }
        if !rename.is_empty() {
            text += &format!(", with {}", list(rename));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(include: &[&str], rename: &[&str]) -> Scope {
        let selection = Selection {
            include: include.iter().map(|it| it.parse().unwrap()).collect(),
            exclude: Vec::new(),
            rename: rename.iter().map(|it| it.parse().unwrap()).collect(),
        };
        Scope::new(&selection, Sides::default()).unwrap()
    }

    #[test]
    fn only_a_bare_star_is_special() {
        let scope = scope(&["a.x+[y].*", r"b.\*"], &[]);
        assert!(scope.selects(&Namespace::new("a", "x+[y].z\n")));
        assert!(!scope.selects(&Namespace::new("a", "xxy.z")));
        assert!(scope.selects(&Namespace::new("b", "*")));
        assert!(!scope.selects(&Namespace::new("b", "c")));
    }

    #[test]
    fn a_tool_s_own_data_is_selected_only_by_name() {
        let selected = |include: &[&str]| {
            let names = [("mongosync_internal_a", "c"), ("admin", "pbmLog"), ("admin", "own")];
            names.map(|(database, name)| {
                scope(include, &[]).selects(&Namespace::new(database, name))
            })
        };
        assert_eq!(selected(&[]), [false, false, true]);
        assert_eq!(selected(&["*.c", "admin.*"]), [false, false, true]);
        assert_eq!(selected(&["mongosync_*.*", "*.pbmLog"]), [true, true, false]);
    }

    #[test]
    fn renames_apply_in_order_and_backwards() {
        let scope = scope(&["a.*"], &["a.log_*=logs.*_old", "a.*=b.*"]);
        let (source, target) = (Namespace::new("a", "log_1"), Namespace::new("logs", "1_old"));
        assert_eq!(scope.renamed(&source), target);
        assert_eq!(scope.source_name(Side::Target, &target), Some(source));
        assert_eq!(scope.source_name(Side::Target, &Namespace::new("a", "x")), None);
        let listed = scope.databases(Side::Target, || unreachable!()).unwrap();
        assert_eq!(Vec::from_iter(listed), ["b", "logs"]);
    }
}
