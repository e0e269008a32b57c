//! Kubernetes objects, kinds and the small languages around them.

pub mod fields;
pub mod json;
pub mod kinds;
pub mod known_kinds;
pub mod live;
pub mod marks;
pub mod object;
pub mod params;
pub mod quantity;
pub mod resource;
pub mod selector;
pub mod status;
pub mod type_name;
