# A stand-in for minikube, with a real etcd and kube-apiserver on 127.0.0.1. Like minikube, it leaves them
# running, adds a context to the kubeconfig, and makes that the current one.
#
# The servers have the three ports in PORTS, and run for as long as the file $HOME/machine/on exists.
set -eu
command=$1 profile=$3 machine=$HOME/machine
[ "$command" != status ] || exec test -f "$machine/on"

mkdir "$machine"
cd "$machine"
touch on
echo "made-up-token,admin,admin,system:masters" >users.csv
set -- $PORTS
clients=http://127.0.0.1:$1 peers=http://127.0.0.1:$2 port=$3
(
    etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls="$clients" --advertise-client-urls="$clients" \
        --listen-peer-urls="$peers" --initial-advertise-peer-urls="$peers" --initial-cluster="default=$peers" &
    etcd=$!
    kube-apiserver --etcd-servers="$clients" --cert-dir=. --token-auth-file=users.csv \
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port="$port" \
        --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
        --service-account-issuer=https://localhost \
        --service-account-key-file=apiserver.key --service-account-signing-key-file=apiserver.key &
    while [ -f on ]; do sleep 0.1; done
    kill -s KILL "$!" "$etcd"
    wait
    rm -rf "$machine"
) </dev/null >log 2>&1 &

until curl --silent --fail --cacert apiserver.crt --header "Authorization: Bearer made-up-token" \
    --output /dev/null "https://127.0.0.1:$port/api/v1/namespaces/default"; do
    sleep 0.2
done
kubectl config set-cluster "$profile" --server="https://127.0.0.1:$port" --certificate-authority="$machine/apiserver.crt"
kubectl config set-credentials "$profile" --token=made-up-token
kubectl config set-context "$profile" --cluster="$profile" --user="$profile"
kubectl config use-context "$profile"
