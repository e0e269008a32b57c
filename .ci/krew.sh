#!/bin/sh
# usage: .ci/krew.sh [URL [TAG]]
#
# Writes the checksums of the archives in target/dist, and one krew manifest that downloads them from URL.
# With a TAG, that has to be the package's version, and every platform has to have its archive.
set -eu
cd "$(dirname "$0")/.."
. .ci/package.sh

url=${1:-file://$dist}
tag=${2:-}
[ -z "$tag" ] || [ "$tag" = "$version" ] || fail "the tag is $tag, but Cargo.toml has the version $version"
description=$(package_field description)

sha256() {
    if command -v sha256sum >/dev/null; then sha256sum "$1"; else shasum -a 256 "$1"; fi
}

[ -d "$dist" ] || fail "$dist does not exist; run make dist"
cd "$dist"
checksums=
platforms=
for os in darwin linux; do
    for arch in amd64 arm64; do
        archive=$(archive_name $os $arch)
        if [ ! -f "$archive" ]; then
            [ -z "$tag" ] || fail "$dist/$archive is missing"
            continue
        fi
        checksum=$(sha256 "$archive")
        checksums="$checksums$checksum
"
        platforms="$platforms
  - selector:
      matchLabels:
        os: $os
        arch: $arch
    uri: ${url%/}/$archive
    sha256: \"${checksum%% *}\"
    bin: kubectl-yconverge"
    done
done
[ -n "$platforms" ] || fail "$dist has no archive of $version; run make dist"

printf %s "$checksums" >checksums.txt
# krew keeps each version in a directory of its own, so the script for completion names no path.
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
    For tab completion, run these commands once:
      script="\${KREW_ROOT:-\$HOME/.krew}/bin/kubectl_complete-yconverge"
      printf '%s\\n' '#!/bin/sh' 'exec kubectl-yconverge __complete "\$@"' >"\$script"
      chmod +x "\$script"
  platforms:$platforms
END

printf '%s\n' "$dist/checksums.txt" "$dist/yconverge.yaml"
[ -n "${1:-}" ] || echo "The krew manifest names local files, so krew needs --archive too. For a release, set DIST_URL." >&2
