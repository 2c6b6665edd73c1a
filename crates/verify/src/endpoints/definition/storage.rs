//! The normal form of the `storageEngine` option of a collection or an index.

use super::node::Node;

/// How the note starts that a server keeps on a time series' history, among WiredTiger's settings.
const SERVER_NOTE: &str = "app_metadata=(timeseries";

/// Gives `None` if no engine is told anything.
pub fn normalize(engines: Node) -> Option<Node> {
    let setting = |name: &str, value: Node| match value.text() {
        Some(text) if name == "configString" => {
            Some(without_note(&text)).filter(|text| !text.is_empty()).map(Node::of)
        }
        _ => Some(value),
    };
    let engine = |name: &str, settings: Node| match name {
        "wiredTiger" => settings.filter_map_fields(setting).unless_empty(),
        _ => settings.unless_empty(),
    };
    engines.filter_map_fields(engine).sorted_fields().unless_empty()
}

fn without_note(configuration: &str) -> String {
    let around_note = configuration
        .split_once(SERVER_NOTE)
        .and_then(|(before, rest)| Some([before, rest.split_once(')')?.1]));
    let parts = around_note.unwrap_or([configuration, ""]).map(|part| part.trim_matches(','));
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(",")
}

#[cfg(test)]
mod tests {
    use super::super::testing::{check_groups, node};
    use super::*;

    #[test]
    fn only_what_a_user_told_an_engine_counts() {
        let told = |text: &str| {
            let note = "app_metadata=(timeseriesBucketsMayHaveMixedSchemaData=true)";
            format!("{{wiredTiger: {{configString: '{}'}}}}", text.replace("NOTE", note))
        };
        check_groups(
            |engines| normalize(engines).unwrap_or(node("{}")),
            &[
                &["{}", "{wiredTiger: {}}", &told(""), &told("NOTE")],
                &[
                    &told("log=(enabled=false)"),
                    &told("NOTE,log=(enabled=false)"),
                    &told("log=(enabled=false),NOTE"),
                ],
                &[&told("a=1,b=2"), &told("a=1,NOTE,b=2")],
                &[&told("app_metadata=(mine=1)")],
                &["{other: {configString: ''}}"],
            ],
        );
    }
}
