//! Plugins in Go.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::Toolchain;

macro_rules! sdk {
    ($name:literal) => {
        (concat!("weir-sdk/", $name), include_str!(concat!("../../../../plugin-sdk-go/", $name)))
    };
}

pub const TOOLCHAIN: Toolchain = Toolchain {
    files: &[
        ("go.mod", include_str!("../../template/go.mod.in")),
        ("plugin.go", include_str!("../../template/plugin.go.in")),
        ("plugin_test.go", include_str!("../../template/plugin_test.go.in")),
        sdk!("abi.go"),
        sdk!("exports_wasip1.go"),
        sdk!("go.mod"),
        sdk!("harness.go"),
        sdk!("weir.go"),
    ],
    main_file: "plugin.go",
    manifest: "go.mod",
    name_in,
    sources: (".", "go"),
    build,
};

fn name_in(manifest: &str) -> Result<String> {
    let path = manifest.split_whitespace().skip_while(|&word| word != "module").nth(1).context("it names no module")?;
    Ok(path.trim_matches('"').rsplit('/').next().unwrap_or(path).into())
}

fn build(folder: &Path, module: &Path) -> Result<()> {
    let mut go = Command::new("go");
    // New bytes are a changed policy, so they must not depend on the folder or on its version control.
    go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o"]);
    go.arg(std::path::absolute(module)?).env("GOOS", "wasip1").env("GOARCH", "wasm").current_dir(folder);
    ensure!(go.status().context("cannot run go; install Go 1.24 or later")?.success(), "the plugin did not build");
    // Go may leave a module untouched that is up to date, and it would then look older than its source.
    Ok(File::open(module)?.set_modified(SystemTime::now())?)
}
