//! Compares a collection's options, indexes and UUID between members.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};

use super::replicas::Replicas;
use super::settle::{Holdings, Outcome, settle_all};
use super::vote::dissents;
use crate::diff::definitions::{is_building, narrow};
use crate::endpoint::{Metadata, Properties};
use crate::guard::Guard;
use crate::model::report::Kind;
use crate::model::{Aspect, Code, Remarks, Value};

pub fn compare(replicas: &Replicas) -> Result<()> {
    let comparison = &replicas.roster.settings().comparison;
    let ignores = |aspect| comparison.ignored_aspects.contains(&aspect);
    if !ignores(Aspect::Options) {
        compare_options(replicas)?;
    }
    if !ignores(Aspect::Indexes) {
        compare_indexes(replicas)?;
    }
    Ok(())
}

/// Options come from the listings, which have been settled already.
fn compare_options(replicas: &Replicas) -> Result<()> {
    let options = replicas.ask(&replicas.members(), |_, table| {
        let facts = table.facts();
        let mut options = properties(&facts.metadata, Aspect::Options)?;
        let view_on = facts.metadata.view_on.as_ref().map(|name| Value::of(name.to_string()));
        options.extend(view_on.map(|name| (Metadata::VIEW_ON.to_owned(), name)));
        // Oplog entries name a collection by its UUID.
        options.insert("uuid".into(), Value::of(facts.uuid.as_str()));
        Ok(options)
    });
    let names = options.values().flat_map(Properties::keys);
    for name in BTreeSet::from_iter(names) {
        let values = options.iter().map(|(member, own)| (*member, own.get(name).cloned()));
        report(replicas, name, &values.collect())?;
    }
    Ok(())
}

fn compare_indexes(replicas: &Replicas) -> Result<()> {
    let builders = || {
        let mut members = replicas.members();
        members.retain(|member| replicas.roster.set.members[*member].builds_indexes);
        members
    };
    let first =
        replicas.ask(&builders(), |_, table| properties(&table.facts().metadata, Aspect::Indexes));
    let read_again = || {
        replicas.ask(&builders(), |_, table| {
            let table = table.served().context("it is not on a server")?;
            properties(&table.definition()?, Aspect::Indexes)
        })
    };
    for (name, outcome) in settle_all(replicas.roster, first, read_again) {
        match outcome {
            // Members build an index at their own pace, and on 4.2 one after the other.
            Outcome::Agreed(values) | Outcome::Different(values)
                if values.values().flatten().any(is_building)
                    && Guard::MembersAwaitBuilds.is_on() =>
            {
                let text = format!("{name} is being built, so it was not compared");
                replicas.remark(Code::Redefined, text);
            }
            Outcome::Agreed(_) => {}
            Outcome::Different(values) => report(replicas, &name, &values)?,
            Outcome::Unsettled => {
                let text = format!("{name} kept changing, so it was not compared");
                replicas.remark(Code::Redefined, text);
            }
        }
    }
    Ok(())
}

fn properties(metadata: &Metadata, aspect: Aspect) -> Result<Properties> {
    let known = metadata.aspects.get(&aspect).cloned().transpose();
    Ok(known.map_err(|why| anyhow!("cannot read {aspect}: {why}"))?.unwrap_or_default())
}

/// Reports each place in a property at which some members differ.
fn report(replicas: &Replicas, name: &str, values: &Holdings<Value>) -> Result<()> {
    for dissent in dissents(values) {
        let values = dissent.of(values).map(|_, value| value.clone());
        let mut excuses = Remarks::default();
        let places = narrow(name, values.clone(), &mut excuses);
        // What a copy to a newer server may rewrite, replication never does.
        if excuses != Remarks::default() {
            replicas.report(&dissent, Kind::Metadata { property: name.into(), values })?;
            continue;
        }
        for place in places {
            let kind = Kind::Metadata { property: place.name(), values: place.values };
            replicas.report(&dissent, kind)?;
        }
    }
    Ok(())
}
