//! `cargo xtask api`: lists each published library's public API in `xtask/api`.
//!
//! CI compares the lists with the code, so no change to the API lands unseen. It also holds them against
//! the last release's, in `xtask/api/released`. That finds a changed parameter, result or bound, which
//! cargo-semver-checks does not look at.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command;
use crate::workspace::{self, list, text};

/// Traits that the compiler implements, and that stable Rust cannot name.
const UNSTABLE_TRAITS: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

pub(crate) fn run(check: bool) -> Result<()> {
    let metadata = workspace::metadata()?;
    let mut files = Vec::new();
    for package in workspace::published(&metadata) {
        let is_library = |target: &Value| list(&target["kind"]).iter().any(|kind| kind == "lib");
        if list(&package["targets"]).iter().any(is_library) {
            let name = text(&package["name"]);
            let listing = listing(package).with_context(|| format!("listing {name}"))?;
            check_release(name, &listing)?;
            files.push((workspace::root().join(format!("xtask/api/{name}.txt")), listing));
        }
    }
    workspace::update(&files, check, "api")
}

/// Fails if the last release of a library offered something that `listing` does not.
fn check_release(name: &str, listing: &str) -> Result<()> {
    let path = workspace::root().join(format!("xtask/api/released/{name}.txt"));
    if path.exists() {
        let lost = lost_since(&fs::read_to_string(path)?, listing);
        ensure!(lost.is_empty(), "{name} no longer offers what it released:\n{}", lost.join("\n"));
    }
    Ok(())
}

fn lost_since(released: &str, now: &str) -> Vec<String> {
    promises(released).difference(&promises(now)).cloned().collect()
}

/// The lines of a list, with one trait to an impl. Modules are left out of paths, since an item that
/// gains a second path may be listed under either. cargo-semver-checks keeps the old one working.
fn promises(listing: &str) -> BTreeSet<String> {
    let mut promises = BTreeSet::new();
    for line in listing.lines() {
        // Nobody can rely on a tuple struct's fields if all are private.
        let line = line
            .split_once('(')
            .filter(|(head, fields)| {
                head.starts_with("struct ") && fields.chars().all(|c| "_, )".contains(c))
            })
            .map_or(line, |(head, _)| head);
        let is_module = |piece: &&str| {
            piece.ends_with("::") && piece.starts_with(|c: char| c.is_ascii_lowercase())
        };
        let words = line.split_inclusive(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'));
        let line: String = words
            .flat_map(|word| word.split_inclusive("::"))
            .filter(|piece| !is_module(piece))
            .collect();
        match trait_impl(&line) {
            Some((generics, names, subject)) => {
                // Gaining an auto trait breaks nothing.
                let names = names.split(" + ").filter(|name| !name.starts_with('!'));
                promises.extend(names.map(|name| format!("{generics} {name} for {subject}")));
            }
            None => _ = promises.insert(line),
        }
    }
    promises
}

fn listing(package: &Value) -> Result<String> {
    let library = text(&package["name"]).replace('-', "_");
    let api = public_api::Builder::from_rustdoc_json(document(package, &library)?)
        .omit_blanket_impls(true)
        .build()
        .context("this Rust may need another version of the public-api crate")?;
    let items: Vec<_> =
        api.items().map(|item| (item, shorten(&item.to_string(), &library))).collect();

    // A trait fixes the signatures of its methods, so its impls need not repeat them.
    let trait_impls: BTreeSet<_> = items
        .iter()
        .filter(|(_, line)| trait_impl(line).is_some())
        .map(|(item, _)| item.id())
        .collect();
    let lines = items.iter().filter(|(item, line)| {
        let implied = item.parent_id().is_some_and(|parent| trait_impls.contains(&parent));
        !implied || line.starts_with("type ")
    });
    Ok(compact(lines.map(|(_, line)| line.as_str())))
}

/// Runs rustdoc with every stable feature, and returns the path of its JSON.
fn document(package: &Value, library: &str) -> Result<PathBuf> {
    let features = package["features"].as_object().into_iter().flat_map(|table| table.keys());
    // JSON output is unstable. Unlocking it reruns build scripts, hence the folder of its own.
    let target = workspace::target_dir()?.join("api");
    let mut cargo = command::cargo();
    cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_TARGET_DIR", &target);
    cargo.args(["rustdoc", "--quiet", "--lib", "--package", text(&package["name"])]);
    // memlane-candle's `cuda` needs the toolkit, and adds no item.
    for feature in features.filter(|name| !name.starts_with("unstable-") && *name != "cuda") {
        cargo.args(["--features", feature]);
    }
    command::run(cargo.args(["-Zunstable-options", "--output-format=json"]))?;
    Ok(target.join(format!("doc/{library}.json")))
}

/// Drops `pub`, the library's own name, and private modules.
fn shorten(line: &str, library: &str) -> String {
    let in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let line = line.replacen("pub ", "", 1);
    let mut short = String::new();
    for piece in line.split_inclusive(|c| !in_path(c)) {
        let Some((root, rest)) = piece.split_once("::") else {
            short += piece;
            continue;
        };
        let last = rest.rsplit("::").next().unwrap_or(rest);
        match root {
            _ if rest.contains("::sealed::") => short.extend(["sealed::", last]),
            _ if root == library => short += rest,
            "core" | "alloc" | "std" => short += last,
            _ if root.starts_with(char::is_lowercase) => short.extend([root, "::", last]),
            _ => short += piece,
        }
    }
    short
}

/// Splits `impl<T> Trait for Type where ..` before and after its trait.
fn trait_impl(line: &str) -> Option<(&str, &str, &str)> {
    let (head, subject) = line.split_once(" for ")?;
    let mut depth = 0;
    let (space, _) = head.strip_prefix("impl")?.char_indices().find(|&(_, c)| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        c == ' ' && depth <= 0
    })?;
    let (generics, name) = head.split_at("impl".len() + space);
    Some((generics, name.trim_start(), subject))
}

/// Joins neighbouring impls that differ only in their trait, and drops repeated lines.
fn compact<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let mut seen = BTreeSet::new();
    let mut kept: Vec<String> = Vec::new();
    for line in lines.filter(|line| seen.insert(*line)) {
        match (trait_impl(line), kept.last().and_then(|last| trait_impl(last))) {
            (Some((_, name, _)), _) if UNSTABLE_TRAITS.contains(&name.trim_start_matches('!')) => {}
            (Some((generics, name, subject)), Some((before, names, after)))
                if (generics, subject) == (before, after) =>
            {
                let joined = format!("{generics} {names} + {name} for {subject}");
                kept.pop();
                kept.push(joined);
            }
            _ => kept.push(line.to_owned()),
        }
    }
    kept.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_only_what_a_user_would_write() {
        let line = "pub fn lane::View<T>::at(&self) -> core::option::Option<other::inner::Thing>";
        assert_eq!(shorten(line, "lane"), "fn View<T>::at(&self) -> Option<other::Thing>");
    }

    #[test]
    fn a_release_is_broken_by_a_changed_signature_or_a_lost_trait_and_not_by_additions() {
        let released = "fn old::A::at(&self, usize) -> u8\nimpl Clone + Send + !Sync for old::A\n";
        let grown =
            "fn new::A::at(&self, usize) -> u8\nfn A::len()\nimpl Clone + Eq + Send + Sync for A\n";
        assert!(lost_since(released, grown).is_empty());
        assert!(lost_since("struct A(_)\nstruct B(_)", "struct A(_, _)\nstruct B").is_empty());
        assert_eq!(lost_since("struct A(pub u8)", "struct A(pub u8, _)"), ["struct A(pub u8)"]);
        let broken = "fn old::A::at(&self, u64) -> u8\nimpl Clone + !Send + !Sync for old::A\n";
        assert_eq!(
            lost_since(released, broken),
            ["fn A::at(&self, usize) -> u8", "impl Send for A"]
        );
    }

    #[test]
    fn impls_are_joined_only_under_the_same_bounds() {
        let lines = [
            "impl<T: Copy + Eq> Clone for A<T>",
            "impl<T: Copy + Eq> Debug for A<T>",
            "impl<T> Freeze for A<T>",
            "impl<T> !Send for A<T>",
        ];
        let expected = "impl<T: Copy + Eq> Clone + Debug for A<T>\nimpl<T> !Send for A<T>\n";
        assert_eq!(compact(lines.into_iter()), expected);
    }
}
