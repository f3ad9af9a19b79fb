//! Holds the manual's links to both places where it is read: the repository, and docs.rs.

#![forbid(unsafe_code)]

use std::fs;
use std::path::PathBuf;

use crate::workspace::{find, root};

/// The pages that docs.rs shows, each with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let all = find(&root(), "docs/*.md").unwrap().into_iter();
    let shown = all.filter(|path| !path.ends_with("contributing.md"));
    shown.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The targets of links that are written in place, as `[text](target)`.
fn inline(text: &str) -> impl Iterator<Item = &str> {
    text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0))
}

/// The label and the target of each `[label]: target`.
fn references(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.strip_prefix('[')?.split_once("]: "))
}

/// The fragment that leads to a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

#[test]
fn every_link_to_a_file_has_a_target_on_docs_rs() {
    let manual = fs::read_to_string(root().join("crates/memlane/src/manual.rs")).unwrap();
    for (path, text) in pages() {
        for target in inline(&text) {
            assert!(target.starts_with('#'), "{path:?}: link to {target} by reference");
        }
        for (label, _) in references(&text) {
            let is_listed = [format!("\"{label}\""), format!("\"[{label}]: ")]
                .iter()
                .any(|entry| manual.contains(entry));
            assert!(is_listed, "{path:?}: add the label {label} to manual.rs");
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let others = ["README.md", "docs/contributing.md"].map(|name| root().join(name));
    let others = others.map(|path| (path.clone(), fs::read_to_string(path).unwrap()));
    for (path, text) in pages().into_iter().chain(others) {
        for target in inline(&text).chain(references(&text).map(|(_, target)| target)) {
            let (file, fragment) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(file.exists(), "{path:?}: there is no {target}");
            if !fragment.is_empty() {
                let page = fs::read_to_string(file).unwrap();
                let mut headings = page.lines().filter(|line| line.starts_with('#'));
                assert!(
                    headings.any(|it| anchor(it) == fragment),
                    "{path:?}: there is no {target}"
                );
            }
        }
    }
}
