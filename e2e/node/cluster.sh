#!/bin/sh
# usage: e2e/node/cluster.sh COMMAND [ARGUMENT...]
#
# Runs a command with E2E_KUBECONFIG naming a disposable cluster that has a node: the one that it
# names already, or else a kind cluster that is deleted afterwards.
set -eu

if [ -n "${E2E_KUBECONFIG:-}" ]; then
    [ -f "$E2E_KUBECONFIG" ] || { echo "error: E2E_KUBECONFIG names no file: $E2E_KUBECONFIG" >&2; exit 1; }
    exec "$@"
fi

if ! command -v kind >/dev/null; then
    echo "error: these tests need a node. Install kind, or set E2E_KUBECONFIG to a disposable cluster." >&2
    exit 1
fi

name="yconverge-test-$$"
dir=$(mktemp -d)
export E2E_KUBECONFIG="$dir/kubeconfig"
trap 'kind delete cluster --name "$name" --kubeconfig "$E2E_KUBECONFIG"; rm -rf "$dir"' EXIT
trap 'exit 130' INT TERM
kind create cluster --name "$name" --kubeconfig "$E2E_KUBECONFIG" --image kindest/node:v1.34.0 --wait 5m
"$@"
