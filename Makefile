# Tests mostly wait for the cluster, so this suits two cores as well as many.
TEST_THREADS ?= 6
# Only the tests whose names contain this. Empty means all.
ONLY ?=
# The names of the workloads to measure. Empty means all.
WORKLOADS ?=
# Where the archive will be downloaded from, for the krew manifest. Empty means where it was built.
DIST_URL ?=

.PHONY: build lint check-macos unit test test-node demo sandbox bench dist clean

build:
	cargo build --locked --release --package kubectl-yconverge

lint:
	cargo fmt --check
	cargo clippy --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --lib --document-private-items

check-macos:
	.ci/check-macos.sh

unit:
	cargo test --locked --lib --test imports -- $(ONLY)

test:
	e2e/tools.sh cargo test --locked --no-fail-fast -- --test-threads=$(TEST_THREADS) $(ONLY)

test-node:
	e2e/node/cluster.sh e2e/tools.sh cargo test --locked --test node -- --test-threads=3 $(ONLY)

demo sandbox:
	cargo build --locked --bins --example demo
	e2e/tools.sh cargo run --locked --quiet --example demo -- $@

bench:
	e2e/tools.sh cargo bench --locked --bench speed -- $(WORKLOADS)

dist: build
	.ci/dist.sh "$(DIST_URL)"

clean:
	cargo clean
