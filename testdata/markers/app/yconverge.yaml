enableHelm: true
inventory: markers/list
