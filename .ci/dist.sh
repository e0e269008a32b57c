#!/bin/sh
# usage: .ci/dist.sh [URL]
#
# Packs the release build for this machine into target/dist, with its checksum and a krew
# manifest that downloads it from URL. `make dist` builds first.
set -eu
cd "$(dirname "$0")/.."

target=${CARGO_TARGET_DIR:-target}
rm -rf "$target/dist"
mkdir -p "$target/dist/content"
cp "$target/release/kubectl-yconverge" "$target/release/kubectl_complete-yconverge" \
    LICENSE README.md "$target/dist/content"

package_field() {
    sed -n "s/^$1 = \"\(.*\)\"\$/\1/p" Cargo.toml | head -n 1
}
version=v$(package_field version)
description=$(package_field description)

# krew names platforms as Go does.
os=$(uname -s | tr '[:upper:]' '[:lower:]')
arch=$(uname -m | sed -e 's/x86_64/amd64/' -e 's/aarch64/arm64/')
archive=kubectl-yconverge-$version-$os-$arch.tar.gz

cd "$target/dist"
url=${1:-file://$PWD}
# Without COPYFILE_DISABLE, the tar of macOS adds a ._ file for each entry.
(cd content && COPYFILE_DISABLE=1 tar -czf "../$archive" -- *)
rm -r content

if command -v sha256sum >/dev/null; then
    sha256sum "$archive"
else
    shasum -a 256 "$archive"
fi >checksums.txt

cat >yconverge.yaml <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: yconverge
spec:
  version: $version
  shortDescription: Apply kustomizations in order and verify them
  description: |
    $description.
  caveats: |
    For tab completion, link kubectl_complete-yconverge from
    ~/.krew/store/yconverge/$version into a directory on your PATH.
  platforms:
  - selector:
      matchLabels:
        os: $os
        arch: $arch
    uri: ${url%/}/$archive
    sha256: "$(cut -d ' ' -f 1 checksums.txt)"
    bin: kubectl-yconverge
END

printf '%s\n' "$PWD"/*
[ -n "${1:-}" ] || echo "The krew manifest names the local archive. For a release, set DIST_URL." >&2
