//! The imports of `src/` run one way: between the layers of docs/architecture.md, and within each
//! folder. Test modules may import what they like.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

/// Each layer, and the layers, or parts of them, that it may use.
const LAYERS: &[(&str, &str)] = &[
    ("op", ""),
    ("store", "op"),
    ("protocol", "op"),
    ("snapshot", "op store"),
    ("shard", "op store protocol snapshot"),
    ("runtime", "op store protocol snapshot shard"),
    ("client", "op protocol"),
    ("service", "op store protocol snapshot shard runtime client"),
    // `estimate` packs values with the store's own codec.
    ("tools", "op store::compression protocol snapshot client"),
    ("config", "op store protocol snapshot shard runtime client service tools"),
];

/// The segments of a path. That of a module begins below the crate's root.
type Segments = Vec<String>;

/// A module, and one that it uses.
type Use = (Segments, Segments);

/// What one file mentions, as it is written there.
#[derive(Default)]
struct Source {
    children: Vec<String>,
    imports: BTreeMap<String, Segments>,
    paths: Vec<Segments>,
}

impl Source {
    fn import(&mut self, mut path: Segments, tree: &syn::UseTree) {
        let (last, name) = match tree {
            syn::UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.import(path, &it.tree);
            }
            syn::UseTree::Group(it) => {
                return it.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            syn::UseTree::Glob(_) => return self.paths.push([path, vec!["*".into()]].concat()),
            syn::UseTree::Name(it) => (&it.ident, None),
            syn::UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        self.imports.insert(name.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Source {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let is_for_tests = |it: &syn::Attribute| {
            it.path().is_ident("cfg") && it.parse_args::<syn::Ident>().is_ok_and(|it| it == "test")
        };
        if item.content.is_none() && !item.attrs.iter().any(is_for_tests) {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(Vec::new(), &item.tree);
    }

    /// `pub(in crate::store)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<Segments, Source>);

impl Crate {
    fn read(src: &Path) -> Self {
        let (mut sources, mut pending) = (BTreeMap::new(), vec![Segments::new()]);
        while let Some(module) = pending.pop() {
            let base = src.join(module.join("/"));
            let files = [base.join("lib.rs"), base.join("mod.rs"), base.with_extension("rs")];
            let text = files.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap();
            let mut source = Source::default();
            source.visit_file(&syn::parse_file(&text).unwrap());
            pending.extend(source.children.iter().map(|it| [&module[..], &[it.into()]].concat()));
            sources.insert(module, source);
        }
        Self(sources)
    }

    /// The module that defines what `path` means in `module`, through any re-exports, and whether
    /// the path means that module itself. A path into another crate stays in `module`.
    fn resolve(&self, module: &Segments, path: &[String]) -> (Segments, bool) {
        let mut at = module.clone();
        for segment in path {
            let source = &self.0[&at];
            match (segment.as_str(), source.imports.get(segment)) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if source.children.contains(segment) => at.push(segment.clone()),
                (_, Some(import)) if import[0] != *segment => match self.resolve(&at, import) {
                    (imported, true) => at = imported,
                    item => return item,
                },
                _ => return (at, false),
            }
        }
        (at, true)
    }

    /// Each module, with each that defines something which it uses.
    fn uses(&self) -> BTreeSet<Use> {
        let of = |(module, source): (&Segments, &Source)| {
            let resolved = source.paths.iter().map(|path| self.resolve(module, path));
            let items = resolved.filter(|(_, is_module)| !is_module);
            Vec::from_iter(items.map(|(used, _)| (module.clone(), used)))
        };
        self.0.iter().flat_map(of).collect()
    }

    fn layer_faults(&self) -> Vec<String> {
        let is_fault = |(user, used): &Use| {
            let ([from, ..], [to, ..]) = (&user[..], &used[..]) else { return false };
            let (_, allowed) = LAYERS.iter().find(|(layer, _)| layer == from).expect(from);
            let is_used = |part: &str| part.split("::").zip(used).all(|(one, other)| one == other);
            from != to && !allowed.split(' ').any(is_used)
        };
        self.uses().into_iter().filter(is_fault).map(|it| describe(&it)).collect()
    }

    /// The uses that lie on a circle, where `edge` says which parts of the crate a use connects.
    fn circles(&self, edge: fn(&Use) -> Option<Use>) -> Vec<String> {
        let uses = self.uses();
        let edges = BTreeSet::from_iter(uses.iter().filter_map(edge));
        let leads_back = |(from, to): Use| {
            let (mut seen, mut pending) = (BTreeSet::new(), vec![&to]);
            while let Some(at) = pending.pop() {
                let next = edges.iter().filter(|edge| edge.0 == *at).map(|edge| &edge.1);
                pending.extend(next.filter(|&it| seen.insert(it)));
            }
            seen.contains(&from)
        };
        uses.iter().filter(|it| edge(it).is_some_and(leads_back)).map(describe).collect()
    }
}

/// A file may use what the `mod.rs` of its own folders defines, since it is a part of them.
fn between_files((user, used): &Use) -> Option<Use> {
    (!user.starts_with(used)).then(|| (user.clone(), used.clone()))
}

/// Takes each subfolder as one part. The store calls `flash/` at the points that its `mod.rs`
/// lists, so there only files are checked.
fn between_neighbours((user, used): &Use) -> Option<Use> {
    let depth = user.iter().zip(used).position(|(one, other)| one != other)?;
    (used[..=depth] != ["store", "flash"]).then(|| (user[..=depth].into(), used[..=depth].into()))
}

fn describe((user, used): &Use) -> String {
    format!("{} uses {}", user.join("::"), used.join("::"))
}

fn utsuwa() -> Crate {
    Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

#[test]
fn a_layer_uses_only_those_that_it_may() {
    let faults = utsuwa().layer_faults();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn no_files_or_folders_import_each_other_in_a_circle() {
    let utsuwa = utsuwa();
    let circles = [between_files, between_neighbours].map(|edge| utsuwa.circles(edge)).concat();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn faults_are_found_through_re_exports_and_paths_in_expressions() {
    let src = tempfile::tempdir().unwrap();
    fs::create_dir(src.path().join("store")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod protocol; mod store;"),
        ("protocol.rs", "use crate::store::{self}; fn f() { store::A::new(); }"),
        ("store/mod.rs", "mod a; mod b; mod c; mod d; pub use self::a::A;"),
        ("store/a.rs", "use super::b::B; pub struct A;"),
        ("store/b.rs", "pub struct B(super::c::C, super::d::D);"),
        ("store/c.rs", "use crate::store::A as Other; pub struct C;"),
        ("store/d.rs", "pub struct D; #[cfg(test)] mod tests { use crate::store::A; }"),
    ] {
        fs::write(src.path().join(file), text).unwrap();
    }
    let found = Crate::read(src.path());
    assert_eq!(found.layer_faults(), ["protocol uses store::a"]);
    let circle = ["store::a uses store::b", "store::b uses store::c", "store::c uses store::a"];
    assert_eq!(found.circles(between_files), circle);
    assert_eq!(found.circles(between_neighbours), circle);
}
