//! Ansible's files: an inventory in INI or YAML, and the `group_vars` and `host_vars` beside it.

use super::model::Ansible;
use crate::base::yaml_1_1;
use crate::inventory::import::Entry;
use crate::inventory::import::budget::Budget;
use crate::inventory::{Source, tree};
use itertools::Itertools;
use regex::regex;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];
const DEEPEST_FOLDER: usize = 16;

pub fn inventory(text: &str) -> Result<Ansible, String> {
    let mut ansible = Ansible::default();
    if regex!(r"(?m)^[ \t]*\[[[:word:].-]+(:[a-z]+)?\][ \t]*([#;].*)?\r?$").is_match(text) || !text.contains(':') {
        ini(&mut ansible, text)?;
    } else {
        let root = document(text, &ansible.read);
        ansible.read.check()?;
        let root = root.map_err(|why| format!("it is no INI, and {why}. Check it with `ansible-inventory --list`"))?;
        root.iter().for_each(|(name, _)| _ = ansible.group(name));
        root.iter().try_for_each(|(name, group)| yaml_group(&mut ansible, name, group))?;
    }
    ansible.group("all");
    Ok(ansible)
}

fn document(text: &str, budget: &Budget) -> Result<Entry, String> {
    let (values, bytes) = tree::weigh(text)?;
    budget.spend(values, bytes)?;
    match yaml_1_1::as_ansible_reads(text)?.into_iter().next() {
        Some(Value::Object(map)) => Ok(map),
        None | Some(Value::Null) => Ok(Entry::new()),
        Some(_) => Err("it is encrypted, or is no map".into()),
    }
}

/// Ansible reads a value as a Python literal where it is one, which a comment may follow. These are YAML too.
fn literal(text: &str, budget: &Budget) -> Value {
    let bare = text.split('#').next().unwrap_or("").trim();
    let parsed = || document(&format!("value: {text}"), budget).ok()?.remove("value");
    match bare {
        "True" | "False" => (bare == "True").into(),
        _ if bare.parse::<u64>().is_ok() => bare.into(),
        _ => text.starts_with(['"', '\'', '{', '[']).then(parsed).flatten().unwrap_or(text.into()),
    }
}

/// Ansible ends a host's line at any `#` outside quotes, even in a word.
fn uncommented(line: &str) -> &str {
    let to_comment = regex!(r#"\A(\\.|"(\\.|[^"\\])*"|'[^']*'|[^#"'\\])*#"#);
    to_comment.find(line).map_or(line, |found| &line[..found.end() - 1])
}

fn ini(ansible: &mut Ansible, text: &str) -> Result<(), String> {
    let (mut group, mut kind) = ("ungrouped", "hosts");
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        ansible.read.spend(1, 0)?;
        let variable = |word: &str, budget: &Budget| {
            budget.spend(1, 0)?;
            let (name, value) =
                word.split_once('=').ok_or(format!("line {number} has a word that is not NAME=VALUE"))?;
            Ok::<_, String>((name.trim().to_owned(), literal(value.trim(), budget)))
        };
        let is_the_end = |rest: &str| rest.is_empty() || rest.trim_start().starts_with(['#', ';']);
        let header = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        if let Some((header, _)) = header.filter(|(_, rest)| is_the_end(rest)) {
            (group, kind) = header.split_once(':').unwrap_or((header, "hosts"));
            if !["hosts", "vars", "children"].contains(&kind) {
                return Err(format!("line {number} opens a section that is neither :vars nor :children"));
            }
            ansible.group(group);
        } else if kind == "vars" {
            let variable = variable(line, &ansible.read)?;
            ansible.group(group).variables.inline.extend([variable]);
        } else {
            let words =
                shell_words::split(uncommented(line)).map_err(|_| format!("line {number} has an unclosed quote"))?;
            match words.split_first() {
                Some((child, _)) if kind == "children" => ansible.add_child(group, child),
                Some((name, rest)) => {
                    let variables = rest.iter().map(|word| variable(word, &ansible.read)).collect::<Result<_, _>>()?;
                    ansible.add_hosts(group, name, &variables)?;
                }
                None => {}
            }
        }
    }
    Ok(())
}

fn yaml_group(ansible: &mut Ansible, name: &str, group: &Value) -> Result<(), String> {
    if !group.is_object() && !group.is_null() {
        ansible.unread.push(format!("{name} (no group)"));
    }
    for (key, section) in group.as_object().into_iter().flatten() {
        let single = section.as_str().map(|one| Entry::from_iter([(one.into(), json!(null))]));
        let entries = single.as_ref().or(section.as_object());
        match (key.as_str(), entries) {
            (_, None) if section.is_null() => {}
            ("vars", Some(variables)) => ansible.group(name).variables.inline.extend(variables.clone()),
            ("hosts", Some(hosts)) => {
                for (pattern, variables) in hosts {
                    ansible.add_hosts(name, pattern, variables.as_object().unwrap_or(&Entry::new()))?;
                }
            }
            ("children", Some(children)) => {
                for (child, inner) in children {
                    ansible.add_child(name, child);
                    yaml_group(ansible, child, inner)?;
                }
            }
            ("vars" | "hosts" | "children", None) => {
                return Err(format!("`{key}` of the group `{name}` must be a map, as Ansible wants it"));
            }
            _ => ansible.unread.push(format!("{name}.{key} (not hosts, vars or children)")),
        }
    }
    Ok(())
}

/// `path` itself, or the files in it, in Ansible's order.
fn files(path: PathBuf, depth: usize) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path] };
    let names = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    let counts = |name: &String| ENDINGS.contains(&name.rfind('.').map_or("", |dot| &name[dot..]));
    let inner = names.filter(|name| !name.starts_with('.') && !name.ends_with('~') && counts(name));
    inner.filter(|_| depth < DEEPEST_FOLDER).sorted().flat_map(|name| files(path.join(name), depth + 1)).collect()
}

pub fn first_file(folder: &Path, kind: &str, name: &str) -> Option<PathBuf> {
    ENDINGS.iter().map(|ending| folder.join(kind).join(format!("{name}{ending}"))).find(|path| path.exists())
}

pub fn beside(ansible: &mut Ansible, folder: &Path) {
    let groups = ansible.groups.iter_mut().map(|(name, group)| ("group_vars", name, &mut group.variables));
    let hosts = ansible.hosts.iter_mut().map(|(name, variables)| ("host_vars", name, variables));
    let mut found = HashSet::new();
    for (kind, name, variables) in groups.chain(hosts).filter(|(_, name, _)| !name.contains('/')) {
        let first = first_file(folder, kind, name);
        found.extend(first.clone());
        for file in first.into_iter().flat_map(|path| files(path, 0)).take_while(|_| ansible.read.check().is_ok()) {
            let source = Source::read(&file).map_err(|_| "it cannot be read".into());
            match source.and_then(|source| document(&source.text, &ansible.read)) {
                Ok(more) => variables.beside.extend(more),
                Err(why) => ansible.unread.push(format!("{} ({why})", file.display())),
            }
        }
    }
    let all = ["group_vars", "host_vars"].into_iter().flat_map(|kind| folder.join(kind).read_dir()).flatten().flatten();
    let strays = all.map(|entry| entry.path()).filter(|path| !found.contains(path)).sorted();
    ansible.unread.extend(strays.map(|path| format!("{} (of no group or host)", path.display())));
}
