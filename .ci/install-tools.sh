#!/bin/sh
# usage: .ci/install-tools.sh DIRECTORY PACKAGE...
#
# Installs packages from conda-forge, unless the directory has these very ones already.
set -eu

prefix=$1
shift
[ "$(cat "$prefix/pins" 2>/dev/null)" != "$*" ] || exit 0

for installer in micromamba mamba conda; do
    command -v $installer >/dev/null || continue
    echo "$installer is installing $* in $prefix" >&2
    rm -rf "$prefix"
    $installer create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
    # This file is written last, so that an install that was cut short is done again.
    echo "$*" >"$prefix/pins"
    exit 0
done

cat >&2 <<END
error: there is no micromamba, mamba or conda with which to install $*.
Install micromamba, a single program that needs no set-up, and try again:
    https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
    (with Homebrew: brew install micromamba)
END
exit 1
