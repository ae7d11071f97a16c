#!/bin/bash
# Write the cluster's keys to this folder, and the guest's to guest/. The environment gives NODE and HOST_IP.
set -euo pipefail
new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
# Python 3.13 rejects a CA without keyUsage.
"${new[@]}" -keyout ca.key -out ca.crt -subj /CN=lab-ca -addext keyUsage=critical,keyCertSign
cert() {  # NAME SUBJECT [openssl options]
  "${new[@]}" -keyout "$1.key" -out "$1.crt" -subj "$2" -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE "${@:3}"
}
kubeconfig() {  # SERVER-ADDRESS CREDENTIALS
  cat <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "https://$1:6443", certificate-authority-data: $(base64 -w0 ca.crt)}}]
users: [{name: lab, user: {$2}}]
END
}
as() { echo "client-certificate-data: $(base64 -w0 "$1.crt"), client-key-data: $(base64 -w0 "$1.key")"; }

cert apiserver /CN=apiserver -addext "subjectAltName=IP:127.0.0.1,IP:$HOST_IP,IP:10.96.0.1,DNS:kubernetes.default.svc"
cert admin /O=system:masters/CN=admin
cert node "/O=system:nodes/CN=system:node:$NODE"
openssl ecparam -name prime256v1 -genkey -noout -out sa.key
mkdir guest; cp ca.crt guest/
kubeconfig 127.0.0.1 "$(as admin)" >admin.conf
kubeconfig "$HOST_IP" "$(as admin)" >guest/admin.conf
kubeconfig "$HOST_IP" "$(as node)" >guest/kubelet.conf
kubeconfig "$HOST_IP" "tokenFile: /etc/kubernetes/podqos.token" >guest/podqos.conf
