#!/bin/sh
# Builds the archive for this machine in target/dist, and tries the programs in it.
set -eu
cd "$(dirname "$0")/.."
. .ci/package.sh

# krew names platforms as Go does.
os=$(uname -s | tr '[:upper:]' '[:lower:]')
arch=$(uname -m | sed -e 's/x86_64/amd64/' -e 's/aarch64/arm64/')
archive=$dist/$(archive_name "$os" "$arch")

# With --target, the flag does not reach procedural macros, which cannot be linked statically.
host=$(rustc --print host-tuple)
[ "$os" != linux ] || export RUSTFLAGS="${RUSTFLAGS:-} -C target-feature=+crt-static"
cargo build --locked --release --package kubectl-yconverge --target "$host"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$dist" "$scratch/packed" "$scratch/unpacked"
built=$target_dir/$host/release
cp "$built/kubectl-yconverge" "$built/kubectl_complete-yconverge" LICENSE README.md "$scratch/packed"
# Without COPYFILE_DISABLE, the tar of macOS adds a ._ file for each entry.
(cd "$scratch/packed" && COPYFILE_DISABLE=1 tar -czf "$scratch/archive" -- *)

# The programs are tried outside the checkout, and with an empty environment.
cd "$scratch/unpacked"
tar -xzf ../archive
if [ "$os" = linux ]; then
    headers=$(readelf --program-headers --dynamic kubectl-yconverge kubectl_complete-yconverge)
    case $headers in *INTERP* | *NEEDED*) fail "the programs are not statically linked" ;; esac
fi
mkdir app
echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}' >app/a.yaml
env -i ./kubectl-yconverge --version | grep -qF "${version#v}" || fail "the plugin does not print its version"
env -i ./kubectl-yconverge app --print-deps | grep -q '/app$' || fail "the plugin cannot plan a directory"
env -i ./kubectl_complete-yconverge --wat | grep -q '^--watch' || fail "tab completion does not work"

mv ../archive "$archive"
echo "$archive"
