//! The key table as a JSON Schema for editors, and as Markdown for the reference.

use super::keys::{self, Change, GroupKeys, Inventory, Key, NodeKeys, Settings, Shape, TopKeys};
use serde_json::{Map, Value, json};

const TRUE: &str = "[Tt]rue|TRUE|[Yy]es|YES|[Oo]n|ON";
const FALSE: &str = "[Ff]alse|FALSE|[Nn]o|NO|[Oo]ff|OFF";

/// Checks keys and structure. Only `parse` knows each value's syntax.
pub fn schema() -> Value {
    let mut schema = of_shape(&keys::ROOT);
    let shared = Settings::KEYS.iter().map(|key| (key.name.to_owned(), of_shape(&key.shape)));
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "kbs inventory".into();
    schema["description"] = "The hosts and settings of one cluster.".into();
    schema["type"] = "object".into();
    schema["patternProperties"]["^x-"] = json!({"description": "Ignored: a place for YAML anchors."});
    // Another file may give what this one lacks.
    schema["if"] = json!({"required": ["include"]});
    schema["else"] = required(&keys::ROOT);
    schema["definitions"] = shared.collect::<Map<_, _>>().into();
    schema
}

/// The required keys, down to the next list.
fn required(shape: &Shape) -> Value {
    let mut schema = json!({});
    match shape {
        Shape::Or(_, table) => return required(table),
        Shape::Map(_, value @ Shape::Table(_)) => schema["additionalProperties"] = required(value),
        Shape::Table(groups) => {
            let keys = || groups.iter().copied().flatten();
            let names: Vec<_> = keys().filter(|key| key.required).map(|key| key.name).collect();
            if !names.is_empty() {
                schema["required"] = names.into();
            }
            for (key, mut inner) in keys().map(|key| (key, required(&key.shape))).filter(|pair| pair.1 != json!({})) {
                inner["description"] = key.about.into();
                schema["properties"][key.name] = inner;
            }
        }
        _ => {}
    }
    schema
}

/// For a value that is written in one file alone.
fn of_whole(shape: &Shape) -> Value {
    match required(shape) {
        needs if needs == json!({}) => of_shape(shape),
        needs => json!({"allOf": [of_shape(shape), needs]}),
    }
}

fn of_shape(shape: &Shape) -> Value {
    let unset_or_variable = json!({"type": ["string", "null"], "pattern": "^$|\\$\\{"});
    match shape {
        Shape::Text(_) | Shape::TextOrEmpty(_) | Shape::Verbatim(_) | Shape::Secret | Shape::Toml => {
            json!({"type": ["string", "number", "boolean", "null"]})
        }
        Shape::Bool => {
            let words = json!({"type": "string", "pattern": format!("^ *({TRUE}|{FALSE}) *$")});
            json!({"anyOf": [{"type": "boolean"}, words, unset_or_variable]})
        }
        Shape::Number(least, most) => {
            let number =
                json!({"type": ["integer", "string"], "minimum": least, "maximum": most, "pattern": "^ *[0-9]+ *$"});
            json!({"anyOf": [number, unset_or_variable]})
        }
        Shape::Choice(choices) => {
            // YAML 1.1 reads `off` as false.
            let off = choices.contains(&"off").then_some(json!(false));
            let any_case = |word: &&str| {
                word.chars()
                    .map(|c| format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()))
                    .collect::<String>()
                    .replace("[--]", "-")
            };
            let words: Vec<_> = choices.iter().map(any_case).chain(off.iter().map(|_| FALSE.into())).collect();
            let spellings = json!({"type": "string", "pattern": format!("^ *({}) *$", words.join("|"))});
            // The list is for an editor's completions.
            let choices: Value = choices.iter().map(|choice| json!(choice)).chain(off).collect();
            json!({"anyOf": [{"enum": choices}, spellings, unset_or_variable]})
        }
        Shape::List(item) => json!({"anyOf": [{"type": "array", "items": of_whole(item)}, of_whole(item)]}),
        Shape::Map(_, value @ (Shape::Text(_) | Shape::TextOrEmpty(_))) => {
            let name = json!([{"required": ["name"]}, {"required": ["key"]}]);
            let item = json!({"type": ["string", "object"], "pattern": "=", "required": ["value"], "anyOf": name, "maxProperties": 2});
            json!({"type": ["object", "array", "null", "string"], "maxLength": 0, "additionalProperties": of_shape(value), "items": item})
        }
        Shape::Map(_, value) => {
            json!({"type": ["object", "null", "string"], "maxLength": 0, "additionalProperties": of_shape(value)})
        }
        Shape::Either(_, table) => json!({"anyOf": [{"type": ["string", "number"]}, of_whole(table)]}),
        Shape::Or(switch, table) => json!({"anyOf": [of_shape(switch), of_shape(table)]}),
        Shape::FreeForm => json!({"type": ["object", "null", "string"], "maxLength": 0}),
        Shape::Table(groups) => {
            let keys = || groups.iter().copied().flatten();
            json!({
                "type": ["object", "null", "string"],
                "maxLength": 0,
                "properties": keys().map(|key| (key.name.to_owned(), of_key(key))).collect::<Map<_, _>>(),
                "patternProperties": {"^<<$": {"description": "Merges the keys of an anchor."}},
                "additionalProperties": false,
            })
        }
    }
}

fn of_key(key: &Key) -> Value {
    // Host settings appear at several levels, so they are written once.
    let is_shared = Settings::KEYS.iter().any(|shared| shared.name == key.name && shared.about == key.about);
    let mut schema = if is_shared {
        json!({"allOf": [{"$ref": format!("#/definitions/{}", key.name)}]})
    } else {
        of_shape(&key.shape)
    };
    schema["description"] = key.about.into();
    schema
}

/// The reference's tables: each one's title, and its keys by their paths.
fn sections() -> [(&'static str, Vec<(String, &'static Key)>); 4] {
    let flat = |keys: &'static [Key]| keys.iter().map(|key| (key.name.to_owned(), key));
    [
        ("Top level", flat(TopKeys::KEYS).collect()),
        ("An entry of `masters` or `workers`", flat(NodeKeys::KEYS).chain(flat(GroupKeys::KEYS)).collect()),
        ("Host settings", nested("", &[Settings::KEYS])),
        ("Cluster settings", nested("", &[Inventory::KEYS])),
    ]
}

fn nested(prefix: &str, groups: &[&'static [Key]]) -> Vec<(String, &'static Key)> {
    let mut found = Vec::new();
    for key in groups.iter().copied().flatten() {
        found.push((format!("{prefix}{}", key.name), key));
        if let Some((suffix, inner)) = inner_keys(&key.shape) {
            found.extend(nested(&format!("{prefix}{}{suffix}.", key.name), inner));
        }
    }
    found
}

/// Every key's path in the reference, and its rule.
pub fn changes() -> impl Iterator<Item = (String, Change)> {
    sections().into_iter().flat_map(|(_, keys)| keys).map(|(path, key)| (path, key.change))
}

/// The tables of docs/reference/inventory.md.
pub fn key_reference() -> String {
    let mut text = String::new();
    for (title, keys) in sections() {
        text += &format!("\n### {title}\n\n| key | type | meaning | a change is applied |\n|---|---|---|---|\n");
        for (path, Key { shape, required, about, change, .. }) in keys {
            let required = if *required { ", required" } else { "" };
            text += &format!("| `{path}` | {}{required} | {about} | {change} |\n", type_of(shape));
        }
    }
    text
}

fn inner_keys(shape: &Shape) -> Option<(&'static str, &'static [&'static [Key]])> {
    match shape {
        Shape::Table(keys) => Some(("", keys)),
        Shape::Either(_, table) | Shape::Or(_, table) => inner_keys(table),
        Shape::List(item) => Some(("[]", inner_keys(item)?.1)),
        Shape::Map(_, value) => Some((".HOST", inner_keys(value)?.1)),
        _ => None,
    }
}

fn type_of(shape: &Shape) -> String {
    match shape {
        Shape::Text(_) | Shape::TextOrEmpty(_) | Shape::Verbatim(_) | Shape::Secret | Shape::Toml => "text".into(),
        Shape::Bool => "boolean".into(),
        Shape::Number(least, most) => format!("{least} to {most}"),
        Shape::Choice(choices) => format!("`{}`", choices.join("`, `")),
        Shape::List(item @ Shape::Choice(_)) => format!("list of {}", type_of(item)),
        Shape::List(_) => "list".into(),
        Shape::Map(..) | Shape::Table(_) | Shape::FreeForm => "map".into(),
        Shape::Either(..) => "text or map".into(),
        Shape::Or(switch, _) => format!("{} or map", type_of(switch)),
    }
}
