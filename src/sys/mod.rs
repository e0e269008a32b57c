//! Other programs: how they are started, what they are told, and how their answers are read.

pub mod cancel;
pub mod clock;
pub mod files;
pub mod http;
pub mod pool;
pub mod private_dir;
pub mod process;
pub mod snapshot;
