//! Doing several things at once, each of which waits for a process.

use parking_lot::Mutex;

/// `work` on each item, on up to `jobs` threads. The results are in the order of the items.
pub fn map<T: Send, R: Send>(
    jobs: usize,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items: Vec<_> = items.into_iter().enumerate().collect();
    let helpers = jobs.min(items.len()).saturating_sub(1);
    let (queue, results) = (Mutex::new(items.into_iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().next();
    let drain = || {
        while let Some((index, item)) = next() {
            let result = work(item);
            results.lock().push((index, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..helpers {
            scope.spawn(drain);
        }
        drain();
    });
    let mut results = results.into_inner();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// kubectl makes its requests one after another. Starting one more to share them costs about as
/// much as this many reads.
pub const READ_SHARD: usize = 8;
/// A kubectl that writes first parses the server's schemas, so it takes more objects to pay off.
pub const WRITE_SHARD: usize = 24;
/// Keeps a call that prints only at its end from passing for one that hangs.
const MAX_SHARD_SIZE: usize = 200;

/// Splits objects evenly over up to `jobs` processes, of about `size` each.
pub fn shards<T>(items: &[T], size: usize, jobs: usize) -> std::slice::Chunks<'_, T> {
    let count = items.len().div_ceil(size).clamp(1, jobs.max(1));
    items.chunks(items.len().div_ceil(count).clamp(1, MAX_SHARD_SIZE))
}
