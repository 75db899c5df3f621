//! The networks' status on disk, from which they come back with no API server.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nodeboot_api::NetworkId;
use nodeboot_network::{View, Views};

use crate::durable;

/// The file is there from before anything is made for a network until all of it has been removed.
pub struct StoredViews {
    path: PathBuf,
    /// Absent while there is nothing to store or to remove.
    views: Option<Views>,
    is_on_disk: bool,
}

impl StoredViews {
    pub fn read(data_dir: &Path) -> anyhow::Result<Self> {
        let path = data_dir.join("networks.json");
        let views = durable::read::<Vec<(NetworkId, View)>>(&path)?.map(Views::from_iter);
        Ok(Self { path, views, is_on_disk: true })
    }

    pub fn is_absent(&self) -> bool {
        self.views.is_none()
    }

    pub fn views(&self) -> &Views {
        static NONE: Views = Views::new();
        self.views.as_ref().unwrap_or(&NONE)
    }

    /// After a failure they are kept all the same, and written at the next call.
    pub fn write(&mut self, views: &Views) -> anyhow::Result<()> {
        if views != self.views() || !self.is_on_disk {
            (self.views, self.is_on_disk) = (Some(views.clone()), false);
            durable::write(&self.path, &Vec::from_iter(views))?;
            self.is_on_disk = true;
        }
        Ok(())
    }

    pub fn remove_if_empty(&mut self) -> anyhow::Result<()> {
        if self.views.take_if(|views| views.is_empty()).is_some() {
            fs::remove_file(&self.path)?;
        }
        Ok(())
    }
}
