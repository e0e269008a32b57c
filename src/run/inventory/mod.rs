//! The inventories of a run: opened together, locked in one order, and released on every way out.

pub mod lease;
pub mod store;

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use serde_json::Value;

use self::lease::{Lease, RENEWAL};
use self::store::Book;
use super::step::Turn;
use super::{Run, pool};
use crate::model::inventory::InventoryName;
use crate::model::k8s::object::ObjectId;
use crate::model::options::Intent;
use crate::plan::prune::filters;
use crate::tool::kubectl::Cluster;

#[derive(Default)]
pub struct Ledger {
    /// By the step's position in the plan.
    books: OnceLock<Result<HashMap<usize, Mutex<Book>>, String>>,
    leases: Mutex<Vec<Arc<Mutex<Lease>>>>,
    pub planned: Mutex<Vec<Planned>>,
}

/// A workload as the plan has it.
pub struct Planned {
    pub workload: Value,
    /// Its step has checks, or `--wait`.
    pub is_awaited: bool,
}

impl Ledger {
    pub fn book(&self, step: usize) -> Option<&Mutex<Book>> {
        self.books.get()?.as_ref().ok()?.get(&step)
    }

    /// Call this before the first write. It does its work once.
    pub fn open(&self, run: &Run, cluster: &Cluster) -> Result<()> {
        let books =
            self.books.get_or_init(|| self.open_all(run, cluster).map_err(|error| format!("{error:#}")));
        books.as_ref().map(drop).map_err(|error| anyhow!("{error}"))
    }

    fn open_all(&self, run: &Run, cluster: &Cluster) -> Result<HashMap<usize, Mutex<Book>>> {
        let named = run.selected_steps().filter_map(|(index, step)| Some((step.inventory.as_ref()?, index)));
        let mut named: Vec<_> = named.filter(|_| run.options.intent != Intent::ChecksOnly).collect();
        // Two runs that lock in the same order cannot each hold what the other waits for.
        named.sort();
        let load_all = || -> Result<HashMap<_, _>> {
            let load = |&(name, index): &(&InventoryName, usize)| {
                let book = Book::load(run, cluster, name)?;
                refuse_wrong_directory(run, index, cluster, &book)?;
                Ok((index, Mutex::new(book)))
            };
            pool::map(run.options.jobs, &named, load).into_iter().collect()
        };
        let books = load_all()?;
        let is_real = run.options.intent == Intent::Apply;
        for (name, index) in &named {
            let has_namespace = match is_real {
                true => self.acquire(run, cluster, name)?,
                false => !books[index].lock().entries.is_empty() || !cluster.lacks_namespace(&name.namespace),
            };
            if !has_namespace && !may_create_namespace(run, *index, name) {
                bail!(no_namespace(name));
            }
        }
        // The run that held a Lease before us may have written.
        if is_real { load_all() } else { Ok(books) }
    }

    /// `false` means that the inventory's namespace does not exist.
    fn acquire(&self, run: &Run, cluster: &Cluster, name: &InventoryName) -> Result<bool> {
        let mut lease = Lease::new(cluster, name);
        let acquired = lease.acquire(run);
        match acquired {
            Ok(true) => self.leases.lock().push(Arc::new(Mutex::new(lease))),
            Ok(false) => {}
            Err(_) => _ = lease.release(),
        }
        acquired
    }

    /// Renews the Leases for as long as `work` runs, and then releases them.
    pub fn while_renewing<T>(&self, run: &Run, work: impl FnOnce() -> T) -> T {
        let each = |act: &(dyn Fn(&mut Lease) + Sync)| {
            let leases = self.leases.lock().clone();
            pool::map(run.options.jobs, leases, |lease| act(&mut lease.lock()));
        };
        let (working, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                    each(&|lease| {
                        if let Err(error) = lease.renew() {
                            run.out.fail(None, &error);
                            run.cancel.raise();
                        }
                    });
                }
                each(&|lease| {
                    if let Err(fault) = lease.release() {
                        run.out.warn(format!(
                            "cannot unlock the inventory {}, so its Lease has to expire: {fault}",
                            lease.name
                        ));
                    }
                });
            });
            let _working = working;
            work()
        })
    }
}

fn no_namespace(name: &InventoryName) -> String {
    format!("the namespace of the inventory {name} does not exist; add it to the step, or name another")
}

fn may_create_namespace(run: &Run, index: usize, name: &InventoryName) -> bool {
    let (holdings, namespace) = (run.holdings.lock(), ObjectId::new("", "Namespace", "", &name.namespace));
    run.steps[..=index].iter().any(|step| {
        !step.actions.is_empty() || holdings.get(&step.dir).is_none_or(|ids| ids.contains(&namespace))
    })
}

fn refuse_wrong_directory(run: &Run, index: usize, cluster: &Cluster, book: &Book) -> Result<()> {
    let step = &run.steps[index];
    let holdings = run.holdings.lock();
    let mismatch = holdings
        .get(&step.dir)
        .and_then(|ids| filters::mismatch(ids, &cluster.context.namespace, &book.entries));
    match mismatch {
        Some(mismatch) if !run.options.force_inventory => bail!(
            "{} {mismatch}, so it is probably the wrong directory or namespace for the inventory {}; if \
             it is right, pass --force-inventory",
            step.name(),
            book.name
        ),
        _ => Ok(()),
    }
}

/// For a step that was not rendered yet when the inventories were opened.
pub fn guard(Turn { run, index, .. }: Turn, cluster: &Cluster) -> Result<()> {
    run.ledger.book(index).map_or(Ok(()), |book| refuse_wrong_directory(run, index, cluster, &book.lock()))
}

/// For an inventory whose namespace did not exist when the others were locked.
pub fn lock(Turn { run, index, .. }: Turn, cluster: &Cluster) -> Result<()> {
    let Some(mut book) = run.ledger.book(index).map(Mutex::lock) else { return Ok(()) };
    let leases = run.ledger.leases.lock().clone();
    if !leases.iter().any(|lease| lease.lock().name == book.name) {
        if !run.ledger.acquire(run, cluster, &book.name)? {
            bail!(no_namespace(&book.name));
        }
        *book = Book::load(run, cluster, &book.name)?;
    }
    Ok(())
}
