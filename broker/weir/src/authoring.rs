//! `weir plugin new` and `weir plugin build`: a plugin's crate, which needs nothing of this repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::output;

const TARGET: &str = "wasm32-unknown-unknown";

macro_rules! sdk_sources {
    ($($name:literal),*) => { [$((concat!("weir-sdk/src/", $name), include_str!(concat!("../../../plugin-sdk/src/", $name)))),*] };
}

/// The SDK is not published, so each new crate gets this build's copy.
const SDK: [(&str, &str); 8] =
    sdk_sources!("abi.rs", "facts.rs", "lib.rs", "log.rs", "record.rs", "segment.rs", "testing.rs", "units.rs");

pub fn new_crate(folder: &Path) -> Result<()> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_a_name = name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.bytes().all(is_allowed);
    ensure!(is_a_name, "{name:?} is not a plugin's name; start with a letter, and use letters, digits, '-' and '_'");
    let is_taken =
        ["weir-sdk", "weir_sdk", "serde", "serde_json"].contains(&name) || weir_broker::is_stock_plugin(name);
    ensure!(!is_taken, "{name} is taken by a stock plugin or a dependency; choose another name");
    ensure!(!folder.exists(), "{} already exists; choose another name", folder.display());

    let fill = |template: &str| template.replace("{name}", name).replace("{version}", env!("CARGO_PKG_VERSION"));
    let own = [
        ("Cargo.toml", fill(include_str!("../template/Cargo.toml.in"))),
        ("src/lib.rs", include_str!("../template/lib.rs.in").into()),
        ("sample.ndjson", include_str!("../template/sample.ndjson").into()),
        (".gitignore", "/target\n/*.wasm\n".into()),
        ("weir-sdk/Cargo.toml", fill(include_str!("../template/sdk.toml.in"))),
    ];
    for (file, text) in own.into_iter().chain(SDK.map(|(file, text)| (file, text.into()))) {
        let path = folder.join(file);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    output::print(format_args!(
        "created {0}; edit its src/lib.rs, and then:\n  cd {0}\n  weir plugin build\n  weir policy test sample.ndjson\n  \
         weir plugin deploy --topic TOPIC",
        folder.display()
    ))
}

/// Builds the crate in `folder`, and puts its module where [`built_module`] looks.
pub fn build(folder: &Path) -> Result<()> {
    let module = module_path(folder)?;
    let run = |program: &str, arguments: &str| {
        Command::new(program)
            .args(arguments.split(' '))
            .current_dir(folder)
            .stderr(std::process::Stdio::inherit())
            .output()
    };
    // Without rustup, cargo says what is missing.
    if run("rustup", "target list --installed")
        .is_ok_and(|list| !String::from_utf8_lossy(&list.stdout).contains(TARGET))
    {
        run("rustup", &format!("target add {TARGET}"))?;
    }
    let built = run("cargo", &format!("build --release --target {TARGET} --message-format json-render-diagnostics"));
    let built = built.context("cannot run cargo; install Rust, as from rustup")?;
    ensure!(built.status.success(), "the plugin did not build");

    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().map_while(Result::ok);
    let files = messages.flat_map(|message| message["filenames"].as_array().cloned().unwrap_or_default());
    let wasm = files.filter_map(|file| file.as_str().map(String::from)).filter(|file| file.ends_with(".wasm")).last();
    fs::copy(wasm.context("cargo built no module; under [lib], set crate-type = [\"cdylib\"]")?, &module)?;
    output::print(format_args!("built {} ({})", module.display(), output::size(module.metadata()?.len())))
}

/// The module of the crate in the current folder, unless its source has changed since it was built.
pub fn built_module() -> Result<PathBuf> {
    let module = module_path(Path::new("."))?;
    let built_at = module.metadata().and_then(|file| file.modified());
    let built_at = built_at.with_context(|| format!("there is no {}; run `weir plugin build`", module.display()))?;
    let mut sources = fs::read_dir("src").into_iter().flatten().flatten();
    let is_stale =
        sources.any(|source| source.metadata().and_then(|file| file.modified()).is_ok_and(|at| at > built_at));
    ensure!(!is_stale, "{} is older than its source; run `weir plugin build`", module.display());
    Ok(module)
}

fn module_path(folder: &Path) -> Result<PathBuf> {
    let path = folder.join("Cargo.toml");
    let text = fs::read_to_string(&path)
        .with_context(|| format!("cannot read {}; run this in a plugin's folder", path.display()))?;
    let manifest: toml::Table = toml::from_str(&text).with_context(|| format!("cannot read {}", path.display()))?;
    let name = manifest.get("package").and_then(|package| package.get("name")?.as_str());
    Ok(folder.join(format!("{}.wasm", name.with_context(|| format!("{} has no package name", path.display()))?)))
}
