#!/bin/sh
# Type-checks the plugin and its tests for Apple silicon, with a Rust from conda-forge that is installed under target/.
set -eu
cd "$(dirname "$0")/.."

target=aarch64-apple-darwin
version=1.96.0
prefix="$PWD/target/macos/rust"

.ci/install-tools.sh "$prefix" "rust=$version" "rust-std-$target=$version"
PATH="$prefix/bin:$PATH" cargo check --locked --workspace --all-targets --target $target --target-dir target/macos
