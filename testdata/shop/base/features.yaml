apiVersion: v1
kind: ConfigMap
metadata:
  name: features
  labels:
    # Other tools keep flags here too. If one has changed ours, the run stops and says so.
    yolean.se/converge-mode: serverside
data:
  gift-cards: enabled
