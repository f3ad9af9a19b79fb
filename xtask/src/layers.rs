//! Holds the source to `docs/architecture.md`: its folders, and the direction of its imports.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::workspace::{find, root};

/// For each top-level module of a crate, the others that it names outside comments.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn imports(source: &Path) -> Imports {
    let mut imports = Imports::new();
    for file in find(source, "**/*.rs").unwrap() {
        let top = Path::new(file.strip_prefix(source).unwrap().iter().next().unwrap());
        let module = top.file_stem().unwrap().to_str().unwrap();
        let text = fs::read_to_string(&file).unwrap();
        let code: String =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let used =
            code.split("crate::").skip(1).flat_map(first_segments).filter(|&used| used != module);
        imports.entry(module.to_owned()).or_default().extend(used.map(str::to_owned));
    }
    imports
}

/// The first name of a path, or of each path in its braces.
fn first_segments(path: &str) -> Vec<&str> {
    let paths = path
        .strip_prefix('{')
        .map_or(vec![path], |list| list.split('}').next().unwrap().split(',').collect());
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    paths.iter().filter_map(|path| path.trim_start().split(|c| !is_name(c)).next()).collect()
}

/// The folders that the page's table of layers names, each with its layer's number.
fn documented() -> BTreeMap<String, u32> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let mut folders = BTreeMap::new();
    for row in page.lines().map(|line| line.split('|').collect::<Vec<_>>()) {
        if let Some(layer) = row.get(1).and_then(|cell| cell.trim().parse().ok()) {
            let names = row[2].split('`').filter_map(|name| name.strip_suffix('/'));
            folders.extend(names.map(|name| (name.to_owned(), layer)));
        }
    }
    folders
}

/// The modules that lie on a cycle of imports, or import one that does.
fn cyclic(mut imports: Imports) -> Vec<String> {
    while let Some(leaf) =
        imports.iter().find(|(_, used)| !used.iter().any(|it| imports.contains_key(it)))
    {
        let leaf = leaf.0.clone();
        imports.remove(&leaf);
    }
    imports.into_keys().collect()
}

#[test]
fn the_architecture_page_lists_every_folder_and_no_other() {
    let source = root().join("crates/memlane/src");
    let folders = find(&source, "**/*").unwrap().into_iter().filter(|path| path.is_dir());
    let name =
        |path: &Path| path.strip_prefix(&source).unwrap().to_str().unwrap().replace('\\', "/");
    let folders: BTreeSet<String> = folders.map(|path| name(&path)).collect();
    assert_eq!(folders, documented().into_keys().collect());
    assert!(find(&source, "*.rs").unwrap().len() <= 5, "put new code in a folder");
}

#[test]
fn no_module_of_memlane_imports_upward() {
    let (layers, imports) = (documented(), imports(&root().join("crates/memlane/src")));
    for (module, used) in imports.iter().filter(|(module, _)| layers.contains_key(*module)) {
        for used in used {
            // The root's exports belong to every layer, so they are not to be imported either.
            let allowed = layers.get(used).is_some_and(|&layer| layer <= layers[module]);
            assert!(allowed, "{module} imports crate::{used}");
        }
    }
    assert_eq!(cyclic(imports), [""; 0]);
}

#[test]
fn only_the_backends_call_a_driver() {
    let source = root().join("crates/memlane/src");
    for file in find(&source, "**/*.rs").unwrap() {
        let text = fs::read_to_string(&file).unwrap();
        for path in
            ["memlane_sys", "memlane_core::driver", "memlane_core::opencl", "memlane_core::nvrtc"]
        {
            assert!(file.starts_with(source.join("backend")) || !text.contains(path), "{file:?}");
        }
    }
}

#[test]
fn the_benchmarks_have_no_import_cycle() {
    assert_eq!(cyclic(imports(&root().join("crates/memlane-bench/src"))), [""; 0]);
}

#[test]
fn a_cycle_is_found() {
    let uses = |name: &str, used: &str| (name.to_owned(), BTreeSet::from([used.to_owned()]));
    assert_eq!(cyclic([uses("a", "b"), uses("b", "a"), uses("c", "std")].into()), ["a", "b"]);
}
