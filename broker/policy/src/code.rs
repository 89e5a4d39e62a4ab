//! A plugin's module, before it is compiled.

/// A plugin's module.
#[derive(Clone, Copy, Debug)]
pub enum Code<'a> {
    /// One that comes with weir, and is known by its name.
    Stock {
        /// Its name.
        name: &'a str,
        /// This build's module.
        wasm: &'a [u8],
    },
    /// The operator's, which is known by its bytes.
    Custom(&'a [u8]),
}
