# Tests mostly wait for the cluster, so this suits two cores as well as many.
TEST_THREADS ?= 4
# The names of the workloads to measure. Empty means all.
WORKLOADS ?=
# Where the archive will be downloaded from, for the krew manifest. Empty means where it was built.
DIST_URL ?=

.PHONY: build test demo bench dist clean

build:
	cargo build --locked --release --package kubectl-yconverge

test:
	e2e/tools.sh cargo test --locked --no-fail-fast -- --test-threads=$(TEST_THREADS)

demo:
	cargo build --locked --bins --example demo
	e2e/tools.sh cargo run --locked --quiet --example demo

bench:
	e2e/tools.sh cargo bench --locked --bench speed -- $(WORKLOADS)

dist: build
	.ci/dist.sh "$(DIST_URL)"

clean:
	cargo clean
