apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
  namespace: default
  labels:
    yconverge/inventory: "true"
data:
  version: "1"
  objects: |
    {"group":"","kind":"Namespace","namespace":"","name":"shop","uid":"f316a285-8972-4048-bdc3-5e8b63d4d909"}
    {"group":"apps","kind":"Deployment","namespace":"shop","name":"web","uid":"7292f18c-7f4e-4a2e-aa2f-f65ed12229e3"}
    {"group":"batch","kind":"Job","namespace":"shop","name":"migrate","uid":"c358c45f-aa49-4f9a-8b69-d319598e5edd","intent":"5f1c0e9a7b3d2c48"}
