//! Names of earlier releases.

#[deprecated = "use `Allocatable`"]
pub type Room = crate::Allocatable;

#[deprecated = "use `RouteConfig`"]
pub type Door = crate::RouteConfig;

#[deprecated = "use `RouteKeys`"]
pub type DoorKeys = crate::RouteKeys;
