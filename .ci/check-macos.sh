#!/bin/sh
# Type-checks the plugin for Apple silicon, with a Rust from conda-forge that is installed under target/.
set -eu
cd "$(dirname "$0")/.."

target=aarch64-apple-darwin
version=1.96.0
prefix="$PWD/target/macos/rust-$version"

[ -x "$prefix/bin/cargo" ] || micromamba create --yes --quiet --prefix "$prefix" \
    --override-channels --channel conda-forge "rust=$version" "rust-std-$target=$version"

PATH="$prefix/bin:$PATH" cargo check --locked --package kubectl-yconverge --target $target --target-dir target/macos
