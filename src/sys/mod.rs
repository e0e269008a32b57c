//! What the program needs from the operating system: processes, threads, files and sockets.

pub mod cache;
pub mod cancel;
pub mod files;
pub mod git;
pub mod http;
pub mod pool;
pub mod private_dir;
pub mod process;
