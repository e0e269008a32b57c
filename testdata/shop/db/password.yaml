apiVersion: v1
kind: Secret
metadata:
  name: db
  labels:
    # Only a first value. Once it has been rotated in the cluster, no run resets it.
    yolean.se/converge-mode: create
stringData:
  password: change-me
