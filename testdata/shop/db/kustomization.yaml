namespace: shop
resources:
- password.yaml
- database.yaml
