#!/bin/sh
# usage: e2e/tools.sh COMMAND [ARGUMENT...]
#
# Runs a command with the programs that the tests need on PATH: the ones that are there already,
# if they will all do, or else pinned ones from conda-forge, installed once under target/.
set -eu

programs="etcd kube-apiserver kube-controller-manager kubectl cue helm tofu curl"
packages="kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 cue=0.16.1"
packages="$packages kubernetes-helm=3.19.0 opentofu=1.11.5"
prefix="$(cd "$(dirname "$0")/.." && pwd)/target/tools"

has() {
    command -v "$1" >/dev/null
}

minor_version() {
    "$@" 2>/dev/null | sed -n 's/^[A-Za-z :]*v1\.\([0-9][0-9]*\)\..*/\1/p'
}

# Says why the programs on PATH will not do, or nothing if they will.
objection() {
    for program in $programs; do
        has "$program" || { echo "$program is not on PATH"; return; }
    done
    helm version --short 2>/dev/null | grep -q '^v3\.' || { echo "helm is not version 3"; return; }
    # Some builds of kubectl ask a server even for this, so they are given none.
    client=$(minor_version env KUBECONFIG=/dev/null KUBERNETES_MASTER=http://127.0.0.1:0 \
        kubectl version --client)
    server=$(minor_version kube-apiserver --version)
    case $((${client:-0} - ${server:-99})) in
        -1 | 0 | 1) ;;
        *) echo "kubectl 1.$client is not within one minor version of kube-apiserver 1.$server" ;;
    esac
}

install() {
    for installer in micromamba mamba conda; do
        has $installer || continue
        echo "$1, so $installer is installing the test tools in $prefix" >&2
        rm -rf "$prefix"
        extra=$(has curl || echo curl)
        # shellcheck disable=SC2086 # each package is a word
        $installer create --yes --quiet --prefix "$prefix" \
            --override-channels --channel conda-forge $packages $extra >&2
        # Written last, so that an install that was cut short is done again.
        echo "$packages" >"$prefix/pins"
        return
    done
    cat >&2 <<END
error: $1, and there is no micromamba, mamba or conda to install the test tools with.
Install micromamba, a single program that needs no set-up, and try again:
    https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
    (with Homebrew: brew install micromamba)
Or put all of these on PATH, with helm at version 3:
    $programs
END
    exit 1
}

[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT...]" >&2; exit 2; }
reason=$(objection)
if [ -n "$reason" ]; then
    [ "$(cat "$prefix/pins" 2>/dev/null)" = "$packages" ] || install "$reason"
    export PATH="$prefix/bin:$PATH"
fi
exec "$@"
