# shellcheck shell=sh disable=SC2034 # The scripts that source this file use its variables.
# What the scripts of a release share.

package_field() {
    sed -n "s/^$1 = \"\(.*\)\"\$/\1/p" Cargo.toml | head -n 1
}

archive_name() {
    echo "kubectl-yconverge-$version-$1-$2.tar.gz"
}

fail() {
    echo "error: $1" >&2
    exit 1
}

version=v$(package_field version)
target_dir=${CARGO_TARGET_DIR:-target}
case $target_dir in /*) ;; *) target_dir=$PWD/$target_dir ;; esac
dist=$target_dir/dist
