//! Which objects are ours, and which of those may be deleted.

pub mod candidates;
pub mod decide;
pub mod guard;
pub mod marks;
pub mod needs;
pub mod ownership;
pub mod verdict;

#[cfg(test)]
mod tests;
