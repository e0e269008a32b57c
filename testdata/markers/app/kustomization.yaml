namespace: markers
configMapGenerator:
- {name: main, literals: [key=1], options: {disableNameSuffixHash: true}}
helmCharts:
- {name: setup, releaseName: one}
