# Tests mostly wait for the cluster, so this suits two cores as well as many.
TEST_THREADS ?= 6
# Only the tests whose names contain this. Empty means all.
ONLY ?=
# With `all`, the sweep fails every request of its runs in turn, and not only a sample.
export SWEEP ?=
# A directory with Helm 4 and kustomize 5.8, with which charts are tested too.
export NEWER_TOOLS ?= $(CURDIR)/target/newer-tools/bin
# The names of the workloads to measure. Empty means all.
WORKLOADS ?=
# Where the archives will be downloaded from, for the krew manifest. Empty means where they were built.
DIST_URL ?=
# The tag of a release, for `make krew`.
TAG ?=

.PHONY: build lint audit check-macos unit test test-node demo sandbox screenshot bench dist krew clean

build:
	cargo build --locked --release --package kubectl-yconverge

lint:
	cargo fmt --check
	cargo clippy --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --lib --document-private-items
	.ci/install-tools.sh "$(CURDIR)/target/linters" actionlint=1.7.12 shellcheck=0.11.0
	PATH="$(CURDIR)/target/linters/bin:$$PATH" actionlint .github/workflows/*.yml
	target/linters/bin/shellcheck --external-sources .ci/* e2e/*.sh e2e/*/*.sh

audit:
	.ci/install-tools.sh "$(CURDIR)/target/audit" cargo-audit=0.22.1
	target/audit/bin/cargo-audit audit

check-macos:
	.ci/check-macos.sh

unit:
	cargo test --locked --lib --test imports -- $(ONLY)

$(CURDIR)/target/newer-tools/bin:
	.ci/install-tools.sh "$(@D)" kubernetes-helm=4.2.0 kustomize=5.8.1

test: $(NEWER_TOOLS)
	e2e/tools.sh cargo test --locked --no-fail-fast -- --test-threads=$(TEST_THREADS) $(ONLY)

test-node:
	e2e/node/cluster.sh e2e/tools.sh cargo test --locked --test node -- --test-threads=3 $(ONLY)

demo sandbox:
	cargo build --locked --bins --example demo
	e2e/tools.sh cargo run --locked --quiet --example demo -- $@

screenshot:
	cargo build --locked --bins --example screenshot
	e2e/node/cluster.sh e2e/tools.sh cargo run --locked --quiet --example screenshot

bench:
	e2e/tools.sh cargo bench --locked --bench speed -- $(WORKLOADS)

dist:
	.ci/dist.sh
	.ci/krew.sh "$(DIST_URL)"

krew:
	.ci/krew.sh "$(DIST_URL)" "$(TAG)"

clean:
	cargo clean
