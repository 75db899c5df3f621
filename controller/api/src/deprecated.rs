//! Names of earlier releases.

#[deprecated = "use `Allocatable`"]
pub type Room = crate::Allocatable;

#[deprecated = "use `RouteConfig`"]
pub type Door = crate::RouteConfig;

#[deprecated = "use `RouteKeys`"]
pub type DoorKeys = crate::RouteKeys;

impl crate::Kind {
    #[deprecated = "use `declared`, which has the newer kinds too"]
    pub const DECLARED: [Self; 5] =
        [Self::NodeConfig, Self::Application, Self::Exposure, Self::Secret, Self::ConfigMap];
}
