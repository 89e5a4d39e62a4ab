//! `weir check`, which changes nothing. The broker may be running.

use std::sync::Arc;

use weir_base::{Result, blocking};
use weir_catalog::{Catalog, LocalStore};
use weir_log::{Disk, Folder};
use weir_settings::{ConfigFile, PolicySpec};
use weir_topics::{Loader, Uploads, check_file_applies};

/// Whether weir comes with a plugin of this name.
pub fn is_stock_plugin(name: &str) -> bool {
    weir_policy::stock::find(name).is_some()
}

/// Tries a file's topics and policies as the broker would, with the topics and plugins that it has.
pub async fn check_file(file: ConfigFile, disk: Arc<dyn Disk>) -> Result<()> {
    blocking(move || {
        let mut uploads = Uploads::new();
        let mut stored = Catalog::default();
        let mut folders = file.broker.dirs.iter().map(|dir| Folder::new(disk.clone(), dir));
        if let Some(folder) = folders.find(|folder| matches!(folder.size_of(LocalStore::FILE), Ok(Some(_)))) {
            stored = LocalStore::read(&folder)?;
            for (name, record) in &stored.plugins {
                uploads.insert(name.clone(), LocalStore::read_blob(&folder, &record.sha256)?);
            }
        }
        check_file_applies(&file, &stored)?;
        // A cluster's uploads are in etcd, and are checked when the file is applied.
        let of_interest: fn(&PolicySpec) -> bool =
            if file.broker.cluster.is_some() { |spec| !spec.is_custom() } else { |_| true };
        Loader::new(disk, &file.broker).check(&file, &uploads, of_interest)
    })
    .await
}
