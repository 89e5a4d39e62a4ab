//! Plugins in Rust.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Toolchain;

const TARGET: &str = "wasm32-unknown-unknown";

macro_rules! sdk {
    ($name:literal) => {
        (concat!("weir-sdk/src/", $name), include_str!(concat!("../../../../plugin-sdk/src/", $name)))
    };
}

pub const TOOLCHAIN: Toolchain = Toolchain {
    files: &[
        ("Cargo.toml", include_str!("../../template/Cargo.toml.in")),
        ("src/lib.rs", include_str!("../../template/lib.rs.in")),
        ("weir-sdk/Cargo.toml", include_str!("../../template/sdk.toml.in")),
        sdk!("abi.rs"),
        sdk!("facts.rs"),
        sdk!("lib.rs"),
        sdk!("log.rs"),
        sdk!("record.rs"),
        sdk!("segment.rs"),
        sdk!("testing.rs"),
        sdk!("units.rs"),
    ],
    main_file: "src/lib.rs",
    manifest: "Cargo.toml",
    name_in,
    sources: ("src", "rs"),
    build,
};

fn name_in(manifest: &str) -> Result<String> {
    let manifest: toml::Table = toml::from_str(manifest)?;
    Ok(manifest
        .get("package")
        .and_then(|package| package.get("name")?.as_str())
        .context("it has no package name")?
        .into())
}

fn build(folder: &Path, module: &Path) -> Result<()> {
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
    std::fs::copy(wasm.context("cargo built no module; under [lib], set crate-type = [\"cdylib\"]")?, module)?;
    Ok(())
}
