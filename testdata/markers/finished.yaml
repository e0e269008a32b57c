apiVersion: v1
items:
- apiVersion: v1
  data:
    history: |
      {"commit":null,"dirty":false,"images":[],"outcome":"succeeded","time":"2026-12-30T05:32:00Z","user":"ci@runner"}
      {"commit":null,"dirty":false,"images":[],"outcome":"failed","time":"2026-12-30T05:31:57Z","user":"ci@runner"}
    objects: |
      {"group":"","kind":"ConfigMap","namespace":"markers","name":"main","uid":"0ad49264-028d-4394-a95f-ebf5f4d44378"}
      {"group":"batch","kind":"Job","namespace":"markers","name":"notify","source":"4643f7f4f41e746b"}
      {"group":"batch","kind":"Job","namespace":"markers","name":"seed","source":"9f83ed6e4941e55e"}
    version: "1"
  kind: ConfigMap
  metadata:
    labels:
      yconverge/inventory: "true"
    name: list
    namespace: markers
- apiVersion: v1
  data:
    key: "1"
  kind: ConfigMap
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"v1","data":{"key":"1"},"kind":"ConfigMap","metadata":{"annotations":{},"name":"main","namespace":"markers"}}
    name: main
    namespace: markers
kind: List
metadata:
  resourceVersion: ""
