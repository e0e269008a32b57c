//! Random histories of edits, other people's changes, runs, kills and deletes. After each run, the
//! cluster is checked against what docs/pruning.md promises.
//!
//! `SEED=3 ROUNDS=200 make test ONLY=prune::model` explores further.

mod cluster;
mod promises;
mod source;

use std::env;

use lab::Lab;

use self::cluster::Cluster;
use self::promises::Transition;
use self::source::{Object, Source, Step};
use crate::support::{Dice, lab, run_and_kill, seed};

/// A round is a few changes and one command. After this many, the next seed starts afresh, so that
/// the history of a failure stays short.
const ROUNDS_PER_SEED: usize = 8;

#[test]
fn random_histories_keep_the_promises_of_the_manual() {
    let rounds = env::var("ROUNDS").map_or(8, |rounds| rounds.parse().expect("ROUNDS is a number"));
    for seed in (seed(2)..).take(usize::div_ceil(rounds, ROUNDS_PER_SEED)) {
        // The test runner shows what was printed only if the test fails.
        println!("\nSEED={seed} ROUNDS={ROUNDS_PER_SEED} repeats this history:");
        play(&lab(), &mut Dice(seed));
    }
}

fn play(lab: &Lab, dice: &mut Dice) {
    let mut cluster = Cluster::new(lab);
    let mut source = Source::random(dice);
    for object in Object::ALL {
        if dice.one_in(3) {
            cluster.create_as_someone_else(object);
        }
    }
    for round in 0..ROUNDS_PER_SEED {
        let command = if round == 0 { Command::APPLY } else { Command::random(dice, &source) };
        source.write(lab);
        run_and_check(&mut cluster, &source, command);
        if command.verb.is_delete() && command.killed_after.is_none() {
            let first = cluster.live.clone();
            run_and_check(&mut cluster, &source, command);
            assert!(first.keys().eq(cluster.live.keys()), "the second --delete took what the first kept");
        }
        for _ in 0..2 + dice.below(5) {
            let object = *dice.pick(&Object::ALL);
            if dice.one_in(8) { cluster.create_as_someone_else(object) } else { source.edit(object, dice) }
        }
    }
}

fn run_and_check(cluster: &mut Cluster, source: &Source, command: Command) {
    let (lab, args) = (cluster.lab, command.args());
    println!("$ kubectl yconverge {args}");
    let outcome = match command.killed_after {
        Some(writes) => run_and_kill(lab, &args, writes),
        None => lab.run(&args).succeeds(),
    };
    let before = cluster.live.clone();
    cluster.read_after(command, source);
    let transition = Transition { source, command, before: &before, after: &cluster.live, outcome: &outcome };
    let broken = transition.broken_promises();
    assert!(broken.is_empty(), "{}\n{outcome}", broken.join("\n"));
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Apply,
    Prune,
    Delete,
    DeleteData,
}

impl Verb {
    fn is_delete(self) -> bool {
        matches!(self, Verb::Delete | Verb::DeleteData)
    }
}

#[derive(Clone, Copy)]
struct Command {
    verb: Verb,
    targets: &'static [Step],
    skip_deps: bool,
    has_selector: bool,
    /// How many of its writes land before it is killed.
    killed_after: Option<usize>,
}

impl Command {
    const APPLY: Command = Command {
        verb: Verb::Apply,
        targets: &[Step::App],
        skip_deps: false,
        has_selector: false,
        killed_after: None,
    };

    fn random(dice: &mut Dice, source: &Source) -> Command {
        use Verb::*;
        let targets: [&[Step]; 4] = [&[Step::App], &[Step::App], &Step::ALL, &[Step::Db]];
        let verb = *dice.pick(&[Apply, Prune, Prune, Prune, Prune, Delete, Delete, DeleteData]);
        // It is a usage error to prune when no step has an inventory.
        let choices = if verb == Prune && !source.has_inventory(Step::Db) { 3 } else { 4 };
        Command {
            verb,
            targets: targets[dice.below(choices)],
            skip_deps: dice.one_in(3),
            has_selector: dice.one_in(5),
            killed_after: dice.one_in(5).then(|| 1 + dice.below(5)),
        }
    }

    fn args(self) -> String {
        // An edit may leave a step with nothing that its inventory lists.
        let mut args =
            Vec::from_iter(self.targets.iter().map(|step| step.dir()).chain(["--force-inventory"]));
        args.extend(match self.verb {
            Verb::Apply => None,
            Verb::Prune => Some("--prune"),
            Verb::Delete => Some("--delete"),
            Verb::DeleteData => Some("--delete --delete-data"),
        });
        args.extend(self.skip_deps.then_some("--skip-deps"));
        args.extend(self.has_selector.then_some("-l selected=true"));
        args.join(" ")
    }

    /// Whether the step is a target or a dependency, even a skipped one.
    fn knows(self, step: Step) -> bool {
        step == Step::Db || self.targets.contains(&step)
    }

    /// Whether the step is applied, or else deleted.
    fn acts_on(self, step: Step) -> bool {
        self.targets.contains(&step) || self.knows(step) && !self.skip_deps && !self.verb.is_delete()
    }
}
