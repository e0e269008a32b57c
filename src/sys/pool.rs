//! Doing several things at once, within bounds that hold for the whole run.

use std::sync::LazyLock;
use std::thread::{self, Scope};

use parking_lot::{Condvar, Mutex};

/// Requests in flight at a time. Watches do not count, as they stay open.
pub const MAX_REQUESTS: usize = 32;

/// For work that waits for the API server.
pub static REQUESTS: Pool = Pool::new(MAX_REQUESTS);
/// For work that keeps a core busy.
pub static CORES: LazyLock<Pool> = LazyLock::new(|| Pool::new(cores()));

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// All the callers of a pool share its helper threads, so calls that are nested or side by side do not
/// multiply them. A caller works too, and so gets on even when no helper is free.
pub struct Pool {
    helpers: Semaphore,
}

impl Pool {
    /// `threads` counts the caller's own.
    pub const fn new(threads: usize) -> Self {
        Self { helpers: Semaphore::new(threads.saturating_sub(1)) }
    }

    /// The results are in the order of the items.
    pub fn map<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        let items: Vec<_> = items.into_iter().enumerate().collect();
        let (queue, results) = (Mutex::new(items.into_iter()), Mutex::new(Vec::new()));
        let work = |(index, item)| {
            let result = work(item);
            results.lock().push((index, result));
        };
        thread::scope(|scope| self.drain(scope, &queue, &work));
        let mut results = results.into_inner();
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Each thread that takes an item starts a helper for the rest, if one is free.
    fn drain<'s, T: Send>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        queue: &'s Mutex<std::vec::IntoIter<T>>,
        work: &'s (impl Fn(T) + Sync),
    ) {
        loop {
            let Some(item) = queue.lock().next() else { return };
            if queue.lock().len() > 0
                && let Some(permit) = self.helpers.try_acquire()
            {
                scope.spawn(move || {
                    let _permit = permit;
                    self.drain(scope, queue, work);
                });
            }
            work(item);
        }
    }
}

pub struct Semaphore {
    free: Mutex<usize>,
    freed: Condvar,
}

/// A permit goes back when it is dropped, also in a panic.
pub struct Permit<'a>(&'a Semaphore);

impl Semaphore {
    pub const fn new(count: usize) -> Self {
        Self { free: Mutex::new(count), freed: Condvar::new() }
    }

    pub fn with_permit<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        drop(free);
        let _permit = Permit(self);
        work()
    }

    fn try_acquire(&self) -> Option<Permit<'_>> {
        let mut free = self.free.lock();
        *free = free.checked_sub(1)?;
        Some(Permit(self))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += 1;
        self.0.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn nested_calls_share_the_threads_and_keep_their_order() {
        let (pool, busy, most) = (Pool::new(4), AtomicUsize::new(0), AtomicUsize::new(0));
        let work = |number: usize| {
            most.fetch_max(busy.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            thread::sleep(std::time::Duration::from_millis(1));
            busy.fetch_sub(1, Ordering::SeqCst);
            number
        };
        let results = pool.map(0..8, |outer| pool.map(8 * outer..8 * outer + 8, work));
        assert_eq!(results.concat(), Vec::from_iter(0..64));
        assert!(most.into_inner() <= 4);
    }

    #[test]
    fn a_panic_leaks_no_permit() {
        let (pool, semaphore, all_started) = (Pool::new(3), Semaphore::new(1), Barrier::new(3));
        let work = |_| {
            all_started.wait();
            semaphore.with_permit(|| panic!("on purpose"))
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.map(0..3, work))).is_err());
        assert_eq!([*pool.helpers.free.lock(), *semaphore.free.lock()], [2, 1]);
    }
}
