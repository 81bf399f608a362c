//! The manual's links lead somewhere, and so do the paths by which the source refers to it.

use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The file at `path`, or every file below it, apart from those that tools generate.
fn files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.into()];
    }
    let is_generated =
        |name: &str| ["target", "__pycache__"].contains(&name) || name.starts_with('.') && name != ".github";
    let entries = path.read_dir().unwrap().map(Result::unwrap);
    let own = entries.filter(|entry| !is_generated(&entry.file_name().to_string_lossy()));
    own.flat_map(|entry| files(&entry.path())).collect()
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap()).into()
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// The lines of a page that are outside its blocks of code.
fn prose(page: &str) -> Vec<&str> {
    let lines: Vec<_> = page.lines().collect();
    lines.split(|line| line.trim_start().starts_with("```")).step_by(2).flatten().copied().collect()
}

/// The targets of inline links, images and link definitions.
fn links(page: &str) -> Vec<String> {
    // A span of code matches too, so that nothing inside it is taken for a link.
    static LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)`[^`]*`|\]\(([^)\s]+)|^\[[^\]]+\]: +(\S+)").unwrap());
    let prose = prose(page).join("\n");
    LINK.captures_iter(&prose).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str().into())).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> BTreeSet<String> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for heading in prose(page).into_iter().filter(|line| line.starts_with('#')) {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        let anchor = words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect();
        *counts.entry(anchor).or_default() += 1;
    }
    let repeated = counts.iter().flat_map(|(anchor, &count)| (1..count).map(move |nth| format!("{anchor}-{nth}")));
    repeated.chain(counts.keys().cloned()).collect()
}

/// Whether `link`, as written in the file `from`, names a file and a heading that exist. URLs are not followed.
fn leads_somewhere(from: &Path, link: &str) -> bool {
    if link.contains("://") || link.starts_with("mailto:") {
        return true;
    }
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { from.into() } else { from.parent().unwrap().join(path) };
    target.exists() && (anchor.is_empty() || !is_markdown(&target) || anchors(&read(&target)).contains(anchor))
}

/// The paths into the manual that a source file names.
fn named_pages(source: &str) -> Vec<&str> {
    static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:^|[^\w/-]|\.\./)(docs/[\w/.#-]*\w)").unwrap());
    PATH.captures_iter(source).map(|found| found.get(1).unwrap().as_str()).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in files(project()).into_iter().filter(|file| is_markdown(file)) {
        let dead = links(&read(&page)).into_iter().filter(|link| !leads_somewhere(&page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn every_page_that_the_source_names_exists() {
    let makefile = project().join("Makefile");
    let folders = ["src", "install-scripts", "tests", "inventories"].map(|folder| project().join(folder));
    let mut missing = Vec::new();
    for file in folders.iter().chain([&makefile]).flat_map(|path| files(path)) {
        let source = read(&file);
        let dead = named_pages(&source).into_iter().filter(|path| !leads_somewhere(&makefile, path));
        missing.extend(dead.map(|path| format!("{}: {path}", file.display())));
    }
    assert!(missing.is_empty(), "no such page:\n{}", missing.join("\n"));
}

#[test]
fn the_index_links_to_every_page() {
    let manual = project().join("docs");
    let index = manual.join("README.md");
    let listed = Vec::from_iter(links(&read(&index)).iter().map(|link| manual.join(link.split('#').next().unwrap())));
    for page in files(&manual).into_iter().filter(|page| is_markdown(page) && *page != index) {
        assert!(listed.contains(&page), "add {} to the index", page.display());
    }
}

#[test]
fn links_and_anchors_are_read_as_github_reads_them() {
    let page = "# A user's `--limit`\n[one](a.md#b) `[code](c)` [`two`\nlines](d)\n\
                ```sh\n# comment [no](e)\n```\n## Again\n## Again\n[three]: f.md\n";
    assert_eq!(links(page), ["a.md#b", "d", "f.md"]);
    assert_eq!(Vec::from_iter(anchors(page)), ["a-users---limit", "again", "again-1"]);
    assert_eq!(named_pages("See docs/formats.md. Not https://kubernetes.io/docs/home"), ["docs/formats.md"]);
}

#[test]
fn a_missing_file_or_heading_is_found() {
    let readme = project().join("README.md");
    for link in ["#kbs", "docs", "docs/formats.md#backups"] {
        assert!(leads_somewhere(&readme, link), "{link}");
    }
    for link in ["#absent", "absent.md", "CONTRIBUTING.md#absent"] {
        assert!(!leads_somewhere(&readme, link), "{link}");
    }
}
