//! `weir plugin new` and `weir plugin build`: a plugin's folder, which needs nothing of this repository.
//!
//! The SDKs are not published, so each new folder gets this build's copy.

mod go;
mod rust;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Rust,
    Go,
}

/// What differs between languages.
struct Toolchain {
    /// Each file of a new plugin, with `{name}` and `{version}` to be filled in.
    files: &'static [(&'static str, &'static str)],
    main_file: &'static str,
    manifest: &'static str,
    /// The plugin's name in that.
    name_in: fn(&str) -> Result<String>,
    /// The folder with its source, and those files' extension.
    sources: (&'static str, &'static str),
    /// Builds the plugin in a folder into a file.
    build: fn(&Path, &Path) -> Result<()>,
}

const COMMON_FILES: [(&str, &str); 2] =
    [("sample.ndjson", include_str!("../../template/sample.ndjson")), (".gitignore", "/target\n/*.wasm\n")];

pub fn create(folder: &Path, language: Language) -> Result<()> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_a_name = name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.bytes().all(is_allowed);
    ensure!(is_a_name, "{name:?} is not a plugin's name; start with a letter, and use letters, digits, '-' and '_'");
    let is_taken =
        ["weir-sdk", "weir_sdk", "serde", "serde_json"].contains(&name) || weir_broker::is_stock_plugin(name);
    ensure!(!is_taken, "{name} is taken by a stock plugin or a dependency; choose another name");
    ensure!(!folder.exists(), "{} already exists; choose another name", folder.display());

    let toolchain = match language {
        Language::Rust => &rust::TOOLCHAIN,
        Language::Go => &go::TOOLCHAIN,
    };
    for (file, template) in toolchain.files.iter().chain(&COMMON_FILES) {
        let is_manifest = file.ends_with(toolchain.manifest);
        let fill = || template.replace("{name}", name).replace("{version}", env!("CARGO_PKG_VERSION"));
        let text = if is_manifest { fill() } else { template.to_string() };
        let path = folder.join(file);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    output::print(format_args!(
        "created {0}; edit its {1}, and then:\n  cd {0}\n  weir plugin build\n  weir policy test sample.ndjson\n  \
         weir plugin deploy --topic TOPIC",
        folder.display(),
        toolchain.main_file
    ))
}

/// Builds the plugin in `folder`, and puts its module where [`built_module`] looks.
pub fn build(folder: &Path) -> Result<()> {
    let (toolchain, module) = plugin_in(folder)?;
    (toolchain.build)(folder, &module)?;
    output::print(format_args!("built {} ({})", module.display(), output::size(module.metadata()?.len())))
}

/// The module of the plugin in the current folder, unless its source has changed since it was built.
pub fn built_module() -> Result<PathBuf> {
    let (Toolchain { sources: (folder, extension), .. }, module) = plugin_in(Path::new("."))?;
    let built_at = module.metadata().and_then(|file| file.modified());
    let built_at = built_at.with_context(|| format!("there is no {}; run `weir plugin build`", module.display()))?;
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut sources = files.filter(|file| file.path().extension().is_some_and(|it| it == *extension));
    let is_stale =
        sources.any(|source| source.metadata().and_then(|file| file.modified()).is_ok_and(|at| at > built_at));
    ensure!(!is_stale, "{} is older than its source; run `weir plugin build`", module.display());
    Ok(module)
}

/// The plugin's toolchain, and the path of its module.
fn plugin_in(folder: &Path) -> Result<(&'static Toolchain, PathBuf)> {
    let toolchain = if folder.join(go::TOOLCHAIN.manifest).exists() { &go::TOOLCHAIN } else { &rust::TOOLCHAIN };
    let path = folder.join(toolchain.manifest);
    let text = fs::read_to_string(&path)
        .with_context(|| format!("cannot read {}; run this in a plugin's folder", path.display()))?;
    let name = (toolchain.name_in)(&text).with_context(|| format!("cannot read {}", path.display()))?;
    Ok((toolchain, folder.join(format!("{name}.wasm"))))
}
