#!/bin/sh
# usage: e2e/tools.sh COMMAND [ARGUMENT...]
#
# Runs a command with the programs that the tests need on PATH: the ones that are there already,
# if they will all do, or else pinned ones from conda-forge, installed once under target/.
set -eu

programs="etcd kube-apiserver kube-controller-manager kubectl cue helm tofu curl"
packages="kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 cue=0.16.1"
packages="$packages kubernetes-helm=3.19.0 opentofu=1.11.5"
root=$(cd "$(dirname "$0")/.." && pwd)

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

[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT...]" >&2; exit 2; }
reason=$(objection)
if [ -n "$reason" ]; then
    has curl || packages="$packages curl"
    # shellcheck disable=SC2086 # Each package is a word.
    "$root/.ci/install-tools.sh" "$root/target/tools" $packages || {
        echo "They are needed because $reason. It is enough to put these on PATH: $programs" >&2
        exit 1
    }
    export PATH="$root/target/tools/bin:$PATH"
fi
exec "$@"
