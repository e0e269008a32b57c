resources:
- features.yaml
- web.yaml
