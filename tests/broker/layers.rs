//! The crates in `broker/` depend one way, and so do the top-level modules of each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// Stands for the items that `lib.rs` or `main.rs` defines itself.
const ROOT: &str = "(root)";

/// What each node uses, with an example of each use.
#[derive(Default)]
struct Graph(BTreeMap<String, BTreeMap<String, String>>);

impl Graph {
    fn add(&mut self, user: &str, used: &str, example: String) {
        if user != used {
            self.0.entry(user.into()).or_default().entry(used.into()).or_insert(example);
        }
    }

    /// The shortest cycle through each node, each beginning at its least node.
    fn cycles(&self) -> BTreeSet<Vec<&str>> {
        let begin_at_least = |mut cycle: Vec<_>| {
            let least = (0..cycle.len()).min_by_key(|&at| cycle[at]).unwrap();
            cycle.rotate_left(least);
            cycle
        };
        self.0.keys().filter_map(|node| self.shortest_cycle(node)).map(begin_at_least).collect()
    }

    fn shortest_cycle<'a>(&'a self, start: &'a str) -> Option<Vec<&'a str>> {
        let mut seen = BTreeSet::new();
        let mut paths = VecDeque::from([vec![start]]);
        while let Some(path) = paths.pop_front() {
            for next in self.0.get(*path.last().unwrap()).into_iter().flat_map(BTreeMap::keys) {
                if next == start {
                    return Some(path);
                }
                if seen.insert(next) {
                    paths.push_back([path.as_slice(), &[next]].concat());
                }
            }
        }
        None
    }

    /// Each cycle, with the uses that make it.
    fn describe_cycles(&self) -> String {
        let mut text = String::new();
        for cycle in self.cycles() {
            text += &format!("  {} -> {}\n", cycle.join(" -> "), cycle[0]);
            for (user, used) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                text += &format!("    {}\n", self.0[*user][*used]);
            }
        }
        text
    }
}

/// A name at the root of a crate, as one of its modules uses it.
struct Reference {
    user: String,
    name: String,
    file: PathBuf,
}

/// Walks a crate's source from its root, leaving out what is only for tests.
#[derive(Default)]
struct Walker {
    /// The path of the module that it is in.
    module: Vec<String>,
    /// Where the files of that module's children are.
    folder: PathBuf,
    file: PathBuf,
    top_modules: BTreeSet<String>,
    /// The names that the root defines, other than modules.
    root_items: BTreeSet<String>,
    /// Each name that the root imports, and the first segment of its path.
    root_imports: BTreeMap<String, String>,
    /// The first segments of the root's glob imports.
    root_globs: Vec<String>,
    references: Vec<Reference>,
}

impl Walker {
    fn walk_file(&mut self, file: PathBuf) {
        let source = fs::read_to_string(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        let syntax = syn::parse_file(&source).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        let outer = std::mem::replace(&mut self.file, file);
        if !is_for_tests(&syntax.attrs) {
            self.visit_file(&syntax);
        }
        self.file = outer;
    }

    /// Notes `path` if it leads through the crate's root.
    fn note(&mut self, path: &[String]) {
        let path = path.strip_prefix(&["self".to_owned()]).unwrap_or(path);
        let supers = path.iter().take_while(|segment| *segment == "super").count();
        let name = match path.first() {
            Some(first) if first == "crate" => path.get(1),
            _ if supers == self.module.len() => path.get(supers),
            _ => None,
        };
        if let Some(name) = name {
            let user = self.module.first().map_or(ROOT, String::as_str).to_owned();
            self.references.push(Reference { user, name: name.clone(), file: self.file.clone() });
        }
    }

    /// A macro's input need not be Rust, so its paths are picked out of the tokens.
    fn note_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            if colons != 2 || !matches!(token, TokenTree::Ident(_)) {
                self.note(&std::mem::take(&mut path));
            }
            colons = 0;
            match token {
                TokenTree::Ident(ident) => path.push(ident.to_string()),
                TokenTree::Group(group) => self.note_tokens(group.stream()),
                _ => {}
            }
        }
        self.note(&path);
    }

    /// The nodes that a name at the root may come from. There are none if it is another crate's.
    fn origins(&self, name: &str) -> Vec<String> {
        if self.top_modules.contains(name) {
            vec![name.into()]
        } else if self.root_items.contains(name) {
            vec![ROOT.into()]
        } else if let Some(source) = self.root_imports.get(name) {
            self.top_modules.get(source).cloned().into_iter().collect()
        } else if name == "*" {
            self.top_modules.iter().cloned().chain([ROOT.into()]).collect()
        } else {
            self.root_globs.iter().filter(|source| self.top_modules.contains(*source)).cloned().collect()
        }
    }
}

impl Visit<'_> for Walker {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = attributes_and_name(item);
        if is_for_tests(attributes) {
            return;
        }
        if self.module.is_empty() {
            self.root_items.extend(name.map(ToString::to_string));
        }
        visit::visit_item(self, item);
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        let name = module.ident.to_string();
        if self.module.is_empty() {
            self.top_modules.insert(name.clone());
        }
        self.folder.push(&name);
        self.module.push(name);
        match &module.content {
            Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
            None if self.folder.join("mod.rs").exists() => self.walk_file(self.folder.join("mod.rs")),
            None => self.walk_file(self.folder.with_extension("rs")),
        }
        self.module.pop();
        self.folder.pop();
    }

    fn visit_item_use(&mut self, import: &syn::ItemUse) {
        for (path, name) in imports(&import.tree, &[]) {
            if !self.module.is_empty() {
                self.note(&path);
                continue;
            }
            // The root uses what it imports only where its own items name that.
            let source = path.into_iter().find(|segment| segment != "crate" && segment != "self").unwrap();
            if name == "*" {
                self.root_globs.push(source);
            } else {
                self.root_imports.insert(name, source);
            }
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.note_tokens(call.tokens.clone());
    }
}

/// Each path that `tree` imports, and the name that it gets.
fn imports(tree: &UseTree, prefix: &[String]) -> Vec<(Vec<String>, String)> {
    let with = |segment: &dyn ToString| [prefix, &[segment.to_string()]].concat();
    match tree {
        UseTree::Path(path) => imports(&path.tree, &with(&path.ident)),
        UseTree::Group(group) => group.items.iter().flat_map(|tree| imports(tree, prefix)).collect(),
        UseTree::Name(name) if name.ident == "self" => vec![(prefix.to_vec(), prefix.last().unwrap().clone())],
        UseTree::Name(name) => vec![(with(&name.ident), name.ident.to_string())],
        UseTree::Rename(rename) => vec![(with(&rename.ident), rename.rename.to_string())],
        UseTree::Glob(_) => vec![(with(&"*"), "*".into())],
    }
}

fn attributes_and_name(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Mod(item) => (&item.attrs, None),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.filter_map(|condition| condition.parse_args::<syn::Ident>().ok()).any(|name| name == "test")
}

/// How the top-level modules of the crate whose root is this file use each other.
fn module_graph(root: &Path) -> Graph {
    let source = root.parent().unwrap();
    let mut walker = Walker { folder: source.into(), ..Walker::default() };
    walker.walk_file(root.into());
    let mut graph = Graph::default();
    for Reference { user, name, file } in &walker.references {
        for used in walker.origins(name) {
            graph.add(user, &used, format!("{} uses {name}", file.strip_prefix(source).unwrap().display()));
        }
    }
    graph
}

fn crate_graph(crates: &[PathBuf]) -> Graph {
    let mut graph = Graph::default();
    for folder in crates {
        let manifest: toml::Table = fs::read_to_string(folder.join("Cargo.toml")).unwrap().parse().unwrap();
        let name = manifest["package"]["name"].as_str().unwrap();
        for used in manifest.get("dependencies").and_then(toml::Value::as_table).into_iter().flat_map(|it| it.keys()) {
            graph.add(name, used, format!("{name} depends on {used}"));
        }
    }
    graph
}

fn broker_crates() -> Vec<PathBuf> {
    let broker = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let folders = fs::read_dir(broker).unwrap().map(|entry| entry.unwrap().path());
    folders.filter(|folder| folder.join("Cargo.toml").exists()).collect()
}

fn made_up(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    folder
}

/// The cycles of a crate in which `high` uses `low`, given the source of `low/inner.rs`.
fn cycles_with(inner: &str) -> Vec<String> {
    let root = "mod high; mod low; #[cfg(test)] mod absent;
        pub use high::{High, High as Alias}; pub use low::Low; pub use std::fmt::Display;
        fn wire() -> High { High(Low) }";
    let folder = made_up(&[
        ("lib.rs", root),
        ("high.rs", "pub struct High(pub super::Low);"),
        ("low/mod.rs", "mod inner; pub struct Low;"),
        ("low/inner.rs", inner),
    ]);
    module_graph(&folder.path().join("lib.rs")).cycles().iter().map(|cycle| cycle.join(" ")).collect()
}

#[test]
fn no_crate_is_in_an_import_cycle() {
    let graph = crate_graph(&broker_crates());
    assert!(graph.0["weir-cleaner"].contains_key("weir-log"), "the manifests were not read");
    assert!(graph.cycles().is_empty(), "\n{}", graph.describe_cycles());
}

#[test]
fn no_top_level_module_is_in_an_import_cycle() {
    let mut found = String::new();
    for folder in broker_crates() {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let roots = ["src/lib.rs", "src/main.rs"].map(|root| folder.join(root));
        let graphs = Vec::from_iter(roots.iter().filter(|root| root.exists()).map(|root| module_graph(root)));
        assert!(!graphs.is_empty(), "{name} has no root");
        let cycles: String = graphs.iter().map(Graph::describe_cycles).collect();
        if !cycles.is_empty() {
            found += &format!("\nbroker/{name}:\n{cycles}");
        }
    }
    assert!(found.is_empty(), "{found}");
}

#[test]
fn a_cycle_of_modules_is_found_however_its_path_is_written() {
    for inner in [
        "use crate::high::High;",
        "use crate::{Low, High};",
        "use crate::Alias as Other;",
        "use super::super::High;",
        "mod deeper { use super::super::super::high; }",
        "fn f(_: Vec<crate::High>) {}",
        "fn f() { dbg!([size_of::<crate::High>()]); }",
        "#[cfg(not(test))] use crate::High;",
    ] {
        assert_eq!(cycles_with(inner), ["high low"], "{inner}");
    }
}

#[test]
fn the_items_of_the_root_can_be_in_a_cycle() {
    assert!(cycles_with("use crate::wire;").contains(&"(root) low".to_owned()));
}

#[test]
fn tests_comments_and_other_crates_make_no_cycle() {
    for inner in [
        "use super::Low; use crate::Display;",
        "#[cfg(test)] mod tests { use crate::High; }",
        "impl super::Low { #[cfg(test)] fn f(_: crate::High) {} }",
        "/// See [`crate::High`].\npub(crate) fn f() { println!(\"crate::High\"); }",
    ] {
        assert_eq!(cycles_with(inner), [""; 0], "{inner}");
    }
}

#[test]
fn a_cycle_of_crates_is_found() {
    let folder = made_up(&[
        ("a/Cargo.toml", "package.name = 'a'\ndependencies.b.workspace = true"),
        ("b/Cargo.toml", "package.name = 'b'\ndependencies.c.workspace = true"),
        ("c/Cargo.toml", "package.name = 'c'\ndependencies.a.workspace = true"),
    ]);
    let graph = crate_graph(&["a", "b", "c"].map(|name| folder.path().join(name)));
    assert_eq!(Vec::from_iter(graph.cycles()), [["a", "b", "c"]]);
}
